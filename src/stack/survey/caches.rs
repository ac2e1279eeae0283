//! The caches in which packages keep what they have compiled.

use std::path::{Path, PathBuf};

use crate::source::Sha256;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::package_loader::PackageLoader;
use crate::machine::host::{Mount, Mounts};
use crate::matrix::{CompileCache, PACKAGES, Reuse};
use crate::native::loader::{Load, Scope};
use crate::python::Environment;
use crate::python::inspect::{Package, PackageId};
use crate::source::{Source, System, paths};

#[derive(Debug)]
pub struct CacheUse {
    pub package: PackageId,
    pub folder: PathBuf,
    /// The variable that moves it.
    pub variable: &'static str,
    /// Known only on the machine that will run the code.
    pub mount: Option<Mount>,
    /// The entries that would be loaded again as they are, and fail.
    pub stale: Vec<(PathBuf, Load)>,
}

pub(super) fn find_all(packages: &PackageLoader, mounts: Option<&Mounts>) -> Vec<CacheUse> {
    let (system, environment) = (packages.loader.system, packages.environment);
    let examine = |cache: &'static CompileCache| {
        let package =
            environment.packages.get(&cache.package).filter(|it| it.is_within(&cache.versions))?;
        let folder =
            cache.places.iter().find_map(|place| expand(place, system, environment, package))?;
        let entries = cache.entries.iter().flat_map(|(pattern, reuse)| {
            let all = system.source.glob(&folder, pattern).into_iter();
            all.filter(move |entry| is_reused(&system.source, entry, reuse, package) == Some(true))
        });
        let failed_load = |entry: PathBuf| {
            let load = packages.settle(packages.startup.fullest().clone().open(
                &entry,
                None,
                Scope::Local,
            ));
            (!load.errors.is_empty()).then_some((entry, load))
        };
        // The folder is made on first use.
        let existing = || folder.ancestors().find_map(|it| system.source.canonicalize(it).ok());
        Some(CacheUse {
            package: package.id(),
            variable: cache.places[0].trim_start_matches('$').split('/').next()?,
            mount: mounts.and_then(|mounts| mounts.holding(&existing()?)),
            stale: entries.filter_map(failed_load).collect(),
            folder,
        })
    };
    PACKAGES.compile_caches.iter().filter_map(examine).collect()
}

/// `None` if its variable is not set.
fn expand(
    place: &str,
    system: &System,
    environment: &Environment,
    package: &Package,
) -> Option<PathBuf> {
    let digits =
        |version: crate::version::Version| version.major_minor().to_string().replace('.', "");
    let cuda = environment.torch.as_ref().and_then(|(_, build)| build.cuda);
    let place = place
        .replace("{python}", &environment.installation.version.map(digits).unwrap_or_default())
        .replace("{build}", &cuda.map_or("cpu".into(), |cuda| format!("cu{}", digits(cuda))))
        .replace("{version}", &package.version);
    let mut parts = place.split('/');
    let start = match parts.next()?.strip_prefix('$') {
        Some(name) => system.working_dir.join(system.variables.path(name)?),
        None => "/".into(),
    };
    Some(parts.fold(start, |path, part| path.join(part)))
}

fn is_reused(source: &Source, entry: &Path, reuse: &Reuse, package: &Package) -> Option<bool> {
    let folder = paths::folder_of(entry);
    Some(match reuse {
        Reuse::ByNinja(header) => {
            // Another folder in the commands, or a newer header, makes ninja build again.
            let own = package.site.join(header.split('/').next()?).join("");
            let date = |path: &Path| source.metadata(path).ok()?.modified;
            source.read_text(folder.join("build.ninja")).ok()?.contains(&paths::text(&own))
                && date(&package.site.join(header))? <= date(entry)?
        }
        Reuse::ByHash(file) => {
            let hash = Sha256::of_bytes(source.read(package.site.join(file)).ok()?);
            let names = [hash.to_string(), URL_SAFE_NO_PAD.encode(hash.0)];
            names.iter().any(|name| folder.ends_with(name))
        }
    })
}
