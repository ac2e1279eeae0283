//! Finds driver libraries in an image, which may conflict with those that its runtime mounts.

use std::path::{Path, PathBuf};

use super::driver_copies::{self, DriverCopy};
use crate::machine::host::{LIBCUDA, LIBNVML};
use crate::native::loader::{Loader, LoaderVariables, SimulatedProcess, ld_so_conf};
use crate::python::inspect::Inspector;
use crate::source::{Variables, paths};

/// The facts that the checks need about an image, apart from its Python environments.
#[derive(Debug)]
pub struct ImageSurvey {
    pub variables: Variables,
    pub search_paths: LoaderVariables,
    pub baked: Vec<BakedLibrary>,
}

/// A driver library in the image that the loader picks before the runtime mounts the host's.
#[derive(Debug, Clone)]
pub struct BakedLibrary {
    pub name: &'static str,
    pub copy: DriverCopy,
    pub route: SearchRoute,
}

/// How the loader finds a library in the image. This decides whether the host's copy can win.
#[derive(Debug, Clone)]
pub enum SearchRoute {
    /// Through `LD_PRELOAD` or `/etc/ld.so.preload`, so no search takes place.
    Preload,
    /// Through `LD_LIBRARY_PATH`, which is searched before the folder of the host's library.
    LibraryPath,
    /// Through this `ld.so.conf` file, whose folders the cache prefers to the default folders.
    LdSoConf(PathBuf),
    /// In the folder where the runtime puts the host's library. `ldconfig` links the newer copy.
    DefaultFolder,
    /// Only through a cache entry, which is dropped when the runtime runs `ldconfig`.
    CacheOnly,
}

impl ImageSurvey {
    /// Searches for the driver's libraries as a program without a run path would.
    pub fn collect(inspector: &Inspector) -> Self {
        let loader = Loader::new(inspector, None);
        let process = SimulatedProcess::start(&loader, None).0;
        let search_paths = LoaderVariables::from_system(loader.system);
        let find = |name| {
            let copy = driver_copies::find_selected(&process, name)?;
            let route = match process.loaded(name) {
                Some(_) => SearchRoute::Preload,
                None => find_route(&loader, &search_paths, &copy.path)?,
            };
            Some(BakedLibrary { name, copy, route })
        };
        let baked = [LIBCUDA, LIBNVML].into_iter().filter_map(find).collect();
        Self { variables: loader.system.variables.clone(), search_paths, baked }
    }
}

impl BakedLibrary {
    pub fn stem(&self) -> &str {
        paths::library_stem(self.name)
    }
}

fn find_route(
    loader: &Loader,
    search_lists: &LoaderVariables,
    library: &Path,
) -> Option<SearchRoute> {
    let source = &loader.system.source;
    let folder = source.canonicalize(paths::parent(library)).ok()?;
    let resolve = |path: &Path| source.canonicalize(&loader.system.working_dir.join(path));
    let is_same_folder = |other: &Path| resolve(other).is_ok_and(|real| real == folder);
    Some(if loader.config.default_folders.iter().any(|default| is_same_folder(default)) {
        SearchRoute::DefaultFolder
    } else if search_lists.folders().any(is_same_folder) {
        SearchRoute::LibraryPath
    } else {
        let listing = ld_so_conf::read_entries(source)
            .into_iter()
            .find(|listing| is_same_folder(&listing.folder));
        listing.map_or(SearchRoute::CacheOnly, |listing| SearchRoute::LdSoConf(listing.file))
    })
}
