//! A policy's `entries`. Faults that no entry point reaches are warnings, so a misspelt one would
//! let the gate pass.

use toml::Spanned;

use crate::cli::commands::env::module_name;
use crate::cli::policy::Policy;
use crate::error::Result;
use crate::report::Report;

pub(super) fn all_in(policy: &Policy) -> Result<Vec<String>> {
    let parse = |entry: &Spanned<String>| {
        module_name(entry.get_ref())
            .map_err(|_| policy.error(entry, format!("`{entry}` is not a module's name")))
    };
    policy.document.entries.iter().map(parse).collect()
}

/// Each entry point has to be in one of the subjects that `parts` report on.
pub(super) fn refuse_unknown(policy: &Policy, parts: &[Report]) -> Result<()> {
    let is_unknown = |entry: &&Spanned<String>| {
        !parts.iter().any(|part| part.entry_modules.contains(entry.get_ref().trim()))
    };
    policy.document.entries.iter().find(is_unknown).map_or(Ok(()), |entry| {
        let reason =
            format!("nothing that was checked has the module {entry}, which `entries` names");
        Err(policy.error(entry, reason))
    })
}
