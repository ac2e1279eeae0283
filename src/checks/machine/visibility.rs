//! `CUDA_VISIBLE_DEVICES`, read as the driver reads it: the list ends at its first invalid entry.

use itertools::Itertools;

use super::evidence::Evidence;
use super::remedies;
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::Host;
use crate::text::count;

pub(super) const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

struct Selection<'a> {
    valid: Vec<&'a str>,
    first_invalid: Option<&'a str>,
    /// How many GPUs there are to choose from, if that is known.
    available: Option<usize>,
}

impl<'a> Selection<'a> {
    fn of(host: &'a Host) -> Option<Self> {
        let from_nvml = host.nvml().map(|nvml| nvml.devices.len()).filter(|count| *count > 0);
        let available = from_nvml.or(Some(host.reachable_cards().count())).filter(|it| *it > 0);
        let is_valid = |entry: &&str| {
            if entry.starts_with("GPU-") {
                let mut uuids = host.pci.bound().map(|card| card.uuid.as_ref()).peekable();
                return uuids.peek().is_none()
                    || uuids.any(|uuid| uuid.is_none_or(|uuid| uuid.starts_with(entry)));
            }
            let in_range = |index| available.is_none_or(|available| index < available);
            entry.starts_with("MIG-") || index(entry).is_some_and(in_range)
        };
        let mut entries = host.variable(VARIABLE)?.split(',').map(str::trim).peekable();
        let valid = entries.peeking_take_while(is_valid).collect();
        Some(Self { valid, first_invalid: entries.next(), available })
    }

    fn describe(&self, finding: Finding, host: &Host) -> Finding {
        let value = host.variable(VARIABLE).unwrap_or_default();
        let range = self.available.map(|it| format!("{}, numbered from 0", count(it, "GPU")));
        let finding = finding.detail("value", format!("{value:?}")).details("here", range);
        finding.evidence(Evidence::VisibleDevices { value }).fix(show_all(host, 1))
    }
}

/// Whatever follows the digits is ignored.
fn index(entry: &str) -> Option<usize> {
    entry.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// How many GPUs the variable lets through, if it is set.
pub(super) fn selected(host: &Host) -> Option<usize> {
    Some(Selection::of(host)?.valid.len())
}

/// In a job the variable is Slurm's. Without it, a process would use other jobs' GPUs.
pub(super) fn show_all(host: &Host, wanted: usize) -> Fix {
    match host.setting.slurm_gpus {
        _ if !host.setting.in_slurm_job => {
            Fix::new("show every GPU", [Step::SetVariable { name: VARIABLE.into(), value: None }])
        }
        Some(given) if given >= wanted => Fix::new(
            "remove the line that sets it from the job's script or profile; this shows Slurm's own value",
            [Step::run(["srun", "--overlap", "printenv", VARIABLE])],
        ),
        _ => remedies::ask_slurm(wanted),
    }
}

pub(super) fn hides_all(host: &Host) -> Option<Finding> {
    let selection = Selection::of(host)?;
    let repeated = selection.valid.iter().duplicates().next();
    let fault = match (repeated, selection.first_invalid) {
        (Some(entry), _) => format!("names {entry} twice"),
        _ if !selection.valid.is_empty() => return None,
        (None, None | Some("")) => "is empty".into(),
        (None, Some(entry)) => format!("starts with `{entry}`, which is no GPU here"),
    };
    let message = format!("{VARIABLE} {fault}, so CUDA sees no GPU");
    Some(selection.describe(Finding::error(Code::VisibleDevices, message), host))
}

pub(super) fn drops_entries(host: &Host) -> Option<Finding> {
    let selection = Selection::of(host)?;
    // Ending the list with a comma or with -1 is a habit, not a mistake.
    let entry = selection.first_invalid.filter(|entry| !["", "-1"].contains(entry))?;
    let message = format!("{VARIABLE} is cut off at `{entry}`, which is no GPU here");
    Some(selection.describe(Finding::warning(Code::VisibleDevices, message), host))
}
