//! Validates a policy's `entries`. Faults that no entry point reaches are only warnings, so a
//! misspelt entry point would let the gate pass.

use toml::Spanned;

use crate::cli::commands::args::parse_module_name;
use crate::cli::policy::Policy;
use crate::error::Result;
use crate::report::Report;

pub fn parse_all(policy: &Policy) -> Result<Vec<String>> {
    let parse = |entry: &Spanned<String>| {
        parse_module_name(entry.get_ref())
            .map_err(|_| policy.error(entry, format!("`{entry}` is not a module's name")))
    };
    policy.document.entries.iter().map(parse).collect()
}

/// Fails if an entry point is in none of the inputs that `parts` report on.
pub(super) fn require_all_found(policy: &Policy, parts: &[Report]) -> Result<()> {
    let is_unknown = |entry: &&Spanned<String>| {
        !parts.iter().any(|part| part.entries.contains(entry.get_ref().trim()))
    };
    policy.document.entries.iter().find(is_unknown).map_or(Ok(()), |entry| {
        let reason =
            format!("nothing that was checked has the module {entry}, which `entries` names");
        Err(policy.error(entry, reason))
    })
}
