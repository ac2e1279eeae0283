//! Finds the export that each missing symbol most likely became. This reads whole symbol tables, so
//! it is done only for files that are not optional.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::object::{LoadFailure, SharedObject};
use super::startup::Startup;
use crate::native::elf::Object;
use crate::native::elf::near_miss::{self, NearMiss, Overloads};
use crate::native::libtorch;
use crate::native::loader::{Library, Loader};

/// A symbol that cannot be resolved.
#[derive(Debug, Clone)]
pub struct UnboundSymbol {
    pub name: String,
    pub near_miss: Option<Arc<NearMiss>>,
    /// The name of the library that exports the near miss.
    pub provider: Option<String>,
}

/// The near misses of one environment, keyed by the name of the missing symbol.
#[derive(Debug)]
pub struct NearMisses {
    /// The near misses of torch's symbols, found in torch's libraries.
    in_torch: BTreeMap<String, UnboundSymbol>,
    /// The near misses of each package's other symbols, found in the libraries that it loads.
    by_package: BTreeMap<String, BTreeMap<String, UnboundSymbol>>,
}

impl NearMisses {
    pub(super) fn find(startup: &Startup, objects: &[SharedObject]) -> Self {
        let loader = startup.interpreter.loader;
        let failures = objects.iter().flat_map(SharedObject::non_optional_failures);
        let failures = failures.filter(|failed| !failed.failure.symbols().is_empty()).collect_vec();
        let is_torch_symbol =
            |name: &&str| startup.torch.is_some() && libtorch::is_symbol(name.as_bytes());

        let loaded = startup.after_torch_import().libraries().chain(loaded_libraries(&failures));
        let torch_libraries = loaded.filter(|library| libtorch::is_library(&library.name()));
        let in_torch =
            find_in_libraries(symbols(&failures).filter(is_torch_symbol), torch_libraries, loader);

        // The symbols of a missing library are reported with that library, not one by one.
        let unexplained = failures
            .iter()
            .copied()
            .filter(|failed| failed.load.missing_libraries().next().is_none());
        let search_package = |(name, failures): (&String, Vec<LoadFailure>)| {
            let others = symbols(&failures).filter(|name| !is_torch_symbol(name));
            (name.clone(), find_in_libraries(others, loaded_libraries(&failures), loader))
        };
        let by_package = unexplained.into_group_map_by(|failure| &failure.root.package.name);
        Self { in_torch, by_package: by_package.into_iter().map(search_package).collect() }
    }

    pub fn get(&self, root: &SharedObject, symbol: &str) -> UnboundSymbol {
        let in_package = || self.by_package.get(&root.package.name)?.get(symbol);
        let found = self.in_torch.get(symbol).or_else(in_package);
        found.cloned().unwrap_or_else(|| UnboundSymbol::without_near_miss(symbol))
    }
}

impl UnboundSymbol {
    pub fn without_near_miss(name: &str) -> Self {
        Self { name: name.to_owned(), near_miss: None, provider: None }
    }
}

/// Finds the near miss of each symbol in the named `providers`, and keys it by the symbol's name.
pub(super) fn find_among<'a>(
    symbols: impl Iterator<Item = &'a str>,
    providers: &[(String, &Object)],
) -> BTreeMap<String, UnboundSymbol> {
    let symbols = symbols.unique().collect_vec();
    let tables = providers.iter().map(|(_, object)| &object.symbols).collect_vec();
    let namesakes = Overloads::find(symbols.iter().copied(), &tables);
    let describe = |name: &str| {
        let near_miss = near_miss::closest(name, namesakes.get(name)).map(Arc::new);
        let exports = |miss: &NearMiss| {
            providers.iter().find(|(_, object)| object.symbols.defines(&miss.found))
        };
        let provider = near_miss.as_deref().and_then(exports).map(|(name, _)| name.clone());
        (name.to_owned(), UnboundSymbol { name: name.to_owned(), near_miss, provider })
    };
    symbols.into_iter().map(describe).collect()
}

fn find_in_libraries<'a>(
    symbols: impl Iterator<Item = &'a str>,
    libraries: impl Iterator<Item = &'a Arc<Library>>,
    loader: &Loader,
) -> BTreeMap<String, UnboundSymbol> {
    let libraries = libraries.unique_by(|library| library.id);
    let tables = libraries.map(|library| (library.name(), loader.object(library)));
    find_among(symbols, &tables.collect_vec())
}

fn symbols<'a>(failures: &[LoadFailure<'a>]) -> impl Iterator<Item = &'a str> {
    failures.iter().flat_map(|failure| failure.failure.symbols()).map(|symbol| symbol.name.as_str())
}

fn loaded_libraries<'a>(failures: &[LoadFailure<'a>]) -> impl Iterator<Item = &'a Arc<Library>> {
    failures.iter().flat_map(|failure| &failure.load.group)
}
