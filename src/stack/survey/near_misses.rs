//! For each missing symbol that matters, the export that it most likely became. Finding one means
//! reading whole symbol tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::object::{LoadFailure, SharedObject};
use super::startup::Startup;
use crate::native::elf::Object;
use crate::native::elf::near_miss::{self, Namesakes, NearMiss};
use crate::native::libtorch;
use crate::native::loader::{Library, Loader};

/// A symbol that does not bind.
#[derive(Debug, Clone)]
pub struct UnboundSymbol {
    pub name: String,
    pub near_miss: Option<Arc<NearMiss>>,
    /// The name of the library that exports the near miss.
    pub provider: Option<String>,
}

/// The near misses of one environment, by the name of the missing symbol.
#[derive(Debug)]
pub struct NearMisses {
    /// In torch's libraries, for torch's symbols.
    in_torch: BTreeMap<String, UnboundSymbol>,
    /// For each package's other symbols, in what its files load.
    by_package: BTreeMap<String, BTreeMap<String, UnboundSymbol>>,
}

impl NearMisses {
    pub(super) fn find(startup: &Startup, objects: &[SharedObject]) -> Self {
        let loader = startup.interpreter.loader;
        let failures = objects.iter().flat_map(SharedObject::failures_that_matter);
        let failures =
            failures.filter(|failure| !failure.failure.symbols().is_empty()).collect_vec();
        let is_torchs = |name: &&str| startup.torch.is_some() && libtorch::owns(name.as_bytes());

        let loaded = startup.fullest().libraries().chain(in_scope(&failures));
        let of_torch = loaded.filter(|library| libtorch::is_library(&library.name()));
        let in_torch = among_libraries(symbols(&failures).filter(is_torchs), of_torch, loader);

        // The symbols of a library that is missing are reported with it, and not one by one.
        let unexplained = failures
            .iter()
            .copied()
            .filter(|failure| failure.load.missing_libraries().next().is_none());
        let of_package = |(name, failures): (&String, Vec<LoadFailure>)| {
            let others = symbols(&failures).filter(|name| !is_torchs(name));
            (name.clone(), among_libraries(others, in_scope(&failures), loader))
        };
        let by_package = unexplained.into_group_map_by(|failure| &failure.root.package.name);
        Self { in_torch, by_package: by_package.into_iter().map(of_package).collect() }
    }

    pub fn of(&self, root: &SharedObject, symbol: &str) -> UnboundSymbol {
        let own = || self.by_package.get(&root.package.name)?.get(symbol);
        self.in_torch
            .get(symbol)
            .or_else(own)
            .cloned()
            .unwrap_or_else(|| UnboundSymbol::bare(symbol))
    }
}

impl UnboundSymbol {
    pub fn bare(name: &str) -> Self {
        Self { name: name.to_owned(), near_miss: None, provider: None }
    }
}

/// Each of `symbols` by its name, with its near miss in one of the named `providers`.
pub(super) fn among<'a>(
    symbols: impl Iterator<Item = &'a str>,
    providers: &[(String, &Object)],
) -> BTreeMap<String, UnboundSymbol> {
    let symbols = symbols.unique().collect_vec();
    let tables = providers.iter().map(|(_, object)| &object.symbols).collect_vec();
    let namesakes = Namesakes::find(symbols.iter().copied(), &tables);
    let describe = |name: &str| {
        let near_miss = near_miss::closest(name, namesakes.of(name)).map(Arc::new);
        let exports = |miss: &NearMiss| {
            providers.iter().find(|(_, object)| object.symbols.defines(&miss.found))
        };
        let provider = near_miss.as_deref().and_then(exports).map(|(name, _)| name.clone());
        (name.to_owned(), UnboundSymbol { name: name.to_owned(), near_miss, provider })
    };
    symbols.into_iter().map(describe).collect()
}

fn among_libraries<'a>(
    symbols: impl Iterator<Item = &'a str>,
    libraries: impl Iterator<Item = &'a Arc<Library>>,
    loader: &Loader,
) -> BTreeMap<String, UnboundSymbol> {
    let libraries = libraries.unique_by(|library| library.id);
    among(symbols, &libraries.map(|library| (library.name(), loader.tables(library))).collect_vec())
}

fn symbols<'a>(failures: &[LoadFailure<'a>]) -> impl Iterator<Item = &'a str> {
    failures.iter().flat_map(|failure| failure.failure.symbols()).map(|symbol| symbol.name.as_str())
}

fn in_scope<'a>(failures: &[LoadFailure<'a>]) -> impl Iterator<Item = &'a Arc<Library>> {
    failures.iter().flat_map(|failure| &failure.load.group)
}
