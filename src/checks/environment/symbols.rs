//! Missing symbol versions, and missing symbols that are neither torch's nor NVIDIA's.

use itertools::Itertools;

use super::{Case, Fault, nvidia, torch_abi, weighed};
use crate::checks::{grouped, unbound};
use crate::loader::{Failure, Library, Rule};
use crate::remedy;
use crate::report::words::{count, list, some};
use crate::report::{Cause, Code, Finding, Fix, Install, Report, Step};
use crate::source::paths;
use crate::torch;
use crate::version::Dotted;

pub(super) fn check(case: &Case, report: &mut Report) {
    let versions = case.faults.iter().filter_map(|fault| match fault.failure {
        Failure::Version { version, provider } => Some((fault, version.as_str(), &**provider)),
        _ => None,
    });
    // libc and libm are one glibc.
    let by_provider = grouped(versions, |(_, version, provider)| {
        (!version.starts_with("GLIBC_")).then(|| provider.path.clone())
    });
    report.findings.extend(by_provider.values().map(|group| missing_versions(case, group)));

    // A library that is missing or of the wrong release takes its symbols with it.
    let is_unexplained = |fault: &&Fault| fault.load.missing_libraries().next().is_none();
    let symbols = case.faults.iter().filter(is_unexplained).flat_map(|fault| {
        let is_torchs = move |name: &str| {
            torch::owns(name.as_bytes()) && torch_abi::kind_of(case, fault).is_some()
        };
        let symbols = fault.failure.symbols().iter();
        symbols
            .filter(move |it| !is_torchs(&it.name) && nvidia::provider_of(fault, it).is_none())
            .map(move |it| (fault, it.name.as_str()))
    });
    let by_package = grouped(symbols, |(fault, _)| fault.root.package_name());
    report.findings.extend(by_package.values().map(|group| missing_symbols(case, group)));
}

fn missing_versions(case: &Case, group: &[(&Fault, &str, &Library)]) -> Finding {
    let number = |version: &str| version.rsplit('_').next().and_then(Dotted::leading);
    let versions = group
        .iter()
        .map(|(_, version, _)| *version)
        .unique()
        .sorted_by_key(|it| std::cmp::Reverse(number(it)))
        .collect_vec();
    let (provider, family) =
        (group[0].2, versions[0].rsplit_once('_').map_or("", |(family, _)| family));
    let defined = provider.object.symbols.defined_versions().flat_map(str::from_utf8);
    let newest = defined
        .filter(|it| it.rsplit_once('_').is_some_and(|(its, _)| its == family))
        .max_by_key(|it| number(it));
    let packages =
        group.iter().map(|(fault, ..)| fault.root.package_title()).unique().collect_vec();
    let files = group.iter().map(|(fault, ..)| case.file_of(fault)).unique().collect_vec();
    let message = format!(
        "{} {} {}, but {} {}",
        some(&packages, 3),
        if packages.len() == 1 { "needs" } else { "need" },
        versions[0],
        provider.name(),
        newest.map_or("does not define it".to_owned(), |newest| format!("goes up to {newest}")),
    );
    weighed(group.iter().map(|(fault, ..)| fault.weight), Code::MissingSymbolVersion, message)
        .package(&*group[0].0.root.package_name())
        .at(&provider.path, None)
        .detail("needs", list(&versions))
        .detail("loaded", format!("{}, through {}", provider.path.display(), provider.rule))
        .details("in", files.clone())
        .evidence("versions", &versions)
        .evidence("library", paths::text(&provider.path))
        .evidence("files", files)
        .fixes(newer_library(case, provider, versions[0], group[0].0))
        .follows_from([Cause::File(provider.path.clone())])
}

fn newer_library(case: &Case, provider: &Library, version: &str, fault: &Fault) -> Vec<Fix> {
    let survey = case.survey;
    let fix = if let Some(glibc) = version.strip_prefix("GLIBC_") {
        Fix::advice(format!("use a system or base image with glibc {glibc} or later"))
    } else if let Some(conda) = survey.environment.conda_owner(&provider.path) {
        let packages = vec![format!("{}>{}", conda.name, conda.version)];
        Fix::new(
            format!("upgrade conda's {} {}", conda.name, conda.version),
            [Step::CondaInstall { packages, reinstall: false }],
        )
    } else if provider.rule == Rule::LibraryPath {
        let step = remedy::drop_from_library_path(&survey.library_path, &provider.path);
        Fix::new("drop the folder of the old copy from LD_LIBRARY_PATH", [step])
    } else {
        Fix::advice(format!("upgrade {}, or use a newer base image", provider.name()))
    };
    let rebuild = rebuild(fault).filter(|_| fix.steps.is_empty());
    [fix].into_iter().chain(rebuild).collect()
}

fn missing_symbols(case: &Case, group: &[(&Fault, &str)]) -> Finding {
    let faults = || group.iter().map(|(fault, _)| *fault);
    let root = group[0].0.root;
    let in_scope = faults().flat_map(|fault| &fault.load.group).unique_by(|library| library.id);
    let uses = group.iter().map(|(fault, symbol)| (*symbol, case.file_of(fault)));
    let symbols = unbound::gather(uses, in_scope.clone().map(|library| &*library.object));

    let near_miss = symbols[0].near_miss.as_ref();
    let provider = near_miss
        .and_then(|miss| in_scope.clone().find(|it| it.object.symbols.defines(&miss.found)));
    let (code, message) = match provider {
        Some(provider) => (
            Code::AbiMismatch,
            format!("{} was built for another {}", root.package_title(), provider.name()),
        ),
        None => (
            Code::MissingSymbol,
            format!(
                "{} needs {} that nothing defines",
                root.package_title(),
                count(symbols.len(), "symbol")
            ),
        ),
    };
    let finding = weighed(faults().map(|fault| fault.weight), code, message);
    let intruder = in_scope
        .clone()
        .find(|it| it.rule == Rule::LibraryPath && case.survey.object_at(&it.path).is_none());
    let drop_intruder = intruder.map(|library| {
        let step = remedy::drop_from_library_path(&case.survey.library_path, &library.path);
        Fix::new(
            format!("try without {}, which LD_LIBRARY_PATH brings in", library.path.display()),
            [step],
        )
    });
    unbound::describe(finding, &symbols, None)
        .package(&*root.package_name())
        .at(&root.file.path, None)
        .fixes(drop_intruder)
        .fix(
            rebuild(group[0].0).unwrap_or_else(|| {
                Fix::advice("rebuild it against the libraries that are installed")
            }),
        )
        .follows_from([Cause::Extension(root.package_name())])
        .follows_from(in_scope.map(|library| Cause::File(library.path.clone())))
}

fn rebuild(fault: &Fault) -> Option<Fix> {
    let package = fault.root.owner?;
    let install = Install {
        packages: vec![package.pin()],
        reinstall: true,
        from_source: true,
        index_url: None,
    };
    Some(Fix::new(
        format!("rebuild {} against the libraries that are installed", package.name),
        [Step::Install(install)],
    ))
}
