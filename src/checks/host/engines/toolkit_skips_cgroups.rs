//! `toolkit-skips-cgroups`: the container toolkit has `no-cgroups` on, and Docker runs as root.

use crate::checks::host::shared::ConfigPath;
use crate::checks::{Code, Finding, Fix, Severity, Step};
use crate::machine::host::{ContainerToolkit, Host};

pub fn check(host: &Host, severity: Severity) -> Option<Finding> {
    let toolkit = host.container_toolkit.as_ref()?;
    // Only the hook behind `--gpus` reads the setting, and CDI does without that hook.
    let uses_hook = toolkit.mode.as_deref().is_none_or(|mode| !mode.contains("cdi"));
    let message =
        "with `no-cgroups = true`, Docker's containers get the GPUs' nodes and may not open them";
    let effect = "under --gpus, nvidia-smi says `Failed to initialize NVML: Unknown Error`";
    let setting = "nvidia-container-cli.no-cgroups=false";
    let turn_off = Step::run_as_root(["nvidia-ctk", "config", "--in-place", "--set", setting]);
    let cdi = ["docker", "run", "--rm", "--device", "nvidia.com/gpu=all", "ubuntu", "nvidia-smi"];
    let use_cdi = "if a rootless engine needs it, give Docker its GPUs through CDI";
    (toolkit.no_cgroups && toolkit.has_rootful_docker && uses_hook).then(|| {
        Finding::new(severity, Code::ToolkitSkipsCgroups, message)
            .likely()
            .at(ContainerToolkit::CONFIG.as_ref(), None)
            .detail("why", "the setting is for rootless engines, and this Docker runs as root")
            .detail("so", effect)
            .evidence(ConfigPath { config: ContainerToolkit::CONFIG.into() })
            .fix(Fix::new("turn it off, then create the containers again", [turn_off]))
            .fix(Fix::new(use_cdi, [Step::run(cdi)]))
    })
}
