//! Missing symbols that are neither torch's nor NVIDIA's.

use std::path::PathBuf;

use itertools::Itertools;

use super::{nvidia, torch_abi};
use crate::checks::fault::{Fault, Groups, by_package};
use crate::checks::{Cause, Code};
use crate::native::libtorch;
use crate::native::loader::{Failure, Load, LoadError, MissingSymbol, Rule};
use crate::stack::survey::near_misses::UnboundSymbol;
use crate::stack::survey::{LoadFailure, Survey};

/// Symbols that a file imports, and nothing in its load defines.
#[derive(Debug, Clone)]
pub struct MissingSymbols {
    /// The file that was being loaded.
    pub root: PathBuf,
    /// The file in that load that imports them.
    pub file: String,
    pub symbols: Vec<UnboundSymbol>,
    /// A library in the load that `LD_LIBRARY_PATH` brings in from outside the environment.
    pub outsider: Option<PathBuf>,
    /// The other packages whose libraries it links to, apart from NVIDIA's.
    pub providers: Vec<String>,
}

pub(super) fn missing(survey: &Survey) -> Groups<MissingSymbols> {
    // A library that is missing takes its symbols with it.
    let unexplained =
        survey.failures().filter(|failure| failure.load.missing_libraries().next().is_none());
    let of_objects = unexplained.filter_map(|failure| fault(survey, &failure));
    let mut groups = by_package(of_interpreter(survey).chain(of_objects));
    // A near miss shows that the right library is there, in another release.
    for faults in &mut groups {
        if faults.iter().flat_map(|fault| &fault.symbols).any(|symbol| symbol.provider.is_some()) {
            faults.iter_mut().for_each(|fault| fault.code = Code::AbiMismatch);
        }
    }
    groups
}

/// A preloaded library is left out: its functions bind only if they are called.
fn of_interpreter(survey: &Survey) -> impl Iterator<Item = Fault<MissingSymbols>> {
    let load = &survey.interpreter_load;
    let errors = load.errors.iter().filter(|_| load.missing_libraries().next().is_none());
    errors.filter_map(|LoadError { object, failure }| {
        let file = object.as_ref().filter(|file| file.rule != Rule::Preload)?;
        let Failure::Symbols(symbols) = failure else { return None };
        let missing = MissingSymbols {
            root: file.path.clone(),
            file: survey.environment.short(&file.path),
            symbols: symbols.iter().map(|symbol| UnboundSymbol::bare(&symbol.name)).collect(),
            outsider: outsider_in(survey, load),
            providers: Vec::new(),
        };
        let files = load.group.iter().map(|library| Cause::File(library.path.clone()));
        Some(Fault::new(Code::MissingSymbol, missing).follows_from(files))
    })
}

fn outsider_in(survey: &Survey, load: &Load) -> Option<PathBuf> {
    let outsider = load.group.iter().find(|library| {
        library.rule == Rule::LibraryPath && survey.object_at(&library.path).is_none()
    });
    outsider.map(|library| library.path.clone())
}

fn fault(survey: &Survey, failure: &LoadFailure) -> Option<Fault<MissingSymbols>> {
    let is_torch_mismatch = torch_abi::kind_of(survey, failure).is_some();
    let is_for_another_check = |symbol: &MissingSymbol| {
        (is_torch_mismatch && libtorch::owns(symbol.name.as_bytes()))
            || nvidia::provider_of(failure, symbol).is_some()
    };
    let symbols = failure.failure.symbols().iter().filter(|symbol| !is_for_another_check(symbol));
    let symbols =
        symbols.map(|symbol| survey.near_misses.of(failure.root, &symbol.name)).collect_vec();
    symbols.first()?;

    let group = &failure.load.group;
    let is_provider =
        |name: String| symbols.iter().any(|symbol| symbol.provider.as_ref() == Some(&name));
    let providers = group.iter().filter(|library| is_provider(library.name()));
    let providers =
        providers.filter_map(|library| Some(&survey.writer_of(&library.path)?.name)).collect_vec();
    let linked = group.iter().filter(|library| failure.root.needed.contains(&library.name()));
    let linked = linked.filter_map(|library| Some(survey.writer_of(&library.path)?.name.clone()));
    let missing = MissingSymbols {
        providers: linked
            .filter(|name| *name != failure.root.package.name && !name.starts_with("nvidia-"))
            .unique()
            .collect(),
        root: failure.root.file.path.clone(),
        file: survey.environment.short(failure.file),
        outsider: outsider_in(survey, failure.load),
        symbols,
    };
    let fault = Fault::new(Code::MissingSymbol, missing)
        .in_load(failure)
        .touching(providers)
        .follows_from([Cause::Extension(failure.root.package.name.clone())])
        .follows_from(group.iter().map(|library| Cause::File(library.path.clone())));
    Some(fault)
}
