//! Writes the part of the undo script that restores an environment's packages.
//!
//! The script deletes the new files and copies the old files back without an installer. An
//! installer cannot remove a half-written release, and the plan may have changed the installer too.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::{Either, Itertools, chain};

use super::backup::{Backup, installed_files};
use crate::checks::Step;
use crate::checks::environment::package_fixes::{conda_channels, conda_pin};
use crate::fix::PreparedPlan;
use crate::fix::shell::InstallMethod;
use crate::packaging::Install;
use crate::python::Environment;
use crate::python::inspect::is_name_delimiter;
use crate::source::paths;
use crate::text::quote;

#[derive(Debug)]
pub struct PackageUndo<'a> {
    prepared: &'a PreparedPlan,
    /// The `site-packages` into which the plan installs.
    pub site: &'a Path,
    before: &'a Environment,
    /// This is `None` until the installers have stopped.
    after: Option<&'a Environment>,
    conda_steps: Vec<Step>,
    /// The packages that are restored by swapping files, because they are new or backed up.
    swapped: Vec<&'a String>,
    /// The packages that an installer has to restore.
    unsaved: Vec<&'a String>,
}

impl<'a> PackageUndo<'a> {
    pub fn new(
        prepared: &'a PreparedPlan,
        backup: &Backup,
        site: &'a Path,
        before: &'a Environment,
        after: Option<&'a Environment>,
    ) -> Self {
        let (conda_steps, conda_names) = conda_undo(prepared, before);
        let changed = prepared.changed_packages().filter(|name| !conda_names.contains(name));
        let (swapped, unsaved) = changed
            .partition(|it| before.packages.get(it).is_none() || backup.packages.contains(it));
        Self { prepared, site, before, after, conda_steps, swapped, unsaved }
    }

    /// Returns the lines that stop the script if a package has been replaced since the plan.
    pub fn checks(&self) -> impl Iterator<Item = String> {
        let overwrites = self.prepared.overwrites.iter().filter(|it| !it.is_empty);
        let owners = overwrites.filter_map(|it| Some(&it.owner.as_ref()?.name));
        self.swapped.iter().copied().chain(owners).sorted().dedup().map(|name| {
            let installed = chain!([self.before], self.after).flat_map(|it| it.packages.iter());
            let installed = installed.filter(|it| it.name == *name);
            let installed =
                installed.map(|it| paths::file_name(paths::parent(&it.metadata)).into());
            let planned = self.prepared.wheels.iter().filter(|it| it.name == *name);
            let folders = installed.chain(planned.map(|it| it.dist_info.clone()));
            let folders = folders.sorted().dedup().map(quote).join(" ");
            let pattern = format!("{}-[0-9]*.dist-info", name.replace('-', "[-_.]"));
            format!("expect {} {} {folders}", quote(self.site), quote(pattern))
        })
    }

    /// Returns the commands that restore the packages. conda runs first, since removing its
    /// packages may delete files that the old packages share.
    pub fn commands(&self) -> Vec<String> {
        let mut shell = self.prepared.shell.clone();
        let conda = self.conda_steps.iter().map(|step| shell.commands(step).join(" && "));
        let mut commands = conda.chain(["swap_files".into()]).collect_vec();
        let unsaved = self.unsaved.iter().filter_map(|name| self.before.packages.get(name));
        let packages = unsaved.map(|it| it.id().pin()).collect_vec();
        if !packages.is_empty() {
            // A project's files are restored by then, so only its environment has to change.
            if let InstallMethod::UvProject(_) = shell.installer {
                shell.installer = InstallMethod::Uv;
            }
            let install = Install { packages, reinstall: true, ..Install::default() };
            commands.push(shell.commands(&Step::Install(install)).join(" && "));
        }
        commands
    }

    /// Returns the files of the new releases that no other package owns. If an installer did not
    /// finish, they are known only from the wheels' summaries.
    pub fn added_files(&self) -> BTreeSet<PathBuf> {
        let planned = self.prepared.wheels.iter().flat_map(|it| it.files.keys());
        let mut files: BTreeSet<_> = planned.filter_map(|it| self.path_in_site(it)).collect();
        let environment = self.after.unwrap_or(self.before);
        let (swapped, others): (Vec<_>, Vec<_>) =
            environment.packages.iter().partition(|it| self.swapped.contains(&&it.name));
        files.extend(swapped.iter().filter_map(|it| installed_files(it, environment)).flatten());
        for shared in others.iter().filter_map(|it| installed_files(it, environment)).flatten() {
            files.remove(&shared);
        }
        files
    }

    /// Returns the `.dist-info` folders of the new releases, which the script deletes recursively.
    pub fn added_metadata(&self) -> Vec<PathBuf> {
        let wheels = self.prepared.wheels.iter();
        wheels.filter_map(|it| self.path_in_site(it.dist_info.as_ref())).collect()
    }

    /// Joins `path` to `site-packages`, unless it escapes. A wheel may name any path, and the
    /// script deletes whatever it is given.
    fn path_in_site(&self, path: &Path) -> Option<PathBuf> {
        let path = paths::normalise(&self.site.join(path));
        (path.starts_with(self.site) && path != self.site).then_some(path)
    }
}

/// Returns the steps that restore conda's packages, and the names of those packages.
fn conda_undo(prepared: &PreparedPlan, before: &Environment) -> (Vec<Step>, Vec<String>) {
    let specs = prepared.steps.iter().flat_map(|step| match step {
        Step::CondaInstall { packages, .. } | Step::CondaRemove { packages } => &packages[..],
        _ => &[],
    });
    let names = specs.filter_map(|spec| spec.split(is_name_delimiter).next());
    let mut names = names.map(str::to_owned).collect_vec();
    let (mut old, new): (Vec<_>, Vec<_>) = names.iter().partition_map(|name| {
        let package = before.conda.iter().find(|it| it.name == *name);
        package.map_or_else(|| Either::Right(name.clone()), Either::Left)
    });
    for change in &prepared.plan.changes {
        if let Some(package) = before.conda_package(&change.package) {
            old.extend((change.from != change.to).then_some(package));
            names.push(change.package.clone());
        }
    }
    let install = (!old.is_empty()).then(|| Step::CondaInstall {
        packages: old.iter().copied().map(conda_pin).unique().collect(),
        reinstall: false,
        channels: conda_channels(old.iter().copied()),
    });
    let remove = (!new.is_empty()).then_some(Step::CondaRemove { packages: new });
    (chain!(remove, install).collect(), names)
}
