//! Binaries bound against the libraries that were given, and against nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use itertools::Itertools;
use rayon::prelude::*;

use super::near_misses::{self, UnboundSymbol};
use super::prerequisites;
use super::symbol_owners::{Scope, UncheckedSymbol};
use crate::native::elf::{ElfError, Import, Machine};
use crate::native::libtorch;
use crate::native::loader::{Load, Loader, MissingSymbol, Process};
use crate::python::inspect::{Inspector, Package, PackageId};
use crate::python::torch::Build;
use crate::python::torch::fit::Usage;
use crate::source::paths;
use crate::stack::world::{Binaries, Binary};

/// Every fact of one run of `abi` with providers that its checks need.
#[derive(Debug)]
pub struct Linkage {
    pub title: String,
    pub package: Option<PackageId>,
    /// The files that are for the providers' processor.
    pub consumers: Vec<Consumer>,
    /// If there are none such, the processors of the consumer and of the providers.
    pub other_processor: Option<(Machine, Machine)>,
    pub torch_usage: Option<Usage>,
    /// The consumers' missing symbols, by name.
    pub unbound: BTreeMap<String, UnboundSymbol>,

    pub provider_title: String,
    /// How many of the providers' libraries the consumers link to.
    pub provider_count: usize,
    /// Those that could not be parsed, each after its name.
    pub unusable_providers: Vec<(String, ElfError)>,
    pub torch: Option<Build>,
}

/// One file that was bound.
#[derive(Debug)]
pub struct Consumer {
    pub name: String,
    /// The same for each of its variants.
    pub family: String,
    /// How many of its imports bind.
    pub bound: usize,
    /// The symbols that the providers should have had.
    pub missing: Vec<String>,
    pub unchecked: Vec<UncheckedSymbol>,
    /// Each symbol version that a provider lacks, before that provider's name.
    pub missing_versions: Vec<(String, String)>,
    /// Whether it needs torch's CUDA libraries, and a whole torch was given that has none.
    pub lacks_torch_cuda: bool,
}

struct Binder<'a> {
    own: &'a [Binary],
    given: &'a [Binary],
    inspector: &'a Inspector,
    /// This machine's C library only tells whose a symbol is: many modules do not link to libm.
    c_library: (&'a Loader<'a>, Load),
    has_whole_torch: bool,
}

impl Linkage {
    /// `own` are the consumer's files, and `live` is this machine.
    pub fn bind(
        consumer: &Binaries,
        own: &[Binary],
        providers: &[Binaries],
        live: &Inspector,
    ) -> Self {
        let (given, unusable_providers) = read_linked(own, providers);
        let loader = Loader::new(live, None);
        let mut packaged = providers
            .iter()
            .filter(|provider| !provider.is_single_file)
            .flat_map(|provider| &provider.files);
        let binder = Binder {
            own,
            given: &given,
            inspector: &consumer.inspector,
            c_library: (&loader, Process::start(&loader, None).1),
            has_whole_torch: packaged.any(|(path, _)| path.ends_with("libtorch_cpu.so")),
        };
        let machine = |binaries: &[Binary]| binaries.first().map(|binary| binary.object.machine);
        let fits =
            |binary: &&Binary| machine(&given).is_none_or(|theirs| theirs == binary.object.machine);
        let consumers: Vec<_> =
            own.par_iter().filter(fits).map(|binary| binder.bind(binary)).collect();

        let missing = consumers.iter().flat_map(|consumer| &consumer.missing).map(String::as_str);
        let tables =
            given.iter().map(|binary| (binary.name.clone(), &*binary.object)).collect_vec();
        Self {
            title: consumer.title(),
            package: consumer.package().map(Package::id),
            other_processor: machine(own).zip(machine(&given)).filter(|_| consumers.is_empty()),
            torch_usage: prerequisites::torch_usage(own),
            unbound: near_misses::among(missing, &tables),
            provider_title: providers.iter().map(Binaries::title).join(", "),
            provider_count: given.len(),
            torch: providers.iter().find_map(Binaries::torch).map(|(_, build)| build),
            consumers,
            unusable_providers,
        }
    }

    /// The providers, as a sentence names them.
    pub fn provided(&self) -> String {
        self.torch
            .as_ref()
            .map_or_else(|| self.provider_title.clone(), |torch| format!("torch {}", torch.version))
    }
}

impl Binder<'_> {
    fn bind(&self, binary: &Binary) -> Consumer {
        let is_sibling = |other: &&Binary| {
            other.is_library()
                && other.path != binary.path
                && other.object.machine == binary.object.machine
        };
        let scope = Scope {
            binary,
            libraries: self.given.iter().chain(self.own.iter().filter(is_sibling)).collect(),
        };
        let is_bound = |import: &Import| {
            scope.libraries.iter().any(|library| library.object.symbols.satisfies(import))
        };
        let (bound, unbound): (Vec<_>, Vec<_>) =
            binary.object.symbols.imports().filter(|import| !import.weak).partition(is_bound);
        let mut unbound = MissingSymbol::among(unbound, &binary.path, self.inspector);
        let (loader, c_library) = &self.c_library;
        for symbol in unbound.iter_mut().filter(|symbol| symbol.library.is_none()) {
            let owner = c_library
                .group
                .iter()
                .find(|library| loader.tables(library).symbols.defines(&symbol.name));
            symbol.library = owner.map(|library| library.name());
        }
        let missing_versions = binary.object.symbols.required_versions().filter_map(|need| {
            let provider = self
                .given
                .iter()
                .find(|library| library.answers_to(&need.library.to_string_lossy()))?;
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
            lacks_torch_cuda: self.has_whole_torch
                && scope.not_given().any(libtorch::is_cuda_library),
        }
    }
}

/// Parses only those of the providers' files that the consumers link to, directly or not.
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
    let mut asked = BTreeSet::new();
    loop {
        let needed = consumers.iter().chain(&given).flat_map(|binary| binary.object.needed_names());
        let fresh: BTreeSet<_> =
            needed.map(str::to_owned).filter(|name| asked.insert(name.clone())).collect();
        if fresh.is_empty() {
            break;
        }
        given.extend(read(&|provider, path| {
            !provider.is_single_file && fresh.contains(&*paths::file_name(path))
        }));
    }
    // A file may be named otherwise than it is asked for, or be meant to be loaded globally.
    if given.is_empty() {
        given = read(&|_, path| paths::file_name(path).starts_with("lib"));
    }
    (given, unusable)
}
