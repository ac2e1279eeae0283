//! Which CUDA libraries a package opens by name. `matrix/packages.toml` has the exceptions, and the
//! rest is derived from the package's metadata and from its binaries.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::object::SharedObject;
use super::package_loader::PackageLoader;
use crate::machine::target::Target;
use crate::matrix::{self, PACKAGES, RuntimeOpens, libraries};
use crate::python::NativeFile;
use crate::python::cuda_wheels::{self, DeclaredLibrary};
use crate::python::inspect::Package;
use crate::python::requirements::Markers;
use crate::source::paths;

/// Libraries that one package opens by name, and how.
#[derive(Debug, Clone)]
pub struct OpenedByName {
    pub libraries: Vec<String>,
    /// The file whose search path is used, unless Python code makes the call.
    pub caller: Option<NativeFile>,
    /// Whether the package also looks in NVIDIA's wheels by itself.
    pub searches_wheels: bool,
    /// Whether people install it for the CPU too.
    pub also_for_cpu: bool,
    pub stake: Stake,
    pub reason: String,
}

/// What is lost without a library that is opened by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stake {
    /// Any one of the libraries would do.
    Import,
    /// The GPU that the target is known to have.
    Gpu,
    Feature,
}

pub(super) struct Deriver<'a> {
    pub packages: &'a PackageLoader<'a>,
    pub objects: &'a [SharedObject],
    pub markers: &'a Markers,
    pub target: &'a Target,
}

impl Deriver<'_> {
    /// `None` for a release that the table does not reach, and whose files tell nothing.
    pub fn of(&self, package: &Package) -> Option<Vec<OpenedByName>> {
        let rows = PACKAGES.opens.iter().filter(|row| row.package == package.name).collect_vec();
        let current = rows.iter().filter(|row| package.is_within(&row.versions)).collect_vec();
        let mut all = current.iter().filter_map(|row| self.listed(row)).collect_vec();
        if current.iter().all(|row| row.one_at_import) {
            all.extend(self.by_pathfinder(package).into_iter().chain(self.derived(package)));
        }
        (!all.is_empty() || !current.is_empty() || rows.iter().all(|row| row.one_at_import))
            .then_some(all)
    }

    fn listed(&self, row: &RuntimeOpens) -> Option<OpenedByName> {
        let mut files = self.packages.environment.files.iter();
        let caller = match &row.caller {
            Some(pattern) => {
                Some(files.find(|file| matrix::matches(pattern, &file.relative))?.clone())
            }
            None => None,
        };
        let mut libraries = row.libraries.clone();
        if row.one_at_import {
            libraries.sort_by_key(|name| libraries::cuda_major(name) != self.preferred_major());
        }
        Some(OpenedByName {
            libraries,
            caller,
            searches_wheels: row.searches_wheels,
            also_for_cpu: row.also_for_cpu,
            stake: if row.one_at_import { Stake::Import } else { self.stake(true) },
            reason: row.reason.clone(),
        })
    }

    fn by_pathfinder(&self, package: &Package) -> Vec<OpenedByName> {
        if !package.uses_pathfinder() || package.native_files.is_empty() || package.name == "torch"
        {
            return Vec::new();
        }
        let closures = self.packages.closures.of_package(package);
        let names = closures
            .iter()
            .flat_map(|closure| &closure.modules)
            .flat_map(|module| module.pathfinder_loads());
        let own_major = package
            .name
            .rsplit_once("-cu")
            .and_then(|(_, major)| major.parse().ok())
            .or(self.preferred_major());
        let opened = names.unique().filter_map(|name| {
            let sonames = libraries::cuda_library(&format!("lib{name}"))?
                .sonames
                .iter()
                .filter(|(major, _)| **major >= 12);
            let versions = sonames.rev().sorted_by_key(|(major, _)| Some(**major) != own_major);
            Some(OpenedByName {
                libraries: versions
                    .map(|(_, version)| format!("lib{name}.so.{version}"))
                    .unique()
                    .collect(),
                caller: None,
                searches_wheels: true,
                also_for_cpu: false,
                stake: Stake::Import,
                reason: format!("its code has cuda.pathfinder load {name}"),
            })
        });
        opened.collect()
    }

    fn derived(&self, package: &Package) -> Option<OpenedByName> {
        // NVIDIA's wheels of libraries declare each other, and `libraries.toml` has what they open.
        if package.name.starts_with("nvidia-") && !package.has_code {
            return None;
        }
        let own =
            self.objects.iter().filter(|object| object.package.name == package.name).collect_vec();
        if own.is_empty()
            || own.iter().any(|object| object.links_to_torch() || object.is_part_of_torch())
        {
            return None;
        }
        // A library that it links to or carries is judged as that.
        let stem = |name: &str| name.split(['.', '-']).next().map(str::to_owned);
        let linked = own.iter().flat_map(|object| {
            object.needed.iter().map(String::as_str).chain([object.file.name()])
        });
        let linked: BTreeSet<_> = linked.map(stem).collect();
        let with_kernels =
            own.iter().copied().filter(|object| object.cuda_major.is_some()).collect_vec();
        let found =
            self.declared(package, &with_kernels).or_else(|| self.named(package, &with_kernels))?;
        let libraries = found
            .libraries
            .iter()
            .filter(|name| !linked.contains(&stem(name)))
            .cloned()
            .collect_vec();
        (!libraries.is_empty()).then_some(OpenedByName { libraries, ..found })
    }

    /// A package with no kernels counts only if it calls `cuda.pathfinder`, and was itself asked for.
    fn declared(&self, package: &Package, with_kernels: &[&SharedObject]) -> Option<OpenedByName> {
        let installed = &self.packages.environment.packages;
        let is_wanted = || {
            !installed
                .iter()
                .any(|other| other.name != package.name && other.declares(&package.name))
        };
        if with_kernels.is_empty() && !(package.uses_pathfinder() && is_wanted()) {
            return None;
        }
        // JAX declares the wheels in one package, and opens them from another that it requires.
        let is_its_other_half = |row: &RuntimeOpens| {
            package.declares(&row.package)
                && row.package.split('-').next() == package.name.split('-').next()
        };
        if PACKAGES.opens.iter().any(is_its_other_half) {
            return None;
        }
        let declared = cuda_wheels::declared(self.markers, package);
        let built_for = with_kernels.iter().filter_map(|object| object.cuda_major).min();
        let by_major = declared.iter().into_group_map_by(|library| library.cuda_major);
        let rank = |(major, libraries): &(u32, Vec<&DeclaredLibrary>)| {
            let present = libraries.iter().any(|library| {
                self.packages.in_nvidia_wheels(&library.name).is_some()
                    && libraries::cuda_major(&library.name).is_some()
            });
            (built_for == Some(*major), present, self.preferred_major() == Some(*major), *major)
        };
        let (_, libraries) = by_major.into_iter().max_by_key(rank)?;
        // A run path into the wheels shows which of them the binary itself opens.
        let caller =
            with_kernels.iter().max_by_key(|object| object.run_path.matches("nvidia/").count());
        let run_path =
            caller.map(|object| &object.run_path).filter(|run_path| run_path.contains("nvidia/"));
        let is_opened = |library: &&&DeclaredLibrary| {
            let folder = libraries::cuda_library(&library.name)
                .map(|known| known.wheel_folder(library.cuda_major));
            run_path.zip(folder).is_none_or(|(run_path, folder)| run_path.contains(&folder))
        };
        Some(OpenedByName {
            libraries: libraries
                .iter()
                .filter(is_opened)
                .map(|library| library.name.clone())
                .unique()
                .collect(),
            searches_wheels: true,
            caller: caller.map(|object| object.file.clone()),
            also_for_cpu: libraries.iter().all(|library| library.extra.is_some()),
            stake: self.stake(!with_kernels.is_empty()),
            reason: format!(
                "{} declares NVIDIA's wheels of these, and does not link to them",
                package.name
            ),
        })
    }

    fn named(&self, package: &Package, with_kernels: &[&SharedObject]) -> Option<OpenedByName> {
        with_kernels.iter().find_map(|object| {
            let is_for_it = |name: &String| {
                let usual = libraries::cuda_library(name).is_some_and(|library| library.core);
                usual
                    && libraries::cuda_major(name)
                        .is_none_or(|major| object.cuda_major == Some(major))
            };
            let libraries = self
                .packages
                .inspector
                .named_libraries(&object.file.path)
                .into_iter()
                .filter(is_for_it)
                .collect_vec();
            let has_cublas = libraries.iter().any(|name| paths::library_stem(name) == "libcublas");
            (!libraries.is_empty()).then(|| OpenedByName {
                libraries,
                caller: Some(object.file.clone()),
                searches_wheels: package.uses_pathfinder(),
                also_for_cpu: true,
                stake: self.stake(has_cublas),
                reason: format!(
                    "{} has GPU code, and holds their names as it would to open them",
                    object.file.relative
                ),
            })
        })
    }

    fn stake(&self, is_needed_for_gpu: bool) -> Stake {
        if is_needed_for_gpu && !self.target.gpus.is_empty() { Stake::Gpu } else { Stake::Feature }
    }

    /// torch's, or else the newest that the driver runs.
    fn preferred_major(&self) -> Option<u32> {
        let of_torch = self.packages.environment.torch.as_ref().and_then(|(_, build)| build.cuda);
        of_torch.or(self.target.cuda()).map(|cuda| cuda.major())
    }
}
