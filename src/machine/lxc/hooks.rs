//! Finds the hooks whose effect on a GPU is unknown. The hooks that LXC, LXCFS and Proxmox install
//! have no effect, except for NVIDIA's hook, which `nvidia_hook.rs` models.

use std::path::{Path, PathBuf};

use super::entry::{ConfigEntry, active_entries};
use super::text;
use crate::machine::host::proxmox_storage;
use crate::source::Source;

pub(super) const NVIDIA: &str = "lxc/hooks/nvidia";

/// The path suffixes of the stock hooks. The prefix depends on how LXC was built.
const STOCK_HOOKS: [&str; 12] = [
    "lxc/hooks/clonehostname",
    "lxc/hooks/dhclient",
    "lxc/hooks/mountecryptfsroot",
    "lxc/hooks/squid-deb-proxy-client",
    "lxc/hooks/ubuntu-cloud-prep",
    "lxc/hooks/unmount-namespace",
    "lxc/hooks/lxc-pve-prestart-hook",
    // This hook creates the nodes of `devN` entries, which are modelled from the entries.
    "lxc/hooks/lxc-pve-autodev-hook",
    "lxc/hooks/lxc-pve-poststop-hook",
    "lxcfs/lxc.mount.hook",
    "lxcfs/lxc.reboot.hook",
    NVIDIA,
];

/// The keys of the hooks that run when a container starts, and the effects that each can have.
const START_HOOKS: [(&str, &[HookEffect]); 7] = [
    ("hookscript", &[HookEffect::PrepareHost, HookEffect::AddDevices]),
    ("lxc.hook.pre-start", &[HookEffect::PrepareHost]),
    ("lxc.hook.pre-mount", &[HookEffect::PrepareHost]),
    ("lxc.hook.mount", &[HookEffect::AddDevices]),
    ("lxc.hook.autodev", &[HookEffect::AddDevices]),
    ("lxc.hook.start-host", &[HookEffect::AddDevices]),
    ("lxc.hook.start", &[HookEffect::AddDevices]),
];

const RECIPE: &str = include_str!("../../../recipes/proxmox-hook");

/// An effect that a hook can have, which depends on when the hook runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HookEffect {
    /// Loads modules, binds cards or creates nodes on the host, before anything is mounted.
    PrepareHost,
    /// Creates nodes in the container, and allows access to them.
    AddDevices,
}

#[derive(Debug)]
pub struct UnknownHook {
    pub entry: ConfigEntry,
    effects: &'static [HookEffect],
    /// The hook's script without comments, if it can be read, and its command line.
    code: String,
}

impl UnknownHook {
    pub(super) fn all(entries: &[ConfigEntry], source: &Source) -> Vec<Self> {
        let read = |entry: &ConfigEntry, effects| {
            let script = script_path(entry, source).and_then(|path| text::read(source, &path).ok());
            let script = String::from_utf8_lossy(&script.unwrap_or_default()).into_owned();
            let is_known = STOCK_HOOKS.iter().any(|name| runs(entry, name)) || is_recipe(&script);
            let code = code_lines(&script).chain([entry.line.value.as_str()]).collect::<Vec<_>>();
            (!is_known).then(|| Self { entry: entry.clone(), effects, code: code.join("\n") })
        };
        let read_key = |(key, effects)| {
            active_entries(entries, key).into_iter().filter_map(move |entry| read(entry, effects))
        };
        START_HOOKS.into_iter().flat_map(read_key).collect()
    }

    pub fn can_have_effect(&self, effect: HookEffect) -> bool {
        self.effects.contains(&effect)
    }

    /// Returns whether the hook's code suggests that it has this effect on NVIDIA's driver.
    pub fn seems_to_have_effect(&self, effect: HookEffect) -> bool {
        let programs: &[&str] = match effect {
            HookEffect::PrepareHost => &["modprobe", "nvidia-smi", "mknod"],
            HookEffect::AddDevices => &["mknod", "lxc-device", "nvidia-container-cli", "--bind"],
        };
        self.code.contains("nvidia") && programs.iter().any(|name| self.code.contains(name))
    }
}

/// Returns whether the hook runs `program` and nothing else. LXC passes the line to a shell.
pub(super) fn runs(entry: &ConfigEntry, program: &str) -> bool {
    let command = &entry.line.value;
    let first = command.split_whitespace().next().unwrap_or_default();
    Path::new(first).ends_with(program) && !command.contains([';', '&', '|', '`', '('])
}

fn script_path(entry: &ConfigEntry, source: &Source) -> Option<PathBuf> {
    match entry.line.key.as_str() {
        "hookscript" => proxmox_storage::snippet_path(source, &entry.line.value),
        // This hook's path refers to the container's file system.
        "lxc.hook.start" => None,
        _ => entry.line.value.split_whitespace().find(|it| it.starts_with('/')).map(PathBuf::from),
    }
}

/// Returns whether `script` is `recipes/proxmox-hook`. Compares the contents instead of the name,
/// because users add their own commands to the recipe.
fn is_recipe(script: &str) -> bool {
    let words = |text| {
        let all = code_lines(text).flat_map(str::split_whitespace);
        all.map(|word| if word.ends_with("/stackcheck") { "stackcheck" } else { word })
    };
    words(script).eq(words(RECIPE))
}

fn code_lines(script: &str) -> impl Iterator<Item = &str> {
    script.lines().filter(|line| !line.trim_start().starts_with('#'))
}
