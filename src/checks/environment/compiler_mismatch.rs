//! `compiler-mismatch`: an nvcc that is of another CUDA major than torch, or refuses the default gcc.

use std::path::PathBuf;

use serde::Serialize;

use crate::checks::environment::package_fixes;
use crate::checks::{Code, Fault, Finding, Fix, SeverityRule, Step, describe_groups, group_by};
use crate::matrix::{CompilerTool, RequiredWhen};
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::stack::survey::tools::HostCompiler;
use crate::version::Version;

const NOTHING_COMPILES: SeverityRule = SeverityRule::note(
    "nothing-compiles",
    "no installed package calls it, and no variable names it",
);
const BUILDS_FAIL: SeverityRule =
    SeverityRule::warning("builds-fail", "imports work, and what is compiled does not");

#[derive(Debug, Clone)]
struct Mismatch {
    nvcc: PathBuf,
    cuda: Version,
    /// Why the package calls nvcc.
    reason: &'static str,
    conflict: Conflict,
}

#[derive(Debug, Clone)]
enum Conflict {
    TorchCuda(Version),
    Gcc(HostCompiler),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Evidence<'a> {
    Torch { compiler: &'a str, cuda: Version, torch_cuda: Version },
    Gcc { compiler: &'a str, cuda: Version, gcc: u32, newest_gcc: u32 },
}

/// Every package finds the same nvcc, so each kind of conflict is reported once.
pub fn check(survey: &Survey) -> Vec<Finding> {
    let users = survey.compilers.iter().filter(|it| {
        it.rule.tool == CompilerTool::Nvcc
            && (it.package.name != "torch" || survey.torch_cuda().is_some())
    });
    let mut faults = Vec::new();
    for user in users {
        for (nvcc, cuda) in user.found.iter().filter_map(|(nvcc, cuda)| Some((nvcc, (*cuda)?))) {
            let torch = survey.torch_cuda().filter(|it| it.major() != cuda.major());
            let gcc = user.host_compiler.clone().filter(|gcc| gcc.major > gcc.max_major);
            let conflicts =
                torch.map(Conflict::TorchCuda).into_iter().chain(gcc.map(Conflict::Gcc));
            faults.extend(conflicts.map(|conflict| {
                let mismatch =
                    Mismatch { nvcc: nvcc.clone(), cuda, reason: &user.rule.reason, conflict };
                Fault::new(Code::CompilerMismatch, mismatch)
                    .in_package(user.package.clone())
                    .rule_if(
                        user.rule.missed == RequiredWhen::Never && !user.is_cuda_home_set,
                        NOTHING_COMPILES,
                    )
                    .rule(BUILDS_FAIL)
            }));
        }
    }
    describe_groups(
        group_by(faults, |it| matches!(it.conflict, Conflict::Gcc(_))),
        survey,
        describe,
    )
}

fn describe(faults: &[Fault<Mismatch>], _: &Survey) -> Finding {
    let Mismatch { nvcc, cuda, reason, conflict } = &*faults[0];
    let (cuda, compiler) = (cuda.major_minor(), &paths::text(nvcc));
    let start = |message| Finding::from_faults(faults, message).detail("nvcc", compiler);
    let finding = match *conflict {
        Conflict::TorchCuda(torch_cuda) => {
            start(format!("nvcc is of CUDA {cuda}, but torch was built for CUDA {torch_cuda}"))
                .evidence(Evidence::Torch { compiler, cuda, torch_cuda })
                .fix(package_fixes::install_toolkit(Some(torch_cuda.major_minor())))
        }
        Conflict::Gcc(ref host @ HostCompiler { major: gcc, max_major: newest_gcc, .. }) => {
            start(format!("nvcc {cuda} accepts gcc up to {newest_gcc}, and would call gcc {gcc}"))
                .detail("gcc", paths::text(&host.path))
                .evidence(Evidence::Gcc { compiler, cuda, gcc, newest_gcc })
                .fix(use_older_gcc(host))
        }
    };
    finding.detail("why", *reason)
}

fn use_older_gcc(HostCompiler { older, max_major, .. }: &HostCompiler) -> Fix {
    let (debian, fedora) = (format!("g++-{max_major}"), format!("gcc{max_major}-c++"));
    let install = older.is_none().then_some(Step::SystemInstall { debian, fedora });
    let gcc = older.clone().unwrap_or_else(|| format!("gcc-{max_major}").into());
    let cxx = gcc.with_file_name(paths::file_name(&gcc).replace("gcc", "g++"));
    let select = [Step::set("CC", &gcc), Step::set("CXX", cxx), Step::set("NVCC_CCBIN", &gcc)];
    Fix::new(format!("compile with {}", paths::file_name(&gcc)), install.into_iter().chain(select))
}
