//! Where Proxmox keeps things, and the files that it generates for LXC.

use std::path::{Path, PathBuf};

use super::syntax::{self, Dialect};
use crate::source::{Source, paths};

pub(super) const FOLDER: &str = "/etc/pve/lxc";
const NODES: &str = "/etc/pve/nodes";

pub(super) fn config_path(id: &Path) -> PathBuf {
    format!("{FOLDER}/{}.conf", id.display()).into()
}

/// The id of the container for which Proxmox wrote this file for LXC. The file lacks the nodes of
/// devN entries, keeps the majors of the last start, and stays behind when the container migrates.
pub(super) fn generated_for(source: &Source, path: &Path, bytes: &[u8]) -> Option<u32> {
    let id_in =
        |path: &Path| path.strip_prefix("/var/lib/lxc").ok()?.parent()?.to_str()?.parse().ok();
    let by_place = id_in(&source.canonicalize(path).unwrap_or_else(|_| path.into()));
    if let Some(id) = by_place.filter(|id| home_of(source, *id).is_some()) {
        return Some(id);
    }
    // Such a file may have been taken to a host with plain LXC, and be in use there.
    if by_place.is_some() && !is_installed(source) {
        return None;
    }
    let lines = syntax::parse(bytes, Dialect::Plain);
    let value = |key| lines.iter().find(|line| line.key == key).map(|line| &line.value);
    value("lxc.monitor.unshare").and(id_in(value("lxc.rootfs.path")?.as_ref()))
}

/// Why a generated file is not checked, and what to check instead.
pub(super) fn instead_of_generated(source: &Source, id: u32) -> String {
    let instead = match home_of(source, id) {
        Some(home) => match other_node(source, &home) {
            Some(node) => format!("the container is now on node {node}, so check it there"),
            None => format!("check {}", home.display()),
        },
        None if source.is_dir(FOLDER) => "the container no longer exists".into(),
        None => format!("check {FOLDER}/{id}.conf, as root on its host while pve-cluster runs"),
    };
    format!("Proxmox generated it at a start of container {id}; {instead}")
}

/// The container's own configuration, on whichever node of the cluster has it.
pub(super) fn home_of(source: &Source, id: u32) -> Option<PathBuf> {
    let here = Some(config_path(id.to_string().as_ref())).filter(|path| source.exists(path));
    here.or_else(|| source.glob(NODES, &format!("*/lxc/{id}.conf")).pop())
}

/// The node whose container this is, unless that is this one.
pub(super) fn other_node(source: &Source, path: &Path) -> Option<String> {
    let folder = source.canonicalize(paths::folder_of(path)).ok()?;
    let node = folder.strip_prefix(NODES).ok()?.parent()?;
    (source.canonicalize(FOLDER.as_ref()).ok()? != folder).then(|| paths::text(node))
}

fn is_installed(source: &Source) -> bool {
    source.exists("/etc/pve") || source.exists("/usr/share/lxc/config/common.conf.d/01-pve.conf")
}
