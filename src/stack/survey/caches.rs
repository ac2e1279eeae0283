//! Finds the caches in which packages keep the code that they compile at run time.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::package_loader::PackageLoader;
use crate::machine::host::{MountInfo, Mounts};
use crate::matrix::{CompileCache, PACKAGES, ReuseRule};
use crate::native::loader::{Load, SymbolScope};
use crate::python::Environment;
use crate::python::inspect::{Package, PackageId};
use crate::source::{Sha256, Source, System, paths};
use crate::version::Version;

#[derive(Debug)]
pub struct CacheUse {
    pub package: PackageId,
    pub folder: PathBuf,
    /// The environment variable that sets the cache's location.
    pub variable: &'static str,
    /// The mount that holds the cache. It is known only on the machine that will run the code.
    pub mount: Option<MountInfo>,
    /// The entries that would be reused without a rebuild, and that fail to load.
    pub stale: Vec<(PathBuf, Load)>,
}

pub(super) fn find_all(loader: &PackageLoader, mounts: Option<&Mounts>) -> Vec<CacheUse> {
    let (system, environment) = (loader.ld_so.system, loader.environment);
    let inspect_cache = |cache: &'static CompileCache| {
        let package = environment.packages.get(&cache.package)?;
        if !package.satisfies(&cache.versions) {
            return None;
        }
        let folder =
            cache.places.iter().find_map(|path| expand(path, system, environment, package))?;
        let entries = cache.entries.iter().flat_map(|(pattern, reuse)| {
            let all = system.source.glob(&folder, pattern).into_iter();
            all.filter(move |entry| is_reused(&system.source, entry, reuse, package) == Some(true))
        });
        let failed_load = |entry: PathBuf| {
            let mut process = loader.startup.after_torch_import().clone();
            let load = loader.apply_assumptions(process.dlopen(&entry, None, SymbolScope::Local));
            (!load.errors.is_empty()).then_some((entry, load))
        };
        // The folder is created on first use, so look at its nearest existing ancestor.
        let existing = || folder.ancestors().find_map(|path| system.source.canonicalize(path).ok());
        Some(CacheUse {
            package: package.id(),
            variable: cache.places[0].trim_start_matches('$').split('/').next()?,
            mount: mounts.and_then(|mounts| mounts.find_containing(&existing()?)),
            stale: entries.filter_map(failed_load).collect(),
            folder,
        })
    };
    PACKAGES.compile_caches.iter().filter_map(inspect_cache).collect()
}

/// Fills in a path template. Returns `None` if it starts with a variable that is not set.
fn expand(
    template: &str,
    system: &System,
    environment: &Environment,
    package: &Package,
) -> Option<PathBuf> {
    let digits = |version: Version| version.major_minor().to_string().replace('.', "");
    let cuda = environment.torch.as_ref().and_then(|(_, build)| build.cuda);
    let path = template
        .replace("{python}", &environment.installation.version.map(digits).unwrap_or_default())
        .replace("{build}", &cuda.map_or("cpu".into(), |cuda| format!("cu{}", digits(cuda))))
        .replace("{version}", &package.version);
    let mut parts = path.split('/');
    let start = match parts.next()?.strip_prefix('$') {
        Some(name) => system.working_dir.join(system.variables.path(name)?),
        None => "/".into(),
    };
    Some(parts.fold(start, |path, part| path.join(part)))
}

fn is_reused(source: &Source, entry: &Path, reuse: &ReuseRule, package: &Package) -> Option<bool> {
    let folder = paths::parent(entry);
    Some(match reuse {
        ReuseRule::ByNinja(header) => {
            // ninja rebuilds if its commands name another package folder, or the header is newer.
            let package_folder = package.site.join(header.split('/').next()?).join("");
            let date = |path: &Path| source.metadata(path).ok()?.modified;
            let commands = source.read_text(folder.join("build.ninja")).ok()?;
            commands.contains(&paths::text(&package_folder))
                && date(&package.site.join(header))? <= date(entry)?
        }
        ReuseRule::ByHash(file) => {
            let hash = Sha256::of_bytes(source.read(package.site.join(file)).ok()?);
            let names = [hash.to_string(), URL_SAFE_NO_PAD.encode(hash.0)];
            names.iter().any(|name| folder.ends_with(name))
        }
    })
}
