//! Copies of a library in the places where CUDA is usually put and the loader does not look.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::native::loader::{Loader, SearchLists, conf};
use crate::python::Environment;
use crate::source::{System, paths};

const TOOLKIT_VARIABLES: [&str; 5] =
    ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDNN_PATH", "CONDA_PREFIX"];
const TOOLKIT_PLACES: [&str; 4] =
    ["usr/local/cuda*", "opt/cuda*", "usr/lib/cuda*", "opt/nvidia/hpc_sdk/*/*/cuda/*"];
const LIBRARY_FOLDERS: [&str; 5] =
    ["lib64", "lib", "targets/*/lib", "extras/CUPTI/lib64", "nvvm/lib64"];

/// What there is on disk of a library that the loader does not find.
#[derive(Debug, Clone, Default)]
pub struct CopiesOnDisk {
    /// Sound copies under the name that was asked for, the likeliest first.
    pub copies: Vec<LibraryCopy>,
    /// The same library under another version in its name.
    pub other_versions: Vec<PathBuf>,
}

/// A file with the name that was asked for.
#[derive(Debug, Clone)]
pub struct LibraryCopy {
    pub path: PathBuf,
    /// The file of `ld.so.conf` that lists its folder.
    pub listed_in: Option<PathBuf>,
    /// Whether it is in a Python environment, whose folders do not belong in the system's cache.
    pub is_private: bool,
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
    let listings = conf::listings(source);
    let id = |path: &Path| source.metadata(path).map(|found| found.id).ok();
    let folders = listings
        .iter()
        .map(|listing| listing.folder.clone())
        .chain(likely_folders(loader, environment));
    let in_folders =
        folders.unique_by(|folder| id(folder)).flat_map(|folder| source.children(folder));
    let in_packages =
        environment.iter().flat_map(|environment| &environment.files).map(|file| file.path.clone());
    let in_cache = loader.cache.entries().map(|(_, path)| path.to_owned());
    let by_stem = in_folders
        .chain(in_packages)
        .chain(in_cache)
        .into_group_map_by(|path| paths::library_stem(&paths::file_name(path)).to_owned());

    let is_sound = |path: &&PathBuf| {
        !path.iter().any(|folder| folder == "stubs")
            && loader
                .reader
                .object(path)
                .is_ok_and(|(_, object)| object.machine == loader.platform.machine)
    };
    let describe = |path: &PathBuf| LibraryCopy {
        path: path.clone(),
        listed_in: listings
            .iter()
            .find(|listing| id(&listing.folder) == id(paths::folder_of(path)))
            .map(|listing| listing.file.clone()),
        is_private: path
            .iter()
            .any(|folder| folder == "site-packages" || folder == "dist-packages")
            || path.ancestors().any(|folder| {
                ["conda-meta", "pyvenv.cfg"].iter().any(|mark| source.exists(folder.join(mark)))
            }),
    };
    let find = |name: &str| {
        let relatives = by_stem.get(paths::library_stem(name)).into_iter().flatten();
        let (copies, others): (Vec<_>, Vec<_>) =
            relatives.filter(is_sound).partition(|path| paths::file_name(path) == name);
        let others = others
            .into_iter()
            .filter(|path| paths::library_version(&paths::file_name(path)).is_some());
        let found = CopiesOnDisk {
            copies: copies.into_iter().unique_by(|path| id(path)).map(describe).collect(),
            other_versions: others.unique_by(|path| id(path)).cloned().collect(),
        };
        (name.to_owned(), found)
    };
    names.into_iter().map(find).collect()
}

/// The toolkits that a compiler or a package would pick, the likeliest first.
pub(super) fn toolkits(system: &System) -> Vec<PathBuf> {
    let named = TOOLKIT_VARIABLES
        .iter()
        .filter_map(|name| system.variables.path(name))
        .map(|folder| system.locate(folder));
    let of_nvcc = system.which("nvcc").and_then(|nvcc| Some(nvcc.parent()?.parent()?.to_owned()));
    // `/usr/local/cuda-13.0` outlasts the link `/usr/local/cuda`, so it comes first.
    let usual = TOOLKIT_PLACES
        .iter()
        .flat_map(|pattern| system.source.glob("/", pattern).into_iter().rev());
    named.chain(of_nvcc).chain(usual).collect()
}

fn likely_folders(loader: &Loader, environment: Option<&Environment>) -> Vec<PathBuf> {
    let (system, source) = (loader.system, &loader.system.source);
    let prefix = environment.map(|environment| environment.installation.prefix.clone());
    let roots = prefix.into_iter().chain(toolkits(system));
    let mut folders = roots
        .flat_map(|root| LIBRARY_FOLDERS.map(|pattern| source.glob(&root, pattern)))
        .flatten()
        .collect_vec();
    if environment.is_none() {
        let active =
            ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(|name| system.variables.path(name));
        folders.extend(
            active
                .flat_map(|prefix| source.glob(prefix, "lib/python3*/site-packages/nvidia/*/lib")),
        );
    }
    folders.extend(SearchLists::of(system).folders().map(|folder| system.locate(folder)));
    folders.extend(loader.platform.default_folders.iter().cloned());
    folders.extend(["/usr/local/lib", "/usr/local/lib64"].map(PathBuf::from));
    folders
}
