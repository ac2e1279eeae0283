//! `NVIDIA_DRIVER_CAPABILITIES`, by which NVIDIA's hook chooses the driver's libraries for a container.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::Serialize;

use super::requirement::is_legacy;
use crate::checks::{Code, Finding, Fix, Severity, Step};
use crate::machine::host::LIBCUDA;
use crate::matrix::{LIBRARIES, libraries};
use crate::source::{Variables, paths};
use crate::stack::survey::Survey;
use crate::text::list;

const VARIABLE: &str = "NVIDIA_DRIVER_CAPABILITIES";
const DEFAULT: &str = "compute,utility";

#[derive(Serialize)]
struct Evidence<'a> {
    capabilities: &'a [&'a str],
    libraries: Vec<&'a str>,
}

/// The driver's libraries that a stack asks for.
pub fn needed_by(survey: &Survey) -> impl Iterator<Item = String> {
    let loads =
        survey.objects.iter().filter(|object| object.works()).filter_map(|object| object.load());
    let linked = loads
        .flat_map(|load| &load.group)
        .flat_map(|library| library.needed())
        .filter(|name| libraries::is_driver_library(name));
    linked.chain(survey.uses_cuda.then_some(LIBCUDA)).map(str::to_owned)
}

pub fn check(variables: &Variables, needed: &BTreeSet<String>) -> Option<Finding> {
    let stated = variables.text(VARIABLE);
    let is_all = stated.is_none() && is_legacy(variables);
    let stated = stated.filter(|it| !it.is_empty()).unwrap_or(DEFAULT.into());
    let given = stated.split(',').map(str::trim).filter(|it| !it.is_empty()).collect_vec();
    if is_all || given.contains(&"all") {
        return None;
    }
    let known = &LIBRARIES.driver.capabilities;
    let (given, unknown): (Vec<_>, Vec<_>) =
        given.into_iter().partition(|it| known.contains_key(*it));
    let capability_of = |library: &str| {
        let mut all = known
            .iter()
            .filter(|(_, stems)| stems.iter().any(|it| it == paths::library_stem(library)));
        all.next().map(|(name, _)| name.as_str()).filter(|name| !given.contains(name))
    };
    let (absent, lacking): (Vec<_>, Vec<_>) = needed
        .iter()
        .filter_map(|library| Some((library.as_str(), capability_of(library)?)))
        .unzip();
    let lacking = lacking.into_iter().unique().collect_vec();

    let (severity, message) = match (&unknown[..], &lacking[..]) {
        ([], []) => return None,
        ([], _) => (
            if lacking.contains(&"compute") { Severity::Error } else { Severity::Warning },
            format!(
                "{VARIABLE} lacks {}, so the container does not get {}",
                list(&lacking),
                list(&absent)
            ),
        ),
        _ => (
            Severity::Error,
            format!(
                "{VARIABLE} has {}, which the runtime does not know and refuses",
                list(&unknown)
            ),
        ),
    };
    let set = Step::set(
        VARIABLE,
        Some(given.iter().chain(&lacking).join(","))
            .filter(|it| !it.is_empty())
            .unwrap_or(DEFAULT.into()),
    );
    // A runtime that only applies a CDI specification mounts every library.
    let finding = Finding::new(severity, Code::DriverCapabilityMissing, message)
        .likely()
        .detail("it is", &stated);
    Some(
        finding
            .evidence(Evidence { capabilities: &lacking, libraries: absent })
            .fix(Fix::new("ask for what the image needs", [set])),
    )
}
