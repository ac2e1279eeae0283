//! Whether anything at boot loads `nvidia_uvm` and makes its node, for containers that are handed it.
//!
//! On the host, the first CUDA program does both. A container can do neither.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::machine::host::proxmox_storage;
use crate::source::{Source, paths};

/// Files that name the node for a container. Specs in `/var/run/cdi` are written anew at each boot.
const CONTAINERS: [&str; 3] = ["etc/pve/lxc/*.conf", "var/lib/lxc/*/config", "etc/cdi/*"];

const MODULE_LISTS: [&str; 3] =
    ["etc/modules", "etc/modules-load.d/*.conf", "usr/lib/modules-load.d/*.conf"];

/// What the system runs at boot: udev's rules, enabled units and their additions, cron, and SysV.
const RUN_AT_BOOT: [&str; 12] = [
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
/// Closed to other users.
const ROOTS_CRONTABS: [&str; 2] = ["/var/spool/cron/crontabs/root", "/var/spool/cron/root"];

const LARGEST_SCRIPT: u64 = 256 << 10;

/// The commands that load the module and make the node. As root, nvidia-smi does both.
static MAKES_NODE: LazyLock<Regex> = LazyLock::new(|| {
    let commands = [
        r"nvidia-modprobe\b[^;&|]*\s(-\w*u|--unified-memory)",
        r"mknod\b[^;&|]*nvidia-uvm",
        r"ub-device-create",
        r"nvidia-ctk\b.*\bcreate-device-nodes",
        r"nvidia-container-cli\b.*\s(-k|--load-kmods)",
        r"nvidia-smi\b",
    ];
    Regex::new(&commands.join("|")).expect("the pattern is valid")
});

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UvmAtBoot {
    /// The configurations that need `/dev/nvidia-uvm` and have no hook that makes it. Without any,
    /// the rest was not looked for.
    pub containers: Vec<String>,
    /// The file that makes the node.
    pub made_by: Option<String>,
    /// The file that has the module loaded, which makes no node.
    pub listed_in: Option<String>,
    /// What may run at boot and could not be read.
    pub unread: Vec<String>,
}

impl UvmAtBoot {
    pub(super) fn read(source: &Source) -> Self {
        let all = |patterns: &[&str]| {
            patterns.iter().flat_map(|pattern| source.glob("/", pattern)).collect_vec()
        };
        let needs_node = |config: &PathBuf| {
            let lines = commands_in(source, config);
            lines.iter().any(|line| line.contains("/dev/nvidia-uvm"))
                && !lines.iter().any(|line| line == "template: 1")
                && !is_written_by_proxmox(source, config)
                && !makes_node(source, &early_hooks(source, &lines))
        };
        let containers = all(&CONTAINERS).into_iter().filter(needs_node).collect_vec();
        if containers.is_empty() {
            return Self::default();
        }
        let files = all(&RUN_AT_BOOT).into_iter().chain(ROOTS_CRONTABS.map(PathBuf::from));
        let is_closed = |path: &PathBuf| {
            source.open(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        };
        let (unread, files): (Vec<_>, Vec<_>) = files.partition(is_closed);
        let maker = files.iter().find(|path| {
            let lines = commands_in(source, path);
            !waits_for_containers(&lines) && makes_node(source, &lines)
        });
        let list = all(&MODULE_LISTS).into_iter().find(|path| {
            commands_in(source, path).iter().any(|name| name.replace('-', "_") == "nvidia_uvm")
        });
        Self {
            containers: containers.iter().map(|path| paths::text(path)).collect(),
            made_by: maker.map(|path| paths::text(path)),
            listed_in: list.map(|path| paths::text(&path)),
            unread: unread.iter().map(|path| paths::text(path)).collect(),
        }
    }
}

/// A file's lines without comments. Of a crontab only those for boot count, and of a Proxmox
/// configuration only those before its snapshots.
fn commands_in(source: &Source, path: &Path) -> Vec<String> {
    let is_small = source.metadata(path).is_ok_and(|found| found.len <= LARGEST_SCRIPT);
    let text = is_small.then(|| source.read_text(path).ok()).flatten().unwrap_or_default();
    let is_crontab = path.iter().any(|step| step.as_encoded_bytes().starts_with(b"cron"));
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    lines
        .take_while(|line| !(path.starts_with("/etc/pve") && line.starts_with('[')))
        .filter(|line| !line.contains('\0') && (!is_crontab || line.starts_with("@reboot")))
        .map(str::to_owned)
        .collect()
}

/// Whether a unit starts only once the containers have.
fn waits_for_containers(lines: &[String]) -> bool {
    let earlier = lines.iter().filter_map(|line| line.strip_prefix("After="));
    let mut earlier = earlier.flat_map(str::split_whitespace);
    earlier.any(|unit| ["pve-guests.service", "lxc.service", "multi-user.target"].contains(&unit))
}

/// Whether these commands make the node, or a script that they name does.
fn makes_node(source: &Source, commands: &[String]) -> bool {
    let is_direct = |commands: &[String]| commands.iter().any(|line| MAKES_NODE.is_match(line));
    let words = commands.iter().flat_map(|line| line.split([' ', '\t', '=', '"', '\'', ';']));
    let programs = words.map(|word| word.trim_start_matches(['-', '+', '!', '@']));
    let is_script = |path: &&Path| {
        let is_stored = !["/proc", "/sys", "/dev"].iter().any(|tree| path.starts_with(tree));
        let start = || source.open(path).and_then(|file| file.prefix(2)).unwrap_or_default();
        path.is_absolute()
            && is_stored
            && (path.extension() == Some("sh".as_ref()) || start() == b"#!")
    };
    let mut scripts = programs.map(Path::new).unique().filter(is_script);
    is_direct(commands) || scripts.any(|script| is_direct(&commands_in(source, script)))
}

/// The commands that a container's configuration runs on the host before it starts.
fn early_hooks(source: &Source, lines: &[String]) -> Vec<String> {
    let hook = |line: &String| {
        if line.starts_with("lxc.hook.pre-start") {
            return Some(line.clone());
        }
        let volume = line.strip_prefix("hookscript:")?.trim();
        Some(paths::text(&proxmox_storage::snippet_path(source, volume)?))
    };
    lines.iter().filter_map(hook).collect()
}

/// Proxmox writes `/var/lib/lxc/ID/config` anew at each start.
fn is_written_by_proxmox(source: &Source, config: &Path) -> bool {
    let is_numbered = paths::file_name(paths::folder_of(config)).parse::<u32>().is_ok();
    config.starts_with("/var/lib/lxc") && is_numbered && source.is_dir("/etc/pve")
}
