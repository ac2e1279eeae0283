//! `settings-differ`: the snapshots differ in a setting, or in software that does not use the GPU.

use super::Fleet;
use super::properties::Topic;
use crate::checks::{Code, Finding, Severity};

pub fn check(fleet: &Fleet) -> Vec<Finding> {
    fleet.check_groups(&[Topic::OtherSoftware, Topic::Setting], |group| {
        fleet.finding(Severity::Note, Code::SettingsDiffer, group)
    })
}
