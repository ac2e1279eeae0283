//! `missing-library`, `runtime-library-missing` and the codes for more specific causes: a library
//! that something asks for, and that the loader does not find.

mod fixes;
mod search;

pub use self::fixes::Context;
use self::search::Diagnosis;
pub use self::search::{AttemptEvidence, FailedSearch};
use super::load_error::{OPENED_BY_PACKAGE, Requester};
use super::torch_mismatch;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;

use crate::checks::{
    Cause, Code, Fault, Finding, Remedy, Severity, SeverityRule, describe_groups, group_by, worst,
};
use crate::matrix::{Need, libraries};
use crate::native::loader::{Load, LoadErrorKind, SearchAttempt};
use crate::python::inspect::PackageId;
use crate::source::paths;
use crate::stack::survey::dlopen_inference::DlopenImpact;
use crate::stack::survey::dlopens::{Dlopen, DlopenCaller};
use crate::stack::survey::{FileNeed, Survey};
use crate::version::Version;

const INSTALLED_FOR_CPU: SeverityRule = SeverityRule::note(
    "installed-for-cpu",
    "the package also runs on the CPU, and no GPU is known",
);
const OPENED_AT_IMPORT: SeverityRule =
    SeverityRule::error("opened-at-import", "its package opens it when it is imported");
const OPENED_FOR_GPU: SeverityRule =
    SeverityRule::error("opened-for-gpu", "without it, its package cannot use the GPU");

#[derive(Debug, Clone)]
struct MissingLibrary {
    search: Arc<FailedSearch>,
    requester: Requester,
    /// The file that was being loaded, then the file in that load that asks for the library.
    files: Vec<String>,
}

/// One request for a library that failed.
struct Request<'a> {
    name: &'a str,
    attempts: &'a [SearchAttempt],
    package: Option<PackageId>,
    need: Option<&'a FileNeed>,
    requester: Requester,
    files: Vec<String>,
}

#[derive(Serialize)]
struct Evidence<'a> {
    libraries: Vec<SearchEvidence<'a>>,
    needed_by: BTreeSet<String>,
    /// For a library that is opened with `dlopen`, the code that it would get if it were linked.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Code>,
}

#[derive(Serialize)]
struct SearchEvidence<'a> {
    name: &'a str,
    tried: Vec<AttemptEvidence>,
    copies: Vec<String>,
    other_versions: Vec<String>,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let groups = linked(survey).into_iter().chain(dlopened(survey));
    describe_groups(groups, survey, |faults, survey| describe(faults, &Context::new(survey)))
}

/// Reports the search that `stackcheck lib` made on behalf of `files`.
pub fn for_lookup(search: FailedSearch, files: Vec<String>, context: &Context) -> Finding {
    let missing = MissingLibrary { search: search.into(), requester: Requester::Object, files };
    describe(&[fault(missing)], context)
}

/// Finds the missing `DT_NEEDED` libraries, except those that a wrong torch explains.
fn linked(survey: &Survey) -> Vec<Vec<Fault<MissingLibrary>>> {
    let failures = survey.failures().filter(|it| torch_mismatch::classify(survey, it).is_none());
    let by_objects = failures.filter_map(|failure| {
        let LoadErrorKind::Library { name, trail } = failure.failure else { return None };
        let (package, need) = (Some(failure.root.package.clone()), Some(failure.need));
        let files =
            vec![failure.root.file.relative.clone(), survey.environment.display_path(failure.file)];
        Some(Request { name, attempts: trail, package, need, requester: Requester::Object, files })
    });
    let requests =
        requests(&survey.interpreter_load, Requester::Interpreter, None).chain(by_objects);
    diagnose(survey, group_by(requests, |request| request.name))
}

fn dlopened(survey: &Survey) -> Vec<Vec<Fault<MissingLibrary>>> {
    // If two builds of a package are installed, only the one that wrote its files last is run.
    let dlopens = survey.dlopens.iter().filter(|dlopen| {
        let DlopenCaller::Package(package, opened) = &dlopen.caller else { return true };
        let writer = opened.caller.as_ref().and_then(|file| survey.installing_package(&file.path));
        writer.is_none_or(|writer| writer.name == package.name)
    });
    let by_opener = group_by(dlopens, |dlopen| (dlopen.caller.name(), dlopen.caller.impact()));
    let groups = by_opener.into_iter().flat_map(|dlopens: Vec<&Dlopen>| {
        let opener = &dlopens[0].caller;
        let requests = dlopens.iter().flat_map(|dlopen| {
            requests(&dlopen.load, Requester::Opener(opener.clone()), survey.caller_package(opener))
        });
        let mut groups =
            diagnose(survey, requests.unique_by(|it| it.name).map(|it| vec![it]).collect());
        let is_for_cpu = matches!(opener, DlopenCaller::Package(_, rule) if rule.also_for_cpu)
            && survey.target.gpus.is_empty()
            && dlopens.iter().all(|dlopen| dlopen.load.group.is_empty());
        if is_for_cpu {
            groups.iter_mut().flatten().for_each(|fault| fault.rule = Some(INSTALLED_FOR_CPU));
        }
        groups
    });
    groups.collect()
}

fn requests(
    load: &Load,
    requester: Requester,
    package: Option<PackageId>,
) -> impl Iterator<Item = Request<'_>> {
    load.errors.iter().filter_map(move |error| {
        let LoadErrorKind::Library { name, trail } = &error.failure else { return None };
        let (package, requester) = (package.clone(), requester.clone());
        Some(Request { name, attempts: trail, package, need: None, requester, files: Vec::new() })
    })
}

/// Takes the requests for each name, and groups the libraries that are equally needed and missing for
/// the same reason.
fn diagnose(survey: &Survey, by_name: Vec<Vec<Request>>) -> Vec<Vec<Fault<MissingLibrary>>> {
    let named_major = by_name.iter().find_map(|requests| libraries::cuda_major(requests[0].name));
    let mut users = by_name.iter().flatten().flat_map(|request| &request.package);
    let used_cuda = survey
        .torch_cuda()
        .or(users.find_map(|it| survey.cuda_version_by_package.get(&it.name).copied()));
    let cuda_major = named_major.or(used_cuda.map(Version::major));

    let diagnosed = by_name.into_iter().filter_map(|requests| {
        let Request { name, attempts, package, .. } = &requests[0];
        let (on_disk, user) =
            (survey.copies_on_disk.get(*name)?, package.as_ref().map(|it| &*it.name));
        let search = Arc::new(FailedSearch::new(name, attempts, on_disk, user, cuda_major));
        let need =
            requests.iter().map(|it| it.need.map_or(Need::Required, |need| need.level)).max();
        let cause = match &search.diagnosis {
            // All packages' own folders that are off the path count as one cause.
            Diagnosis::OffPath(_) if on_disk.copies[0].is_in_python_environment => {
                Diagnosis::OffPath(PathBuf::new())
            }
            diagnosis => diagnosis.clone(),
        };
        let faults = requests.into_iter().map(|request| request.into_fault(&search));
        Some(((need, cause), faults.collect_vec()))
    });
    let groups = group_by(diagnosed, |(key, _)| key.clone()).into_iter();
    groups.map(|names| names.into_iter().flat_map(|(_, faults)| faults).collect()).collect()
}

impl Request<'_> {
    fn into_fault(self, search: &Arc<FailedSearch>) -> Fault<MissingLibrary> {
        let Self { package, need, requester, files, .. } = self;
        let (loaded_file, is_cuda) =
            (files.first().cloned(), libraries::cuda_library(&search.name).is_some());
        // Each torch brings its own CUDA libraries, so an extension for another torch may lack one.
        let extension = package.as_ref().filter(|_| is_cuda && loaded_file.is_some());
        let fault = fault(MissingLibrary { search: Arc::clone(search), requester, files })
            .follows_from(extension.map(|package| Cause::Extension(package.name.clone())))
            .remedies(is_cuda.then_some(Remedy::OtherRelease));
        Fault { need: need.cloned(), loaded_file, ..fault.in_package(package) }
    }
}

fn fault(missing: MissingLibrary) -> Fault<MissingLibrary> {
    let (search, stake) = (Arc::clone(&missing.search), missing.requester.stake());
    let is_dlopened = matches!(missing.requester, Requester::Opener(_));
    let at_import = stake == Some(DlopenImpact::Import);
    Fault::new(if is_dlopened { Code::RuntimeLibraryMissing } else { search.code() }, missing)
        .rule_if(at_import, OPENED_AT_IMPORT)
        .rule_if(stake == Some(DlopenImpact::Gpu), OPENED_FOR_GPU)
        .rule_if(stake.is_some(), OPENED_BY_PACKAGE)
        .likely_if(is_dlopened && !at_import)
        .involving(search.wheel())
        .explains(at_import.then(|| Cause::Library(search.name.clone())))
        .explains(search.wheel().map(Cause::Package))
        .follows_from([Cause::Library(search.name.clone())])
}

fn describe(faults: &[Fault<MissingLibrary>], context: &Context) -> Finding {
    let searches = faults.iter().map(|fault| &*fault.search).unique_by(|it| &it.name).collect_vec();
    let needed_by = faults.iter().flat_map(|fault| match &fault.requester {
        Requester::Interpreter => vec!["the interpreter".to_owned()],
        Requester::Object => fault.files.clone(),
        Requester::Opener(opener) => vec![opener.name().to_owned()],
    });
    let libraries =
        searches.iter().map(|FailedSearch { name, attempts, on_disk, .. }| SearchEvidence {
            name,
            tried: attempts.iter().map_into().collect(),
            copies: on_disk.copies.iter().map(|copy| paths::text(&copy.path)).collect(),
            other_versions: on_disk.other_versions.iter().map(|path| paths::text(path)).collect(),
        });
    let mut evidence =
        Evidence { libraries: libraries.collect(), needed_by: needed_by.collect(), cause: None };
    let on_disk =
        evidence.libraries.iter().flat_map(|it| it.copies.iter().chain(&it.other_versions));
    let mut finding = Finding::from_faults(faults, search::describe(&searches))
        .details("needed by", evidence.needed_by.clone())
        .details("on disk", on_disk.cloned());

    if let Requester::Opener(opener) = &faults[0].requester {
        let effect = match (opener.impact(), worst(faults).severity()) {
            (Some(DlopenImpact::Import), _) => "fails at import",
            (_, Severity::Error) => "will fail at run time",
            _ => "may be unable to use a GPU",
        };
        let why = match opener {
            DlopenCaller::Library { name, .. } => {
                format!("{name} opens its parts by name on first use")
            }
            DlopenCaller::Package(_, rule) => rule.reason.clone(),
        };
        evidence.cause = Some(searches[0].code());
        finding.message = format!("{} {effect}: {}", opener.name(), finding.message);
        finding = finding.detail("why", why);
    }
    finding.evidence(evidence).fixes(context.fixes(&searches, &faults[0].requester))
}
