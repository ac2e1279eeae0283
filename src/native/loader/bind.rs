//! Whether an object's version requirements and symbols are met in a scope.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use super::{Failure, Library, MissingSymbol};
use crate::native::ObjectReader;
use crate::native::elf::Import;

/// `loaded` gives the object in the process that answers to a name.
pub(super) fn bind<'p>(
    library: &Library,
    scope: &[&Library],
    loaded: impl Fn(&OsStr) -> Option<&'p Arc<Library>>,
    reader: &dyn ObjectReader,
) -> Vec<Failure> {
    let symbols = &library.object.symbols;
    let mut failures = Vec::new();
    let mut absent_versions = Vec::new();
    for need in symbols.required_versions() {
        let Some(provider) = loaded(need.library) else { continue };
        if !provider.object.symbols.provides_version(need.name) {
            failures.push(Failure::Version {
                version: text(need.name),
                provider: Arc::clone(provider),
                defined: provider.object.symbols.defined_versions().map(text).collect(),
            });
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
    let missing = MissingSymbol::among(unbound.collect(), &library.path, reader);
    failures.extend((!missing.is_empty()).then_some(Failure::Symbols(missing)));
    failures
}

impl MissingSymbol {
    /// Those of a library's `unbound` imports that make it fail: the ones that a relocation uses.
    pub fn among(mut unbound: Vec<Import>, library: &Path, reader: &dyn ObjectReader) -> Vec<Self> {
        if !unbound.is_empty()
            && let Some(used) = reader.relocated_symbols(library)
        {
            unbound.retain(|import| used.contains(&import.index));
        }
        let describe = |import: &Import| Self {
            name: import.text(),
            version: import.version.map(|need| text(need.name)),
            library: import.version.map(|need| need.library.to_string_lossy().into_owned()),
        };
        unbound.iter().map(describe).collect()
    }
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}
