//! Lists the CDI specs and the toolkit's configuration as skipped, if they could not be read.

use crate::checks::{Check, Severity, Skipped};
use crate::machine::host::{ContainerToolkit, Host};

pub fn check(host: &Host, _: Severity) -> Vec<Skipped> {
    let specs = host.cdi_specs.iter().map(|spec| (spec.path.as_str(), &spec.error));
    let config = host.container_toolkit.iter().map(|it| (ContainerToolkit::CONFIG, &it.error));
    let errors = specs.chain(config).filter_map(|(path, error)| Some((path, error.as_ref()?)));
    let reasons = errors.map(|(path, error)| format!("could not read {path} ({error})"));
    reasons.map(|reason| Skipped::new(Check::Files, reason)).collect()
}
