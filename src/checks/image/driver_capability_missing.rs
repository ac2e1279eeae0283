//! `driver-capability-missing`: `NVIDIA_DRIVER_CAPABILITIES`, by which NVIDIA's hook chooses the driver's
//! libraries for a container, leaves out one that the image uses.

use itertools::Itertools;
use serde::Serialize;

use super::subject::{ImageSubject, is_legacy};
use crate::checks::{Code, Finding, Fix, Severity, Step};
use crate::matrix::LIBRARIES;
use crate::source::paths;
use crate::text::list;

const VARIABLE: &str = "NVIDIA_DRIVER_CAPABILITIES";
const DEFAULT: &str = "compute,utility";

#[derive(Serialize)]
struct Evidence<'a> {
    capabilities: Vec<&'a str>,
    libraries: Vec<&'a str>,
}

pub fn check(image: &ImageSubject) -> Option<Finding> {
    let variables = image.hook_variables()?;
    let value = variables.text(VARIABLE);
    let defaults_to_all = value.is_none() && is_legacy(variables);
    let value = value.filter(|it| !it.is_empty()).unwrap_or(DEFAULT.into());
    let listed = value.split(',').map(str::trim).filter(|it| !it.is_empty()).collect_vec();
    if defaults_to_all || listed.contains(&"all") {
        return None;
    }

    let table = &LIBRARIES.driver.capabilities;
    let (granted, unknown): (Vec<_>, Vec<_>) =
        listed.into_iter().partition(|it| table.contains_key(*it));
    let missing = image.driver_libraries.iter().filter_map(|library| {
        let stem = paths::library_stem(library);
        let (capability, _) = table.iter().find(|(_, stems)| stems.iter().any(|it| it == stem))?;
        (!granted.contains(&capability.as_str())).then_some((library.as_str(), capability.as_str()))
    });
    let (libraries, capabilities): (Vec<_>, Vec<_>) = missing.unzip();
    let capabilities = capabilities.into_iter().unique().collect_vec();
    let problem = match (list(&unknown), list(&capabilities)) {
        _ if unknown.is_empty() && capabilities.is_empty() => return None,
        (_, names) if unknown.is_empty() => {
            format!("lacks {names}, so the container does not get {}", list(&libraries))
        }
        (names, _) => format!("has {names}, which the runtime does not know and refuses"),
    };
    let stops_cuda = !unknown.is_empty() || capabilities.contains(&"compute");
    let severity = if stops_cuda { Severity::Error } else { Severity::Warning };
    let wanted = granted.iter().chain(&capabilities).join(",");
    let step = Step::set(VARIABLE, if wanted.is_empty() { DEFAULT } else { &wanted });
    // A runtime that only applies a CDI specification mounts every library.
    let finding =
        Finding::new(severity, Code::DriverCapabilityMissing, format!("{VARIABLE} {problem}"))
            .likely()
            .detail("it is", &value)
            .evidence(Evidence { capabilities, libraries });
    Some(finding.fix(Fix::new("ask for what the image needs", [step])))
}
