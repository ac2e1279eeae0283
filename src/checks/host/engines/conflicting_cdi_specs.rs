//! `conflicting-cdi-specs`: two specs in one folder define a device, so engines drop it from both.

use itertools::Itertools;

use super::{disable, readable_specs, regenerate};
use crate::checks::host::shared::Paths;
use crate::checks::{Code, Finding, Fix, Severity};
use crate::machine::host::Host;

pub fn check(host: &Host, severity: Severity) -> Option<Finding> {
    let specs = readable_specs(host);
    let (first, second, name) = specs.iter().array_combinations().find_map(|[first, second]| {
        let shared = first.devices.iter().rfind(|name| second.devices.contains(name))?;
        (first.folder() == second.folder()).then_some((first, second, shared))
    })?;
    let message =
        format!("{} and {} both define {name}, so no engine can use it", first.path, second.path);
    let finding = Finding::new(severity, Code::ConflictingCdiSpecs, message)
        .at(second.path.as_ref(), None)
        .detail("so", "engines say `unresolvable CDI devices`")
        .evidence(Paths { paths: vec![&first.path, &second.path] });
    let steps = [disable(second)].into_iter().chain(regenerate(first));
    Some(finding.fix(Fix::new("keep one, and write it again", steps)))
}
