//! Finds out whether the host loads `nvidia_uvm` and creates `/dev/nvidia-uvm` at boot.
//!
//! On the host, the first CUDA program does both. A container can do neither, so a container that
//! mounts the node depends on the boot.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use regex::regex;
use serde::{Deserialize, Serialize};

use crate::machine::host::proxmox_storage;
use crate::source::{Source, paths};

/// The files that may pass the node to a container. Specs in `/var/run/cdi` are left out, because
/// they are regenerated at each boot.
const CONTAINER_CONFIGS: [&str; 3] = ["etc/pve/lxc/*.conf", "var/lib/lxc/*/config", "etc/cdi/*"];

const MODULE_LISTS: [&str; 3] =
    ["etc/modules", "etc/modules-load.d/*.conf", "usr/lib/modules-load.d/*.conf"];

/// The files that run at boot: udev rules, enabled units, drop-ins, crontabs and SysV scripts.
const BOOT_FILES: [&str; 12] = [
    "etc/udev/rules.d/*.rules",
    "usr/lib/udev/rules.d/*nvidia*.rules",
    "lib/udev/rules.d/*nvidia*.rules",
    "etc/systemd/system/*.wants/*.service",
    "etc/systemd/system/*.requires/*.service",
    "etc/systemd/system/*.service.d/*.conf",
    "usr/lib/systemd/system/*.wants/*nvidia*.service",
    "etc/crontab",
    "etc/cron.d/*",
    "etc/rc.local",
    "etc/rc.d/rc.local",
    "etc/rc[2-5S].d/S*",
];
/// Root's crontabs, which other users cannot read.
const ROOT_CRONTABS: [&str; 2] = ["/var/spool/cron/crontabs/root", "/var/spool/cron/root"];

const MAX_SCRIPT_BYTES: u64 = 256 << 10;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UvmAtBoot {
    /// The container configurations that need `/dev/nvidia-uvm` and have no hook that creates it.
    /// If there are none, the other fields are not collected.
    pub containers: Vec<String>,
    /// The file whose commands create the node at boot.
    pub made_by: Option<String>,
    /// The module list that loads `nvidia_uvm`. Loading the module does not create the node.
    pub listed_in: Option<String>,
    /// The files that may run at boot but could not be read.
    pub unread: Vec<String>,
}

impl UvmAtBoot {
    pub(super) fn read(source: &Source) -> Self {
        let glob_all = |patterns: &[&str]| {
            patterns.iter().flat_map(|pattern| source.glob("/", pattern)).collect_vec()
        };
        let needs_node = |config: &PathBuf| {
            let lines = read_commands(source, config);
            lines.iter().any(|line| line.contains("/dev/nvidia-uvm"))
                && !lines.iter().any(|line| line == "template: 1")
                && !is_written_by_proxmox(source, config)
                && !creates_node(source, &pre_start_hooks(source, &lines))
        };
        let containers = glob_all(&CONTAINER_CONFIGS).into_iter().filter(needs_node).collect_vec();
        if containers.is_empty() {
            return Self::default();
        }
        let files = glob_all(&BOOT_FILES).into_iter().chain(ROOT_CRONTABS.map(PathBuf::from));
        let is_denied = |path: &PathBuf| {
            source.open(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        };
        let (unread, files): (Vec<_>, Vec<_>) = files.partition(is_denied);
        let creator = files.iter().find(|path| {
            let lines = read_commands(source, path);
            !waits_for_containers(&lines) && creates_node(source, &lines)
        });
        let module_list = glob_all(&MODULE_LISTS).into_iter().find(|path| {
            read_commands(source, path).iter().any(|name| name.replace('-', "_") == "nvidia_uvm")
        });
        Self {
            containers: containers.iter().map(|path| paths::text(path)).collect(),
            made_by: creator.map(|path| paths::text(path)),
            listed_in: module_list.map(|path| paths::text(&path)),
            unread: unread.iter().map(|path| paths::text(path)).collect(),
        }
    }
}

/// Returns a file's lines, without comments. Keeps only the `@reboot` lines of a crontab, and only
/// the lines before the first snapshot of a Proxmox configuration.
fn read_commands(source: &Source, path: &Path) -> Vec<String> {
    let is_small = source.metadata(path).is_ok_and(|file| file.len <= MAX_SCRIPT_BYTES);
    let text = is_small.then(|| source.read_text(path).ok()).flatten().unwrap_or_default();
    let is_crontab = path.iter().any(|part| part.as_encoded_bytes().starts_with(b"cron"));
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    lines
        .take_while(|line| !(path.starts_with("/etc/pve") && line.starts_with('[')))
        .filter(|line| !line.contains('\0') && (!is_crontab || line.starts_with("@reboot")))
        .map(str::to_owned)
        .collect()
}

/// Returns whether a systemd unit starts only after the containers have started.
fn waits_for_containers(lines: &[String]) -> bool {
    let lists = lines.iter().filter_map(|line| line.strip_prefix("After="));
    let mut units = lists.flat_map(str::split_whitespace);
    units.any(|unit| ["pve-guests.service", "lxc.service", "multi-user.target"].contains(&unit))
}

/// Returns whether `commands`, or a script that they name, create `/dev/nvidia-uvm`.
fn creates_node(source: &Source, commands: &[String]) -> bool {
    // These commands load the module and create the node. nvidia-smi does both when run as root.
    let pattern = regex!(
        r"(?x) nvidia-modprobe(?-u:\b) [^;&|]* [[:space:]](-[[:word:]]*u|--unified-memory)
        | mknod(?-u:\b) [^;&|]* nvidia-uvm
        | ub-device-create
        | nvidia-ctk(?-u:\b) .* (?-u:\b)create-device-nodes
        | nvidia-container-cli(?-u:\b) .* [[:space:]](-k|--load-kmods)
        | nvidia-smi(?-u:\b)"
    );
    let has_match = |commands: &[String]| commands.iter().any(|line| pattern.is_match(line));
    let words = commands.iter().flat_map(|line| line.split([' ', '\t', '=', '"', '\'', ';']));
    let programs = words.map(|word| word.trim_start_matches(['-', '+', '!', '@']));
    let is_script = |path: &&Path| {
        let is_virtual = ["/proc", "/sys", "/dev"].iter().any(|tree| path.starts_with(tree));
        let magic = || source.open(path).and_then(|file| file.prefix(2)).unwrap_or_default();
        let looks_like_script = || path.extension() == Some("sh".as_ref()) || magic() == b"#!";
        path.is_absolute() && !is_virtual && looks_like_script()
    };
    let mut scripts = programs.map(Path::new).unique().filter(is_script);
    has_match(commands) || scripts.any(|script| has_match(&read_commands(source, script)))
}

/// Returns the hook commands that run on the host before a container starts.
fn pre_start_hooks(source: &Source, lines: &[String]) -> Vec<String> {
    let hook = |line: &String| {
        if line.starts_with("lxc.hook.pre-start") {
            return Some(line.clone());
        }
        let volume = line.strip_prefix("hookscript:")?.trim();
        Some(paths::text(&proxmox_storage::snippet_path(source, volume)?))
    };
    lines.iter().filter_map(hook).collect()
}

/// Returns whether `config` is a `/var/lib/lxc/ID/config`, which Proxmox rewrites at each start.
fn is_written_by_proxmox(source: &Source, config: &Path) -> bool {
    let is_numbered = paths::file_name(paths::parent(config)).parse::<u32>().is_ok();
    config.starts_with("/var/lib/lxc") && is_numbered && source.is_dir("/etc/pve")
}
