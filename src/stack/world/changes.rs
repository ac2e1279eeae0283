//! What an installer or a shell would do to a world, done in memory.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use crate::error::{AtPath, Error, Result};
use crate::python::inspect::{Inspector, Origin, Package, Summaries, Summary, recorded_files};
use crate::python::{Environment, install_site};
use crate::source::{FileId, Overlay, Source, paths};

/// One step from a world to another.
#[derive(Debug, Clone)]
pub enum Change {
    /// Adds a distribution, in place of any of its name. Its requirements are not followed.
    Install(Arc<Summary>, Origin),
    /// Removes the files that a distribution lists, even those that another has since written.
    Uninstall(String),
    /// Without a value, unsets the variable.
    SetVariable(String, Option<OsString>),
}

struct Installer<'a> {
    base: &'a Inspector,
    environment: &'a Environment,
    overlay: Overlay,
    summaries: Summaries,
    /// Each distribution that a change has reached, with its site. `None` for a removed one.
    changed: BTreeMap<&'a str, Option<(&'a Summary, PathBuf)>>,
}

pub(super) fn apply(
    changes: &[Change],
    base: &Inspector,
    environment: &Environment,
) -> Result<Inspector> {
    let mut system = base.system.clone();
    let (overlay, summaries, changed) = <_>::default();
    let mut installer = Installer { base, environment, overlay, summaries, changed };
    for change in changes {
        match change {
            Change::Install(summary, origin) => installer.install(summary, *origin)?,
            Change::Uninstall(name) => installer.uninstall(name)?,
            Change::SetVariable(name, value) => system.variables.set(name, value.clone()),
        }
    }
    if !installer.changed.is_empty() {
        system.source = Source::Changed(system.source.into(), installer.overlay.into());
    }
    Ok(base.over(system, installer.summaries))
}

impl<'a> Installer<'a> {
    fn install(&mut self, summary: &'a Arc<Summary>, origin: Origin) -> Result<()> {
        let installation = &self.environment.installation;
        let site = install_site(&self.base.system, installation).ok_or_else(|| {
            Error::invalid(&installation.prefix, "it has no site-packages to install into")
        })?;
        // A copy that the environment only borrows, as from the system's packages, stays.
        let old = self.environment.packages.get(&summary.name);
        if self.changed.contains_key(summary.name.as_str())
            || old.is_some_and(|old| old.site.starts_with(&installation.prefix))
        {
            self.uninstall(&summary.name)?;
        }

        let metadata = self.add(&site.join(&summary.dist_info).join("METADATA"), 0)?;
        self.summaries.distributions.insert(metadata, (Arc::clone(summary), origin));
        // Neighbours share a folder, whose links are followed once.
        for (folder, files) in
            &summary.files.iter().chunk_by(|(installed, _)| paths::folder_of(installed))
        {
            let any_file = paths::tidy(&site.join(folder).join("file"));
            let mut path = self.base.system.source.destination(&any_file).at(any_file)?;
            for (installed, facts) in files {
                path.set_file_name(installed.file_name().unwrap_or_default());
                let id = self.overlay.add(&path, facts.size).at(&path)?;
                self.summaries.files.insert(id, Arc::clone(facts));
            }
        }
        self.changed.insert(&summary.name, Some((summary, site)));
        Ok(())
    }

    fn uninstall(&mut self, name: &'a str) -> Result<()> {
        let files = match (self.changed.insert(name, None), self.environment.packages.get(name)) {
            (Some(Some((summary, site))), _) => {
                let files =
                    summary.files.keys().map(PathBuf::as_path).chain([summary.dist_info.as_ref()]);
                files.map(|file| paths::tidy(&site.join(file))).collect()
            }
            (None, Some(package)) => self.installed_files(package),
            _ => Vec::new(),
        };
        for path in files {
            self.overlay.remove(&self.base.system.source.destination(&path).at(path)?);
        }
        Ok(())
    }

    /// Without a `RECORD`, only its metadata and its shared objects are known.
    fn installed_files(&self, package: &Package) -> Vec<PathBuf> {
        let metadata =
            package.metadata.ancestors().find(|path| path.parent() == Some(&package.site));
        let record =
            self.base.bytes(&package.metadata.with_file_name("RECORD")).unwrap_or_default();
        let recorded = recorded_files(&package.site, &record).into_iter().map(|file| file.path);
        let owned = self.environment.files.iter().filter(|file| {
            self.environment.owner_of(file).is_some_and(|owner| owner.name == package.name)
        });
        recorded
            .chain(owned.map(|file| file.path.clone()))
            .chain(metadata.map(Path::to_owned))
            .collect()
    }

    fn add(&mut self, path: &Path, len: u64) -> Result<FileId> {
        let destination = self.base.system.source.destination(path);
        destination.and_then(|real| self.overlay.add(&real, len)).at(path)
    }
}
