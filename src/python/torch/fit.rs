//! Determines from symbols alone which torch releases a package's binaries can bind to.

use std::collections::{BTreeMap, BTreeSet};

use super::index::ReleaseSet;
use super::layouts::Layout;
use super::releases::Releases;
use crate::matrix::libraries;
use crate::native::elf::Object;
use crate::native::libtorch;

/// The parts of torch that one package's binaries use.
#[derive(Debug, Clone)]
pub struct TorchUsage {
    /// The variant group key and the imported torch symbols of each file that links to torch.
    files: Vec<(String, Vec<String>)>,
    /// The imported symbols that the package defines itself, inside torch's namespaces.
    local_symbols: BTreeSet<String>,
    cuda_majors: BTreeSet<u32>,
    pub layouts: Vec<Layout>,
}

/// The torch releases that are compatible with a [`TorchUsage`].
#[derive(Debug, Clone)]
pub struct TorchFit {
    pub releases: ReleaseSet,
    /// How many of torch's symbols are used.
    pub symbols: usize,
    /// The symbols that no known release exports, which suggests a nightly or a private build.
    pub unknown: Vec<String>,
    /// Whether the package uses only torch's stable C ABI.
    pub is_stable: bool,
    /// The CUDA majors that the package has builds for. Empty if it links to no CUDA library.
    pub cuda_majors: BTreeSet<u32>,
}

impl TorchUsage {
    /// Collects the usage of one package's `objects`, which are paired with their variant group
    /// keys. Returns `None` if no object links to torch.
    pub fn from_objects(objects: &[(&str, &Object)]) -> Option<Self> {
        let extensions =
            objects.iter().filter(|(_, object)| object.needed_names().any(libtorch::is_library));
        let files = extensions.clone().map(|(key, it)| (key.to_string(), torch_symbols(it)));
        let files: Vec<_> = files.collect();
        let symbols: BTreeSet<_> = files.iter().flat_map(|(_, symbols)| symbols).collect();
        let is_local =
            |symbol: &&String| objects.iter().any(|(_, object)| object.symbols.defines(symbol));
        let local_symbols = symbols.into_iter().filter(is_local).cloned().collect();
        let linked = extensions.flat_map(|(_, object)| object.needed_names());
        let cuda_majors = linked.filter_map(libraries::cuda_major).collect();
        (!files.is_empty()).then_some(Self {
            files,
            local_symbols,
            cuda_majors,
            layouts: Vec::new(),
        })
    }

    pub fn fit(&self, releases: &Releases) -> TorchFit {
        let used = self.files.iter().flat_map(|(_, symbols)| symbols);
        let mut names: BTreeSet<_> = used.map(String::as_str).collect();
        let exporters = releases.exporters(&names);
        names.retain(|name| exporters.contains_key(name) || !self.local_symbols.contains(*name));

        let suits = |version| self.layouts.iter().all(|layout| layout.matches(version));
        let suitable = releases.iter().filter(|(_, release)| suits(&release.version));
        let with_layout: ReleaseSet = suitable.map(|(position, _)| position).collect();
        let mut groups: BTreeMap<&str, ReleaseSet> = BTreeMap::new();
        for (key, symbols) in &self.files {
            let mut matching = with_layout.clone();
            for name in symbols.iter().map(String::as_str).filter(|name| names.contains(name)) {
                matching
                    .retain(|release| exporters.get(name).is_some_and(|set| set.contains(release)));
            }
            groups.entry(key).or_default().extend(matching);
        }
        let unknown = names.iter().filter(|name| !exporters.contains_key(*name));
        TorchFit {
            releases: groups.into_values().reduce(|a, b| &a & &b).unwrap_or_default(),
            symbols: names.len(),
            is_stable: names.iter().all(|name| libtorch::is_stable(name)),
            unknown: unknown.map(|name| name.to_string()).collect(),
            cuda_majors: self.cuda_majors.clone(),
        }
    }
}

impl TorchFit {
    pub fn supports_cuda(&self, major: u32) -> bool {
        self.cuda_majors.is_empty() || self.cuda_majors.contains(&major)
    }
}

fn torch_symbols(object: &Object) -> Vec<String> {
    let imports = object.symbols.imports();
    let torch_imports = imports.filter(|import| !import.weak && libtorch::is_symbol(import.name));
    torch_imports.map(|import| import.text()).collect()
}
