//! `stale-cached-extension`: an entry of a compile cache that would be reused, and no longer loads.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::checks::{Code, Fault, Finding, Fix, Step, by_package, describe_groups};
use crate::matrix::Need;
use crate::native::elf::demangle;
use crate::native::loader::LoadErrorKind;
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::text::{count, inflect};

#[derive(Debug, Clone)]
struct StaleEntry {
    path: PathBuf,
    failure: LoadErrorKind,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    // While torch itself does not load, neither does anything that links to it.
    let torch_fails = survey.objects.iter().any(|it| {
        it.is_part_of_torch()
            && it.fails()
            && it.need.as_ref().is_some_and(|it| it.level == Need::Required)
    });
    let faults = survey.caches.iter().filter(|_| !torch_fails).flat_map(|cache| {
        cache.stale.iter().map(|(path, load)| {
            let entry = StaleEntry { path: path.clone(), failure: load.errors[0].failure.clone() };
            let fault = Fault::warning(Code::StaleCachedExtension, entry);
            fault.in_package(cache.package.clone()).likely_if(true)
        })
    });
    describe_groups(by_package(faults), survey, describe)
}

fn describe(faults: &[Fault<StaleEntry>], _: &Survey) -> Finding {
    let files = faults.iter().map(|fault| paths::text(&fault.path)).collect_vec();
    let lines = files.iter().zip(faults).map(|(file, fault)| match &fault.failure {
        LoadErrorKind::Library { name, .. } => format!("{file} needs {name}"),
        LoadErrorKind::Version { version, .. } => format!("{file} needs {version}"),
        LoadErrorKind::Symbols(all) => {
            format!("{file} needs {}", demangle::demangle_or_raw(&all[0].name))
        }
        _ => format!("{file} cannot be loaded here"),
    });
    let (entries, load) =
        (count(files.len(), "cached extension"), inflect(files.len(), "loads", "load"));
    let message =
        format!("{} would reuse {entries} that no longer {load}", faults[0].package_label());
    let folders = faults.iter().map(|fault| paths::parent(&fault.path)).unique();
    let remove = Step::run(["rm", "-r"].map(Path::new).into_iter().chain(folders));
    Finding::from_faults(faults, message)
        .details("entry", lines)
        .files(&files)
        .fix(Fix::new("delete what is stale, and it is built again on its next use", [remove]))
}
