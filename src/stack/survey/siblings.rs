//! Summarises the files of one package that are loaded directly, rather than as dependencies.

use std::path::PathBuf;

use dashmap::DashMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::object::{LoadStatus, SharedObject};
use super::package_imports::PackageImport;

#[derive(Default)]
pub(super) struct Siblings<'a> {
    families: FxHashMap<&'a str, Family<'a>>,
    /// Whether any file is built for this Python and this architecture.
    pub has_native_file: bool,
    pub has_native_module: bool,
    /// Whether any file that uses the GPU loads.
    pub has_working_gpu_code: bool,
    /// Whether any file that is not vendored loads.
    pub non_vendored: Loadability,
    non_vendored_families: usize,
    /// The families that importing a top-level module loads, keyed by the module's folder and name.
    imported: DashMap<(PathBuf, String), Vec<String>>,
}

/// The variants of one file.
#[derive(Default)]
pub(super) struct Family<'a> {
    pub members: Vec<&'a SharedObject>,
    pub last_for_gpu: Option<&'a SharedObject>,
    pub working: Loadability,
    has_non_vendored_code: bool,
}

/// Whether any file in a set loads, under each assumption that the rules make.
#[derive(Default, Clone, Copy)]
pub(super) struct Loadability {
    pub as_it_is: bool,
    pub apart_from_torch: bool,
    pub on_bare_base: bool,
}

impl<'a> Siblings<'a> {
    pub fn of(objects: impl Iterator<Item = &'a SharedObject>) -> Self {
        let mut all = Self::default();
        for object in objects.filter(|object| !matches!(object.status, LoadStatus::Dependency)) {
            let family = all.families.entry(&object.family).or_default();
            family.members.push(object);
            family.working.add(object);
            if object.is_for_gpu() {
                family.last_for_gpu = Some(object);
                all.has_working_gpu_code |= object.works();
            }
            // A vendored library loads by itself, but is useless without the module that needs it.
            if !object.file.relative.contains(".libs/") {
                family.has_non_vendored_code = true;
                all.non_vendored.add(object);
            }
            if !object.is_for_other_platform() {
                all.has_native_file = true;
                all.has_native_module |= object.is_module || object.file.name().contains(".abi3.");
            }
        }
        all.non_vendored_families =
            all.families.values().filter(|family| family.has_non_vendored_code).count();
        all
    }

    pub fn family_of(&self, object: &SharedObject) -> Option<&Family<'a>> {
        self.families.get(object.family.as_str())
    }

    pub fn have_code_besides(&self, object: &SharedObject) -> bool {
        let own = self.family_of(object).is_some_and(|family| family.has_non_vendored_code);
        self.non_vendored_families > usize::from(own)
    }

    /// Returns whether `import package` loads a file that is not a variant of `object`.
    pub fn are_imported_besides(
        &self,
        object: &SharedObject,
        package: String,
        import: &PackageImport,
    ) -> bool {
        let key = (object.file.package_folder.clone(), package);
        let imported = self.imported.entry(key).or_insert_with(|| {
            let is_loaded = |member: &&SharedObject| import.requires_file(&member.file.path);
            let loaded =
                self.families.iter().filter(|(_, family)| family.members.iter().any(is_loaded));
            loaded.map(|(name, _)| name.to_string()).collect_vec()
        });
        imported.iter().any(|family| *family != object.family)
    }
}

impl Loadability {
    fn add(&mut self, object: &SharedObject) {
        let works = object.works() && !object.needs_numpy_1;
        self.as_it_is |= works;
        self.on_bare_base |= works && !object.uses_assumed_base;
        self.apart_from_torch |= object.lacks_only_torch_or_cuda();
    }
}
