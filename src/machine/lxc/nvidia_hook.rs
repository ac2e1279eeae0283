//! LXC's `nvidia` hook, which has nvidia-container-cli mount what the container's variables ask for.

use super::entry::{Entry, in_force};
use super::hooks;
use super::mount::{Mount, Route};
use crate::machine::host::{Card, Devices, Pci};

#[derive(Debug)]
pub struct NvidiaHook<'a> {
    pub entry: &'a Entry,
    pub gpus: Variable<'a>,
    pub capabilities: Variable<'a>,
}

#[derive(Debug)]
pub struct Variable<'a> {
    pub name: &'static str,
    pub value: &'a str,
    /// None where the hook's default holds.
    pub entry: Option<&'a Entry>,
}

impl<'a> NvidiaHook<'a> {
    /// None if there is no such hook, or if the variables leave it idle.
    pub(super) fn of(entries: &'a [Entry]) -> Option<Self> {
        let mount_hooks = in_force(entries, "lxc.hook.mount");
        let entry = mount_hooks.into_iter().find(|entry| hooks::runs(entry, hooks::NVIDIA))?;
        let variable = |name, default| Variable::of(entries, name, default);
        let is_set = |name| !variable(name, "").value.is_empty();
        // So it knows the oldest CUDA images, which get everything.
        let is_legacy = is_set("CUDA_VERSION") && !is_set("NVIDIA_REQUIRE_CUDA");
        let (gpus, capabilities) = if is_legacy { ("all", "all") } else { ("", "utility") };
        let gpus = variable("NVIDIA_VISIBLE_DEVICES", gpus);
        let capabilities = variable("NVIDIA_DRIVER_CAPABILITIES", capabilities);
        (!["", "void"].contains(&gpus.value)).then_some(Self { entry, gpus, capabilities })
    }

    /// Without it there is neither `/dev/nvidia-uvm` nor libcuda.
    pub fn has_compute(&self) -> bool {
        let names = self.capabilities.value;
        names == "all" || names.split([',', ' ']).any(|name| name == "compute")
    }

    /// The GPUs that it asks for, each as an index, a UUID, an address or `all`.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.gpus.value.split(',').filter(|name| !["", "none"].contains(name))
    }

    pub(super) fn mounts(&self, pci: &Pci) -> Vec<Mount<'a>> {
        let uvm = [Devices::UVM, Devices::UVM_TOOLS].into_iter().filter(|_| self.has_compute());
        let shared = [Devices::CONTROL].into_iter().chain(uvm).map(|it| (self.entry, it.into()));
        let cards = self.names().filter_map(|name| cards_named(name, pci)).flatten();
        let list = self.gpus.entry.unwrap_or(self.entry);
        let gpus = cards.filter_map(|card| Some((list, Devices::gpu_path(card.minor?))));
        shared.chain(gpus).map(|(entry, node)| Mount::of_node(entry, node, Route::Hook)).collect()
    }
}

impl<'a> Variable<'a> {
    fn of(entries: &'a [Entry], name: &'static str, default: &'a str) -> Self {
        let keys = ["lxc.environment", "lxc.environment.hooks"];
        let last = keys.iter().flat_map(|key| in_force(entries, key)).rev().find_map(|entry| {
            Some((entry, entry.line.value.strip_prefix(name)?.strip_prefix('=')?))
        });
        Self { name, value: last.map_or(default, |it| it.1), entry: last.map(|it| it.0) }
    }
}

/// The cards that NVIDIA's tools take a name to mean. None if the host's files do not tell, as for
/// a MIG instance.
pub fn cards_named<'a>(name: &str, pci: &'a Pci) -> Option<Vec<&'a Card>> {
    let name = name.to_lowercase();
    if !pci.knows_minors() {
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
        let is_it = |card: &&Card| name.ends_with(&card.address);
        Some(pci.bound().filter(is_it).collect())
    } else {
        None
    }
}
