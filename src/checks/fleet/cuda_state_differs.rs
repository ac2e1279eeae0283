//! `cuda-state-differs`: `cuInit` gives different results, or `nvidia_uvm` is loaded on only some.

use itertools::Itertools;

use super::Fleet;
use super::properties::Topic;
use crate::checks::{Code, Finding, Severity};

pub fn check(fleet: &Fleet) -> Vec<Finding> {
    let is_broken = |&member: &usize| match &fleet.members[member].snapshot.host {
        host if host.probes.is_some() => host.cuda_init() != Some(0),
        host => host.devices.majors.uvm().is_none(),
    };
    fleet.check_groups(&[Topic::CudaState], |group| {
        let broken = group[0].values.iter().positions(Option::is_some).find(is_broken);
        let fix = fleet.diagnose(broken.unwrap_or(group[0].outliers[0]), "find why CUDA fails");
        fleet.finding(Severity::Error, Code::CudaStateDiffers, group).fix(fix)
    })
}
