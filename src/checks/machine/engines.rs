//! What keeps a container engine on this machine from handing over its GPUs.

use itertools::Itertools;

use super::evidence::Evidence;
use crate::checks::{Check, Code, Finding, Fix, Severity, Step};
use crate::machine::host::{CdiNode, CdiSpec, ContainerToolkit, Host};
use crate::report::Report;
use crate::source::paths;
use crate::text::some;
use crate::version::Version;

/// A fault that stops every container with a GPU gets `severity`.
pub(super) fn check(host: &Host, severity: Severity, report: &mut Report) {
    let (unread, specs): (Vec<_>, Vec<_>) =
        specs(host).into_iter().partition(|spec| spec.error.is_some());
    for CdiSpec { path, error, .. } in &unread {
        report.skip(Check::Files, format!("could not read {path} ({})", error.iter().format("")));
    }
    report.findings.extend(rivals(&specs, severity));
    report.findings.extend(specs.iter().filter_map(|spec| stale(host, spec, &specs, severity)));
    if let Some(toolkit) = &host.container_toolkit {
        report.findings.extend(cgroups_left_alone(toolkit, severity));
        if let Some(error) = &toolkit.error {
            report.skip(
                Check::Files,
                format!("could not read {} ({error})", ContainerToolkit::CONFIG),
            );
        }
    }
}

/// The weakest first. An older snapshot knows a spec only by its nodes.
fn specs(host: &Host) -> Vec<CdiSpec> {
    let by_nodes =
        host.cdi.iter().map(|node| CdiSpec { path: node.spec.clone(), ..CdiSpec::default() });
    host.cdi_specs.iter().cloned().chain(by_nodes).unique_by(|spec| spec.path.clone()).collect()
}

/// A name that two specs in one folder define is dropped from both.
fn rivals(specs: &[CdiSpec], severity: Severity) -> Option<Finding> {
    let (first, second, name) = specs.iter().array_combinations().find_map(|[first, second]| {
        let shared = first.devices.iter().rfind(|name| second.devices.contains(name))?;
        (first.folder() == second.folder()).then_some((first, second, shared))
    })?;
    let message =
        format!("{} and {} both define {name}, so no engine can use it", first.path, second.path);
    let finding = Finding::new(severity, Code::ConflictingCdiSpecs, message)
        .at(second.path.as_ref(), None)
        .detail("so", "engines say `unresolvable CDI devices`")
        .evidence(Evidence::Paths { paths: vec![first.path.clone(), second.path.clone()] });
    let steps = [set_aside(second)].into_iter().chain(generate(first));
    Some(finding.fix(Fix::new("keep one, and write it again", steps)))
}

fn stale(host: &Host, spec: &CdiSpec, all: &[CdiSpec], severity: Severity) -> Option<Finding> {
    let (nodes, majors) = moved_nodes(host, spec);
    let path = &spec.path;
    let (severity, message) = match (old_libcuda(host, spec), nodes.first()) {
        (Some((name, driver)), _) => {
            (severity, format!("{path} mounts {name}, but the driver is {driver}"))
        }
        // A root folder may be only a part of its machine.
        _ if host.probes.is_some() && !spec.missing_files.is_empty() => {
            (severity, format!("{path} mounts {}, which is gone", spec.missing_files[0]))
        }
        (None, Some(node)) => {
            (Severity::Warning, format!("{path} gives containers a stale {}", node.path))
        }
        (None, None) => return None,
    };
    let winner = replacement_of(spec, all);
    let fix = match (winner, generate(spec)) {
        (Some(_), _) => Fix::new("put it out of the way", [set_aside(spec)]),
        (_, Some(step)) => Fix::new("write it again, then create the containers again", [step]),
        _ => Fix::advice("restart what wrote it, such as Kubernetes' device plug-in"),
    };
    let gone = (!spec.missing_files.is_empty()).then(|| some(&spec.missing_files, 2));
    let finding =
        Finding::new(winner.map_or(severity, |_| Severity::Note), Code::StaleCdiSpec, message)
            .at(path.as_ref(), None)
            .details("major", majors)
            .details("gone", gone)
            .details(
                "but",
                winner.map(|winner| format!("engines use {} in its place", winner.path)),
            )
            .evidence(Evidence::CdiNodes { nodes: &nodes })
            .evidence(Evidence::CdiMounts {
                libcuda: spec.libcuda.as_deref(),
                missing_files: &spec.missing_files,
            });
    Some(finding.fix(fix))
}

/// A spec in a stronger folder that defines every one of this spec's devices.
fn replacement_of<'a>(spec: &CdiSpec, all: &'a [CdiSpec]) -> Option<&'a CdiSpec> {
    let later = all.iter().skip_while(|other| other.path != spec.path);
    let mut stronger =
        later.filter(|other| other.folder() != spec.folder() && !spec.devices.is_empty());
    stronger.find(|other| spec.devices.iter().all(|name| other.devices.contains(name)))
}

/// Each with a line that says how.
fn moved_nodes(host: &Host, spec: &CdiSpec) -> (Vec<CdiNode>, Vec<String>) {
    let moved = |node: &CdiNode| {
        let now = host.devices.majors.numbers_of(&node.path)?.major;
        let line = format!("{}: {} in the spec, {now} in /proc/devices", node.path, node.major);
        (now != node.major).then(|| (node.clone(), line))
    };
    host.cdi.iter().filter(|node| node.spec == spec.path).filter_map(moved).unzip()
}

/// The name of the libcuda that a spec mounts, and the loaded driver, if they differ.
fn old_libcuda(host: &Host, spec: &CdiSpec) -> Option<(String, Version)> {
    let name = paths::file_name(spec.libcuda.as_ref()?.as_ref());
    let release =
        Version::leading(paths::library_version(&name)?).filter(|it| it.major() >= 100)?;
    let driver = host.driver_version()?;
    // After an upgrade that still wants its reboot, the spec is ahead of the module and not stale.
    let is_installed = host.libcuda().is_some_and(|library| library.version == Some(release));
    (release != driver && !is_installed).then(|| (name.into(), driver))
}

/// `None` for a spec of another kind, which this command would turn into a rival of its own.
fn generate(spec: &CdiSpec) -> Option<Step> {
    let command = ["nvidia-ctk", "cdi", "generate", &format!("--output={}", spec.path)];
    let is_ours = spec.devices.iter().all(|name| name.starts_with("nvidia.com/gpu="));
    is_ours.then(|| Step::run_as_root(command))
}

/// Engines read only `.yaml` and `.json`.
fn set_aside(spec: &CdiSpec) -> Step {
    Step::run_as_root(["mv", &spec.path, &format!("{}.disabled", spec.path)])
}

/// Only the hook behind `--gpus` reads the setting, and CDI does without that hook.
fn cgroups_left_alone(toolkit: &ContainerToolkit, severity: Severity) -> Option<Finding> {
    let uses_hook = toolkit.mode.as_deref().is_none_or(|mode| !mode.contains("cdi"));
    let turn_on =
        ["nvidia-ctk", "config", "--in-place", "--set", "nvidia-container-cli.no-cgroups=false"];
    let by_cdi =
        ["docker", "run", "--rm", "--device", "nvidia.com/gpu=all", "ubuntu", "nvidia-smi"];
    (toolkit.no_cgroups && toolkit.has_rootful_docker && uses_hook).then(|| {
        let message = "with `no-cgroups = true`, Docker's containers get the GPUs' nodes and may not open them";
        Finding::new(severity, Code::ToolkitSkipsCgroups, message)
            .likely()
            .at(ContainerToolkit::CONFIG.as_ref(), None)
            .detail("why", "the setting is for rootless engines, and this Docker runs as root")
            .detail("so", "under --gpus, nvidia-smi says `Failed to initialize NVML: Unknown Error`")
            .evidence(Evidence::Config { config: ContainerToolkit::CONFIG.into() })
            .fix(Fix::new("turn it off, then create the containers again", [Step::run_as_root(turn_on)]))
            .fix(Fix::new("if a rootless engine needs it, give Docker its GPUs through CDI", [Step::run(by_cdi)]))
    })
}
