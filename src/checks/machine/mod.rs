//! Judges machines: why CUDA does not initialise, what an LXC configuration lets through, and how
//! snapshots differ.

mod absent;
mod card_support;
mod diagnosis;
mod driver;
mod engines;
mod evidence;
mod fitness;
pub mod fleet;
mod gpus;
mod kernel_log;
mod libraries;
mod library_fixes;
pub mod lxc;
mod measures;
mod nodes;
mod packages;
mod permissions;
mod probes;
mod reboot;
mod remedies;
mod tuning;
mod visibility;

use itertools::Itertools;

pub use self::evidence::Evidence;
use crate::checks::{Check, Code, Finding, Fix, Layer, Severity};
use crate::machine::host::{Host, Platform};
use crate::report::Report;
use crate::text::count;

/// What a check of a machine is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// One process that is about to use the GPUs.
    Process,
    /// The machine as such, with its containers and its next boot.
    Machine,
}

pub fn check(host: &Host, purpose: Purpose, expect_gpus: Option<usize>, report: &mut Report) {
    probes::check(host, report);
    let cause = diagnosis::primary_cause(host);
    match expect_gpus {
        Some(_) if cause.is_some() => report.skip(Check::GpuCount, "CUDA does not initialise"),
        Some(expected) => gpus::check_count(host, expected, report),
        None => {}
    }
    match cause {
        Some(cause) => {
            let cause_layer = cause.code.page().layer;
            report.failed_through.extend(
                [Layer::Driver, Layer::Devices, Layer::Gpus].map(|layer| (layer, cause_layer)),
            );
            report.add(cause);
        }
        None => {
            // With CUDA working, these are worth knowing. Beside a failure they would be noise.
            report.findings.extend(fitness::unsuited_cards(host));
            report.findings.extend(libraries::nvml_fails(host));
            report.findings.extend(visibility::drops_entries(host));
            report.findings.extend(nodes::remarks(host));
            report.findings.extend(gpus::lost(host));
            report.findings.extend(gpus::failed_launches(host));
            if purpose == Purpose::Machine {
                reboot::check(host, report);
            }
        }
    }
    kernel_log::say_if_unread(host, report);
    report.findings.extend(kernel_log::xid_errors(host, report));
    let for_containers =
        if purpose == Purpose::Machine { Severity::Error } else { Severity::Warning };
    engines::check(host, for_containers, report);
    gpus::describe(host, report);
    tuning::check(host, report);
    describe_driver(host, report);
    describe_container(host, report);
    report.measures.extend(measures::of(host));

    // Hundreds of exports belong in a snapshot, and would drown a report.
    let mut facts = host.clone();
    facts
        .libraries
        .iter_mut()
        .flat_map(|libraries| &mut libraries.cuda)
        .for_each(|copy| copy.exports.clear());
    report.fact("host", facts);
}

/// Why CUDA fails on a machine that is the target of a check, and not its subject.
pub fn as_target(host: &Host, label: &str) -> Option<Finding> {
    let mut probes = Report::new("host", label);
    probes::check(host, &mut probes);
    let failed_probe =
        probes.findings.into_iter().find(|finding| finding.severity == Severity::Error);
    let cause = diagnosis::primary_cause(host).or(failed_probe)?;
    // Without a probe, a missing node or library may only be missing from the folder that was read.
    let is_proven = host.probes.is_some()
        || [Code::NoDriver, Code::GpuNotBound, Code::WrongKernelModule, Code::DriverDroppedGpu]
            .contains(&cause.code);
    let severity = if is_proven { Severity::Error } else { Severity::Warning };
    let advice = "fix that machine: `stackcheck host`, run there or on its snapshot, gives the fix";
    let message = format!("on the target {label}, {}", cause.message);
    let mut finding = Finding::new(severity, cause.code, message).confidence(cause.confidence);
    (finding.details, finding.evidence) = (cause.details, cause.evidence);
    Some(finding.fix(Fix::advice(advice)))
}

/// Adds the rows for the driver, the devices and the GPUs.
pub fn describe_driver(host: &Host, report: &mut Report) {
    report.layer(Layer::Driver, driver_summary(host));
    let nodes = host.devices.nodes.as_ref().map(|nodes| count(nodes.len(), "node"));
    let uvm = host.devices.majors.uvm().map(|major| format!("nvidia-uvm on major {major}"));
    if host.module.is_some() && (nodes.is_some() || uvm.is_some()) {
        report.layer(Layer::Devices, nodes.into_iter().chain(uvm).join(", "));
    }
    // "none" beside "ok" would read as a pass.
    let gpus = host.usable_gpus();
    if !gpus.is_empty()
        || report.findings.iter().any(|finding| finding.code.page().layer == Layer::Gpus)
    {
        report.layer(Layer::Gpus, gpus::summary(&gpus));
    }
}

fn describe_container(host: &Host, report: &mut Report) {
    if let Some(container) = host.setting.container {
        let cgroups = host.setting.cgroups.map(|version| format!(", cgroup {version}"));
        report.layer(Layer::Container, container.to_string() + &cgroups.unwrap_or_default());
    }
}

fn driver_summary(host: &Host) -> String {
    let module = match (host.setting.platform, &host.module) {
        (Platform::Wsl, _) => vec!["the Windows driver, through WSL".to_owned()],
        (Platform::Jetson, _) => vec!["Jetson".to_owned()],
        (Platform::Gvisor, _) => vec!["the host's driver, through gVisor".to_owned()],
        (Platform::Linux, None) => vec!["no kernel module".to_owned()],
        (Platform::Linux, Some(module)) => {
            let version =
                module.version.map_or("unknown version".into(), |version| version.to_string());
            [version]
                .into_iter()
                .chain(module.flavour.map(|flavour| format!("{flavour} module")))
                .collect()
        }
    };
    let cuda = host.target().cuda().map(|version| format!("CUDA {version}"));
    let init = host.cuda_init().map(|code| format!("cuInit gave {code}"));
    module.into_iter().chain(cuda).chain(init).join(", ")
}
