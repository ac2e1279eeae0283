//! Locates Proxmox's container configurations, and recognises the files that it generates for LXC.

use std::path::{Path, PathBuf};

use super::syntax::{self, Dialect};
use crate::source::{Source, paths};

pub(super) const FOLDER: &str = "/etc/pve/lxc";
const NODES: &str = "/etc/pve/nodes";

pub(super) fn config_path(id: &Path) -> PathBuf {
    format!("{FOLDER}/{}.conf", id.display()).into()
}

/// Returns the container's ID if Proxmox generated this file for LXC. Such a file lacks the nodes
/// of `devN` entries, keeps the majors of the last start, and stays behind after a migration.
pub(super) fn generated_id(source: &Source, path: &Path, bytes: &[u8]) -> Option<u32> {
    let parse_id =
        |path: &Path| path.strip_prefix("/var/lib/lxc").ok()?.parent()?.to_str()?.parse().ok();
    let id_from_path = parse_id(&source.canonicalize(path).unwrap_or_else(|_| path.into()));
    if let Some(id) = id_from_path.filter(|id| find_config(source, *id).is_some()) {
        return Some(id);
    }
    // A generated file may have been copied to a host with plain LXC, and be in use there.
    if id_from_path.is_some() && !is_installed(source) {
        return None;
    }
    let lines = syntax::parse(bytes, Dialect::Plain);
    let value = |key| lines.iter().find(|line| line.key == key).map(|line| &line.value);
    value("lxc.monitor.unshare").and(parse_id(value("lxc.rootfs.path")?.as_ref()))
}

/// Returns a message that says why a generated file is not checked, and what to check instead.
pub(super) fn generated_file_message(source: &Source, id: u32) -> String {
    let instead = match find_config(source, id) {
        Some(path) => match other_node(source, &path) {
            Some(node) => format!("the container is now on node {node}, so check it there"),
            None => format!("check {}", path.display()),
        },
        None if source.is_dir(FOLDER) => "the container no longer exists".into(),
        None => format!("check {FOLDER}/{id}.conf, as root on its host while pve-cluster runs"),
    };
    format!("Proxmox generated this file when it started container {id}; {instead}")
}

/// Returns the path of the container's configuration, on whichever cluster node has it.
pub(super) fn find_config(source: &Source, id: u32) -> Option<PathBuf> {
    let here = Some(config_path(id.to_string().as_ref())).filter(|path| source.exists(path));
    here.or_else(|| source.glob(NODES, &format!("*/lxc/{id}.conf")).pop())
}

/// Returns the cluster node that owns the configuration at `path`, unless it is the local node.
pub(super) fn other_node(source: &Source, path: &Path) -> Option<String> {
    let folder = source.canonicalize(paths::parent(path)).ok()?;
    let node = folder.strip_prefix(NODES).ok()?.parent()?;
    (source.canonicalize(FOLDER.as_ref()).ok()? != folder).then(|| paths::text(node))
}

fn is_installed(source: &Source) -> bool {
    source.exists("/etc/pve") || source.exists("/usr/share/lxc/config/common.conf.d/01-pve.conf")
}
