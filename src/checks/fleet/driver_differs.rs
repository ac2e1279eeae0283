//! `driver-differs`: the snapshots have different drivers, kernel modules or copies of libcuda.

use super::Fleet;
use super::properties::Topic;
use crate::checks::{Code, Finding, Severity};

pub fn check(fleet: &Fleet) -> Vec<Finding> {
    fleet.check_groups(&[Topic::Driver], |group| {
        let effect =
            "the newest CUDA that runs may differ, and LXC containers need the new libraries";
        let summary = "install the same driver everywhere; this checks the other";
        let finding = fleet.finding(Severity::Error, Code::DriverDiffers, group);
        finding.detail("so", effect).fix(fleet.diagnose(group[0].outliers[0], summary))
    })
}
