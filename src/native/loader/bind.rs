//! Resolves an object's symbols and version requirements in a lookup scope.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use super::{Library, LoadErrorKind, MissingSymbol};
use crate::native::ObjectReader;
use crate::native::elf::Import;

/// Returns the reasons why `library` fails to bind. `loaded` looks up a loaded object by name.
pub(super) fn bind<'p>(
    library: &Library,
    scope: &[&Library],
    loaded: impl Fn(&OsStr) -> Option<&'p Arc<Library>>,
    reader: &dyn ObjectReader,
) -> Vec<LoadErrorKind> {
    let symbols = &library.object.symbols;
    let mut failures = Vec::new();
    let mut missing_versions = Vec::new();
    for need in symbols.required_versions() {
        let Some(provider) = loaded(need.library) else { continue };
        if !provider.object.symbols.provides_version(need.name) {
            failures.push(LoadErrorKind::Version {
                version: text(need.name),
                provider: Arc::clone(provider),
                defined: provider.object.symbols.defined_versions().map(text).collect(),
            });
            missing_versions.push(need.name);
        }
    }

    // Any definition is enough, so order does not matter. Move providers to the front for speed.
    let mut scope: Vec<_> = scope.iter().map(|library| &library.object.symbols).collect();
    let mut binds = |import: &Import| {
        let provider = scope.iter().position(|candidate| candidate.satisfies(import));
        provider.inspect(|&position| scope[..=position].rotate_right(1)).is_some()
    };
    let unbound = symbols
        .imports()
        .filter(|import| !import.weak && !binds(import))
        .filter(|import| import.version.is_none_or(|need| !missing_versions.contains(&need.name)));
    let missing = MissingSymbol::from_unbound(unbound.collect(), &library.path, reader);
    failures.extend((!missing.is_empty()).then_some(LoadErrorKind::Symbols(missing)));
    failures
}

impl MissingSymbol {
    /// Returns the `unbound` imports that make a library fail to load: those that a relocation
    /// uses.
    pub fn from_unbound(
        mut unbound: Vec<Import>,
        library: &Path,
        reader: &dyn ObjectReader,
    ) -> Vec<Self> {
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
