//! Which torch releases a package's binaries can bind to, worked out from their symbols alone.

use std::collections::{BTreeMap, BTreeSet};

use super::index::ReleaseSet;
use super::releases::Releases;
use crate::elf::Object;
use crate::matrix::libraries;
use crate::python::variants;

#[derive(Debug, Clone)]
pub struct Fit {
    pub releases: ReleaseSet,
    /// How many of torch's symbols are used.
    pub symbols: usize,
    /// Those that no known release exports, which points to a nightly or a private build.
    pub unknown: Vec<String>,
    /// The CUDA majors for which there is a build. Empty if it links to no CUDA library.
    pub cuda_majors: BTreeSet<u32>,
}

impl Fit {
    /// `files` are one package's, each with its path under `site-packages`. `None` if none of them
    /// links to torch.
    pub fn of(files: &[(&str, &Object)], releases: &Releases) -> Option<Self> {
        let extensions: Vec<_> =
            files.iter().filter(|(_, object)| super::is_linked_by(object)).collect();
        let needs: Vec<_> = extensions.iter().map(|(_, object)| torch_symbols(object)).collect();
        let mut names: BTreeSet<_> = needs.iter().flatten().copied().collect();
        if extensions.is_empty() {
            return None;
        }
        let exporters = releases.exporters(&names);
        // A package may add to torch's namespaces in a library of its own.
        names.retain(|name| {
            exporters.contains_key(name) || !files.iter().any(|(_, it)| it.symbols.defines(name))
        });

        let mut families: BTreeMap<String, ReleaseSet> = BTreeMap::new();
        for ((path, _), needs) in extensions.iter().zip(&needs) {
            let mut fitting = releases.all();
            for name in needs.iter().filter(|name| names.contains(*name)) {
                fitting
                    .retain(|release| exporters.get(name).is_some_and(|it| it.contains(release)));
            }
            families.entry(variants::family(path)).or_default().extend(fitting);
        }
        let linked = extensions.iter().flat_map(|(_, object)| object.needed_names());
        Some(Self {
            releases: families.into_values().reduce(|a, b| &a & &b)?,
            symbols: names.len(),
            unknown: names
                .iter()
                .filter(|it| !exporters.contains_key(*it))
                .map(|it| it.to_string())
                .collect(),
            cuda_majors: linked.filter_map(libraries::cuda_major).collect(),
        })
    }

    pub fn takes_cuda(&self, major: u32) -> bool {
        self.cuda_majors.is_empty() || self.cuda_majors.contains(&major)
    }
}

fn torch_symbols(object: &Object) -> Vec<&str> {
    let imports =
        object.symbols.imports().filter(|import| !import.weak && super::owns(import.name));
    imports.filter_map(|import| str::from_utf8(import.name).ok()).collect()
}
