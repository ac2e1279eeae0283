//! What each kind of difference means, and what to do about it.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::traits::{ABSENT, Topic};
use super::{Difference, Fleet};
use crate::checks::machine::evidence::Evidence;
use crate::checks::{Code, Finding, Fix, Severity, Step};
use crate::text::count;

impl Fleet<'_> {
    pub(super) fn code_of(&self, difference: &Difference) -> Code {
        match difference.key.0 {
            Topic::Driver => Code::DriverDiffers,
            Topic::CudaState => Code::CudaStateDiffers,
            Topic::Gpus => Code::GpusDiffer,
            Topic::UvmMajor | Topic::OtherMajor => Code::MajorMoved,
            Topic::Python | Topic::GpuPackage | Topic::GpuLibrary => Code::PackagesDiffer,
            Topic::OtherSoftware | Topic::Setting => Code::SettingsDiffer,
        }
    }

    pub(super) fn severity_of(&self, difference: &Difference) -> Severity {
        match difference.key.0 {
            Topic::UvmMajor | Topic::OtherMajor if !self.is_one_machine => Severity::Note,
            Topic::OtherMajor => Severity::Warning,
            Topic::OtherSoftware | Topic::Setting => Severity::Note,
            _ => Severity::Error,
        }
    }

    /// `alike` are differences with one code, on the same members.
    pub(super) fn finding(&self, alike: &[&Difference], all: &[Difference]) -> Finding {
        // torch brings its own NCCL, so it is the one to name.
        let lead = *alike.iter().find(|it| it.name() == "torch").unwrap_or(&alike[0]);
        let odd = lead.odd_members();
        let severity = alike.iter().map(|it| self.severity_of(it)).fold(Severity::Note, Ord::max);
        let others = alike.iter().filter(|it| it.key != lead.key).map(|it| self.sentence(it));
        let values = alike.iter().map(|it| (it.name(), self.values_by_name(it)));
        let finding = Finding::new(severity, self.code_of(lead), self.sentence(lead))
            .details("also", others)
            .evidence(Evidence::Differences {
                odd: odd.iter().map(|&index| self.members[index].name.as_str()).collect(),
                values: values.collect(),
            });
        match finding.code {
            _ if severity == Severity::Note => finding,
            Code::MajorMoved => explain_move(finding, lead, all),
            Code::PackagesDiffer => self.explain_packages(finding, alike, &odd),
            Code::DriverDiffers => {
                let effect = "the newest CUDA that runs may differ, \
                              and LXC containers need the new libraries";
                let advice = "install the same driver everywhere; this checks the other";
                finding.detail("so", effect).fix(self.look_at(odd[0], advice))
            }
            Code::CudaStateDiffers => {
                let works = |member: usize| match &self.members[member].snapshot.host {
                    host if host.probes.is_some() => host.cuda_init() == Some(0),
                    host => host.devices.majors.uvm().is_some(),
                };
                let broken = lead.values.iter().positions(Option::is_some).find(|it| !works(*it));
                finding.fix(self.look_at(broken.unwrap_or(odd[0]), "find why CUDA fails"))
            }
            _ => finding.fix(self.look_at(odd[0], "see each card, and which driver holds it")),
        }
    }

    fn sentence(&self, difference: &Difference) -> String {
        let (name, usual) = (difference.name(), difference.usual);
        if let [first, second] = self.members {
            return format!(
                "{name}: {usual} in {}, {} in {}",
                first.name,
                difference.cell(1),
                second.name
            );
        }
        let by_value =
            difference.odd_members().into_iter().into_group_map_by(|it| difference.cell(*it));
        let odd = by_value
            .iter()
            .sorted()
            .map(|(value, members)| format!("{value} on {}", self.names(members)));
        let agreeing = difference.values.iter().filter(|value| **value == Some(usual)).count();
        format!("{name}: {}, but {usual} on {}", odd.format("; "), count(agreeing, "other node"))
    }

    fn values_by_name<'d>(&self, difference: &Difference<'d>) -> BTreeMap<&str, Option<&'d str>> {
        let names = self.members.iter().map(|member| member.name.as_str());
        names.zip(difference.values.iter().copied()).collect()
    }

    fn look_at(&self, member: usize, summary: &str) -> Fix {
        let command = ["stackcheck", "host", "--target"].map(AsRef::as_ref).into_iter();
        Fix::new(summary, [Step::run(command.chain([self.members[member].file.as_os_str()]))])
    }

    fn explain_packages(&self, finding: Finding, alike: &[&Difference], odd: &[usize]) -> Finding {
        let finding =
            finding.detail("so", "binaries built for one may not load, and ranks may not connect");
        let packages = alike.iter().filter(|it| it.key.0 == Topic::GpuPackage);
        let (extra, wanted): (Vec<&&Difference>, Vec<_>) =
            packages.partition(|it| it.usual == ABSENT);
        let extra = extra.iter().map(|it| it.name().to_owned()).collect_vec();
        let wanted = wanted.iter().map(|it| format!("{}=={}", it.name(), it.usual)).collect_vec();
        let uninstall = (!extra.is_empty()).then_some(Step::Uninstall { packages: extra });
        let mut steps = Vec::from_iter(uninstall);
        steps.extend((!wanted.is_empty()).then(|| Step::install(wanted)));
        if steps.is_empty() {
            steps.push(match alike[0].key {
                (Topic::GpuLibrary, name) => Step::run(["stackcheck", "lib", name]),
                _ => Step::run(["stackcheck", "env"]),
            });
        }
        finding
            .fix(Fix::new(format!("bring the environment of {} into line", self.names(odd)), steps))
    }
}

fn explain_move(finding: Finding, lead: &Difference, all: &[Difference]) -> Finding {
    let kernel = all.iter().find(|it| it.name() == "kernel");
    let kernel = kernel.map(|it| {
        format!("the kernel changed: {}", it.values.iter().flatten().unique().format(" to "))
    });
    let effect = format!("containers and CDI specs that allow or name {} will break", lead.usual);
    let steps =
        [Step::run_as_root(["stackcheck", "lxc", "--fix"]), Step::run(["stackcheck", "host"])];
    let fix = Fix::new("on that machine, check the containers and the CDI specs", steps);
    finding.details("why", kernel).detail("so", effect).fix(fix)
}
