//! Libraries that a load needs and does not find.

use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;

use super::torch_abi;
use crate::checks::Cause;
use crate::checks::fault::{Fault, Groups, grouped};
use crate::checks::missing_library::{Diagnosis, FailedSearch, MissingLibrary, Requester};
use crate::matrix::{Need, libraries};
use crate::native::loader::{Attempt, Failure, Load};
use crate::python::inspect::PackageId;
use crate::stack::survey::dlopens::{Dlopen, Opener};
use crate::stack::survey::{FileNeed, Survey};
use crate::version::Version;

/// One failed request for a library.
struct Request<'a> {
    name: &'a str,
    trail: &'a [Attempt],
    package: Option<PackageId>,
    need: Option<&'a FileNeed>,
    requester: Requester,
    files: Vec<String>,
}

/// Those in a `DT_NEEDED`, apart from what a wrong torch explains.
pub(super) fn linked(survey: &Survey) -> Groups<MissingLibrary> {
    let of_python = requests_in(&survey.interpreter_load, Requester::Interpreter, None);
    let failures =
        survey.failures().filter(|failure| torch_abi::kind_of(survey, failure).is_none());
    let of_objects = failures.filter_map(|failure| {
        let Failure::Library { name, trail } = failure.failure else { return None };
        let (package, need) = (Some(failure.root.package.clone()), Some(failure.need));
        let files =
            vec![failure.root.file.relative.clone(), survey.environment.short(failure.file)];
        Some(Request { name, trail, package, need, requester: Requester::Object, files })
    });
    diagnose(survey, grouped(of_python.chain(of_objects), |request| request.name), false)
}

pub(super) fn opened_by_name(survey: &Survey) -> Groups<MissingLibrary> {
    let of_opener = |dlopens: Vec<&Dlopen>| {
        let opener = &dlopens[0].opener;
        let means_cpu = matches!(opener, Opener::Package(_, rule) if rule.also_for_cpu)
            && survey.target.gpus.is_empty()
            && dlopens.iter().all(|dlopen| dlopen.load.group.is_empty());
        let requests = dlopens.iter().flat_map(|dlopen| {
            requests_in(&dlopen.load, Requester::Opener(opener.clone()), survey.package_of(opener))
        });
        diagnose(
            survey,
            requests.unique_by(|request| request.name).map(|request| vec![request]).collect(),
            means_cpu,
        )
    };
    // Of two builds of one package, only the one that wrote last is run.
    let is_overwritten = |dlopen: &&Dlopen| match &dlopen.opener {
        Opener::Package(package, opened) => opened
            .caller
            .as_ref()
            .and_then(|file| survey.writer_of(&file.path))
            .is_some_and(|writer| writer.name != package.name),
        Opener::Library { .. } => false,
    };
    let dlopens = survey.dlopens.iter().filter(|dlopen| !is_overwritten(dlopen));
    grouped(dlopens, |dlopen| (dlopen.opener.name(), dlopen.opener.stake()))
        .into_iter()
        .flat_map(of_opener)
        .collect()
}

fn requests_in(
    load: &Load,
    requester: Requester,
    package: Option<PackageId>,
) -> impl Iterator<Item = Request<'_>> {
    load.errors.iter().filter_map(move |error| {
        let Failure::Library { name, trail } = &error.failure else { return None };
        let (package, requester) = (package.clone(), requester.clone());
        Some(Request { name, trail, package, need: None, requester, files: Vec::new() })
    })
}

/// Takes the requests for each name. Libraries that are as much needed, and missing for one reason,
/// make one problem.
fn diagnose(
    survey: &Survey,
    by_name: Vec<Vec<Request>>,
    means_cpu: bool,
) -> Groups<MissingLibrary> {
    let in_names = by_name.iter().find_map(|requests| libraries::cuda_major(requests[0].name));
    let of_user = by_name
        .iter()
        .flatten()
        .find_map(|request| survey.cuda_users.get(&request.package.as_ref()?.name));
    let cuda_major = in_names.or(survey.torch_cuda().or(of_user.copied()).map(Version::major));
    let of_name = |requests: Vec<Request>| {
        let Request { name, trail, package, .. } = &requests[0];
        let first_user = package.as_ref().map(|package| package.name.as_str());
        let search = Arc::new(FailedSearch::new(
            name,
            trail,
            survey.copies_on_disk.get(*name)?,
            first_user,
            cuda_major,
        ));
        let need = requests
            .iter()
            .map(|request| request.need.map_or(Need::Required, |need| need.level))
            .max();
        let faults =
            requests.into_iter().map(|Request { package, need, requester, files, .. }| {
                let loaded_file = files.first().cloned();
                let missing =
                    MissingLibrary { search: Arc::clone(&search), requester, files, means_cpu };
                // Each torch brings its own CUDA libraries, so a build for another may lack one.
                let is_cuda =
                    loaded_file.is_some() && libraries::cuda_library(&search.name).is_some();
                let misfit =
                    package.iter().filter(|_| is_cuda).map(|it| Cause::Extension(it.name.clone()));
                let fault = missing.into_fault().follows_from(misfit.collect_vec());
                Fault { need: need.cloned(), loaded_file, ..fault.of(package) }
            });
        // Folders of packages that the loader lacks are one cause, however many they are.
        let cause = match &search.diagnosis {
            Diagnosis::OffPath(_) if search.on_disk.copies[0].is_private => {
                Diagnosis::OffPath(PathBuf::new())
            }
            diagnosis => diagnosis.clone(),
        };
        Some(((need, cause), faults.collect_vec()))
    };
    let groups = grouped(by_name.into_iter().filter_map(of_name), |(key, _)| key.clone());
    groups
        .into_iter()
        .map(|names| names.into_iter().flat_map(|(_, faults)| faults).collect())
        .collect()
}
