//! Loads every file of an environment, each in the process in which it would be loaded.

use std::ffi::OsStr;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::context::Context;
use super::{Status, Surveyed};
use crate::elf::ElfError;
use crate::loader::{Failure, Load};
use crate::matrix::libraries::{is_driver_library, is_driver_symbol};
use crate::python::NativeFile;
use crate::source::FileId;

pub(super) fn load_all<'a>(context: &Context<'a>) -> Vec<Surveyed<'a>> {
    let mut objects: Vec<_> =
        context.environment.files.iter().map(|file| describe(context, file)).collect();
    let torch = context.startup.torch.as_ref();
    for (path, load) in torch.iter().flat_map(|torch| &torch.loads) {
        let object = objects.iter_mut().find(|object| object.file.path == *path);
        if let Some(object) = object.filter(|object| matches!(object.status, Status::Dependency)) {
            object.status = Status::Loaded(context.tidy(load.clone()));
        }
    }

    // A library that another asks for by name gets a load of its own only if none brings it in.
    let all_needed =
        objects.iter().flat_map(|it| &it.object).flat_map(|object| object.needed.clone());
    let asked_for: FxHashSet<_> = all_needed.collect();
    let is_asked_for =
        |it: &Surveyed| !it.is_module() && asked_for.contains(OsStr::new(it.file.name()));
    let mut covered: FxHashSet<FileId> =
        context.startup.fullest().libraries().map(|it| it.id).collect();
    for libraries_too in [false, true] {
        let is_due = |it: &Surveyed| {
            let is_covered =
                || context.loader.object(&it.file.path).is_ok_and(|(id, _)| covered.contains(&id));
            matches!(it.status, Status::Dependency)
                && (libraries_too || !is_asked_for(it))
                && !is_covered()
        };
        objects.par_iter_mut().with_max_len(4).filter(|it| is_due(it)).for_each(|it| {
            let after_torch = it.links_to_torch() || it.is_part_of_torch();
            it.status = Status::Loaded(context.load(it.file, after_torch));
        });
        covered.extend(
            objects.iter().filter_map(Surveyed::load).flat_map(|load| &load.group).map(|it| it.id),
        );
    }
    objects
}

/// A file that can be loaded starts as a dependency, until it is found to need a load of its own.
fn describe<'a>(context: &Context<'a>, file: &'a NativeFile) -> Surveyed<'a> {
    let object = context.loader.object(&file.path).map(|(_, object)| object);
    let python = context.environment.installation.module_tag();
    let other_python =
        file.interpreter_tag().filter(|tag| python.as_deref().is_some_and(|it| it != *tag));
    let status = match (&object, other_python) {
        (_, Some(tag)) => Status::Foreign(tag.to_owned()),
        (Err(ElfError::ForeignClass), _) => {
            Status::Foreign("a 32-bit or big-endian machine".into())
        }
        (Err(_), _) => Status::Unusable,
        (Ok(object), _) if object.machine != context.loader.platform.machine => {
            Status::Foreign(object.machine.name().to_owned())
        }
        (Ok(_), _) => Status::Dependency,
    };
    let owner = context.environment.owner_of(file);
    Surveyed {
        file,
        owner,
        object,
        status,
        weight: None,
        gpu_code: <_>::default(),
        needs_numpy_1: false,
    }
}

/// The driver's libraries belong to the machine, and the machine's checks judge them.
pub(super) fn without_driver(mut load: Load) -> Load {
    load.problems.retain(|problem| {
        let is_of_driver = problem.object.as_ref().is_some_and(|it| is_driver_library(&it.name()));
        !is_of_driver
            && !matches!(&problem.failure, Failure::Library { name, .. } if is_driver_library(name))
    });
    if load.group.iter().any(|library| library.object.needed_names().any(is_driver_library)) {
        load.retain_symbols(|symbol| !is_driver_symbol(&symbol.name));
    }
    load
}
