//! Which torch releases a package's binaries can bind to, worked out from their symbols alone.

use std::collections::{BTreeMap, BTreeSet};

use super::index::ReleaseSet;
use super::layouts::Layout;
use super::releases::Releases;
use crate::matrix::libraries;
use crate::native::elf::Object;
use crate::native::libtorch;

/// What one package's binaries use of torch.
#[derive(Debug, Clone)]
pub struct Usage {
    /// For each file that links to torch, its family of variants and the symbols that it imports.
    files: Vec<(String, Vec<String>)>,
    /// Those of the symbols that the package adds to torch's namespaces in a library of its own.
    own_symbols: BTreeSet<String>,
    cuda_majors: BTreeSet<u32>,
    pub layouts: Vec<Layout>,
}

/// The releases that serve a [`Usage`].
#[derive(Debug, Clone)]
pub struct Fit {
    pub releases: ReleaseSet,
    /// How many of torch's symbols are used.
    pub symbols: usize,
    /// Those that no known release exports, which points to a nightly or a private build.
    pub unknown: Vec<String>,
    /// Whether it keeps to the C functions that torch promises not to change.
    pub is_stable: bool,
    /// The CUDA majors for which there is a build. Empty if it links to no CUDA library.
    pub cuda_majors: BTreeSet<u32>,
}

impl Usage {
    /// `objects` are one package's, each after its family of variants. `None` if none of them
    /// links to torch.
    pub fn of(objects: &[(&str, &Object)]) -> Option<Self> {
        let extensions =
            objects.iter().filter(|(_, object)| object.needed_names().any(libtorch::is_library));
        let files: Vec<_> = extensions
            .clone()
            .map(|(family, object)| (family.to_string(), torch_symbols(object)))
            .collect();
        let symbols: BTreeSet<_> = files.iter().flat_map(|(_, symbols)| symbols).collect();
        let is_own =
            |symbol: &&String| objects.iter().any(|(_, object)| object.symbols.defines(symbol));
        let own_symbols = symbols.into_iter().filter(is_own).cloned().collect();
        let linked = extensions.flat_map(|(_, object)| object.needed_names());
        let cuda_majors = linked.filter_map(libraries::cuda_major).collect();
        (!files.is_empty()).then_some(Self { files, own_symbols, cuda_majors, layouts: Vec::new() })
    }

    pub fn fit(&self, releases: &Releases) -> Fit {
        let used = self.files.iter().flat_map(|(_, symbols)| symbols);
        let mut names: BTreeSet<_> = used.map(String::as_str).collect();
        let exporters = releases.exporters(&names);
        names.retain(|name| exporters.contains_key(name) || !self.own_symbols.contains(*name));

        let suits = |version| self.layouts.iter().all(|layout| layout.suits(version));
        let with_layout: ReleaseSet = releases
            .iter()
            .filter(|(_, it)| suits(&it.version))
            .map(|(position, _)| position)
            .collect();
        let mut families: BTreeMap<&str, ReleaseSet> = BTreeMap::new();
        for (family, symbols) in &self.files {
            let mut fitting = with_layout.clone();
            for name in symbols.iter().map(String::as_str).filter(|name| names.contains(name)) {
                fitting
                    .retain(|release| exporters.get(name).is_some_and(|set| set.contains(release)));
            }
            families.entry(family).or_default().extend(fitting);
        }
        let unknown = names.iter().filter(|name| !exporters.contains_key(*name));
        Fit {
            releases: families.into_values().reduce(|a, b| &a & &b).unwrap_or_default(),
            symbols: names.len(),
            is_stable: names.iter().all(|name| libtorch::is_stable(name)),
            unknown: unknown.map(|name| name.to_string()).collect(),
            cuda_majors: self.cuda_majors.clone(),
        }
    }
}

impl Fit {
    pub fn takes_cuda(&self, major: u32) -> bool {
        self.cuda_majors.is_empty() || self.cuda_majors.contains(&major)
    }
}

fn torch_symbols(object: &Object) -> Vec<String> {
    let imports = object.symbols.imports();
    let of_torch = imports.filter(|import| !import.weak && libtorch::owns(import.name));
    of_torch.map(|import| import.text()).collect()
}
