//! `missing-symbol` and `abi-mismatch`: symbols that nothing in a load defines, and that are neither
//! torch's nor NVIDIA's.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{nvidia_library, torch_mismatch};
use crate::checks::environment::package_fixes;
use crate::checks::unbound_symbols::UnboundSymbols;
use crate::checks::{
    Cause, Code, Fault, Finding, Fix, Remedy, by_package, describe_groups, search_path,
};
use crate::native::libtorch;
use crate::native::loader::{Load, LoadError, LoadErrorKind, SearchRule};
use crate::stack::survey::near_misses::UnboundSymbol;
use crate::stack::survey::{LoadFailure, Survey};
use crate::text::count;

#[derive(Debug, Clone)]
struct MissingSymbols {
    /// The file that was being loaded.
    root: PathBuf,
    /// The file in that load that imports the symbols.
    file: String,
    symbols: Vec<UnboundSymbol>,
    /// A library in the load that `LD_LIBRARY_PATH` brings in from outside the environment.
    outside_library: Option<PathBuf>,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    // The symbols of a missing library are reported as that library.
    let failures = survey.failures().filter(|it| it.load.missing_libraries().next().is_none());
    let in_objects = failures.filter_map(|failure| in_object(survey, &failure));
    let mut groups = by_package(in_interpreter(survey).chain(in_objects));
    // A near miss shows that the right library is installed, in another release.
    for faults in &mut groups {
        if faults.iter().flat_map(|fault| &fault.symbols).any(|symbol| symbol.provider.is_some()) {
            faults.iter_mut().for_each(|fault| fault.code = Code::AbiMismatch);
        }
    }
    describe_groups(groups, survey, describe)
}

/// Skips preloaded libraries, whose functions bind only if they are called.
fn in_interpreter(survey: &Survey) -> impl Iterator<Item = Fault<MissingSymbols>> {
    let load = &survey.interpreter_load;
    let errors = load.errors.iter().filter(|_| load.missing_libraries().next().is_none());
    errors.filter_map(|LoadError { object, failure }| {
        let file = object.as_ref().filter(|file| file.rule != SearchRule::Preload)?;
        let LoadErrorKind::Symbols(symbols) = failure else { return None };
        let symbols =
            symbols.iter().map(|symbol| UnboundSymbol::without_near_miss(&symbol.name)).collect();
        Some(fault(survey, load, &file.path, &file.path, symbols))
    })
}

fn in_object(survey: &Survey, failure: &LoadFailure) -> Option<Fault<MissingSymbols>> {
    let (root, group) = (failure.root, &failure.load.group);
    let is_torch_mismatch = torch_mismatch::classify(survey, failure).is_some();
    let symbols = (failure.failure.symbols().iter())
        .filter(|symbol| !(is_torch_mismatch && libtorch::is_symbol(symbol.name.as_bytes())))
        .filter(|symbol| nvidia_library::expected_provider(failure, symbol).is_none())
        .map(|symbol| survey.near_misses.get(root, &symbol.name))
        .collect_vec();
    symbols.first()?;

    let packages_with = |is_wanted: &dyn Fn(&String) -> bool| {
        let libraries = group.iter().filter(|library| is_wanted(&library.name()));
        libraries
            .filter_map(|library| Some(&survey.installing_package(&library.path)?.name))
            .collect_vec()
    };
    let providers =
        packages_with(&|name| symbols.iter().any(|it| it.provider.as_ref() == Some(name)));
    let suppliers = (packages_with(&|name| root.needed.contains(name)).into_iter())
        .filter(|name| **name != root.package.name && !name.starts_with("nvidia-"));
    let fault = fault(survey, failure.load, &root.file.path, failure.file, symbols)
        .in_load(failure)
        .involving(providers)
        .follows_from([Cause::Extension(root.package.name.clone())])
        .remedies([Remedy::OtherRelease, Remedy::Rebuild(None)]);
    Some(fault.remedies(suppliers.cloned().map(Remedy::OtherSupplier)))
}

fn fault(
    survey: &Survey,
    load: &Load,
    root: &Path,
    file: &Path,
    symbols: Vec<UnboundSymbol>,
) -> Fault<MissingSymbols> {
    let outside_library = (load.group.iter())
        .find(|it| it.rule == SearchRule::LibraryPath && survey.object_at(&it.path).is_none())
        .map(|library| library.path.clone());
    let (root, file) = (root.to_owned(), survey.environment.display_path(file));
    Fault::new(Code::MissingSymbol, MissingSymbols { root, file, symbols, outside_library })
        .follows_from(load.group.iter().map(|library| Cause::File(library.path.clone())))
}

fn describe(faults: &[Fault<MissingSymbols>], survey: &Survey) -> Finding {
    let uses = faults.iter().flat_map(|it| it.symbols.iter().map(|symbol| (symbol, &*it.file)));
    let symbols = UnboundSymbols::new(uses);
    let package = faults[0].package.as_ref().map_or("the interpreter".into(), ToString::to_string);
    let message = match symbols.iter().find_map(|symbol| symbol.provider.as_ref()) {
        Some(provider) => format!("{package} was built for another {provider}"),
        None => format!(
            "{package} needs {} that nothing defines",
            count(symbols.iter().len(), "symbol")
        ),
    };

    let drop_outsider = faults.iter().find_map(|it| it.outside_library.as_ref()).map(|library| {
        let summary = format!("try without {}, which LD_LIBRARY_PATH brings in", library.display());
        Fix::new(summary, search_path::drop_from_library_path(&survey.search_paths, library))
    });
    let fix = match package_fixes::published(faults, survey).pop() {
        // torch ships or pins everything that it links to.
        Some(torch) if torch.name == "torch" => {
            Fix::new("reinstall torch", [package_fixes::reinstall(&[torch])])
        }
        Some(owner) => {
            package_fixes::find_release(owner, "that fits the libraries that are installed")
        }
        None if faults[0].package.is_some() => {
            Fix::advice("rebuild it against the libraries that are installed")
        }
        None => Fix::advice("reinstall Python, with the libraries that it links to"),
    };
    let finding = symbols.add_to(Finding::from_faults(faults, message), None);
    finding.at(&faults[0].root, None).fixes(drop_outsider).fix(fix)
}
