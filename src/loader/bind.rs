//! Whether an object's version requirements and symbols are met in a scope.

use std::path::Path;
use std::sync::Arc;

use super::{Failure, Library, Process};
use crate::elf::{self, Import};
use crate::source::Source;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct MissingSymbol {
    pub name: String,
    pub version: Option<String>,
    /// The library that defined the version when the object was linked.
    pub library: Option<String>,
}

pub(super) fn bind(
    process: &Process,
    library: &Library,
    scope: &[&Library],
    source: &Source,
) -> Vec<Failure> {
    let symbols = &library.object.symbols;
    let mut failures = Vec::new();
    let mut absent_versions = Vec::new();
    for need in symbols.required_versions() {
        let Some(provider) = process.loaded(need.library) else { continue };
        if !provider.object.symbols.provides_version(need.name) {
            let version = String::from_utf8_lossy(need.name).into_owned();
            failures.push(Failure::Version { version, provider: Arc::clone(provider) });
            absent_versions.push(need.name);
        }
    }

    // Any definition will do, so the order of the scope is free. Providers move to its front.
    let mut scope: Vec<_> = scope.iter().map(|library| &library.object.symbols).collect();
    let mut binds = |import: &Import| {
        let provider = scope.iter().position(|candidate| candidate.satisfies(import));
        provider.inspect(|&position| scope[..=position].rotate_right(1)).is_some()
    };
    let unbound = symbols
        .imports()
        .filter(|import| !import.weak && !binds(import))
        .filter(|import| import.version.is_none_or(|need| !absent_versions.contains(&need.name)));
    let missing = MissingSymbol::among(unbound.collect(), &library.path, source);
    failures.extend((!missing.is_empty()).then_some(Failure::Symbols(missing)));
    failures
}

impl MissingSymbol {
    /// Those of a library's `unbound` imports that make it fail: the ones that a relocation uses.
    pub fn among(mut unbound: Vec<Import>, library: &Path, source: &Source) -> Vec<Self> {
        if !unbound.is_empty()
            && let Ok(blob) = source.open(library)
            && let Ok(used) = elf::relocated_symbols(&blob)
        {
            unbound.retain(|import| used.contains(&import.index));
        }
        let describe = |import: &Import| Self {
            name: import.text(),
            version: import.version.map(|need| String::from_utf8_lossy(need.name).into_owned()),
            library: import.version.map(|need| need.library.to_string_lossy().into_owned()),
        };
        unbound.iter().map(describe).collect()
    }
}
