//! Parses `CUDA_VISIBLE_DEVICES` as the driver does: the list ends at its first invalid entry.

use itertools::Itertools;
use serde::Serialize;

use crate::checks::host::fixes;
use crate::checks::{Finding, Fix, Step};
use crate::machine::host::Host;
use crate::text::count;

pub const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

pub struct VisibleDevices<'a> {
    value: &'a str,
    pub valid: Vec<&'a str>,
    pub first_invalid: Option<&'a str>,
    /// The number of GPUs to choose from, if it is known.
    available: Option<usize>,
}

#[derive(Serialize)]
struct Evidence<'a> {
    value: &'a str,
}

impl<'a> VisibleDevices<'a> {
    /// Returns `None` if the variable is not set.
    pub fn parse(host: &'a Host) -> Option<Self> {
        let value = host.variable(VARIABLE)?;
        let from_nvml = host.nvml().map_or(0, |nvml| nvml.devices.len());
        let available = [from_nvml, host.reachable_cards().count()].into_iter().find(|it| *it > 0);
        let is_valid = |entry: &&str| {
            if entry.starts_with("GPU-") {
                let mut uuids = host.pci.bound().map(|card| card.uuid.as_ref()).peekable();
                return uuids.peek().is_none()
                    || uuids.any(|uuid| uuid.is_none_or(|uuid| uuid.starts_with(entry)));
            }
            // The driver ignores whatever follows the digits.
            let digits = entry.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
            let is_in_range = |index: usize| available.is_none_or(|available| index < available);
            entry.starts_with("MIG-") || digits.parse().is_ok_and(is_in_range)
        };
        let mut entries = value.split(',').map(str::trim).peekable();
        let valid = entries.peeking_take_while(is_valid).collect();
        Some(Self { value, valid, first_invalid: entries.next(), available })
    }

    /// Adds the variable's value, and the fix, to a finding about it.
    pub fn explain(&self, host: &Host, finding: Finding) -> Finding {
        let range = self.available.map(|it| format!("{}, numbered from 0", count(it, "GPU")));
        let finding = finding.detail("value", format!("{:?}", self.value)).details("here", range);
        finding.evidence(Evidence { value: self.value }).fix(show_all(host, 1))
    }
}

/// Unsets the variable, except in a Slurm job, where a process would then use other jobs' GPUs.
pub fn show_all(host: &Host, wanted_gpus: usize) -> Fix {
    if !host.context.in_slurm_job {
        Fix::new("show every GPU", [Step::SetVariable { name: VARIABLE.into(), value: None }])
    } else if host.context.slurm_gpus.is_some_and(|granted| granted >= wanted_gpus) {
        let summary = "remove the line that sets it from the job's script or profile; this command shows \
                       Slurm's own value";
        Fix::new(summary, [Step::run(["srun", "--overlap", "printenv", VARIABLE])])
    } else {
        fixes::ask_slurm(wanted_gpus)
    }
}
