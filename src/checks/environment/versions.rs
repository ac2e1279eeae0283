//! Symbol versions, such as `GLIBCXX_3.4.30`, that a library is too old to define.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::checks::fault::{Fault, Groups, grouped};
use crate::checks::missing_library::Requester;
use crate::checks::{Cause, Code};
use crate::native::loader::{Failure, Load, Rule};
use crate::stack::survey::Survey;
use crate::version::Version;

/// A symbol version that a file requires, and the library that is loaded for it does not define.
#[derive(Debug, Clone)]
pub struct MissingVersion {
    pub version: String,
    pub file: String,
    pub requester: Requester,
    pub library_name: String,
    pub library: PathBuf,
    pub found_through: Rule,
    /// The highest version of the same family that the library does define.
    pub newest: Option<String>,
}

pub(super) fn missing(survey: &Survey) -> Groups<MissingVersion> {
    let of_python = in_load(survey, &survey.interpreter_load, Requester::Interpreter);
    let of_objects = survey.failures().filter_map(|failure| {
        Some(fault(survey, failure.failure, failure.file, Requester::Object)?.in_load(&failure))
    });
    let of_openers = survey.dlopens.iter().flat_map(|dlopen| {
        let faults = in_load(survey, &dlopen.load, Requester::Opener(dlopen.opener.clone()));
        faults.map(|fault| fault.of(survey.package_of(&dlopen.opener)))
    });
    // libc and libm are one glibc.
    grouped(of_python.chain(of_objects).chain(of_openers), |fault| {
        (!fault.version.starts_with("GLIBC_")).then(|| fault.library.clone())
    })
}

/// The versions that these faults lack.
pub fn highest_first(faults: &[Fault<MissingVersion>]) -> Vec<&str> {
    let versions = faults.iter().map(|fault| fault.version.as_str()).unique();
    versions.sorted_by_key(|version| Reverse(number(version))).collect()
}

/// `3.4.30` for `GLIBCXX_3.4.30`.
fn number(version: &str) -> Option<Version> {
    version.rsplit('_').next().and_then(Version::leading)
}

fn in_load(
    survey: &Survey,
    load: &Load,
    requester: Requester,
) -> impl Iterator<Item = Fault<MissingVersion>> {
    load.errors.iter().filter_map(move |error| {
        fault(survey, &error.failure, &error.object.as_ref()?.path, requester.clone())
    })
}

fn fault(
    survey: &Survey,
    failure: &Failure,
    file: &Path,
    requester: Requester,
) -> Option<Fault<MissingVersion>> {
    let Failure::Version { version, provider, defined } = failure else { return None };
    let family = version.rsplit_once('_').map_or("", |(family, _)| family);
    let kin =
        defined.iter().filter(|other| other.rsplit_once('_').is_some_and(|(its, _)| its == family));
    let missing = MissingVersion {
        version: version.clone(),
        file: survey.environment.short(file),
        requester,
        library_name: provider.name(),
        library: provider.path.clone(),
        found_through: provider.rule.clone(),
        newest: kin.max_by_key(|other| number(other)).cloned(),
    };
    let fault = Fault::new(Code::MissingSymbolVersion, missing)
        .touching(survey.writer_of(&provider.path).map(|package| &package.name))
        .follows_from([Cause::File(provider.path.clone())]);
    Some(fault)
}
