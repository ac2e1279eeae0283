//! The options with which `env` and `image` accept findings.

use std::path::PathBuf;

use super::target::TargetOptions;
use crate::cli::policy::{Policy, TargetEntry};
use crate::error::Result;
use crate::report::{Audience, Ignore, Report, Waivers};

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Waivers")]
pub struct Waiving {
    /// Accept the findings of this code, or only this package's. They are still shown
    #[arg(long, value_name = "CODE[:PACKAGE]", value_delimiter = ',')]
    pub ignore: Vec<Ignore>,
    /// The policy whose waivers apply [default: the nearest stackcheck.toml or pyproject.toml]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Apply no policy's waivers
    #[arg(long, conflicts_with = "policy")]
    pub no_policy: bool,
}

impl Waiving {
    /// Makes a check for a reader who has these waivers. The policy is read first, so that a mistake
    /// in it costs no wait. `target` is the machine that is judged against, unless it is this one.
    pub fn around(
        &self,
        target: Option<&TargetOptions>,
        check: impl FnOnce(&Audience) -> Result<Report>,
    ) -> Result<Report> {
        let policy = if self.no_policy { None } else { Policy::find(self.policy.as_deref())? };
        let names = policy.as_ref().map(|policy| names_of(target, policy)).unwrap_or_default();
        let waivers = Waivers::new(policy.as_ref(), &self.ignore);
        let mut report =
            check(&Audience { waivers: waivers.on_target(&names), ..Audience::default() })?;
        waivers.account(false, &mut report);
        Ok(report)
    }
}

/// The policy's targets that describe the same machine.
fn names_of<'a>(target: Option<&TargetOptions>, policy: &'a Policy) -> Vec<&'a str> {
    let is_same = |entry: &TargetEntry| match target {
        Some(target) => {
            !entry.host && TargetOptions::in_policy(policy, entry).is_same_machine(target)
        }
        None => entry.host,
    };
    let targets = policy.document.targets.iter().filter(|(_, entry)| is_same(entry.get_ref()));
    targets.map(|(name, _)| name.as_str()).collect()
}
