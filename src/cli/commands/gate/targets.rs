//! The machines that a policy lists.

use crate::cli::commands::machine::host;
use crate::cli::commands::target::{DescribedMachine, TargetOptions};
use crate::cli::policy::{Policy, TargetEntry};
use crate::error::{Error, Result};
use crate::machine::host::Probing;
use crate::python::inspect::Inspector;
use crate::source::System;

/// The name of the one target of a policy that lists none.
const FILES_ALONE: &str = "no-host";

/// One of the policy's targets.
#[derive(Debug)]
pub struct NamedTarget {
    pub name: String,
    pub machine: DescribedMachine,
    /// Whether it is the machine on which this runs.
    pub is_host: bool,
}

pub fn all_in(policy: &Policy) -> Result<Vec<NamedTarget>> {
    let resolve = |name: &str, entry: &TargetEntry| {
        let mut machine = TargetOptions::in_policy(policy, entry).resolve()?;
        if entry.host {
            let host = host::collect(&Inspector::new(System::open(None)?), &Probing::default());
            machine = DescribedMachine {
                expect_gpus: machine.expect_gpus,
                ..DescribedMachine::of(&host, name)
            };
        }
        Ok(NamedTarget { name: name.to_owned(), machine, is_host: entry.host })
    };
    if policy.document.targets.is_empty() {
        return Ok(vec![resolve(FILES_ALONE, &TargetEntry::default())?]);
    }
    let targets = policy.document.targets.iter();
    targets
        .map(|(name, entry)| {
            resolve(name, entry.get_ref()).map_err(|cause: Error| policy.error(entry, cause))
        })
        .collect()
}
