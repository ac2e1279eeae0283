//! The checks of what keeps a container engine on this machine from passing on its GPUs.

use itertools::Itertools;

use crate::checks::{Severity, Step};
use crate::machine::host::{CdiSpec, Host};

checks! {
    /// A problem that stops every container with a GPU gets `severity`.
    pub fn check(host: &Host, severity: Severity) {
        unreadable_files,
        conflicting_cdi_specs,
        stale_cdi_spec,
        toolkit_skips_cgroups,
    }
}

/// Returns the CDI specs that could be read, from the lowest priority to the highest.
fn readable_specs(host: &Host) -> Vec<CdiSpec> {
    // An older snapshot knows a spec only by its nodes.
    let from_nodes =
        host.cdi.iter().map(|it| CdiSpec { path: it.spec.clone(), ..CdiSpec::default() });
    let specs = host.cdi_specs.iter().cloned().chain(from_nodes);
    specs.unique_by(|spec| spec.path.clone()).filter(|spec| spec.error.is_none()).collect()
}

/// Returns `None` for a spec of another device kind, which the command would make a duplicate.
fn regenerate(spec: &CdiSpec) -> Option<Step> {
    let command = ["nvidia-ctk", "cdi", "generate", &format!("--output={}", spec.path)];
    let has_only_gpus = spec.devices.iter().all(|name| name.starts_with("nvidia.com/gpu="));
    has_only_gpus.then(|| Step::run_as_root(command))
}

/// Renames a spec, since engines read only `.yaml` and `.json` files.
fn disable(spec: &CdiSpec) -> Step {
    Step::run_as_root(["mv", &spec.path, &format!("{}.disabled", spec.path)])
}
