//! Attributes each unresolved symbol of a binary to a provider, or to a library that was not given.

use itertools::{Either, Itertools};

use crate::matrix::libraries;
use crate::native::elf::demangle;
use crate::native::elf::near_miss::Overloads;
use crate::native::libtorch;
use crate::native::loader::MissingSymbol;
use crate::source::paths;
use crate::stack::world::Binary;

/// The libraries that every program has. A provider is not expected to define their symbols.
const RUNTIME_LIBRARIES: [&str; 8] =
    ["libc", "libm", "libdl", "librt", "libpthread", "libutil", "libstdc++", "libgcc_s"];

/// A binary, and the libraries against which its symbols are resolved.
pub(super) struct SymbolScope<'a> {
    pub binary: &'a Binary,
    /// The providers, and the consumer's own libraries.
    pub libraries: Vec<&'a Binary>,
}

/// A symbol that belongs to a library which was not given.
#[derive(Debug)]
pub struct UncheckedSymbol {
    pub name: String,
    /// The libraries or projects that may define it.
    pub owners: Vec<String>,
}

enum Owner<'a> {
    Provider,
    Other(&'a str),
}

impl SymbolScope<'_> {
    pub fn missing_libraries(&self) -> impl Iterator<Item = &str> {
        self.binary.object.needed_names().filter(|name| !self.has(name))
    }

    /// Splits `unbound` into the symbols that the providers should define, and the others.
    pub fn attribute(&self, unbound: &[MissingSymbol]) -> (Vec<String>, Vec<UncheckedSymbol>) {
        let is_runtime = |name: &&str| {
            RUNTIME_LIBRARIES.contains(&paths::library_stem(name)) || name.starts_with("ld-")
        };
        let others = self
            .missing_libraries()
            .filter(|name| !is_runtime(name))
            .map(str::to_owned)
            .collect_vec();
        let doubtful = unbound
            .iter()
            .filter(|symbol| !others.is_empty() && self.owner_by_name(symbol).is_none());
        let tables = self.libraries.iter().map(|library| &library.object.symbols).collect_vec();
        let namesakes = Overloads::find(doubtful.map(|symbol| symbol.name.as_str()), &tables);

        unbound.iter().partition_map(|symbol| {
            let name = symbol.name.clone();
            let owners = match self.owner_by_name(symbol) {
                Some(Owner::Other(owner)) => vec![owner.to_owned()],
                None if !others.is_empty() && namesakes.get(&name).next().is_none() => {
                    others.clone()
                }
                _ => return Either::Left(name),
            };
            Either::Right(UncheckedSymbol { name, owners })
        })
    }

    fn owner_by_name<'s>(&self, symbol: &'s MissingSymbol) -> Option<Owner<'s>> {
        let is_given = |is_wanted: &dyn Fn(&str) -> bool| {
            self.libraries.iter().any(|library| is_wanted(&paths::file_name(&library.path)))
        };
        let name = symbol.name.as_str();
        let namespace = demangle::root_name(name.as_bytes());
        let is_standard =
            name.starts_with("_Z") && (namespace.is_empty() || namespace.starts_with(b"__"));
        let (owner, is_provided) = if let Some(library) = &symbol.library {
            (library.as_str(), self.has(library))
        } else if libtorch::is_symbol(name.as_bytes()) {
            // libtorch.so only links to the other libraries.
            let is_part = |library| libtorch::is_library(library) && library != "libtorch.so";
            ("torch", is_given(&libtorch::is_library) && !self.missing_libraries().any(is_part))
        } else if let Some(known) = libraries::cuda_library_of_symbol(name) {
            let is_part = |library: &str| known.ships(library);
            (known.title.as_str(), is_given(&is_part) && !self.missing_libraries().any(is_part))
        } else if name.trim_start_matches('_').starts_with("Py") {
            ("Python", false)
        } else if libraries::is_driver_symbol(name) && !is_given(&libraries::is_driver_library) {
            ("the driver", false)
        } else if is_standard || name.starts_with("__") {
            ("the system", false)
        } else {
            return None;
        };
        Some(if is_provided { Owner::Provider } else { Owner::Other(owner) })
    }

    fn has(&self, name: &str) -> bool {
        self.libraries.iter().any(|library| library.answers_to(name))
    }
}
