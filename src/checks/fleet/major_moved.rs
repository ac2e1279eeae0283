//! `major-moved`: one of NVIDIA's dynamic majors differs. Between machines that is only a note.

use itertools::Itertools;

use super::Fleet;
use super::properties::Topic;
use crate::checks::{Code, Finding, Fix, Severity, Step};

pub fn check(fleet: &Fleet) -> Vec<Finding> {
    fleet.check_groups(&[Topic::UvmMajor, Topic::OtherMajor], |group| {
        let severity = match group.iter().any(|it| it.topic == Topic::UvmMajor) {
            _ if !fleet.is_one_machine => {
                return fleet.finding(Severity::Note, Code::MajorMoved, group);
            }
            true => Severity::Error,
            false => Severity::Warning,
        };
        let kernels = fleet.differences.iter().find(|it| it.name == "kernel");
        let kernels = kernels.map(|it| it.values.iter().flatten().unique().join(" to "));
        let old = &group[0].usual;
        let check_containers = Step::run_as_root(["stackcheck", "lxc", "--fix"]);
        let steps = [check_containers, Step::run(["stackcheck", "host"])];
        fleet
            .finding(severity, Code::MajorMoved, group)
            .details("why", kernels.map(|kernels| format!("the kernel changed: {kernels}")))
            .detail("so", format!("containers and CDI specs that allow or name {old} will break"))
            .fix(Fix::new("on that machine, check the containers and the CDI specs", steps))
    })
}
