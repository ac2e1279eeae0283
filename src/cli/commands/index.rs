//! `stackcheck index`: adds the exported symbols of torch builds to an index file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::{AtPath, Error, Result};
use crate::native::elf::fatbin;
use crate::native::libtorch;
use crate::python::inspect::Origin;
use crate::python::torch::index::{TorchIndex, TorchRelease};
use crate::python::torch::releases;
use crate::source::{paths, saving};
use crate::stack::survey::prerequisites::newest_version;
use crate::stack::world::Binaries;
use crate::text::count;
use crate::version::Version;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The index to add to. It is created if it does not exist
    #[arg(value_name = "INDEX")]
    pub file: PathBuf,
    /// Wheels of torch, or environments that have it
    #[arg(value_name = "TORCH", required = true)]
    pub builds: Vec<PathBuf>,
    /// The Python versions for which these builds exist [default: that of each wheel]
    #[arg(long, value_name = "VERSIONS", value_delimiter = ',')]
    pub python: Vec<Version>,
    /// Mark the builds as PyPI's own, so that a fix may install them by their plain version
    #[arg(long)]
    pub pypi: bool,
}

/// Adds the builds, and returns a line of output for each.
pub fn run(options: &Options) -> Result<String> {
    let file = &options.file;
    let index = if file.exists() { releases::read_index(file)? } else { TorchIndex::default() };
    let builds: Vec<_> = options.builds.iter().map(|it| read_build(it, options)).try_collect()?;
    let mut lines = builds.iter().map(|(release, exports)| {
        format!("added torch {}, with {}\n", release.version, count(exports.len(), "symbol"))
    });
    let added = lines.join("");
    let bytes = index.encode_with(builds).map_err(|error| Error::invalid(file, error))?;
    saving::save(file, &bytes).at(file)?;
    Ok(added)
}

fn read_build(path: &Path, options: &Options) -> Result<(TorchRelease, BTreeSet<String>)> {
    let input = Binaries::open(path)?;
    let (folder, build) = input.torch().ok_or_else(|| Error::invalid(path, "it holds no torch"))?;
    let parsed =
        input.parse(|it| it.starts_with(&folder) && libtorch::is_library(&paths::file_name(it)));
    let parsed: Result<Vec<_>, _> = parsed.into_iter().collect();
    let binaries =
        parsed.map_err(|(name, error)| Error::invalid(path, format!("{name}: {error}")))?;
    let first =
        binaries.first().ok_or_else(|| Error::invalid(path, "its torch has no libraries"))?;

    let exports = binaries.iter().flat_map(|it| it.object.symbols.exports(libtorch::is_symbol));
    let exports: BTreeSet<_> = exports.collect();
    let kernels = input.inspector.system.source.open(&folder.join("lib/libtorch_cuda.so")).ok();
    let gpu_code = kernels.map(|blob| fatbin::read(&blob).map_err(|it| Error::invalid(path, it)));
    let gpu_code = gpu_code.transpose()?;

    // Fail on an unreadable file: an index that lacks an export would blame each package using it.
    input.take_unread()?;

    let environment = input.environment.as_ref();
    let package = environment.and_then(|environment| environment.packages.get("torch"));
    let requires =
        package.iter().filter(|it| it.origin != Origin::Conda).flat_map(|it| &it.requires);
    let files = environment.iter().flat_map(|environment| &environment.files);
    let tag = files.filter(|file| file.module() == "torch._C").find_map(|it| it.interpreter_tag());
    let tagged_python = tag.and_then(|tag| {
        Some(Version::new(3, tag.strip_prefix("cpython-3")?.trim_end_matches('t').parse().ok()?))
    });
    let is_nvidia = |it: &&String| it.starts_with("nvidia-") || it.starts_with("cuda-toolkit");
    let release = TorchRelease {
        on_pypi: options.pypi,
        machine: first.object.machine.name().to_owned(),
        cuda: build.cuda,
        cxx11_abi: exports.iter().any(|name| name.contains("__cxx1112basic_string")),
        gpu_code: gpu_code.as_ref().map(fatbin::dominant_targets).unwrap_or_default(),
        pythons: options.python.iter().copied().chain(tagged_python).collect(),
        glibc: newest_version(&binaries, "GLIBC_"),
        requires: requires.filter(is_nvidia).cloned().collect(),
        version: build.version,
    };
    Ok((release, exports))
}
