//! Fixes for packages that compile as they run.

use itertools::Itertools;

use super::packages;
use crate::checks::environment::caches::{StaleEntry, UnusableCache};
use crate::checks::environment::compilers::{
    Clash, MismatchedCompiler, UnfitCompiler, WrongRelease,
};
use crate::checks::{Fault, Fix, Step};
use crate::matrix::CompilerTool;
use crate::python::Installation;
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::text::list;
use crate::version::Version;

pub fn unfit(unfit: &Fault<UnfitCompiler>, survey: &Survey) -> Vec<Fix> {
    let install = match (unfit.rule.tool, &unfit.found) {
        (CompilerTool::BundledPtxas, Some(WrongRelease { wanted, .. })) => {
            let name_it =
                Step::set("TRITON_PTXAS_PATH", format!("/usr/local/cuda-{wanted}/bin/ptxas"));
            Fix::new(format!("install CUDA {wanted}'s ptxas and name it"), [name_it])
        }
        (_, Some(wrong)) => install_toolkit(Some(wrong.wanted)),
        (CompilerTool::CCompiler, None) => Fix::new(
            "install one",
            [Step::SystemInstall { debian: "build-essential".into(), fedora: "gcc".into() }],
        ),
        (CompilerTool::CudaHeaders, None) => {
            let by_extra = unfit.package.as_ref().and_then(|package| {
                packages::extra_for(&survey.environment, &survey.markers, package, &["libcudart"])
            });
            by_extra.unwrap_or_else(|| install_toolkit(survey.torch_cuda()))
        }
        (CompilerTool::PythonHeaders, None) => python_headers(&survey.environment.installation),
        (CompilerTool::LibcudaLink, None) => {
            let link = unfit.libcuda.iter().map(|library| {
                Step::run_as_root([
                    "ln".as_ref(),
                    "-s".as_ref(),
                    library.as_os_str(),
                    library.with_file_name("libcuda.so").as_ref(),
                ])
            });
            Fix::new("add the link beside the driver's library", link)
        }
        (CompilerTool::Libdevice, None) => libdevice(unfit, survey),
        (CompilerTool::Toolkit, None) => {
            let other = unfit
                .package
                .iter()
                .map(|package| packages::other_release(package, "that needs none"));
            return other.chain([install_toolkit(survey.torch_cuda())]).collect();
        }
        (_, None) => install_toolkit(survey.torch_cuda()),
    };
    let prebuilt = unfit.rule.unless.iter().zip(&unfit.package).filter(|_| unfit.found.is_none());
    let prebuilt = prebuilt.map(|(name, package)| {
        Fix::advice(format!(
            "install {name} {}, its ready-built kernels, from its makers' index",
            package.release()
        ))
    });
    [install].into_iter().chain(prebuilt).collect()
}

pub fn mismatched(MismatchedCompiler { clash, .. }: &MismatchedCompiler) -> Vec<Fix> {
    let gcc = match clash {
        Clash::Torch(cuda) => return vec![install_toolkit(Some(cuda.major_minor()))],
        Clash::Gcc(gcc) => gcc,
    };
    let install = gcc.older.is_none().then(|| Step::SystemInstall {
        debian: format!("g++-{}", gcc.limit),
        fedora: format!("gcc{}-c++", gcc.limit),
    });
    let older = gcc.older.clone().unwrap_or_else(|| format!("gcc-{}", gcc.limit).into());
    let cxx = older.with_file_name(paths::file_name(&older).replace("gcc", "g++"));
    let name_it = [Step::set("CC", &older), Step::set("CXX", cxx), Step::set("NVCC_CCBIN", &older)];
    vec![Fix::new(
        format!("compile with {}", paths::file_name(&older)),
        install.into_iter().chain(name_it),
    )]
}

pub fn unusable_cache(faults: &[Fault<UnusableCache>]) -> Vec<Fix> {
    let variables = list(faults.iter().map(|fault| fault.variable).unique());
    let (point, wanted) =
        (faults[0].mount_point.display(), if faults[0].option == "ro" { "rw" } else { "exec" });
    vec![
        Fix::advice(format!(
            "set {variables} to a folder on a mount that can be written to and run from"
        )),
        Fix::advice(format!("mount {point} with `{wanted}`; Docker's --tmpfs needs `:exec`")),
    ]
}

pub fn stale_entries(faults: &[Fault<StaleEntry>]) -> Vec<Fix> {
    let folders = faults.iter().map(|fault| paths::folder_of(&fault.path).as_os_str()).unique();
    let remove = Step::run(["rm".as_ref(), "-r".as_ref()].into_iter().chain(folders));
    vec![Fix::new("delete what is stale, and it is built again on its next use", [remove])]
}

pub fn small_shared_memory() -> Vec<Fix> {
    vec![
        Fix::advice(
            "start the container with --shm-size=8g; in Kubernetes, mount an emptyDir with the medium Memory at /dev/shm",
        ),
        Fix::new("have NCCL use sockets, which is slower", [Step::set("NCCL_SHM_DISABLE", "1")]),
    ]
}

fn python_headers(installation: &Installation) -> Fix {
    match installation.library_name().filter(|_| installation.base_prefix == *"/usr") {
        Some(python) => Fix::new(
            "install Python's headers",
            [Step::SystemInstall {
                debian: format!("{python}-dev"),
                fedora: format!("{python}-devel"),
            }],
        ),
        None => Fix::advice(format!(
            "install the Python at {} again, with its include folder",
            installation.base_prefix.display()
        )),
    }
}

fn libdevice(unfit: &Fault<UnfitCompiler>, survey: &Survey) -> Fix {
    let name = unfit.package_name().unwrap_or_default();
    let is_13 = name.contains("cuda13")
        || survey.cuda_users.get(name).is_some_and(|cuda| cuda.major() >= 13);
    let wheel = if is_13 { "nvidia-nvvm" } else { "nvidia-cuda-nvcc-cu12" };
    Fix::new(format!("install {wheel}, which has it"), [Step::install([wheel.to_owned()])])
}

fn install_toolkit(cuda: Option<Version>) -> Fix {
    let (name, home) = match cuda {
        Some(cuda) => (format!("CUDA {cuda}"), format!("/usr/local/cuda-{cuda}")),
        None => ("CUDA".to_owned(), "/usr/local/cuda".to_owned()),
    };
    Fix::new(
        format!("install the {name} toolkit, or use a -devel image, and name it"),
        [Step::set("CUDA_HOME", home)],
    )
}
