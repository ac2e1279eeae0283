//! Where Incus and LXD keep the `backup.yaml` of each instance. They rewrite it at every change.

use std::io;
use std::path::{Path, PathBuf};

use super::instance::Manager;
use crate::error::{Error, Result};
use crate::source::{Source, System, paths};

/// The snap mounts its storage in a mount namespace of its own, to whose root this link leads.
const SNAP_ROOT: &str = "/var/snap/lxd/common/mntns";

/// An instance's folder, which is a link into its storage pool.
#[derive(Debug)]
pub struct Home {
    pub manager: Manager,
    folder: PathBuf,
}

/// Every container, or the reason why some cannot be listed.
pub fn all(system: &System) -> Vec<Result<Home>> {
    let of_manager = |(manager, state): (Manager, PathBuf)| {
        let folder = state.join("containers");
        match system.source.read_dir(&folder) {
            Ok(_) => system
                .source
                .children(&folder)
                .into_iter()
                .map(|folder| Ok(Home { manager, folder }))
                .collect(),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                vec![Err(Error::invalid(folder, "permission denied; run this as root"))]
            }
            Err(_) => Vec::new(),
        }
    };
    state_folders(system).into_iter().flat_map(of_manager).collect()
}

/// The instance with this name in the default project or, failing that, in any.
pub fn named(system: &System, name: &Path) -> Vec<Home> {
    let find = |names: &dyn Fn(&Path) -> Vec<PathBuf>| {
        let mut homes = Vec::new();
        for (manager, state) in state_folders(system) {
            let folders = ["containers", "virtual-machines"].map(|kind| names(&state.join(kind)));
            homes.extend(folders.into_iter().flatten().map(|folder| Home { manager, folder }));
        }
        homes
    };
    let source = &system.source;
    let is_there = |folder: &PathBuf| source.read_link(folder).is_some() || source.exists(folder);
    let exact = find(&|folder| Vec::from_iter(Some(folder.join(name)).filter(is_there)));
    let in_project = format!("*_{}", glob::Pattern::escape(&paths::text(name)));
    if exact.is_empty() { find(&|folder| source.glob(folder, &in_project)) } else { exact }
}

fn state_folders(system: &System) -> [(Manager, PathBuf); 3] {
    let moved = |variable, usual: &str| {
        system.variables.path(variable).unwrap_or(usual.as_ref()).to_owned()
    };
    [
        (Manager::Incus, moved("INCUS_DIR", "/var/lib/incus")),
        (Manager::Lxd, moved("LXD_DIR", "/var/lib/lxd")),
        (Manager::LxdSnap, "/var/snap/lxd/common/lxd".into()),
    ]
}

impl Manager {
    /// By where a file lies or, for a copy, by which of them the host has.
    pub(in crate::machine::lxc) fn of(system: &System, path: &Path) -> Self {
        let folders = state_folders(system);
        let holds_it = folders.iter().find(|(_, folder)| path.starts_with(folder));
        let installed = || folders.iter().find(|(_, folder)| system.source.is_dir(folder));
        match holds_it.or_else(installed) {
            _ if path.starts_with(SNAP_ROOT) => Self::LxdSnap,
            found => found.map_or(Self::Incus, |(manager, _)| *manager),
        }
    }
}

impl Home {
    /// `PROJECT_NAME` outside the default project.
    pub fn name(&self) -> String {
        paths::file_name(&self.folder).into()
    }

    pub fn backup_file(&self, source: &Source) -> PathBuf {
        let direct = self.folder.join("backup.yaml");
        let volume = source.read_link(&self.folder).filter(|_| self.manager == Manager::LxdSnap);
        let in_snap = volume.map(|it| paths::under(SNAP_ROOT.as_ref(), &it).join("backup.yaml"));
        in_snap.filter(|path| !source.exists(&direct) && source.exists(path)).unwrap_or(direct)
    }

    /// The words of the command that prints its settings.
    pub fn show(&self) -> Vec<String> {
        let name = self.name();
        let which = match name.rsplit_once('_') {
            Some((project, name)) => vec![name, "--project", project],
            None => vec![&*name],
        };
        let show = [self.manager.client(), "config", "show", "--expanded"];
        show.into_iter().chain(which).map(String::from).collect()
    }
}
