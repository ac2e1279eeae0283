//! What holds for the files of one package that are loaded in their own right.

use std::path::PathBuf;

use dashmap::DashMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::imports::ImportClosure;
use super::object::{SharedObject, Status};

#[derive(Default)]
pub(super) struct Siblings<'a> {
    families: FxHashMap<&'a str, Family<'a>>,
    /// Whether one is for this Python and this machine.
    pub has_native_file: bool,
    pub has_native_module: bool,
    /// Whether one that is for the GPU works.
    pub reaches_gpu: bool,
    /// Whether one works that is not vendored.
    pub own_code: Working,
    families_with_own_code: usize,
    /// The families of which a top-level module's import loads a member, by its folder and name.
    imported: DashMap<(PathBuf, String), Vec<String>>,
}

/// Builds of one thing.
#[derive(Default)]
pub(super) struct Family<'a> {
    pub members: Vec<&'a SharedObject>,
    pub last_for_gpu: Option<&'a SharedObject>,
    pub working: Working,
    has_own_code: bool,
}

/// Whether any of some files works.
#[derive(Default, Clone, Copy)]
pub(super) struct Working {
    pub as_it_is: bool,
    pub apart_from_torch: bool,
    pub on_bare_base: bool,
}

impl<'a> Siblings<'a> {
    pub fn of(objects: impl Iterator<Item = &'a SharedObject>) -> Self {
        let mut all = Self::default();
        for object in objects.filter(|object| !matches!(object.status, Status::Dependency)) {
            let family = all.families.entry(&object.family).or_default();
            family.members.push(object);
            family.working.add(object);
            if object.is_for_gpu() {
                family.last_for_gpu = Some(object);
                all.reaches_gpu |= object.works();
            }
            // A vendored library loads by itself, and is of no use without the module that it is for.
            if !object.file.relative.contains(".libs/") {
                family.has_own_code = true;
                all.own_code.add(object);
            }
            if !object.is_foreign() {
                all.has_native_file = true;
                all.has_native_module |= object.is_module || object.file.name().contains(".abi3.");
            }
        }
        all.families_with_own_code = all.families.values().filter(|it| it.has_own_code).count();
        all
    }

    pub fn family_of(&self, object: &SharedObject) -> Option<&Family<'a>> {
        self.families.get(object.family.as_str())
    }

    pub fn have_code_besides(&self, object: &SharedObject) -> bool {
        let own = self.family_of(object).is_some_and(|family| family.has_own_code);
        self.families_with_own_code > usize::from(own)
    }

    /// Whether `import package` loads a file that is no variant of `object`.
    pub fn are_imported_besides(
        &self,
        object: &SharedObject,
        package: String,
        closure: &ImportClosure,
    ) -> bool {
        let key = (object.file.package_folder.clone(), package);
        let imported = self.imported.entry(key).or_insert_with(|| {
            let is_loaded = |it: &&SharedObject| closure.imports(&it.file.module());
            let loaded = self.families.iter().filter(|(_, it)| it.members.iter().any(is_loaded));
            loaded.map(|(name, _)| name.to_string()).collect_vec()
        });
        imported.iter().any(|family| *family != object.family)
    }
}

impl Working {
    fn add(&mut self, object: &SharedObject) {
        let works = object.works() && !object.needs_numpy_1;
        self.as_it_is |= works;
        self.on_bare_base |= works && !object.leans_on_base;
        self.apart_from_torch |= object.lacks_only_torch_or_cuda();
    }
}
