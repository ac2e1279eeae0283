//! The hooks whose effect on a GPU is not known. Those that LXC, LXCFS and Proxmox install have
//! none, apart from NVIDIA's, which `nvidia_hook.rs` models.

use std::path::{Path, PathBuf};

use super::entry::{Entry, in_force};
use super::text;
use crate::machine::host::proxmox_storage;
use crate::source::Source;

pub(super) const NVIDIA: &str = "lxc/hooks/nvidia";

/// By the end of their paths, since the prefix depends on how LXC was built.
const STOCK: [&str; 12] = [
    "lxc/hooks/clonehostname",
    "lxc/hooks/dhclient",
    "lxc/hooks/mountecryptfsroot",
    "lxc/hooks/squid-deb-proxy-client",
    "lxc/hooks/ubuntu-cloud-prep",
    "lxc/hooks/unmount-namespace",
    "lxc/hooks/lxc-pve-prestart-hook",
    // It makes the nodes of devN entries, which are read from the entries themselves.
    "lxc/hooks/lxc-pve-autodev-hook",
    "lxc/hooks/lxc-pve-poststop-hook",
    "lxcfs/lxc.mount.hook",
    "lxcfs/lxc.reboot.hook",
    NVIDIA,
];

/// The keys of the hooks that run as a container starts.
const KEYS: [(&str, &[Power]); 7] = [
    ("hookscript", &[Power::PrepareHost, Power::AddDevices]),
    ("lxc.hook.pre-start", &[Power::PrepareHost]),
    ("lxc.hook.pre-mount", &[Power::PrepareHost]),
    ("lxc.hook.mount", &[Power::AddDevices]),
    ("lxc.hook.autodev", &[Power::AddDevices]),
    ("lxc.hook.start-host", &[Power::AddDevices]),
    ("lxc.hook.start", &[Power::AddDevices]),
];

const OWN_RECIPE: &str = include_str!("../../../recipes/proxmox-hook");

/// What a hook can do, by when it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Power {
    /// Load modules, bind cards and make nodes on the host, before anything is mounted.
    PrepareHost,
    /// Make nodes in the container, and allow them.
    AddDevices,
}

#[derive(Debug)]
pub struct UnknownHook {
    pub entry: Entry,
    powers: &'static [Power],
    /// Its command line and, if that can be read, its script, without comments.
    code: String,
}

impl UnknownHook {
    pub(super) fn all(entries: &[Entry], source: &Source) -> Vec<Self> {
        let read = |entry: &Entry, powers| {
            let script = script_of(entry, source).and_then(|path| text::read(source, &path).ok());
            let script = String::from_utf8_lossy(&script.unwrap_or_default()).into_owned();
            let is_known = STOCK.iter().any(|name| runs(entry, name)) || is_own_recipe(&script);
            let code = code_lines(&script).chain([entry.line.value.as_str()]).collect::<Vec<_>>();
            (!is_known).then(|| Self { entry: entry.clone(), powers, code: code.join("\n") })
        };
        let of_key = |(key, powers)| {
            in_force(entries, key).into_iter().filter_map(move |entry| read(entry, powers))
        };
        KEYS.into_iter().flat_map(of_key).collect()
    }

    pub fn has(&self, power: Power) -> bool {
        self.powers.contains(&power)
    }

    /// Whether its words suggest that it uses this power for NVIDIA's driver.
    pub fn seems_to_use(&self, power: Power) -> bool {
        let programs: &[&str] = match power {
            Power::PrepareHost => &["modprobe", "nvidia-smi", "mknod"],
            Power::AddDevices => &["mknod", "lxc-device", "nvidia-container-cli", "--bind"],
        };
        self.code.contains("nvidia") && programs.iter().any(|it| self.code.contains(it))
    }
}

/// Whether the hook is this program and nothing more. LXC hands the line to a shell.
pub(super) fn runs(entry: &Entry, program: &str) -> bool {
    let command = &entry.line.value;
    let first = command.split_whitespace().next().unwrap_or_default();
    Path::new(first).ends_with(program) && !command.contains([';', '&', '|', '`', '('])
}

fn script_of(entry: &Entry, source: &Source) -> Option<PathBuf> {
    match entry.line.key.as_str() {
        "hookscript" => proxmox_storage::snippet_path(source, &entry.line.value),
        // Its path is one inside the container.
        "lxc.hook.start" => None,
        _ => entry.line.value.split_whitespace().find(|it| it.starts_with('/')).map(PathBuf::from),
    }
}

/// By what it says and not by its name, since people add their own commands to it.
fn is_own_recipe(script: &str) -> bool {
    let words = |text| {
        let all = code_lines(text).flat_map(str::split_whitespace);
        all.map(|word| if word.ends_with("/stackcheck") { "stackcheck" } else { word })
    };
    words(script).eq(words(OWN_RECIPE))
}

fn code_lines(script: &str) -> impl Iterator<Item = &str> {
    script.lines().filter(|line| !line.trim_start().starts_with('#'))
}
