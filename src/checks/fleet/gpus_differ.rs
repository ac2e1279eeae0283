//! `gpus-differ`: the snapshots have different numbers or kinds of usable GPUs.

use super::Fleet;
use super::properties::Topic;
use crate::checks::{Code, Finding, Severity};

pub fn check(fleet: &Fleet) -> Vec<Finding> {
    fleet.check_groups(&[Topic::Gpus], |group| {
        let fix = fleet.diagnose(group[0].outliers[0], "see each card, and which driver holds it");
        fleet.finding(Severity::Error, Code::GpusDiffer, group).fix(fix)
    })
}
