//! Where packages look for their compilers, and where those look for headers and libraries.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::copies;
use crate::machine::host::LIBCUDA;
use crate::matrix::CompilerTool;
use crate::native::loader::{Outcome, Process, Rule};
use crate::python::Environment;
use crate::python::inspect::{Inspector, Package};
use crate::source::{System, paths};
use crate::version::Version;

/// The wheels that have libdevice for CUDA 12 and 13, in folders that XLA searches.
const LIBDEVICE_WHEELS: [&str; 2] = ["nvidia-cuda-nvcc-cu12", "nvidia-nvvm"];

/// The gcc that an nvcc would call.
#[derive(Debug, Clone)]
pub struct HostCompiler {
    pub path: PathBuf,
    pub major: u32,
    /// The newest that nvcc accepts.
    pub limit: u32,
    /// One that is installed, and that it does accept.
    pub older: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Toolbox<'a> {
    pub inspector: &'a Inspector,
    pub environment: &'a Environment,
    pub interpreter: &'a Process<'a>,
}

impl Toolbox<'_> {
    /// `None` if `package` would fail before it came to need the tool.
    pub fn find(&self, tool: CompilerTool, package: &Package) -> Option<Vec<PathBuf>> {
        let System { source, variables, .. } = self.system();
        Some(match tool {
            CompilerTool::Nvcc => source
                .glob(self.cuda_home(), "bin/nvcc")
                .into_iter()
                .filter(|it| source.is_file(it))
                .collect(),
            CompilerTool::Toolkit => ["lib", "lib64", "targets/*/lib"]
                .iter()
                .flat_map(|it| source.glob(self.cuda_home(), it))
                .collect(),
            CompilerTool::CCompiler => Vec::from_iter(self.c_compiler()),
            CompilerTool::CudaHeaders => self.cuda_headers(),
            CompilerTool::BundledPtxas => match variables.path("TRITON_PTXAS_PATH") {
                Some(chosen) => vec![chosen.to_owned()],
                None => source.glob(&package.site, "triton/*/*/bin/ptxas*"),
            },
            CompilerTool::PythonHeaders => self.c_compiler().and(self.python_headers())?,
            CompilerTool::LibcudaLink => self.c_compiler().and(self.libcuda_links())?,
            CompilerTool::Libdevice => self.libdevice(package),
        })
    }

    /// Triton asks the loader's cache, and only then `LD_LIBRARY_PATH`.
    pub fn libcudas(&self) -> Vec<PathBuf> {
        let found_by = |rule: Rule| {
            let trail = self.interpreter.trail(LIBCUDA, None).into_iter();
            trail
                .filter(|it| it.rule == rule && matches!(it.outcome, Outcome::Found(_)))
                .map(|it| it.path)
                .collect_vec()
        };
        Some(found_by(Rule::Cache))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| found_by(Rule::LibraryPath))
    }

    /// `None` if it is no gcc, or nvcc has been told to take another or any.
    pub fn host_compiler(&self, nvcc: &Path) -> Option<HostCompiler> {
        let System { source, variables, .. } = self.system();
        let flags = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"]
            .iter()
            .filter_map(|name| variables.text(name))
            .join(" ");
        if ["-ccbin", "-compiler-bindir", "-allow-unsupported-compiler"]
            .iter()
            .any(|flag| flags.contains(flag))
        {
            return None;
        }
        let toolkit = source.canonicalize(nvcc).ok()?.ancestors().nth(2)?.to_owned();
        let headers = ["include", "targets/*/include"]
            .map(|folder| source.glob(&toolkit, &format!("{folder}/crt/host_config.h")));
        let header = source.read_text(headers.concat().first()?).ok()?;
        let limit = header
            .lines()
            .find_map(|line| Version::leading(line.strip_prefix("#if __GNUC__ > ")?))?
            .major();

        // nvcc puts its own folder first on `PATH`, and people put a link to an older gcc there.
        let beside = Some(toolkit.join("bin/gcc")).filter(|it| source.is_file(it));
        let named = ["CC", "NVCC_CCBIN"].iter().find_map(|name| self.command_in(name));
        let path = named
            .map_or_else(|| beside.or_else(|| self.program("gcc")), |name| self.program(&name))?;
        let older = (1..=limit).rev().find_map(|major| self.program(&format!("gcc-{major}")));
        Some(HostCompiler { major: self.gcc_major(&path)?, path, limit, older })
    }

    /// Debian has the number in the program's name, and every gcc in the name of its own folder.
    fn gcc_major(&self, gcc: &Path) -> Option<u32> {
        let source = &self.system().source;
        let real = source.canonicalize(gcc).ok()?;
        let name = paths::file_name(&real);
        let in_name = Version::leading(name.rsplit_once("gcc")?.1.trim_start_matches('-'));
        let folders = source.glob(real.ancestors().nth(2)?, "lib*/gcc/*/[0-9]*");
        let of_folders = folders
            .iter()
            .filter_map(|it| Version::leading(&paths::file_name(it)))
            .map(Version::major);
        in_name.map(Version::major).or_else(|| of_folders.unique().exactly_one().ok())
    }

    pub fn chosen_home(&self) -> Option<&Path> {
        ["CUDA_HOME", "CUDA_PATH"].iter().find_map(|name| self.system().variables.path(name))
    }

    fn cuda_home(&self) -> PathBuf {
        let of_nvcc = || Some(self.program("nvcc")?.ancestors().nth(2)?.to_owned());
        self.chosen_home()
            .map(Path::to_owned)
            .or_else(of_nvcc)
            .unwrap_or_else(|| "/usr/local/cuda".into())
    }

    fn c_compiler(&self) -> Option<PathBuf> {
        match self.command_in("CC") {
            Some(name) => self.program(&name),
            None => self.program("gcc").or_else(|| self.program("clang")),
        }
    }

    fn cuda_headers(&self) -> Vec<PathBuf> {
        let Environment { import_path, installation, .. } = self.environment;
        let in_wheels = import_path.iter().map(|site| (site.clone(), "nvidia/*/include"));
        let roots =
            [installation.prefix.clone()].into_iter().chain(copies::toolkits(self.system()));
        let folders = in_wheels.chain(roots.cartesian_product(["include", "targets/*/include"]));
        folders
            .flat_map(|(base, folder)| {
                self.system().source.glob(base, &format!("{folder}/cuda_runtime.h"))
            })
            .collect()
    }

    fn python_headers(&self) -> Option<Vec<PathBuf>> {
        let installation = &self.environment.installation;
        installation.executable()?;
        let own = installation.base_prefix.join("include").join(installation.library_name()?);
        let named =
            ["CPATH", "C_INCLUDE_PATH"].iter().flat_map(|name| self.system().variables.paths(name));
        Some(self.files_in([own].into_iter().chain(named), "Python.h"))
    }

    /// `None` without a driver, which the machine's checks report.
    fn libcuda_links(&self) -> Option<Vec<PathBuf>> {
        let variables = &self.system().variables;
        let libcudas = Some(self.libcudas()).filter(|it| !it.is_empty())?;
        let tritons = match variables.path("TRITON_LIBCUDA_PATH") {
            Some(chosen) => vec![chosen.to_owned()],
            None => libcudas.iter().map(|it| paths::folder_of(it).to_owned()).collect(),
        };
        let machine = self.interpreter.loader.platform.machine.name();
        let of_linker = ["/usr/local", "/usr", "/"].into_iter().cartesian_product([
            "lib".into(),
            "lib64".into(),
            format!("lib/{machine}-linux-gnu"),
        ]);
        let of_linker = of_linker.map(|(prefix, folder)| Path::new(prefix).join(folder));
        Some(self.files_in(
            tritons.into_iter().chain(variables.paths("LIBRARY_PATH")).chain(of_linker),
            "libcuda.so",
        ))
    }

    fn libdevice(&self, package: &Package) -> Vec<PathBuf> {
        let (System { variables, working_dir, .. }, environment) =
            (self.system(), self.environment);
        let flags = variables.text("XLA_FLAGS").unwrap_or_default();
        let chosen = flags
            .split_whitespace()
            .filter_map(|flag| flag.strip_prefix("--xla_gpu_cuda_data_dir="));
        let roots = chosen
            .map(|it| it.trim_matches(['"', '\'']))
            .chain(["/usr/local/cuda", "/opt/cuda"])
            .map(PathBuf::from);
        let roots =
            roots.chain(["CUDA_ROOT", "CUDA_DIR"].iter().flat_map(|name| variables.paths(name)));
        let roots = roots
            .chain([environment.installation.prefix.clone(), package.site.join("jaxlib/cuda")]);
        let folders = roots.map(|root| root.join("nvvm/libdevice")).chain([working_dir.clone()]);
        // A wheel's summary does not list the file.
        let in_wheels = LIBDEVICE_WHEELS
            .iter()
            .filter_map(|name| Some(environment.packages.get(name)?.metadata.clone()));
        in_wheels.chain(self.files_in(folders, "libdevice.10.bc")).collect()
    }

    fn files_in(&self, folders: impl Iterator<Item = PathBuf>, name: &str) -> Vec<PathBuf> {
        folders
            .map(|folder| folder.join(name))
            .filter(|it| self.system().source.is_file(it))
            .collect()
    }

    fn command_in(&self, variable: &str) -> Option<String> {
        Some(self.system().variables.text(variable)?.split_whitespace().next()?.to_owned())
    }

    /// The environment's `bin` is on `PATH` once it is activated.
    fn program(&self, name: &str) -> Option<PathBuf> {
        let own = self.environment.installation.prefix.join("bin").join(name);
        self.system().which(name).or_else(|| self.system().source.is_file(&own).then_some(own))
    }

    fn system(&self) -> &System {
        &self.inspector.system
    }
}
