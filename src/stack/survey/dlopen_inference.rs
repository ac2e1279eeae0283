//! Infers which CUDA libraries a package opens with `dlopen`, from its metadata and its binaries.
//! `matrix/packages.toml` lists the exceptions.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::object::SharedObject;
use super::package_loader::PackageLoader;
use crate::machine::target::Target;
use crate::matrix::{self, DlopenRule, PACKAGES, libraries};
use crate::python::NativeFile;
use crate::python::cuda_wheels::{self, DeclaredLibrary};
use crate::python::inspect::Package;
use crate::python::requirements::Markers;
use crate::source::paths;

/// The oldest CUDA major version that is considered for a load through `cuda.pathfinder`.
const MIN_PATHFINDER_CUDA: u32 = 12;

/// The libraries that a package opens with `dlopen`, and how it finds them.
#[derive(Debug, Clone)]
pub struct DlopenSpec {
    pub libraries: Vec<String>,
    /// The file whose search path is used, or `None` if Python code makes the call.
    pub caller: Option<NativeFile>,
    /// Whether the package also searches NVIDIA's wheels by itself.
    pub searches_wheels: bool,
    /// Whether the package is also installed for use without a GPU.
    pub also_for_cpu: bool,
    pub impact: DlopenImpact,
    pub reason: String,
}

/// What stops working if a `dlopen` fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DlopenImpact {
    /// The import fails, unless any one of the listed libraries loads.
    Import,
    /// The package cannot use the GPU that the target is known to have.
    Gpu,
    Feature,
}

pub(super) struct DlopenInference<'a> {
    pub loader: &'a PackageLoader<'a>,
    pub objects: &'a [SharedObject],
    pub markers: &'a Markers,
    pub target: &'a Target,
}

impl DlopenInference<'_> {
    /// Returns `None` if the table omits this release of a listed package and nothing is inferred.
    pub fn infer(&self, package: &Package) -> Option<Vec<DlopenSpec>> {
        let rows = PACKAGES.opens.iter().filter(|row| row.package == package.name).collect_vec();
        let current = rows.iter().filter(|row| package.satisfies(&row.versions)).collect_vec();
        let mut all = current.iter().filter_map(|row| self.read_table_row(row)).collect_vec();
        if current.iter().all(|row| row.one_at_import) {
            all.extend(self.infer_from_pathfinder(package));
            all.extend(self.infer_from_files(package));
        }
        let is_listed = !current.is_empty() || rows.iter().all(|row| row.one_at_import);
        (is_listed || !all.is_empty()).then_some(all)
    }

    fn read_table_row(&self, row: &DlopenRule) -> Option<DlopenSpec> {
        let files = &self.loader.environment.files;
        let caller = match &row.caller {
            Some(pattern) => {
                Some(files.iter().find(|file| matrix::matches(pattern, &file.relative))?)
            }
            None => None,
        };
        let mut libraries = row.libraries.clone();
        if row.one_at_import {
            libraries.sort_by_key(|name| libraries::cuda_major(name) != self.preferred_major());
        }
        Some(DlopenSpec {
            libraries,
            caller: caller.cloned(),
            searches_wheels: row.searches_wheels,
            also_for_cpu: row.also_for_cpu,
            impact: if row.one_at_import {
                DlopenImpact::Import
            } else {
                self.impact(!row.falls_back)
            },
            reason: row.reason.clone(),
        })
    }

    fn infer_from_pathfinder(&self, package: &Package) -> Vec<DlopenSpec> {
        if !package.uses_pathfinder() || package.native_files.is_empty() || package.name == "torch"
        {
            return Vec::new();
        }
        let names = self.loader.imports.pathfinder_loads(package).into_iter();
        let name_major = package.name.rsplit_once("-cu").and_then(|(_, major)| major.parse().ok());
        let own_major = name_major.or(self.preferred_major());
        let opened = names.filter_map(|name| {
            let sonames = &libraries::cuda_library(&format!("lib{name}"))?.sonames;
            let supported = sonames.iter().filter(|(major, _)| **major >= MIN_PATHFINDER_CUDA);
            let versions = supported.rev().sorted_by_key(|(major, _)| Some(**major) != own_major);
            let names = versions.map(|(_, version)| format!("lib{name}.so.{version}"));
            Some(DlopenSpec {
                libraries: names.unique().collect(),
                caller: None,
                searches_wheels: true,
                also_for_cpu: false,
                impact: DlopenImpact::Import,
                reason: format!("the package loads {name} through cuda.pathfinder"),
            })
        });
        opened.collect()
    }

    fn infer_from_files(&self, package: &Package) -> Option<DlopenSpec> {
        // NVIDIA's library wheels depend on each other, and `libraries.toml` lists their dlopens.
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
        // A library that the package links to or bundles is already checked through its own files.
        let stem = |name: &str| name.split(['.', '-']).next().map(str::to_owned);
        let needed = own.iter().flat_map(|object| &object.needed).map(String::as_str);
        let bundled = own.iter().map(|object| object.file.name());
        let linked: BTreeSet<_> = needed.chain(bundled).map(stem).collect();
        let with_kernels =
            own.iter().copied().filter(|file| file.cuda_major.is_some()).collect_vec();
        let declared = self.infer_from_requirements(package, &with_kernels);
        let mut spec = declared.or_else(|| self.infer_from_strings(package, &with_kernels))?;
        spec.libraries.retain(|name| !linked.contains(&stem(name)));
        (!spec.libraries.is_empty()).then_some(spec)
    }

    /// Infers the libraries from the NVIDIA wheels that the package depends on. A package without
    /// kernels counts only if it uses `cuda.pathfinder` and no other package requires it.
    fn infer_from_requirements(
        &self,
        package: &Package,
        with_kernels: &[&SharedObject],
    ) -> Option<DlopenSpec> {
        let name = &package.name;
        let installed = &self.loader.environment.packages;
        let is_dependency =
            || installed.iter().any(|other| other.name != *name && other.declares(name));
        if with_kernels.is_empty() && (!package.uses_pathfinder() || is_dependency()) {
            return None;
        }
        // JAX declares the wheels in one package, and opens them from another that it requires.
        let is_companion = |row: &DlopenRule| {
            package.declares(&row.package)
                && row.package.split('-').next() == name.split('-').next()
        };
        if PACKAGES.opens.iter().any(is_companion) {
            return None;
        }
        let declared = cuda_wheels::declared_libraries(self.markers, package);
        let built_for = with_kernels.iter().filter_map(|object| object.cuda_major).min();
        let by_major = declared.iter().into_group_map_by(|library| library.cuda_major);
        let rank = |(major, libraries): &(u32, Vec<&DeclaredLibrary>)| {
            let present = libraries.iter().any(|library| {
                self.loader.find_in_nvidia_wheels(&library.name).is_some()
                    && libraries::cuda_major(&library.name).is_some()
            });
            (built_for == Some(*major), present, self.preferred_major() == Some(*major), *major)
        };
        let (_, libraries) = by_major.into_iter().max_by_key(rank)?;
        // A run path into NVIDIA's wheels shows which of their libraries the binary itself opens.
        let caller =
            with_kernels.iter().max_by_key(|file| file.run_path.matches("nvidia/").count());
        let run_path = caller.map(|file| &file.run_path).filter(|path| path.contains("nvidia/"));
        let is_opened = |library: &&&DeclaredLibrary| {
            let folder = libraries::cuda_library(&library.name)
                .map(|known| known.wheel_folder(library.cuda_major));
            run_path.zip(folder).is_none_or(|(run_path, folder)| run_path.contains(&folder))
        };
        let opened = libraries.iter().filter(is_opened).map(|library| library.name.clone());
        Some(DlopenSpec {
            libraries: opened.unique().collect(),
            searches_wheels: true,
            caller: caller.map(|object| object.file.clone()),
            also_for_cpu: libraries.iter().all(|library| library.extra.is_some()),
            impact: self.impact(!with_kernels.is_empty()),
            reason: format!(
                "{name} depends on NVIDIA's wheels of these libraries but does not link to them"
            ),
        })
    }

    /// Infers the libraries from the names that appear as strings in a file with GPU code.
    fn infer_from_strings(
        &self,
        package: &Package,
        with_kernels: &[&SharedObject],
    ) -> Option<DlopenSpec> {
        with_kernels.iter().find_map(|object| {
            let NativeFile { path, relative, .. } = &object.file;
            let mut libraries = Vec::from_iter(self.loader.inspector.named_libraries(path));
            libraries.retain(|name| {
                libraries::cuda_library(name).is_some_and(|library| library.core)
                    && libraries::cuda_major(name)
                        .is_none_or(|major| object.cuda_major == Some(major))
            });
            let has_cublas = libraries.iter().any(|name| paths::library_stem(name) == "libcublas");
            (!libraries.is_empty()).then(|| DlopenSpec {
                libraries,
                caller: Some(object.file.clone()),
                searches_wheels: package.uses_pathfinder(),
                also_for_cpu: true,
                impact: self.impact(has_cublas),
                reason: format!("{relative} has GPU code and names these libraries for dlopen"),
            })
        })
    }

    fn impact(&self, is_needed_for_gpu: bool) -> DlopenImpact {
        if is_needed_for_gpu && !self.target.gpus.is_empty() {
            DlopenImpact::Gpu
        } else {
            DlopenImpact::Feature
        }
    }

    /// Returns torch's CUDA major version or, without torch, the newest that the driver supports.
    fn preferred_major(&self) -> Option<u32> {
        let torch_cuda = self.loader.environment.torch.as_ref().and_then(|(_, build)| build.cuda);
        torch_cuda.or(self.target.cuda()).map(|cuda| cuda.major())
    }
}
