//! Resolves the target machines that a policy lists.

use crate::cli::commands::machine::host;
use crate::cli::commands::target::{DescribedMachine, TargetOptions};
use crate::cli::policy::{Policy, TargetEntry};
use crate::error::{Error, Result};
use crate::machine::host::ProbeOptions;
use crate::python::inspect::Inspector;
use crate::source::System;

/// The name of the implicit target of a policy that lists no targets.
const DEFAULT_TARGET: &str = "no-host";

#[derive(Debug)]
pub struct NamedTarget {
    pub name: String,
    pub machine: DescribedMachine,
    /// Whether the target is the machine on which `gate` runs.
    pub is_host: bool,
}

pub fn resolve_all(policy: &Policy) -> Result<Vec<NamedTarget>> {
    let resolve = |name: &str, entry: &TargetEntry| {
        let mut machine = TargetOptions::from_policy(policy, entry).resolve()?;
        if entry.host {
            let inspector = Inspector::new(System::open(None)?);
            let host = host::collect(&inspector, &ProbeOptions::default());
            let expect_gpus = machine.expect_gpus;
            machine = DescribedMachine { expect_gpus, ..DescribedMachine::from_host(&host, name) };
        }
        Ok(NamedTarget { name: name.to_owned(), machine, is_host: entry.host })
    };
    if policy.document.targets.is_empty() {
        return Ok(vec![resolve(DEFAULT_TARGET, &TargetEntry::default())?]);
    }
    let targets = policy.document.targets.iter().map(|(name, entry)| {
        resolve(name, entry.get_ref()).map_err(|cause: Error| policy.error(entry, cause))
    });
    targets.collect()
}
