//! Fixes for files that are overwritten, lost, damaged or unfit for this system.

use std::ffi::OsStr;

use itertools::Itertools;

use super::packages::{self, owners};
use crate::checks::environment::integrity::{OverwrittenFile, RivalBuild};
use crate::checks::environment::platform::{BrokenInterpreter, ExecutableStack, StaticTls};
use crate::checks::{self, Fault, Fix, Step, Word};
use crate::python::inspect::PackageId;
use crate::stack::survey::Survey;
use crate::stack::survey::interpreter::Defect;
use crate::text::some;

pub fn overwritten(faults: &[Fault<OverwrittenFile>], survey: &Survey) -> Vec<Fix> {
    let intruders = faults.iter().map(|fault| fault.intruder.name.clone()).unique().collect();
    let restore = packages::reinstall(&owners(&survey.environment, faults));
    let steps = [Step::Uninstall { packages: intruders }, restore];
    vec![Fix::new(
        "remove the intruder, which deletes the shared files, then write them again",
        steps,
    )]
}

pub fn reinstall<T>(faults: &[Fault<T>], survey: &Survey) -> Vec<Fix> {
    let owners = owners(&survey.environment, faults);
    if owners.is_empty() {
        return vec![Fix::advice("build or copy the files again: no installed package owns them")];
    }
    let summary = format!("reinstall {}", some(owners.iter().map(|owner| &owner.name), 3));
    vec![Fix::new(summary, [packages::reinstall(&owners)])]
}

pub fn broken_interpreter(broken: &BrokenInterpreter, survey: &Survey) -> Vec<Fix> {
    let installation = &survey.environment.installation;
    let python = installation.library_name().unwrap_or_else(|| "python3".into());
    let base = broken.base_prefix.display();
    let restore = Fix::advice(match &broken.defect {
        Defect::Forbidden => format!("let this user enter {base} and its parents"),
        Defect::NotExecutable => "make it executable for this user".into(),
        Defect::NoLoader(loader) => format!("install the C library that has {}", loader.display()),
        _ => format!("install {python} at {base} again"),
    });
    // `--clear` deletes all that the prefix holds, and another prefix may be a home folder.
    let is_out_of_reach = matches!(broken.defect, Defect::Gone | Defect::Forbidden);
    let remake = (installation.is_virtual && is_out_of_reach).then(|| {
        let venv = [&python, "-m", "venv", "--clear"].map(OsStr::new);
        let step = Step::run(venv.into_iter().chain([installation.prefix.as_os_str()]));
        Fix::new("make the environment anew, then install its packages again", [step])
    });
    [restore].into_iter().chain(remake).collect()
}

pub fn executable_stacks(faults: &[Fault<ExecutableStack>]) -> Vec<Fix> {
    // In place, patchelf would write through a hard link, into uv's cache and other environments.
    let clear = faults.iter().map(|fault| &fault.file.path).unique().flat_map(|path| {
        let patched = path.with_added_extension("patched");
        let files = [patched.as_os_str(), path.as_os_str()];
        let patch = ["patchelf", "--clear-execstack", "--output"].map(OsStr::new);
        [
            Step::run(patch.into_iter().chain(files)),
            Step::run([OsStr::new("mv")].into_iter().chain(files)),
        ]
    });
    let allow = Step::set("GLIBC_TUNABLES", "glibc.rtld.execstack=2");
    vec![
        Fix::new(
            "clear the flag, which is nearly always set by accident (patchelf 0.18 or later)",
            clear,
        ),
        Fix::new("allow executable stacks, which weakens the process", [allow]),
    ]
}

pub fn static_tls(StaticTls { library, bytes }: &StaticTls) -> Vec<Fix> {
    let preload = Step::PrependPath { name: "LD_PRELOAD".into(), folder: Word::new(&library.path) };
    let enlarge = Step::PrependPath {
        name: "GLIBC_TUNABLES".into(),
        folder: Word::new(format!("glibc.rtld.optional_static_tls={}", bytes + 1024)),
    };
    vec![
        Fix::new("load it at the start, when there is no limit", [preload]),
        Fix::new("make glibc keep more room (glibc 2.32 or later)", [enlarge]),
    ]
}

/// Keeps the build for torch's CUDA major, or else the one that wrote last.
pub fn rival_builds(faults: &[Fault<RivalBuild>], survey: &Survey) -> Vec<Fix> {
    let builds = faults
        .iter()
        .map(|fault| &fault.writer)
        .chain(checks::packages(faults))
        .unique()
        .collect_vec();
    let suits_torch = |build: &&&PackageId| {
        survey.torch_cuda().is_some_and(|cuda| build.name.contains(&cuda.major().to_string()))
    };
    let kept = *builds.iter().find(suits_torch).unwrap_or(&builds[0]);
    let others =
        builds.iter().filter(|build| **build != kept).map(|build| build.name.clone()).collect();
    let steps = [Step::Uninstall { packages: others }, packages::reinstall(&[kept])];
    vec![Fix::new(format!("keep {} alone, and write its files again", kept.name), steps)]
}
