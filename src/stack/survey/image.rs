//! What an image holds that bears on the driver which its runtime supplies.

use std::path::{Path, PathBuf};

use super::driver_copies::{self, DriverCopy};
use crate::machine::host::{LIBCUDA, LIBNVML};
use crate::native::loader::{Loader, Process, SearchLists, conf};
use crate::python::inspect::Inspector;
use crate::source::{Variables, paths};

/// Every fact of an image, apart from its environments, that its checks need.
#[derive(Debug)]
pub struct ImageSurvey {
    pub variables: Variables,
    pub search_lists: SearchLists,
    pub baked: Vec<BakedLibrary>,
}

/// A library of the driver's that the loader picks before the runtime has supplied the host's.
#[derive(Debug, Clone)]
pub struct BakedLibrary {
    pub name: &'static str,
    pub copy: DriverCopy,
    pub route: Route,
}

/// How the loader comes to a library in the image, which decides whether the host's can win.
#[derive(Debug, Clone)]
pub enum Route {
    /// `LD_PRELOAD` or `/etc/ld.so.preload`, after which nothing is searched for.
    Preload,
    /// `LD_LIBRARY_PATH`, which is searched before the host's library.
    LibraryPath,
    /// This file of `ld.so.conf`, whose folders the cache prefers to the default ones.
    Listed(PathBuf),
    /// The folder where the runtime puts the host's library, and `ldconfig` links the newer one.
    DefaultFolder,
    /// A cache entry and nothing else. The runtime drops it when it runs `ldconfig`.
    CacheOnly,
}

impl ImageSurvey {
    /// Looks as a program with no search path of its own would.
    pub fn take(inspector: &Inspector) -> Self {
        let loader = Loader::new(inspector, None);
        let process = Process::start(&loader, None).0;
        let search_lists = SearchLists::of(loader.system);
        let find = |name| {
            let copy = driver_copies::winner(&process, name)?;
            let route = match process.loaded(name) {
                Some(_) => Route::Preload,
                None => route_to(&loader, &search_lists, &copy.path)?,
            };
            Some(BakedLibrary { name, copy, route })
        };
        let baked = [LIBCUDA, LIBNVML].into_iter().filter_map(find).collect();
        Self { variables: loader.system.variables.clone(), search_lists, baked }
    }
}

impl BakedLibrary {
    pub fn stem(&self) -> &str {
        paths::library_stem(self.name)
    }
}

fn route_to(loader: &Loader, search_lists: &SearchLists, library: &Path) -> Option<Route> {
    let (source, working_dir) = (&loader.system.source, &loader.system.working_dir);
    let folder = source.canonicalize(paths::folder_of(library)).ok()?;
    let is_its = |other: &Path| {
        source.canonicalize(&working_dir.join(other)).is_ok_and(|real| real == folder)
    };
    Some(if loader.platform.default_folders.iter().any(|default| is_its(default)) {
        Route::DefaultFolder
    } else if search_lists.folders().any(is_its) {
        Route::LibraryPath
    } else {
        let listing = conf::listings(source).into_iter().find(|listing| is_its(&listing.folder));
        listing.map_or(Route::CacheOnly, |listing| Route::Listed(listing.file))
    })
}
