//! Holds a container's GPU passthrough against its host. Each fault comes with the edits that fix
//! it, so the report and `--write` cannot disagree.

mod client;
mod evidence;
mod flaws;
mod gpus;
mod instance;
mod mounts;
mod nvidia_hook;
mod passthrough;
mod rules;
mod stale;

use std::ffi::OsString;

use itertools::Itertools;

pub use self::passthrough::restart;
use self::passthrough::{Defect, Passthrough};
use super::evidence::Evidence;
use super::{absent, driver};
use crate::checks::{Check, Finding, Fix, Step};
use crate::machine::host::Host;
use crate::machine::lxc::incus::Expansion;
use crate::machine::lxc::{Config, Edit, Power};
use crate::source::paths;
use crate::text::list;

/// What is wrong with one configuration, and the edits that fix it.
#[derive(Debug)]
pub struct Audit {
    /// Such as `Proxmox, privileged, 8 GPUs`.
    pub summary: String,
    pub findings: Vec<Finding>,
    pub edits: Vec<Edit>,
    /// What could not be checked, and why.
    pub omissions: Vec<(Check, String)>,
}

/// `write` is the command that applies the edits.
pub fn audit(config: &Config, host: &Host, numa_node: Option<u32>, write: &[OsString]) -> Audit {
    let passthrough = Passthrough::new(config, host, numa_node);
    let faults = faults(&passthrough);
    let edits = faults.iter().flat_map(|fault| fault.edits.clone()).unique().collect_vec();
    let (summary, fix) = match passthrough.client() {
        Some(client) => {
            let text = String::from_utf8_lossy(&config.edited(&edits)).into_owned();
            ("fix raw.lxc, then restart the container", client.set_raw_lxc(&text))
        }
        None => (
            "fix the file (--fix shows how), then stop and start the container",
            Step::run_as_root(write),
        ),
    };
    let fix = Fix::new(summary, [fix].into_iter().chain(restart(config)));
    let in_part = instance::unknown_profiles(&passthrough);
    let is_partial = in_part.is_some();
    let findings = faults.into_iter().map(|Defect { mut finding, edits }| {
        if !edits.is_empty() {
            finding.fixes.insert(0, fix.clone());
        }
        if is_partial { finding.likely() } else { finding }
    });
    let name = |mut finding: Finding| {
        if let Some(client) = passthrough.client() {
            finding.fixes.iter_mut().for_each(|fix| client.explain_placeholder(fix));
        }
        finding.evidence(Evidence::Config { config: paths::text(&config.path) })
    };
    Audit {
        summary: passthrough.summary(),
        findings: in_part.into_iter().chain(findings).map(name).collect(),
        edits,
        omissions: omissions(&passthrough),
    }
}

fn omissions(passthrough: &Passthrough) -> Vec<(Check, String)> {
    let unresolved = passthrough.unresolved_gpus().into_iter();
    let unresolved = unresolved.map(|name| {
        (Check::GpuCount, format!("the host's files do not tell whether {name} exists"))
    });
    let presumed = passthrough.client().filter(|it| it.0.expansion == Expansion::Presumed).map(|it| {
        let profiles = list(&it.0.profiles);
        (Check::Files, format!("profiles ({profiles}) count only if the file was printed with --expanded, which it does not say"))
    });
    unresolved.chain(presumed).collect()
}

fn faults(passthrough: &Passthrough) -> Vec<Defect> {
    let host = passthrough.host;
    let mut faults = flaws::check(passthrough);
    faults.extend(instance::gpus_gone(passthrough).into_iter().map(Defect::from));
    if !passthrough.wants_gpu() {
        return faults;
    }
    // Against a host without its driver, every line would look stale.
    let no_gpu = || driver::holds_no_gpu(host).filter(|_| !host.pci.cards.is_empty());
    if let Some(finding) = absent::not_loaded(host).or_else(no_gpu) {
        faults.push(passthrough.unless_a_hook(Power::PrepareHost, finding).into());
        return faults;
    }
    if let Some(finding) = nvidia_hook::failure(passthrough) {
        faults.push(finding.into());
        return faults;
    }
    faults.extend(nvidia_hook::unknown_gpus(passthrough).map(Defect::from));
    faults.extend(gpus::check(passthrough));
    faults.extend(instance::nodes(passthrough).into_iter().map(Defect::from));
    faults.extend(mounts::check(passthrough));
    faults.extend(rules::check(passthrough));
    faults
}
