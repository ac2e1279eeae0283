//! Resolves Proxmox storage volumes to paths.

use std::path::{Path, PathBuf};

use crate::source::Source;

/// Returns the path of a volume such as `local:snippets/hook`.
pub fn snippet_path(source: &Source, volume: &str) -> Option<PathBuf> {
    let (storage, name) = volume.split_once(':')?;
    let storages = source.read_text("/etc/pve/storage.cfg").unwrap_or_default();
    let is_option = |line: &&str| line.starts_with(char::is_whitespace);
    let is_heading = |line: &&str| {
        !is_option(line) && line.split_once(':').is_some_and(|(_, id)| id.trim() == storage)
    };
    let options = storages.lines().skip_while(|line| !is_heading(line)).skip(1);
    let path = options.take_while(is_option).find_map(|line| line.trim().strip_prefix("path "));
    let mount_point = format!("/mnt/pve/{storage}");
    let default = if storage == "local" { "/var/lib/vz" } else { &mount_point };
    Some(Path::new(path.map_or(default, str::trim)).join(name))
}
