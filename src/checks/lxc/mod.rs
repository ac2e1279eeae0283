//! The checks of a container's GPU passthrough against its host, which `stackcheck lxc` runs.
//!
//! Each finding carries the edits that fix it, so that the report and `--write` cannot disagree.

mod client;
mod fixes;
mod hook_fails;
pub mod incomplete_host;
pub mod not_checked;
mod passthrough;
pub mod restart_needed;

use std::ffi::OsString;

use itertools::Itertools;

pub use self::passthrough::{Passthrough, Start};
use crate::checks::host::cuda_init::{gpu_not_bound, module_not_loaded};
use crate::checks::host::shared::ConfigPath;
use crate::checks::{Finding, Findings, Fix, Step};
use crate::machine::lxc::{ConfigEdit, HookEffect};
use crate::source::paths;

checks! {
    /// Runs the checks that apply to every container.
    fn check_config(passthrough: &Passthrough) {
        assumptions,
        syntax,
        broken_include,
        gpu_device_gone,
    }
}

checks! {
    /// Runs the checks for a container that asks for a GPU, on a host whose driver works.
    fn check_gpu_access(passthrough: &Passthrough) {
        hook_gpu_gone,
        mounted_gpu_gone,
        gpu_on_other_node,
        wrong_device_options,
        uvm_not_loaded,
        host_node_unusable,
        mount_missing,
        device_blocked,
        stale_rule,
        major_hard_coded,
    }
}

/// Runs every check of one container. `write_command` is the command that applies the edits.
pub fn check(passthrough: &Passthrough, write_command: &[OsString]) -> Findings {
    let config = passthrough.config;
    let mut findings = check_config(passthrough);
    if passthrough.wants_gpu() {
        let fatal = no_driver(passthrough).or_else(|| hook_fails::check(passthrough));
        findings.add(fatal.map_or_else(|| check_gpu_access(passthrough), Findings::of));
    }
    let apply_edits = apply_edits(passthrough, &edits(&findings), write_command);
    let mut all = Findings::of(not_checked::missing_profiles(passthrough));
    let is_partial = !all.found.is_empty();
    all.add(findings.map(|finding| if is_partial { finding.likely() } else { finding }));
    all.map(|mut finding| {
        if !finding.config_edits.is_empty() {
            finding.fixes.insert(0, apply_edits.clone());
        }
        if let Some(client) = passthrough.client() {
            finding.fixes.iter_mut().for_each(|fix| client.explain_placeholder(fix));
        }
        finding.evidence(ConfigPath { config: paths::text(&config.path) })
    })
}

/// Returns the edits that fix the findings, each once.
pub fn edits(findings: &Findings) -> Vec<ConfigEdit> {
    findings.found.iter().flat_map(|finding| &finding.config_edits).unique().cloned().collect()
}

/// Returns why the host has no working driver. Against such a host, every line would look stale.
fn no_driver(passthrough: &Passthrough) -> Option<Finding> {
    let host = passthrough.host;
    let finding = module_not_loaded::check(host).or_else(|| gpu_not_bound::check(host))?;
    Some(passthrough.likely_if_a_hook_can(HookEffect::PrepareHost, finding))
}

fn apply_edits(passthrough: &Passthrough, edits: &[ConfigEdit], write_command: &[OsString]) -> Fix {
    let (summary, write) = match passthrough.client() {
        Some(client) => {
            let text = String::from_utf8_lossy(&passthrough.config.apply_edits(edits)).into_owned();
            ("fix raw.lxc, then restart the container", client.set_raw_lxc(&text))
        }
        None => {
            let summary = "fix the file (--fix shows how), then stop and start the container";
            (summary, Step::run_as_root(write_command))
        }
    };
    fixes::then_restart(passthrough.config, summary, [write])
}
