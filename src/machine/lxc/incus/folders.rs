//! Finds the `backup.yaml` of each instance, which Incus and LXD rewrite at every change.

use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::instance::Manager;
use crate::error::{Error, Result};
use crate::source::{Source, System, paths};

/// A link to the root of the mount namespace in which the LXD snap mounts its storage.
const SNAP_ROOT: &str = "/var/snap/lxd/common/mntns";

/// An instance's folder, which is a symlink into its storage pool.
#[derive(Debug)]
pub struct InstanceFolder {
    pub manager: Manager,
    path: PathBuf,
}

/// Returns every container, and an error for each folder that this user may not list.
pub fn list_containers(system: &System) -> impl Iterator<Item = Result<InstanceFolder>> {
    state_folders(system).into_iter().flat_map(|(manager, state)| {
        let folder = state.join("containers");
        if let Err(error) = system.source.read_dir(&folder)
            && error.kind() == io::ErrorKind::PermissionDenied
        {
            return vec![Err(Error::invalid(folder, "permission denied; run this as root"))];
        }
        let folders = system.source.children(&folder).into_iter();
        folders.map(|path| Ok(InstanceFolder { manager, path })).collect_vec()
    })
}

/// Returns the instances with this name in the default project or, if there are none, in any.
pub fn find_instances(system: &System, name: &Path) -> Vec<InstanceFolder> {
    let find = |search: &dyn Fn(&Path) -> Vec<PathBuf>| {
        let mut instances = Vec::new();
        for (manager, state) in state_folders(system) {
            for kind in ["containers", "virtual-machines"] {
                let paths = search(&state.join(kind)).into_iter();
                instances.extend(paths.map(|path| InstanceFolder { manager, path }));
            }
        }
        instances
    };
    let source = &system.source;
    let exists = |path: &PathBuf| source.read_link(path).is_some() || source.exists(path);
    let exact = find(&|folder| Vec::from_iter(Some(folder.join(name)).filter(exists)));
    let in_project = format!("*_{}", glob::Pattern::escape(&paths::text(name)));
    if exact.is_empty() { find(&|folder| source.glob(folder, &in_project)) } else { exact }
}

fn state_folders(system: &System) -> [(Manager, PathBuf); 3] {
    let folder = |name, default| system.variables.path(name).unwrap_or(Path::new(default));
    [
        (Manager::Incus, folder("INCUS_DIR", "/var/lib/incus").into()),
        (Manager::Lxd, folder("LXD_DIR", "/var/lib/lxd").into()),
        (Manager::LxdSnap, "/var/snap/lxd/common/lxd".into()),
    ]
}

impl Manager {
    /// Detects the manager from the file's location or, for a copy, from what the host has.
    pub(in crate::machine::lxc) fn detect(system: &System, path: &Path) -> Self {
        let folders = state_folders(system);
        let containing = folders.iter().find(|(_, folder)| path.starts_with(folder));
        let installed = || folders.iter().find(|(_, folder)| system.source.is_dir(folder));
        match containing.or_else(installed) {
            _ if path.starts_with(SNAP_ROOT) => Self::LxdSnap,
            found => found.map_or(Self::Incus, |(manager, _)| *manager),
        }
    }
}

impl InstanceFolder {
    pub fn backup_file(&self, source: &Source) -> PathBuf {
        let direct = self.path.join("backup.yaml");
        let volume = source.read_link(&self.path).filter(|_| self.manager == Manager::LxdSnap);
        let in_snap = volume.map(|to| paths::under(SNAP_ROOT.as_ref(), &to).join("backup.yaml"));
        in_snap.filter(|path| !source.exists(&direct) && source.exists(path)).unwrap_or(direct)
    }

    /// Returns the arguments of the command that prints the instance's settings.
    pub fn show_command(&self) -> Vec<String> {
        // Outside the default project, the folder is named `PROJECT_NAME`.
        let name = paths::file_name(&self.path);
        let args = match name.rsplit_once('_') {
            Some((project, name)) => vec![name, "--project", project],
            None => vec![&*name],
        };
        let show = [self.manager.client(), "config", "show", "--expanded"];
        show.into_iter().chain(args).map(String::from).collect()
    }
}
