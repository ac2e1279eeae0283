//! Whose each of a binary's unbound symbols is: a provider's, or something's that was not given.

use itertools::{Either, Itertools};

use crate::matrix::libraries;
use crate::native::elf::demangle;
use crate::native::elf::near_miss::Namesakes;
use crate::native::libtorch;
use crate::native::loader::MissingSymbol;
use crate::source::paths;
use crate::stack::world::Binary;

/// What every program has. A symbol that these could define is not expected of a provider.
const RUNTIME: [&str; 8] =
    ["libc", "libm", "libdl", "librt", "libpthread", "libutil", "libstdc++", "libgcc_s"];

/// A binary, and the libraries that it is bound against.
pub(super) struct Scope<'a> {
    pub binary: &'a Binary,
    /// The providers, and the consumer's own libraries.
    pub libraries: Vec<&'a Binary>,
}

/// A symbol that belongs to something which was not given.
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

impl Scope<'_> {
    pub fn not_given(&self) -> impl Iterator<Item = &str> {
        self.binary.object.needed_names().filter(|name| !self.has(name))
    }

    /// The symbols that the providers should have had, and the others.
    pub fn attribute(&self, unbound: &[MissingSymbol]) -> (Vec<String>, Vec<UncheckedSymbol>) {
        let is_runtime =
            |name: &&str| RUNTIME.contains(&paths::library_stem(name)) || name.starts_with("ld-");
        let others =
            self.not_given().filter(|name| !is_runtime(name)).map(str::to_owned).collect_vec();
        let doubtful = unbound
            .iter()
            .filter(|symbol| !others.is_empty() && self.owner_by_name(symbol).is_none());
        let tables = self.libraries.iter().map(|library| &library.object.symbols).collect_vec();
        let namesakes = Namesakes::find(doubtful.map(|symbol| symbol.name.as_str()), &tables);

        unbound.iter().partition_map(|symbol| {
            let name = symbol.name.clone();
            match self.owner_by_name(symbol) {
                Some(Owner::Other(owner)) => {
                    Either::Right(UncheckedSymbol { name, owners: vec![owner.to_owned()] })
                }
                None if !others.is_empty() && namesakes.of(&name).next().is_none() => {
                    Either::Right(UncheckedSymbol { name, owners: others.clone() })
                }
                _ => Either::Left(name),
            }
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
        let (owner, is_whole) = if let Some(library) = &symbol.library {
            (library.as_str(), self.has(library))
        } else if libtorch::owns(name.as_bytes()) {
            // libtorch.so only gathers the others.
            let is_part = |library| libtorch::is_library(library) && library != "libtorch.so";
            ("torch", is_given(&libtorch::is_library) && !self.not_given().any(is_part))
        } else if let Some(known) = libraries::cuda_library_of_symbol(name) {
            let is_part = |library: &str| known.ships(library);
            (known.title.as_str(), is_given(&is_part) && !self.not_given().any(is_part))
        } else if name.trim_start_matches('_').starts_with("Py") {
            ("Python", false)
        } else if libraries::is_driver_symbol(name) && !is_given(&libraries::is_driver_library) {
            ("the driver", false)
        } else if is_standard || name.starts_with("__") {
            ("the system", false)
        } else {
            return None;
        };
        Some(if is_whole { Owner::Provider } else { Owner::Other(owner) })
    }

    fn has(&self, name: &str) -> bool {
        self.libraries.iter().any(|library| library.answers_to(name))
    }
}
