//! The questions that the rules in `need_rules.rs` ask of a file.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use super::entry_imports::EntryImports;
use super::imports::{ImportClosure, ImportClosures};
use super::object::{LoadStatus, SharedObject};
use super::options::SurveyOptions;
use super::package_loader::PackageLoader;
use super::program_roles::{ProgramRole, ProgramRoles};
use super::siblings::{Family, Loadability, Siblings};
use super::startup::ImportedTorch;
use crate::cuda::Suffix;
use crate::machine::target::Target;
use crate::matrix::{self, FileRule, Need, PACKAGES, libraries};
use crate::native::elf::ElfError;
use crate::native::libtorch;
use crate::native::loader::LoadErrorKind;
use crate::python::import::Entry;
use crate::python::inspect::object_names;
use crate::python::variants::{self, parse_cuda_major};
use crate::python::{Environment, NativeFile, SiblingGroups};
use crate::version::Version;

/// What the files of one environment are weighed against.
pub(super) struct Surroundings<'a> {
    torch: Option<&'a ImportedTorch<'a>>,
    /// For a program that is not Python.
    roles: Option<ProgramRoles<'a>>,
    groups: &'a SiblingGroups<'a>,
    /// One for each of `groups`.
    siblings: Vec<Siblings<'a>>,
    /// The working members of each family of variants.
    working: HashMap<&'a str, Vec<&'a NativeFile>>,
    closures: &'a ImportClosures<'a>,
    environment: &'a Environment,
    has_gpu: bool,
    options: &'a SurveyOptions,
    imports: &'a EntryImports,
}

/// A file that may be at fault. Each answer is worked out only when a rule asks for it.
pub(super) struct Suspect<'a> {
    pub object: &'a SharedObject,
    pub premise: Premise,
    surroundings: &'a Surroundings<'a>,
}

/// What is supposed of a file, and of the other files of its package.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Premise {
    AsItIs,
    FitsTorch,
    /// The base system lacks the libraries that were assumed of it.
    BareBase,
}

impl<'a> Surroundings<'a> {
    pub fn new(
        packages: &'a PackageLoader<'a>,
        objects: &'a [SharedObject],
        target: &Target,
        options: &'a SurveyOptions,
        imports: &'a EntryImports,
    ) -> Self {
        let working = objects.iter().filter(|object| object.works());
        let siblings = |group: &Vec<usize>| Siblings::of(group.iter().map(|&at| &objects[at]));
        let is_program = packages.environment.installation.is_program;
        Self {
            torch: packages.startup.torch.as_ref(),
            roles: is_program.then(|| ProgramRoles::new(objects, &packages.startup.interpreter)),
            groups: &packages.siblings,
            siblings: packages.siblings.groups.iter().map(siblings).collect(),
            working: working.map(|object| (object.family.as_str(), &object.file)).into_group_map(),
            has_gpu: !target.gpus.is_empty(),
            options,
            imports,
            closures: &packages.closures,
            environment: packages.environment,
        }
    }
}

impl<'a> Suspect<'a> {
    pub fn new(
        object: &'a SharedObject,
        surroundings: &'a Surroundings<'a>,
        premise: Premise,
    ) -> Self {
        Self { object, premise, surroundings }
    }

    /// `None` in a Python environment.
    pub fn role(&self) -> Option<ProgramRole> {
        Some(self.surroundings.roles.as_ref()?.of(self.object))
    }

    pub fn is_listed_as(&self, need: Need) -> bool {
        self.listing().is_some_and(|entry| entry.need == need)
    }

    pub fn listed_reason(&self) -> String {
        self.listing().map(|entry| entry.reason.clone()).unwrap_or_default()
    }

    pub fn torch(&self) -> Option<&'a ImportedTorch<'a>> {
        self.surroundings.torch
    }

    pub fn is_loaded_with_torch(&self) -> bool {
        self.torch()
            .iter()
            .flat_map(|torch| &torch.loads)
            .any(|(path, _)| *path == self.object.file.path)
    }

    pub fn extends_installed_torch(&self) -> bool {
        self.torch().is_some() && self.object.extends_torch()
    }

    pub fn lacks(&self, is_library: impl Fn(&str) -> bool) -> bool {
        self.object.load().is_some_and(|load| load.missing_libraries().any(is_library))
    }

    pub fn lacks_other_runtime(&self) -> bool {
        let Some(cuda) = self.torch().and_then(|torch| torch.build.cuda) else { return false };
        self.lacks(|name| {
            name.starts_with("libcudart.") && libraries::cuda_major(name) != Some(cuda.major())
        })
    }

    pub fn lacks_torch_symbol(&self) -> bool {
        let mut missing = self.object.load().into_iter().flat_map(|load| load.missing_symbols());
        missing.any(|symbol| libtorch::is_symbol(symbol.name.as_bytes()))
    }

    pub fn crashes_in_torch(&self) -> bool {
        let mut errors = self.object.load().into_iter().flat_map(|load| &load.errors);
        errors.any(|error| matches!(error.failure, LoadErrorKind::Layout(_)))
    }

    /// A module that is imported by its own name is not excused by one of another name.
    pub fn fitting_variant(&self) -> Option<&'a NativeFile> {
        let SharedObject { file, family, is_module, .. } = self.object;
        let variants =
            self.surroundings.working.get(family.as_str()).filter(|_| self.object.fails())?;
        // Where there is a build for each CUDA major, torch's is the one that is picked.
        let of_torch = self.torch().and_then(|torch| torch.build.cuda).map(Version::major);
        let is_for_torch = |file: &NativeFile| {
            parse_cuda_major(&file.relative).map(|major| Some(major) == of_torch)
        };
        if is_for_torch(file) == Some(true)
            && !variants.iter().any(|variant| is_for_torch(variant) != Some(false))
        {
            return None;
        }
        let picked = variants.iter().find(|variant| is_for_torch(variant) == Some(true));
        if is_for_torch(file) == Some(false) && picked.is_some() {
            return picked.copied();
        }
        let variant = *variants.last()?;
        (variant.module() == file.module() || !is_module || !self.is_imported()).then_some(variant)
    }

    /// A module for another Python, which lies outside any package or which its own does not import.
    pub fn is_stray(&self) -> bool {
        self.object.is_for_other_platform()
            && match self.object.file.relative.contains('/') {
                false => self.siblings().has_native_file,
                true => {
                    self.siblings().has_native_module
                        && !self.is_imported()
                        && self.importing_subpackage().is_none()
                }
            }
    }

    /// Returns the entry point that surely fails because this file does not load.
    pub fn ended_entry(&self) -> Option<&'a Entry> {
        self.surroundings.imports.ended_by(&self.object.file.path)
    }

    /// The module named by `--entry` that is this file, or that always imports it.
    pub fn importing_entry(&self) -> Option<&'a String> {
        let Surroundings { options, closures, .. } = self.surroundings;
        options.entries.iter().find(|entry| {
            self.is_module() && closures.across(entry).imports(&self.object.file.module())
        })
    }

    /// For a package such as jaxlib, whose own import loads none of its modules: another package,
    /// or another part of the same, whose import always loads this one.
    pub fn importing_dependent(&self) -> Option<&'a str> {
        let Surroundings { environment, closures, .. } = self.surroundings;
        let owner = self.object.owner.as_ref().filter(|_| self.is_module())?;
        if self.siblings().are_imported_besides(self.object, self.package_name(), &self.top_level())
        {
            return None;
        }
        let mut dependents = environment
            .packages
            .iter()
            .filter(|package| package.name == owner.name || package.always_requires(&owner.name));
        let found = dependents.find(|package| closures.leads_to(package, &self.object.file));
        found.map(|package| package.name.as_str())
    }

    pub fn is_damaged(&self) -> bool {
        matches!(&self.object.status, LoadStatus::Unusable(error) if *error != ElfError::NotDynamic)
    }

    /// Whether its package consists of native files alone.
    pub fn has_no_python_code(&self) -> bool {
        let owner = self.object.owner.as_ref();
        owner.is_some_and(|owner| !owner.has_code && !owner.native_files.is_empty())
    }

    /// Whether it is in the wheel that is being checked, and is damaged or has kernels for all GPUs.
    pub fn is_shipped_to_work(&self) -> bool {
        self.surroundings.options.checked_wheel.as_ref() == Some(&self.object.package.name)
            && (self.is_damaged()
                || self.object.works()
                    && self
                        .object
                        .gpu_code
                        .keys()
                        .any(|code| code.architecture().suffix == Suffix::None))
    }

    /// Whether a GPU is known, and this file's want of a CUDA library leaves its package no way to
    /// it. A package that picks a build by torch's CUDA version has a check of its own.
    pub fn is_last_way_to_gpu(&self) -> bool {
        if !self.surroundings.has_gpu
            || !self.lacks(|name| libraries::cuda_library(name).is_some())
            || self.object.extends_torch()
        {
            return false;
        }
        let last = self.family().and_then(|family| family.last_for_gpu);
        last.is_some_and(|last| last.file.path == self.object.file.path)
            && !self.siblings().has_working_gpu_code
            && (self.torch().is_none()
                || variants::parse_cuda_version(self.object.file.name()).is_none())
    }

    /// Whether it needs torch to be imported first, and its package does so.
    pub fn imports_torch_in_time(&self) -> bool {
        self.object.wrong_order.as_ref().is_some_and(|order| order.needs_torch_first)
            && self.top_level().imports("torch")
    }

    /// A file that cannot be read goes by its name.
    pub fn is_module(&self) -> bool {
        let name = self.object.file.name();
        let is_named_as_one =
            name.ends_with(".abi3.so") || name.ends_with(".so") && !name.starts_with("lib");
        self.object.is_module || (self.object.id.is_none() && is_named_as_one)
    }

    pub fn is_imported(&self) -> bool {
        self.top_level().imports(&self.object.file.module())
    }

    pub fn importing_subpackage(&self) -> Option<String> {
        let module = self.object.file.module();
        let (package, _) = module.rsplit_once('.').filter(|_| self.is_module())?;
        self.surroundings
            .closures
            .within(&self.object.file.package_folder, package)
            .imports(&module)
            .then(|| package.to_owned())
    }

    /// Whether the code that importing its package runs holds its name, as it would to open it.
    pub fn is_named(&self) -> bool {
        let [_, without_number] = object_names(self.object.file.name());
        self.top_level().modules.iter().any(|module| module.mentions(without_number))
    }

    pub fn is_extension_named_at_import(&self) -> bool {
        let stem = self.object.file.stem();
        self.torch().is_some()
            && self.object.links_to_torch()
            && (self.object.fails() || self.premise == Premise::BareBase)
            && self.top_level().modules.iter().any(|module| module.always_mentions(stem))
    }

    pub fn nothing_works(&self) -> bool {
        !self.works(self.siblings().non_vendored)
            && !self.family().is_some_and(|it| self.works(it.working))
    }

    /// Whether the package is of no use without its native code.
    pub fn stands_for_its_package(&self) -> bool {
        let file = &self.object.file;
        match self.is_module() {
            // A lone module is often an accelerator that the package can do without. A CUDA one is not.
            true => {
                self.siblings().have_code_besides(self.object)
                    || file.stem() == file.top_level()
                    || self.links_to_cuda()
            }
            false => self.speaks_for_its_family() && self.is_named(),
        }
    }

    /// Where no variant fits, the last speaks for all.
    pub fn speaks_for_its_family(&self) -> bool {
        let last = self.family().and_then(|family| family.members.last());
        last.is_some_and(|last| last.file.path == self.object.file.path)
            && (self.is_module() || self.object.load().is_some())
    }

    /// Whether it is one of several builds of a library, none of which works.
    pub fn is_unserved_family(&self) -> bool {
        !self.is_module()
            && self.family().is_some_and(|it| it.members.len() > 1 && !self.works(it.working))
    }

    pub fn package_name(&self) -> String {
        self.surroundings.closures.package_of(&self.object.file)
    }

    pub fn top_level(&self) -> Arc<ImportClosure> {
        self.surroundings.closures.within(&self.object.file.package_folder, &self.package_name())
    }

    fn links_to_cuda(&self) -> bool {
        let mut loaded = self.object.load().into_iter().flat_map(|load| &load.group);
        !self.object.extends_torch()
            && loaded
                .any(|library| library.needed().any(|name| libraries::cuda_library(name).is_some()))
    }

    /// Its entry in `matrix/packages.toml`.
    fn listing(&self) -> Option<&'static FileRule> {
        let matches =
            |entry: &&FileRule| matrix::matches(&entry.pattern, &self.object.file.relative);
        PACKAGES.files.iter().find(matches).filter(|_| !self.object.is_for_other_platform())
    }

    fn works(&self, files: Loadability) -> bool {
        match self.premise {
            Premise::AsItIs => files.as_it_is,
            Premise::FitsTorch => files.apart_from_torch,
            Premise::BareBase => files.on_bare_base,
        }
    }

    /// The file and its variants.
    fn family(&self) -> Option<&'a Family<'a>> {
        self.siblings().family_of(self.object)
    }

    fn siblings(&self) -> &'a Siblings<'a> {
        let Surroundings { groups, siblings, .. } = self.surroundings;
        &siblings[groups.group_of(&self.object.file).expect("it is one of the environment's files")]
    }
}
