//! `stackcheck index`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::{AtPath, Error, Result};
use crate::native::elf::fatbin;
use crate::native::libtorch;
use crate::python::inspect::Origin;
use crate::python::torch::index::{Index, Release};
use crate::python::torch::releases;
use crate::source::{paths, saving};
use crate::stack::survey::prerequisites::newest_version;
use crate::stack::world::Binaries;
use crate::text::count;
use crate::version::Version;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The index to add to. It is made if it does not exist
    #[arg(value_name = "INDEX")]
    pub file: PathBuf,
    /// Wheels of torch, or environments that have it
    #[arg(value_name = "TORCH", required = true)]
    pub builds: Vec<PathBuf>,
    /// The Python versions for which these builds exist [default: that of each wheel]
    #[arg(long, value_name = "VERSIONS", value_delimiter = ',')]
    pub python: Vec<Version>,
    /// These are PyPI's own builds, so a fix may install them by their plain version
    #[arg(long)]
    pub pypi: bool,
}

/// Gives a line for each build that was added.
pub fn run(options: &Options) -> Result<String> {
    let file = &options.file;
    let index = if file.exists() { releases::read_index(file)? } else { Index::default() };
    let builds: Vec<_> =
        options.builds.iter().map(|path| read_build(path, options)).try_collect()?;
    let added = builds
        .iter()
        .map(|(release, exports)| {
            format!("added torch {}, with {}\n", release.version, count(exports.len(), "symbol"))
        })
        .join("");
    let bytes = index.with(builds).map_err(|error| Error::invalid(file, error))?;
    saving::save(file, &bytes).at(file)?;
    Ok(added)
}

fn read_build(path: &Path, options: &Options) -> Result<(Release, BTreeSet<String>)> {
    let given = Binaries::open(path)?;
    let (folder, build) = given.torch().ok_or_else(|| Error::invalid(path, "it holds no torch"))?;
    let binaries = given
        .parse(|file| file.starts_with(&folder) && libtorch::is_library(&paths::file_name(file)));
    let binaries: Vec<_> = binaries
        .into_iter()
        .try_collect()
        .map_err(|(name, error)| Error::invalid(path, format!("{name}: {error}")))?;
    let first =
        binaries.first().ok_or_else(|| Error::invalid(path, "its torch has no libraries"))?;

    let exports: BTreeSet<_> =
        binaries.iter().flat_map(|binary| binary.object.symbols.exports(libtorch::owns)).collect();
    let kernels = given.inspector.system.source.open(&folder.join("lib/libtorch_cuda.so")).ok();
    let gpu_code = kernels
        .map(|blob| fatbin::read(&blob))
        .transpose()
        .map_err(|error| Error::invalid(path, error))?;

    // An index that lacks an export would blame every package that uses it.
    given.take_unread()?;

    let environment = given.environment.as_ref();
    let package = environment
        .and_then(|environment| environment.packages.get("torch"))
        .filter(|torch| torch.origin != Origin::Conda);
    let tag = environment
        .iter()
        .flat_map(|environment| &environment.files)
        .filter(|file| file.module() == "torch._C")
        .find_map(|file| file.interpreter_tag());
    let own_python = tag.and_then(|tag| {
        Some(Version::new(3, tag.strip_prefix("cpython-3")?.trim_end_matches('t').parse().ok()?))
    });
    let is_nvidia =
        |line: &&String| line.starts_with("nvidia-") || line.starts_with("cuda-toolkit");
    let release = Release {
        on_pypi: options.pypi,
        machine: first.object.machine.name().to_owned(),
        cuda: build.cuda,
        cxx11_abi: exports.iter().any(|name| name.contains("__cxx1112basic_string")),
        gpu_code: gpu_code.as_ref().map(fatbin::prevailing).unwrap_or_default(),
        pythons: options.python.iter().copied().chain(own_python).collect(),
        glibc: newest_version(&binaries, "GLIBC_"),
        requires: package
            .iter()
            .flat_map(|torch| &torch.requires)
            .filter(is_nvidia)
            .cloned()
            .collect(),
        version: build.version,
    };
    Ok((release, exports))
}
