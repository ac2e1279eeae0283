//! `stale-cdi-spec`: a CDI spec names a libcuda, a file or a major that the host does not have.

use serde::Serialize;

use super::{disable, readable_specs, regenerate};
use crate::checks::{Code, Finding, Fix, Severity};
use crate::machine::host::{CdiNode, CdiSpec, Host};
use crate::source::paths;
use crate::text::list_first;
use crate::version::Version;

/// A smaller number in a library's name, as in `libcuda.so.1`, is not a driver's version.
const MIN_DRIVER_BRANCH: u32 = 100;

#[derive(Serialize)]
struct Evidence<'a> {
    nodes: Vec<&'a CdiNode>,
    libcuda: Option<&'a str>,
    missing_files: &'a [String],
}

pub fn check(host: &Host, severity: Severity) -> Vec<Finding> {
    let specs = readable_specs(host);
    specs.iter().filter_map(|spec| check_spec(host, spec, &specs, severity)).collect()
}

fn check_spec(host: &Host, spec: &CdiSpec, all: &[CdiSpec], severity: Severity) -> Option<Finding> {
    let CdiSpec { path, missing_files, .. } = spec;
    let with_change = |node| Some((node, describe_moved_major(host, node)?));
    let (nodes, changes): (Vec<_>, Vec<_>) =
        host.cdi.iter().filter(|node| node.spec == *path).filter_map(with_change).unzip();
    let (severity, message) = if let Some((name, driver)) = stale_libcuda(host, spec) {
        (severity, format!("{path} mounts {name}, but the driver is {driver}"))
    } else if host.probes.is_some() && !missing_files.is_empty() {
        // Without probes the files come from a root folder, which may be only part of a machine.
        (severity, format!("{path} mounts {}, which is gone", missing_files[0]))
    } else {
        (Severity::Warning, format!("{path} gives containers a stale {}", nodes.first()?.path))
    };
    let overriding = overriding_spec(spec, all);
    let fix = match (overriding, regenerate(spec)) {
        (Some(_), _) => Fix::new("put it out of the way", [disable(spec)]),
        (_, Some(step)) => Fix::new("write it again, then create the containers again", [step]),
        _ => Fix::advice("restart what wrote it, such as Kubernetes' device plug-in"),
    };
    let severity = if overriding.is_some() { Severity::Note } else { severity };
    let finding = Finding::new(severity, Code::StaleCdiSpec, message)
        .details("major", changes)
        .details("gone", (!missing_files.is_empty()).then(|| list_first(missing_files, 2)))
        .details("but", overriding.map(|other| format!("engines use {} in its place", other.path)))
        .evidence(Evidence { nodes, libcuda: spec.libcuda.as_deref(), missing_files });
    Some(finding.at(path.as_ref(), None).fix(fix))
}

/// Returns a spec in a folder of higher priority that defines every device of `spec`.
fn overriding_spec<'a>(spec: &CdiSpec, all: &'a [CdiSpec]) -> Option<&'a CdiSpec> {
    let later = all.iter().skip_while(|other| other.path != spec.path);
    let mut higher = later.filter(|it| it.folder() != spec.folder() && !spec.devices.is_empty());
    higher.find(|other| spec.devices.iter().all(|name| other.devices.contains(name)))
}

fn describe_moved_major(host: &Host, CdiNode { path, major, .. }: &CdiNode) -> Option<String> {
    let current = host.devices.majors.expected_numbers(path)?.major;
    (current != *major).then(|| format!("{path}: {major} in the spec, {current} in /proc/devices"))
}

/// Returns the name of the libcuda that a spec mounts and the loaded driver, if they differ.
fn stale_libcuda(host: &Host, spec: &CdiSpec) -> Option<(String, Version)> {
    let name = paths::file_name(spec.libcuda.as_ref()?.as_ref());
    let release = Version::parse_prefix(paths::library_version(&name)?)?;
    let driver = host.driver_version().filter(|_| release.major() >= MIN_DRIVER_BRANCH)?;
    // After an upgrade that still needs a reboot, the spec is ahead of the module and not stale.
    let is_installed = host.libcuda().is_some_and(|library| library.version == Some(release));
    (release != driver && !is_installed).then(|| (name.into(), driver))
}
