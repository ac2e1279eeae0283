//! Searches the usual CUDA locations for copies of a library that the loader does not find.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::native::loader::{Loader, LoaderVariables, ld_so_conf};
use crate::python::Environment;
use crate::source::{System, paths};

const TOOLKIT_VARIABLES: [&str; 5] =
    ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDNN_PATH", "CONDA_PREFIX"];
const TOOLKIT_PATTERNS: [&str; 4] =
    ["usr/local/cuda*", "opt/cuda*", "usr/lib/cuda*", "opt/nvidia/hpc_sdk/*/*/cuda/*"];
const LIBRARY_FOLDERS: [&str; 5] =
    ["lib64", "lib", "targets/*/lib", "extras/CUPTI/lib64", "nvvm/lib64"];

/// The copies on disk of a library that the loader does not find.
#[derive(Debug, Clone, Default)]
pub struct CopiesOnDisk {
    /// The usable copies with the requested name, most likely first.
    pub copies: Vec<LibraryCopy>,
    /// The copies of the same library that have a different version in their name.
    pub other_versions: Vec<PathBuf>,
}

/// A file that has the requested library name.
#[derive(Debug, Clone)]
pub struct LibraryCopy {
    pub path: PathBuf,
    /// The `ld.so.conf` file that lists the copy's folder.
    pub listed_in: Option<PathBuf>,
    /// Whether the copy is in a Python environment, whose folders do not belong in `ld.so.cache`.
    pub is_in_python_environment: bool,
}

pub fn find_all(
    loader: &Loader,
    environment: Option<&Environment>,
    names: Vec<&str>,
) -> BTreeMap<String, CopiesOnDisk> {
    if names.is_empty() {
        return BTreeMap::new();
    }
    let source = &loader.system.source;
    let listings = ld_so_conf::read_entries(source);
    let id = |path: &Path| source.metadata(path).map(|found| found.id).ok();
    let configured = listings.iter().map(|listing| listing.folder.clone());
    let folders = configured.chain(likely_folders(loader, environment)).unique_by(|path| id(path));
    let in_folders = folders.flat_map(|folder| source.children(folder));
    let in_packages = environment.iter().flat_map(|env| &env.files).map(|file| file.path.clone());
    let in_cache = loader.cache.entries().map(|(_, path)| path.to_owned());
    let by_stem = in_folders
        .chain(in_packages)
        .chain(in_cache)
        .into_group_map_by(|path| paths::library_stem(&paths::file_name(path)).to_owned());

    let is_usable = |path: &&PathBuf| {
        !path.iter().any(|folder| folder == "stubs")
            && loader.reader.object(path).is_ok_and(|(_, elf)| elf.machine == loader.config.arch)
    };
    let is_prefix = |folder: &Path| {
        ["conda-meta", "pyvenv.cfg"].iter().any(|marker| source.exists(folder.join(marker)))
    };
    let describe = |path: &PathBuf| {
        let listing = listings.iter().find(|entry| id(&entry.folder) == id(paths::parent(path)));
        let is_in_python_environment =
            path.iter().any(|part| part == "site-packages" || part == "dist-packages")
                || path.ancestors().any(is_prefix);
        LibraryCopy {
            path: path.clone(),
            listed_in: listing.map(|entry| entry.file.clone()),
            is_in_python_environment,
        }
    };
    let find = |name: &str| {
        let same_stem = by_stem.get(paths::library_stem(name)).into_iter().flatten();
        let (copies, mut others): (Vec<_>, Vec<_>) =
            same_stem.filter(is_usable).partition(|path| paths::file_name(path) == name);
        others.retain(|path| paths::library_version(&paths::file_name(path)).is_some());
        let found = CopiesOnDisk {
            copies: copies.into_iter().unique_by(|path| id(path)).map(describe).collect(),
            other_versions: others.into_iter().unique_by(|path| id(path)).cloned().collect(),
        };
        (name.to_owned(), found)
    };
    names.into_iter().map(find).collect()
}

/// Returns the CUDA toolkits that a compiler or a package might use, most likely first.
pub(super) fn toolkits(system: &System) -> Vec<PathBuf> {
    let from_variables = TOOLKIT_VARIABLES.iter().filter_map(|name| system.variables.path(name));
    let from_nvcc = system.which("nvcc").and_then(|nvcc| Some(nvcc.parent()?.parent()?.to_owned()));
    // Prefer `/usr/local/cuda-13.0` to the symlink `/usr/local/cuda`, which an upgrade can change.
    let glob = |pattern| system.source.glob("/", pattern).into_iter().rev();
    let standard = TOOLKIT_PATTERNS.into_iter().flat_map(glob);
    from_variables.map(|folder| system.locate(folder)).chain(from_nvcc).chain(standard).collect()
}

fn likely_folders(loader: &Loader, environment: Option<&Environment>) -> Vec<PathBuf> {
    let (system, source) = (loader.system, &loader.system.source);
    let prefix = environment.map(|environment| environment.installation.prefix.clone());
    let roots = prefix.into_iter().chain(toolkits(system));
    let globs = roots.cartesian_product(LIBRARY_FOLDERS);
    let mut folders = globs.flat_map(|(root, pattern)| source.glob(root, pattern)).collect_vec();
    if environment.is_none() {
        let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].map(|name| system.variables.path(name));
        for prefix in active.into_iter().flatten() {
            folders.extend(source.glob(prefix, "lib/python3*/site-packages/nvidia/*/lib"));
        }
    }
    folders
        .extend(LoaderVariables::from_system(system).folders().map(|folder| system.locate(folder)));
    folders.extend(loader.config.default_folders.iter().cloned());
    folders.extend(["/usr/local/lib", "/usr/local/lib64"].map(PathBuf::from));
    folders
}
