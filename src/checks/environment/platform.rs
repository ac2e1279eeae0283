//! Files that do not suit this interpreter, processor, NumPy or glibc, or that are damaged.

use std::cmp::Reverse;
use std::path::PathBuf;

use itertools::Itertools;

use crate::checks::fault::{Fault, Groups, by_package, grouped, separately};
use crate::checks::{Cause, Code};
use crate::native::elf::{ElfError, Machine};
use crate::native::loader::Failure;
use crate::python::inspect::PackageId;
use crate::stack::survey::interpreter::Defect;
use crate::stack::survey::{FileName, SharedObject, Status, Survey};
use crate::version::Version;

/// A `bin/python` that cannot start.
#[derive(Debug, Clone)]
pub struct BrokenInterpreter {
    pub path: PathBuf,
    /// Where the Python was from which the environment was made.
    pub base_prefix: PathBuf,
    pub defect: Defect,
}

/// A file for another Python or another processor.
#[derive(Debug, Clone)]
pub struct ForeignObject {
    pub file: FileName,
    pub built_for: String,
    /// The interpreter's own tag, such as `cpython-311`.
    pub python: Option<String>,
    pub machine: Machine,
}

/// A file that the loader cannot read.
#[derive(Debug, Clone)]
pub struct DamagedObject {
    pub file: FileName,
    pub error: ElfError,
}

/// A module for NumPy 1, under NumPy 2.
#[derive(Debug, Clone)]
pub struct Numpy1Module {
    pub file: FileName,
    pub numpy: PackageId,
}

/// A file that asks for an executable stack, which this glibc refuses.
#[derive(Debug, Clone)]
pub struct ExecutableStack {
    pub file: FileName,
    pub glibc: Version,
}

/// A library with more static TLS than glibc keeps for all that `dlopen` brings.
#[derive(Debug, Clone)]
pub struct StaticTls {
    pub library: FileName,
    pub bytes: u64,
}

/// A wheel that no installer would put into this environment.
#[derive(Debug, Clone)]
pub struct UnfitWheel {
    /// The part of its name that says so, such as `cp310-cp310`.
    pub tag: String,
    pub python: Version,
    pub machine: Machine,
    pub glibc: Option<Version>,
}

pub(super) fn broken_interpreter(survey: &Survey) -> Groups<BrokenInterpreter> {
    let installation = &survey.environment.installation;
    let is_certain = |defect: &&Defect| !matches!(defect, Defect::UncertainStandardLibrary(_));
    let defect = survey.interpreter_defect.iter().filter(is_certain);
    separately(installation.interpreter.iter().zip(defect).map(|(interpreter, defect)| {
        let broken = BrokenInterpreter {
            path: interpreter.path.clone(),
            base_prefix: installation.base_prefix.clone(),
            defect: defect.clone(),
        };
        Fault::new(Code::BrokenInterpreter, broken)
    }))
}

pub(super) fn foreign(survey: &Survey) -> Groups<ForeignObject> {
    let faults = objects_that_matter(survey).filter_map(|object| {
        let Status::Foreign(platform) = &object.status else { return None };
        let foreign = ForeignObject {
            file: survey.name_of(&object.file.path),
            built_for: platform.clone(),
            python: survey.environment.installation.module_tag(),
            machine: survey.platform.machine,
        };
        Some(
            Fault::new(Code::WrongPlatform, foreign)
                .in_object(object)
                .follows_from([Cause::Wheel(object.package.name.clone())]),
        )
    });
    grouped(faults, |fault| fault.built_for.clone())
}

pub(super) fn damaged(survey: &Survey) -> Groups<DamagedObject> {
    by_package(objects_that_matter(survey).filter_map(|object| {
        let Status::Unusable(error) = &object.status else { return None };
        let damaged =
            DamagedObject { file: survey.name_of(&object.file.path), error: error.clone() };
        let fault = Fault::new(Code::UnusableLibrary, damaged)
            .in_object(object)
            .follows_from([Cause::File(object.file.path.clone())])
            .explains([Cause::Library(object.file.name().to_owned())]);
        Some(fault)
    }))
}

pub(super) fn numpy_1_modules(survey: &Survey) -> Groups<Numpy1Module> {
    let modules = survey.objects.iter().filter(|object| object.needs_numpy_1);
    let most_needed_first =
        modules.sorted_by_key(|object| Reverse(object.need.as_ref().map(|need| need.level)));
    let faults = most_needed_first.map(|object| {
        let module = Numpy1Module {
            file: survey.name_of(&object.file.path),
            numpy: survey.package_id("numpy"),
        };
        Fault::new(Code::NumpyAbi, module)
            .in_object(object)
            .touching(["numpy"])
            .explains([Cause::Package("numpy".into())])
    });
    vec![faults.collect()]
}

pub(super) fn executable_stacks(survey: &Survey) -> Groups<ExecutableStack> {
    let refused =
        survey.failures().filter(|failure| matches!(failure.failure, Failure::ExecutableStack));
    let faults = refused.filter_map(|failure| {
        let stack =
            ExecutableStack { file: survey.name_of(failure.file), glibc: survey.platform.glibc? };
        Some(Fault::new(Code::ExecutableStack, stack).in_load(&failure))
    });
    vec![faults.collect()]
}

pub(super) fn static_tls(survey: &Survey) -> Groups<StaticTls> {
    let faults = survey.failures().filter_map(|failure| {
        let &Failure::StaticTls(bytes) = failure.failure else { return None };
        Some(
            Fault::new(Code::StaticTls, StaticTls { library: survey.name_of(failure.file), bytes })
                .in_load(&failure),
        )
    });
    grouped(faults, |fault| fault.library.path.clone())
}

/// Goes by the tags in the file's name, as installers do.
pub fn unfit_wheel(survey: &Survey, package: &str, file_name: &str) -> Option<Fault<UnfitWheel>> {
    let (platforms, abi, pythons) = file_name.strip_suffix(".whl")?.rsplit('-').next_tuple()?;
    let installation = &survey.environment.installation;
    let (python, machine) = (installation.version?, survey.platform.machine);
    let suits_python = |tag: &str| match tag.strip_prefix("cp3").map(str::parse::<u32>) {
        Some(Ok(minor)) if abi == "abi3" => minor <= python.minor() && !installation.free_threaded,
        Some(Ok(minor)) => {
            minor == python.minor()
                && (abi == "none" || abi.ends_with('t') == installation.free_threaded)
        }
        _ => tag.strip_prefix("py3").is_some_and(|minor| {
            minor.parse().map_or(minor.is_empty(), |minor: u32| minor <= python.minor())
        }),
    };
    let has_glibc = |tag: &str| {
        let least = tag
            .strip_prefix("manylinux_")
            .and_then(|rest| Version::leading(&rest.replacen('_', ".", 1)));
        survey.platform.glibc.is_none_or(|glibc| least <= Some(glibc))
    };
    let processor = machine.name().replace("powerpc", "ppc");
    let suits_machine = |tag: &str| {
        tag == "any"
            || tag.ends_with(&processor)
                && tag.contains("linux")
                && !tag.starts_with("musl")
                && has_glibc(tag)
    };
    let tag = match (pythons.split('.').any(suits_python), platforms.split('.').any(suits_machine))
    {
        (true, true) => return None,
        (false, _) => format!("{pythons}-{abi}"),
        (_, false) => platforms.to_owned(),
    };
    let fault = Fault::new(
        Code::WrongPlatform,
        UnfitWheel { tag, python, machine, glibc: survey.platform.glibc },
    );
    Some(fault.of(survey.package_id(package)).explains([Cause::Wheel(package.to_owned())]))
}

fn objects_that_matter(survey: &Survey) -> impl Iterator<Item = &SharedObject> {
    survey.objects.iter().filter(|object| object.matters())
}
