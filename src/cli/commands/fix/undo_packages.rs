//! The part of the undo script that puts an environment's packages back.
//!
//! It deletes the new files and copies the old ones back by itself. An installer cannot remove a
//! release that it has only half written, and the plan may have moved the installer too.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use itertools::{Either, Itertools};

use super::backup::{Backup, files_of};
use crate::checks::Step;
use crate::fix::shell::{Installer, Shell};
use crate::packaging::Install;
use crate::plan::conda;
use crate::python::Environment;
use crate::python::inspect::{Package, is_outside_name};
use crate::report::plan::Proposed;
use crate::source::paths;
use crate::text::quote;

#[derive(Debug, Clone, Copy)]
pub struct PackageUndo<'a> {
    pub proposed: &'a Proposed,
    pub backup: &'a Backup,
    /// The `site-packages` into which the plan installs.
    pub site: &'a Path,
    pub before: &'a Environment,
    /// `None` until the installers have stopped.
    pub after: Option<&'a Environment>,
}

impl PackageUndo<'_> {
    /// The lines that stop the script if a package that it would touch has been replaced since.
    pub fn checks(&self) -> Vec<String> {
        let owners = self.proposed.overwrites.iter().filter(|it| !it.is_empty);
        let owners = owners.filter_map(|it| Some(it.owner.as_ref()?.name.clone()));
        let mut folders: BTreeMap<_, BTreeSet<_>> =
            self.swapped().into_iter().chain(owners).map(|name| (name, <_>::default())).collect();
        let installed =
            [self.before].into_iter().chain(self.after).flat_map(|it| it.packages.iter());
        let installed =
            installed.map(|it| (&it.name, paths::file_name(metadata_folder(it)).into()));
        let planned = self.proposed.wheels.iter().map(|it| (&it.name, it.dist_info.clone()));
        for (name, folder) in installed.chain(planned) {
            folders.entry(name.clone()).and_modify(|known| _ = known.insert(folder));
        }
        let check = |(name, known): (String, BTreeSet<String>)| {
            let pattern = format!("{}-[0-9]*.dist-info", name.replace('-', "[-_.]"));
            let known = known.iter().map(quote).join(" ");
            format!("expect {} {} {known}", quote(self.site), quote(pattern))
        };
        folders.into_iter().map(check).collect()
    }

    /// conda goes first, since removing its packages may delete files that the old ones share.
    pub fn commands(&self) -> Vec<String> {
        let own = &self.proposed.shell;
        let spell = |shell: &Shell, step: &Step| shell.commands(step).join(" && ");
        let mut commands = self.conda_steps().0.iter().map(|step| spell(own, step)).collect_vec();
        commands.push("swap_files".into());

        let swapped = self.swapped();
        let unsaved = self.changed().into_iter().filter(|name| !swapped.contains(name));
        let packages = unsaved
            .filter_map(|name| Some(self.before.packages.get(&name)?.id().pin()))
            .collect_vec();
        if !packages.is_empty() {
            // A project's files are back as they were by then, so only its environment is left to change.
            let mut shell = own.clone();
            if let Installer::UvProject(_) = shell.installer {
                shell.installer = Installer::Uv;
            }
            let install = Install { packages, reinstall: true, ..Install::default() };
            commands.push(spell(&shell, &Step::Install(install)));
        }
        commands
    }

    /// The files of the new releases that no other package has. Where an installer did not finish, they
    /// are known only from the wheels' summaries.
    pub fn added_files(&self) -> BTreeSet<PathBuf> {
        let planned = self.proposed.wheels.iter().flat_map(|it| it.files.keys());
        let mut files: BTreeSet<_> = planned.filter_map(|it| self.in_site(it)).collect();
        let (environment, swapped) = (self.after.unwrap_or(self.before), self.swapped());
        let (own, others): (Vec<_>, Vec<_>) =
            environment.packages.iter().partition(|it| swapped.contains(&it.name));
        files.extend(own.iter().filter_map(|it| files_of(it, environment)).flatten());
        for shared in others.iter().filter_map(|it| files_of(it, environment)).flatten() {
            files.remove(&shared);
        }
        files
    }

    /// The metadata of the new releases, which goes whole, whatever else has been put there.
    pub fn added_folders(&self) -> Vec<PathBuf> {
        let folders = self.proposed.wheels.iter().map(|it| &it.dist_info);
        folders.filter_map(|it| self.in_site(it.as_ref())).collect()
    }

    /// A wheel may name any path, and the script deletes what it is given.
    fn in_site(&self, path: &Path) -> Option<PathBuf> {
        let path = paths::tidy(&self.site.join(path));
        (path.starts_with(self.site) && path != self.site).then_some(path)
    }

    /// The packages that change, other than conda's.
    fn changed(&self) -> Vec<String> {
        let of_conda = self.conda_steps().1;
        self.proposed.changed_packages().filter(|it| !of_conda.contains(it)).cloned().collect()
    }

    /// Those of them that were not there, or whose files were saved.
    fn swapped(&self) -> Vec<String> {
        let mut names = self.changed();
        names.retain(|it| {
            self.before.packages.get(it).is_none() || self.backup.packages.contains(it)
        });
        names
    }

    /// The steps that put conda's packages back, and the names of those packages.
    fn conda_steps(&self) -> (Vec<Step>, Vec<String>) {
        let specs = self.proposed.steps.iter().flat_map(|step| match step {
            Step::CondaInstall { packages, .. } | Step::CondaRemove { packages } => &packages[..],
            _ => &[],
        });
        let named = specs.filter_map(|spec| spec.split(is_outside_name).next());
        let mut names = named.map(str::to_owned).collect_vec();
        let (mut known, new): (Vec<_>, Vec<_>) = names.iter().partition_map(|name| {
            let package = self.before.conda.iter().find(|it| it.name == *name);
            package.map_or_else(|| Either::Right(name.clone()), Either::Left)
        });
        for change in &self.proposed.plan.changes {
            if let Some(package) = self.before.conda_package(&change.package) {
                known.extend((change.from != change.to).then_some(package));
                names.push(change.package.clone());
            }
        }
        let install = Step::CondaInstall {
            packages: known.iter().map(|package| conda::exactly(package)).unique().collect(),
            reinstall: false,
            channels: conda::channels(known.iter().copied()),
        };
        let remove = (!new.is_empty()).then_some(Step::CondaRemove { packages: new });
        (remove.into_iter().chain((!known.is_empty()).then_some(install)).collect(), names)
    }
}

fn metadata_folder(package: &Package) -> &Path {
    paths::folder_of(&package.metadata)
}
