//! `missing-symbol-version`: a symbol version, such as `GLIBCXX_3.4.30`, that a library is too old
//! to define.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

use super::load_error::{OPENED_BY_PACKAGE, Requester};
use crate::checks::environment::package_fixes;
use crate::checks::{
    Cause, Code, Fault, Finding, Fix, Remedy, Step, describe_groups, group_by, search_path,
};
use crate::native::loader::{Load, LoadErrorKind, SearchRule};
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::stack::survey::dlopen_inference::DlopenImpact;
use crate::stack::survey::dlopens::DlopenCaller;
use crate::text::{inflect, list, list_first};
use crate::version::Version;

#[derive(Debug, Clone)]
struct MissingVersion {
    version: String,
    /// The file that requires the version.
    file: String,
    requester: Requester,
    library_name: String,
    library: PathBuf,
    found_through: SearchRule,
    /// The highest version with the same prefix that the library does define.
    newest: Option<String>,
}

#[derive(Serialize)]
struct Evidence<'a> {
    versions: &'a [&'a str],
    library: String,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let in_interpreter = faults_in(survey, &survey.interpreter_load, Requester::Interpreter);
    let in_objects = survey.failures().filter_map(|failure| {
        let fault = fault(survey, failure.failure, failure.file, Requester::Object)?;
        Some(fault.in_load(&failure).remedies([Remedy::Older]))
    });
    let in_dlopens = survey.dlopens.iter().flat_map(|dlopen| {
        let faults = faults_in(survey, &dlopen.load, Requester::Opener(dlopen.caller.clone()));
        faults.map(|fault| fault.in_package(survey.caller_package(&dlopen.caller)))
    });
    let faults = in_interpreter.chain(in_objects).chain(in_dlopens).map(|fault| {
        // Unless a variable or a package brings the old library in, only an older torch can run here.
        let is_system_library =
            fault.found_through != SearchRule::LibraryPath && fault.other_packages.is_empty();
        let is_torch = fault.package_name() == Some("torch");
        fault.remedies((is_torch && is_system_library).then_some(Remedy::OtherTorch))
    });
    // libc and libm are parts of one glibc.
    let groups =
        group_by(faults, |it| (!it.version.starts_with("GLIBC_")).then(|| it.library.clone()));
    describe_groups(groups, survey, describe)
}

fn faults_in(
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
    failure: &LoadErrorKind,
    file: &Path,
    requester: Requester,
) -> Option<Fault<MissingVersion>> {
    let LoadErrorKind::Version { version, provider, defined } = failure else { return None };
    let prefix = version.rsplit_once('_').map_or("", |(prefix, _)| prefix);
    let related = defined.iter().filter(|it| it.rsplit_once('_').is_some_and(|it| it.0 == prefix));
    let is_for_feature = requester.stake() == Some(DlopenImpact::Feature);
    let supplier = survey.installing_package(&provider.path).map(|package| &package.name);
    let missing = MissingVersion {
        version: version.clone(),
        file: survey.environment.display_path(file),
        requester,
        library_name: provider.name(),
        library: provider.path.clone(),
        found_through: provider.rule.clone(),
        newest: related.max_by_key(|other| number(other)).cloned(),
    };
    let fault = Fault::new(Code::MissingSymbolVersion, missing)
        .rule_if(is_for_feature, OPENED_BY_PACKAGE)
        .involving(supplier)
        .follows_from([Cause::File(provider.path.clone())])
        .remedies(supplier.cloned().map(Remedy::OtherSupplier));
    Some(fault.remedies([Remedy::Rebuild(None)]))
}

/// Returns `3.4.30` for `GLIBCXX_3.4.30`.
fn number(version: &str) -> Option<Version> {
    version.rsplit('_').next().and_then(Version::parse_prefix)
}

fn describe(faults: &[Fault<MissingVersion>], survey: &Survey) -> Finding {
    let MissingVersion { library, library_name, found_through, .. } = &faults[0].evidence;
    let versions = faults.iter().map(|fault| fault.version.as_str()).unique();
    let versions = versions.sorted_by_key(|version| Reverse(number(version))).collect_vec();
    let users = faults.iter().map(|fault| match &fault.requester {
        Requester::Interpreter => "the interpreter".to_owned(),
        Requester::Opener(DlopenCaller::Library { name, .. }) => name.clone(),
        _ => fault.package_label(),
    });
    let (users, highest) = (users.unique().collect_vec(), versions[0]);
    let newest = faults.iter().find(|it| it.version == highest).and_then(|it| it.newest.as_ref());
    let limit = newest.map_or("does not define it".to_owned(), |it| format!("goes up to {it}"));
    let (need, users) = (inflect(users.len(), "needs", "need"), list_first(users, 3));
    let files = faults.iter().map(|fault| fault.file.clone()).unique().collect_vec();
    Finding::from_faults(faults, format!("{users} {need} {highest}, but {library_name} {limit}"))
        .at(library, None)
        .evidence(Evidence { versions: &versions, library: paths::text(library) })
        .files(&files)
        .detail("needs", list(&versions))
        .detail("loaded", format!("{}, through {found_through}", library.display()))
        .details("in", files)
        .fixes(fixes(faults, highest, survey))
}

fn fixes(faults: &[Fault<MissingVersion>], version: &str, survey: &Survey) -> Vec<Fix> {
    let MissingVersion { library, library_name, found_through, requester, .. } = &*faults[0];
    let upgrade = if let Some(glibc) = version.strip_prefix("GLIBC_") {
        Fix::advice(format!("use a system or base image with glibc {glibc} or later"))
    } else if let Some(owner) = survey.environment.conda_owner(library) {
        let packages =
            vec![package_fixes::conda_spec(owner, &format!(">{}", owner.version), false)];
        let channels = package_fixes::conda_channels([owner]);
        let step = Step::CondaInstall { packages, reinstall: false, channels };
        Fix::new(format!("upgrade conda's {} {}", owner.name, owner.version), [step])
    } else if *found_through == SearchRule::LibraryPath {
        let step = search_path::drop_from_library_path(&survey.search_paths, library);
        Fix::new("drop the folder of the old copy from LD_LIBRARY_PATH", step)
    } else {
        Fix::advice(format!("upgrade {library_name}, or use a newer base image"))
    };
    let may_move = upgrade.steps.is_empty() && matches!(requester, Requester::Object);
    let owner = package_fixes::published(&faults[..1], survey).pop().filter(|_| may_move);
    let search = owner.map(|owner| package_fixes::find_release(owner, "that runs on this system"));
    [upgrade].into_iter().chain(search).collect()
}
