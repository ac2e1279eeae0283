//! Resolves the symbols of binaries against only the provider libraries that are passed to `abi`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use itertools::Itertools;
use rayon::prelude::*;

use super::near_misses::{self, UnboundSymbol};
use super::prerequisites;
use super::symbol_owners::{SymbolScope, UncheckedSymbol};
use crate::native::elf::{CpuArch, ElfError, Import};
use crate::native::libtorch;
use crate::native::loader::{Load, Loader, MissingSymbol, SimulatedProcess};
use crate::python::inspect::{Inspector, Package, PackageId};
use crate::python::torch::TorchBuild;
use crate::python::torch::fit::TorchUsage;
use crate::source::paths;
use crate::stack::world::{Binaries, Binary};

/// The facts that the checks need about a run of `abi` with providers.
#[derive(Debug)]
pub struct Linkage {
    pub title: String,
    pub package: Option<PackageId>,
    /// The files that are built for the providers' architecture.
    pub consumers: Vec<Consumer>,
    /// The architectures of the consumer and the providers, if no file matches the providers'.
    pub arch_mismatch: Option<(CpuArch, CpuArch)>,
    pub torch_usage: Option<TorchUsage>,
    /// The consumers' missing symbols, keyed by name.
    pub unbound: BTreeMap<String, UnboundSymbol>,

    pub provider_title: String,
    /// The number of provider libraries that the consumers link to.
    pub provider_count: usize,
    /// The name and error of each provider library that could not be parsed.
    pub unusable_providers: Vec<(String, ElfError)>,
    pub torch: Option<TorchBuild>,
}

/// A file whose symbols were resolved.
#[derive(Debug)]
pub struct Consumer {
    pub name: String,
    /// The key that this file shares with its variants.
    pub family: String,
    /// The number of imports that were resolved.
    pub bound: usize,
    /// The symbols that the providers should define, and do not.
    pub missing: Vec<String>,
    pub unchecked: Vec<UncheckedSymbol>,
    /// Each missing symbol version, and the name of the provider that lacks it.
    pub missing_versions: Vec<(String, String)>,
    /// Whether the file needs torch's CUDA libraries, and a complete torch without them was given.
    pub lacks_torch_cuda: bool,
}

struct Binder<'a> {
    own: &'a [Binary],
    given: &'a [Binary],
    inspector: &'a Inspector,
    /// The local C library, used only to attribute symbols, since many modules do not link to libm.
    c_library: (&'a Loader<'a>, Load),
    has_complete_torch: bool,
}

impl Linkage {
    /// Resolves `own`, the parsed files of `consumer`. `live` inspects the local machine.
    pub fn bind(
        consumer: &Binaries,
        own: &[Binary],
        providers: &[Binaries],
        live: &Inspector,
    ) -> Self {
        let (given, unusable_providers) = read_linked(own, providers);
        let loader = Loader::new(live, None);
        let packages = providers.iter().filter(|provider| !provider.is_single_file);
        let mut packaged = packages.flat_map(|provider| &provider.files);
        let binder = Binder {
            own,
            given: &given,
            inspector: &consumer.inspector,
            c_library: (&loader, SimulatedProcess::start(&loader, None).1),
            has_complete_torch: packaged.any(|(path, _)| path.ends_with("libtorch_cpu.so")),
        };
        let machine = |binaries: &[Binary]| binaries.first().map(|binary| binary.object.machine);
        let is_compatible =
            |binary: &&Binary| machine(&given).is_none_or(|arch| arch == binary.object.machine);
        let consumers: Vec<_> =
            own.par_iter().filter(is_compatible).map(|binary| binder.bind(binary)).collect();

        let missing = consumers.iter().flat_map(|consumer| &consumer.missing).map(String::as_str);
        let tables = given.iter().map(|file| (file.name.clone(), &*file.object)).collect_vec();
        Self {
            title: consumer.title(),
            package: consumer.package().map(Package::id),
            arch_mismatch: machine(own).zip(machine(&given)).filter(|_| consumers.is_empty()),
            torch_usage: prerequisites::torch_usage(own),
            unbound: near_misses::find_among(missing, &tables),
            provider_title: providers.iter().map(Binaries::title).join(", "),
            provider_count: given.len(),
            torch: providers.iter().find_map(Binaries::torch).map(|(_, build)| build),
            consumers,
            unusable_providers,
        }
    }

    /// Returns the name of the providers for use in a message.
    pub fn provider_name(&self) -> String {
        let torch = self.torch.as_ref().map(|torch| format!("torch {}", torch.version));
        torch.unwrap_or_else(|| self.provider_title.clone())
    }
}

impl Binder<'_> {
    fn bind(&self, binary: &Binary) -> Consumer {
        let is_sibling = |other: &&Binary| {
            other.is_library()
                && other.path != binary.path
                && other.object.machine == binary.object.machine
        };
        let libraries = self.given.iter().chain(self.own.iter().filter(is_sibling)).collect();
        let scope = SymbolScope { binary, libraries };
        let is_bound = |import: &Import| {
            scope.libraries.iter().any(|library| library.object.symbols.satisfies(import))
        };
        let (bound, unbound): (Vec<_>, Vec<_>) =
            binary.object.symbols.imports().filter(|import| !import.weak).partition(is_bound);
        let mut unbound = MissingSymbol::from_unbound(unbound, &binary.path, self.inspector);
        let (loader, c_library) = &self.c_library;
        for symbol in unbound.iter_mut().filter(|symbol| symbol.library.is_none()) {
            let mut libraries = c_library.group.iter();
            let owner =
                libraries.find(|library| loader.object(library).symbols.defines(&symbol.name));
            symbol.library = owner.map(|library| library.name());
        }
        let missing_versions = binary.object.symbols.required_versions().filter_map(|need| {
            let name = need.library.to_string_lossy();
            let provider = self.given.iter().find(|library| library.answers_to(&name))?;
            let is_lacking = !provider.object.symbols.provides_version(need.name);
            is_lacking.then(|| (need.name.escape_ascii().to_string(), provider.name.clone()))
        });
        let (missing, unchecked) = scope.attribute(&unbound);
        Consumer {
            name: binary.name.clone(),
            family: binary.family.clone(),
            bound: bound.len(),
            missing,
            unchecked,
            missing_versions: missing_versions.collect(),
            lacks_torch_cuda: self.has_complete_torch
                && scope.missing_libraries().any(libtorch::is_cuda_library),
        }
    }
}

/// Parses only the provider files that the consumers link to, directly or not.
fn read_linked(
    consumers: &[Binary],
    providers: &[Binaries],
) -> (Vec<Binary>, Vec<(String, ElfError)>) {
    let mut unusable = Vec::new();
    let mut read = |wanted: &(dyn Fn(&Binaries, &Path) -> bool + Sync)| {
        let parsed =
            providers.iter().flat_map(|provider| provider.parse(|path| wanted(provider, path)));
        parsed.filter_map(|binary| binary.map_err(|error| unusable.push(error)).ok()).collect_vec()
    };
    let mut given = read(&|provider, _| provider.is_single_file);
    let mut requested = BTreeSet::new();
    loop {
        let needed = consumers.iter().chain(&given).flat_map(|binary| binary.object.needed_names());
        let new_names: BTreeSet<_> =
            needed.map(str::to_owned).filter(|name| requested.insert(name.clone())).collect();
        if new_names.is_empty() {
            break;
        }
        given.extend(read(&|provider, path| {
            !provider.is_single_file && new_names.contains(&*paths::file_name(path))
        }));
    }
    // A file's name may differ from its `DT_NEEDED` name, or it may be meant for `RTLD_GLOBAL`.
    if given.is_empty() {
        given = read(&|_, path| paths::file_name(path).starts_with("lib"));
    }
    (given, unusable)
}
