//! Loads every file of an environment, each in the process in which it would be loaded.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::object::{SharedObject, Status};
use super::options::SurveyOptions;
use super::package_loader::PackageLoader;
use super::suspect::{Premise, Surroundings, Suspect};
use super::{base_needs, need_rules, numpy};
use crate::machine::target::Target;
use crate::matrix::libraries;
use crate::native::ObjectReader;
use crate::native::elf::fatbin::GpuCode;
use crate::native::elf::{ElfError, Object};
use crate::native::libtorch;
use crate::native::loader::{Failure, LoadError};
use crate::python::torch::Build;
use crate::python::torch::layouts::Layout;
use crate::python::{NativeFile, variants};
use crate::source::{FileId, paths};

pub(super) fn examine_all(
    packages: &PackageLoader,
    target: &Target,
    options: &SurveyOptions,
) -> Vec<SharedObject> {
    let inspector = packages.inspector;
    let files = packages.environment.files.par_iter();
    let mut objects: Vec<_> = files.map(|file| describe(packages, file)).collect();
    load_all(packages, &mut objects);
    if let Some((_, torch)) = &packages.environment.torch {
        fail_other_layouts(torch, &mut objects);
    }
    numpy::mark_modules_for_numpy_1(inspector, packages.environment, &mut objects);
    if !target.capabilities().is_empty() {
        let with_kernels =
            objects.par_iter_mut().with_max_len(4).filter(|object| may_need_gpu_code(object));
        with_kernels.for_each(|object| object.gpu_code = inspector.gpu_code(&object.file.path));
    }

    for object in &mut objects {
        let leans = |load| !base_needs::libraries_of(packages.loader, load).is_empty();
        object.leans_on_base = object.load().is_some_and(leans);
    }

    let surroundings = Surroundings::new(packages, &objects, target, options);
    let weigh = |object| {
        let needs = is_suspect(object, target).then(|| need_rules::weigh(object, &surroundings));
        let on_bare_base =
            object.leans_on_base.then(|| need_rules::on_bare_base(object, &surroundings));
        let file = Suspect::new(object, &surroundings, Premise::AsItIs);
        (needs.unzip(), on_bare_base, file.imports_torch_in_time())
    };
    let needs: Vec<_> = objects.par_iter().with_max_len(4).map(weigh).collect();
    for (object, ((need, apart_from_torch), on_bare_base, order_is_seen_to)) in
        objects.iter_mut().zip(needs)
    {
        (object.need, object.need_apart_from_torch) = (need, apart_from_torch.flatten());
        object.need_on_bare_base = on_bare_base;
        object.wrong_order.take_if(|_| order_is_seen_to);
    }
    objects
}

/// A file that can be loaded starts as a dependency, until it is found to need a load of its own.
fn describe(packages: &PackageLoader, file: &NativeFile) -> SharedObject {
    let parsed = packages.inspector.object(&file.path);
    let python = packages.environment.installation.module_tag();
    let other_python =
        file.interpreter_tag().filter(|tag| python.as_deref().is_some_and(|own| own != *tag));
    let status = match (&parsed, other_python) {
        (_, Some(tag)) => Status::Foreign(tag.to_owned()),
        (Err(ElfError::ForeignClass), _) => {
            Status::Foreign("a 32-bit or big-endian machine".into())
        }
        (Err(error), _) => Status::Unusable(error.clone()),
        (Ok((_, object)), _) if object.machine != packages.loader.platform.machine => {
            Status::Foreign(object.machine.name().to_owned())
        }
        (Ok(_), _) => Status::Dependency,
    };
    let (id, object) = parsed.ok().unzip();
    let object = object.as_deref();
    let owner = packages.environment.owner_of(file);
    let unowned = || packages.environment.stand_in_owner(file);
    let run_path = object.and_then(|object| object.runpath.as_ref().or(object.rpath.as_ref()));
    let entry_point = format!("PyInit_{}", file.stem());
    SharedObject {
        file: file.clone(),
        owner: owner.cloned(),
        package: owner.map_or_else(unowned, |owner| owner.id()),
        family: variants::family(&file.relative),
        status,
        id,
        needed: object.into_iter().flat_map(Object::needed_names).map(str::to_owned).collect(),
        references: object.map_or(0, |object| object.symbols.imports().len()),
        is_module: file.interpreter_tag().is_some()
            || object.is_some_and(|object| object.symbols.defines(&entry_point)),
        driver_imports: object.map(driver_imports).unwrap_or_default(),
        gpu_code: GpuCode::new(),
        run_path: run_path.map(|list| list.to_string_lossy().into_owned()).unwrap_or_default(),
        cuda_major: object
            .filter(|object| may_link_cuda_statically(object, file))
            .and_then(|_| packages.inspector.cuda_major(&file.path)),
        wrong_order: None,
        needs_numpy_1: false,
        layouts: object
            .zip(owner)
            .map(|(object, owner)| {
                Layout::of(object, &owner.name, |versions| owner.is_within(versions))
            })
            .unwrap_or_default(),
        need: None,
        need_apart_from_torch: None,
        leans_on_base: false,
        need_on_bare_base: None,
    }
}

/// Only a file that gets as far as being run can crash.
fn fail_other_layouts(torch: &Build, objects: &mut [SharedObject]) {
    let misfits = objects.iter().filter_map(|object| {
        Some((
            object.id?,
            object.layouts.iter().find(|layout| !layout.suits(&torch.version))?.change,
        ))
    });
    let misfits: FxHashMap<_, _> = misfits.collect();
    for object in objects.iter_mut().filter(|object| !misfits.is_empty() && object.works()) {
        let Status::Loaded(load) = &mut object.status else { continue };
        load.errors.extend(load.group.iter().find_map(|library| {
            let failure = Failure::Layout(&misfits.get(&library.id)?.reason);
            Some(LoadError { object: Some(Arc::clone(library)), failure })
        }));
    }
}

/// A static CUDA runtime opens the driver. NVIDIA's own libraries count through those that use them.
fn may_link_cuda_statically(object: &Object, file: &NativeFile) -> bool {
    let opens_driver =
        || ["dlopen", "__cudaRegisterFatBinary"].iter().any(|it| object.symbols.refers_to(it));
    libraries::cuda_library(file.name()).is_none()
        && !object
            .needed_names()
            .any(|name| name.starts_with("libcudart.") || libtorch::is_library(name))
        && (object.needed_names().any(|name| name.starts_with("libcu")) || opens_driver())
}

fn driver_imports(object: &Object) -> Vec<String> {
    if !object.needed_names().any(|name| paths::library_stem(name) == "libcuda") {
        return Vec::new();
    }
    let imports =
        object.symbols.imports().filter(|import| !import.weak && import.name.starts_with(b"cu"));
    let names = imports.map(|import| import.text());
    names.filter(|name| libraries::is_driver_symbol(name) && !name.starts_with("cuvid")).collect()
}

fn load_all(packages: &PackageLoader, objects: &mut [SharedObject]) {
    let is_waiting = |object: &SharedObject| matches!(object.status, Status::Dependency);
    for (path, load) in packages.startup.loads() {
        let object = objects.iter_mut().find(|object| object.file.path == *path);
        if let Some(object) = object.filter(|object| is_waiting(object)) {
            object.status = Status::Loaded(packages.settle(load.clone()));
        }
    }

    // A library that another asks for by name gets a load of its own only if none brings it in.
    let asked_for: FxHashSet<_> = objects.iter().flat_map(|object| object.needed.clone()).collect();
    let is_asked_for =
        |object: &SharedObject| !object.is_module && asked_for.contains(object.file.name());
    let mut covered: FxHashSet<FileId> =
        packages.startup.fullest().libraries().map(|library| library.id).collect();
    for libraries_too in [false, true] {
        let is_due = |object: &SharedObject| {
            is_waiting(object)
                && (libraries_too || !is_asked_for(object))
                && !object.id.is_some_and(|id| covered.contains(&id))
        };
        objects.par_iter_mut().with_max_len(4).filter(|object| is_due(object)).for_each(|object| {
            let after_torch = object.links_to_torch() || object.is_part_of_torch();
            let (load, wrong_order) = packages.load(&object.file, after_torch);
            (object.status, object.wrong_order) = (Status::Loaded(load), wrong_order);
        });
        let loaded = objects.iter().filter_map(SharedObject::load).flat_map(|load| &load.group);
        covered.extend(loaded.map(|library| library.id));
    }
}

/// Of NVIDIA's own libraries only those that every model uses are held to the GPU. The others
/// leave out old GPUs on purpose.
fn may_need_gpu_code(object: &SharedObject) -> bool {
    let is_nvidia = object
        .owner
        .as_ref()
        .is_some_and(|owner| owner.name.starts_with("nvidia-") && !owner.has_code);
    match libraries::cuda_library(object.file.name()) {
        Some(library) => library.essential && object.id.is_some(),
        None => !is_nvidia && object.is_loadable(),
    }
}

/// Whether a check may have something to say of it. Weighing a file can mean reading its package.
fn is_suspect(object: &SharedObject, target: &Target) -> bool {
    let lacks_code = !object.gpu_code.is_empty()
        && target
            .capabilities()
            .iter()
            .any(|&gpu| !target.runs_any(object.gpu_code.keys(), gpu, None));
    let exports = target.driver_exports.as_ref();
    let lacks_driver = exports
        .is_some_and(|exports| object.driver_imports.iter().any(|name| !exports.contains(name)));
    object.fails()
        || object.wrong_order.is_some()
        || object.needs_numpy_1
        || lacks_code
        || lacks_driver
}
