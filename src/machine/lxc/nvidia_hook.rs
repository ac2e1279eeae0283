//! Models LXC's `nvidia` hook, which runs nvidia-container-cli to mount the devices that the
//! container's environment variables request.

use super::entry::{ConfigEntry, active_entries};
use super::hooks;
use super::mount::{DeviceMount, MountRoute};
use crate::machine::host::{Card, Devices, Pci};

#[derive(Debug)]
pub struct NvidiaHook<'a> {
    pub entry: &'a ConfigEntry,
    pub gpus: HookVariable<'a>,
    pub capabilities: HookVariable<'a>,
}

#[derive(Debug)]
pub struct HookVariable<'a> {
    pub name: &'static str,
    pub value: &'a str,
    /// The entry that sets the variable, or `None` if the hook's default applies.
    pub entry: Option<&'a ConfigEntry>,
}

impl<'a> NvidiaHook<'a> {
    /// Returns `None` if the hook is not configured, or if the variables disable it.
    pub(super) fn find(entries: &'a [ConfigEntry]) -> Option<Self> {
        let mount_hooks = active_entries(entries, "lxc.hook.mount");
        let entry = mount_hooks.into_iter().find(|entry| hooks::runs(entry, hooks::NVIDIA))?;
        let variable = |name, default| HookVariable::lookup(entries, name, default);
        let is_set = |name| !variable(name, "").value.is_empty();
        // The hook recognises legacy CUDA images this way, and gives them everything.
        let is_legacy = is_set("CUDA_VERSION") && !is_set("NVIDIA_REQUIRE_CUDA");
        let (gpus, capabilities) = if is_legacy { ("all", "all") } else { ("", "utility") };
        let gpus = variable("NVIDIA_VISIBLE_DEVICES", gpus);
        let capabilities = variable("NVIDIA_DRIVER_CAPABILITIES", capabilities);
        (!["", "void"].contains(&gpus.value)).then_some(Self { entry, gpus, capabilities })
    }

    /// Returns whether `compute` is requested, which provides `/dev/nvidia-uvm` and libcuda.
    pub fn has_compute(&self) -> bool {
        let names = self.capabilities.value;
        names == "all" || names.split([',', ' ']).any(|name| name == "compute")
    }

    /// Returns the requested GPUs. Each is an index, a UUID, an address or `all`.
    pub fn gpu_names(&self) -> impl Iterator<Item = &'a str> {
        self.gpus.value.split(',').filter(|name| !["", "none"].contains(name))
    }

    pub(super) fn mounts(&self, pci: &Pci) -> Vec<DeviceMount<'a>> {
        let uvm = [Devices::UVM, Devices::UVM_TOOLS].into_iter().filter(|_| self.has_compute());
        let shared = [Devices::CONTROL].into_iter().chain(uvm).map(|it| (self.entry, it.into()));
        let cards = self.gpu_names().filter_map(|name| find_cards(name, pci)).flatten();
        let gpus_entry = self.gpus.entry.unwrap_or(self.entry);
        let gpus = cards.filter_map(|card| Some((gpus_entry, Devices::gpu_path(card.minor?))));
        shared
            .chain(gpus)
            .map(|(entry, node)| DeviceMount::from_node(entry, node, MountRoute::Hook))
            .collect()
    }
}

impl<'a> HookVariable<'a> {
    fn lookup(entries: &'a [ConfigEntry], name: &'static str, default: &'a str) -> Self {
        let keys = ["lxc.environment", "lxc.environment.hooks"];
        let mut assignments = keys.iter().flat_map(|key| active_entries(entries, key)).rev();
        let parse = |entry: &'a ConfigEntry| entry.line.value.strip_prefix(name)?.strip_prefix('=');
        let entry = assignments.find(|entry| parse(entry).is_some());
        Self { name, value: entry.and_then(parse).unwrap_or(default), entry }
    }
}

/// Returns the cards that NVIDIA's tools resolve `name` to, or `None` if the host's files do not
/// show that, as for a MIG instance.
pub fn find_cards<'a>(name: &str, pci: &'a Pci) -> Option<Vec<&'a Card>> {
    let name = name.to_lowercase();
    if !pci.has_all_minors() {
        None
    } else if name == "all" {
        Some(pci.bound().collect())
    } else if let Ok(index) = name.parse() {
        Some(pci.bound().nth(index).into_iter().collect())
    } else if name.starts_with("gpu-") && !name.contains(':') {
        let uuids: Option<Vec<_>> = pci.bound().map(|card| card.uuid.as_ref()).collect();
        let cards = pci.bound().zip(uuids?);
        Some(cards.filter(|it| it.1.to_lowercase().starts_with(&name)).map(|it| it.0).collect())
    } else if name.contains('.') {
        // The domain may have four digits or eight.
        Some(pci.bound().filter(|card| name.ends_with(&card.address)).collect())
    } else {
        None
    }
}
