//! `static-tls`: a library with more static TLS than glibc reserves for what `dlopen` loads.

use std::path::PathBuf;

use itertools::Itertools;
use serde::Serialize;

use crate::checks::{Code, Fault, Finding, Fix, Step, describe_groups, group_by, packages};
use crate::native::loader::LoadErrorKind;
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::text::list_first;

#[derive(Debug, Clone)]
struct StaticTls {
    library: PathBuf,
    bytes: u64,
}

#[derive(Serialize)]
struct Evidence {
    library: String,
    bytes: u64,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let faults = survey.failures().filter_map(|failure| {
        let &LoadErrorKind::StaticTls(bytes) = failure.failure else { return None };
        let fault = Fault::new(Code::StaticTls, StaticTls { library: failure.file.into(), bytes });
        Some(fault.in_load(&failure))
    });
    describe_groups(group_by(faults, |fault| fault.library.clone()), survey, describe)
}

fn describe(faults: &[Fault<StaticTls>], _: &Survey) -> Finding {
    let StaticTls { ref library, bytes } = faults[0].evidence;
    let (owners, name) = (list_first(packages(faults), 3), paths::file_name(library));
    let message = format!(
        "{owners} cannot load {name}, whose {bytes} bytes of static TLS never fit after the start"
    );
    let files = faults.iter().flat_map(|fault| fault.loaded_file.clone()).unique().collect_vec();
    let reserve = format!("glibc.rtld.optional_static_tls={}", bytes + 1024);
    Finding::from_faults(faults, message)
        .at(library, None)
        .evidence(Evidence { library: paths::text(library), bytes })
        .files(&files)
        .details("in", files)
        .fix(Fix::new(
            "load it at the start, when there is no limit",
            [Step::prepend("LD_PRELOAD", library)],
        ))
        .fix(Fix::new(
            "make glibc keep more room (glibc 2.32 or later)",
            [Step::prepend("GLIBC_TUNABLES", reserve)],
        ))
}
