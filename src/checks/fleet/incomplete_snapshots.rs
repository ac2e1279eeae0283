//! Lists the comparisons that are skipped because a snapshot did not record their facts.

use itertools::Itertools;

use super::Fleet;
use crate::checks::{Check, Findings};
use crate::machine::host::snapshot::Snapshot;

pub fn check(fleet: &Fleet) -> Findings {
    let mut findings = Findings::default();
    let mut skip = |check, reason, is_incomplete: fn(&Snapshot) -> bool| {
        let members =
            fleet.members.iter().positions(|it| is_incomplete(&it.snapshot)).collect_vec();
        if !members.is_empty() {
            findings.skip(check, format!("{reason} for {}", fleet.names(&members)));
        }
    };
    skip(Check::CudaInit, "no probe ran", |it| it.host.probes.is_none());
    skip(Check::Requirements, "`snapshot --env` recorded no packages", |it| {
        it.environment.is_none()
    });
    findings
}
