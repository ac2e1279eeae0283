//! The options that waive findings: `--ignore`, `--policy` and `--no-policy`.

use std::path::PathBuf;

use super::target::TargetOptions;
use crate::cli::policy::{Policy, TargetEntry};
use crate::error::Result;
use crate::fix::shell::Shell;
use crate::report::{Report, ReportOptions, Reporter, WaiverPattern, Waivers};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Waivers")]
pub struct WaiverArgs {
    /// Accept the findings of this code, or only this package's. They are still shown
    #[arg(long, value_name = "CODE[:PACKAGE]", value_delimiter = ',')]
    pub ignore: Vec<WaiverPattern>,
    /// The policy whose waivers apply, and for `fix` its targets and entries
    /// [default: the nearest stackcheck.toml or pyproject.toml]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Apply no policy's waivers
    #[arg(long, conflicts_with = "policy")]
    pub no_policy: bool,
}

impl WaiverArgs {
    /// Runs `check` with the waivers for `target`, or for this machine if `target` is `None`. The
    /// policy is read first, so that a mistake in it is reported without a wait.
    pub fn apply(
        &self,
        target: Option<&TargetOptions>,
        check: impl FnOnce(&ReportOptions) -> Result<Report>,
    ) -> Result<Report> {
        let policy = self.find_policy()?;
        self.with_waivers(policy.as_ref(), |waivers| {
            check(&audience(waivers, policy.as_ref(), target))
        })
    }

    pub fn find_policy(&self) -> Result<Option<Policy>> {
        if self.no_policy { Ok(None) } else { Policy::find(self.policy.as_deref()) }
    }

    /// Runs `check` with the waivers for all targets, and then reports those that have no effect.
    pub fn with_waivers(
        &self,
        policy: Option<&Policy>,
        check: impl FnOnce(&Waivers) -> Result<Report>,
    ) -> Result<Report> {
        let waivers =
            Waivers::new(policy.into_iter().flat_map(Policy::waivers).collect(), &self.ignore);
        let mut report = check(&waivers)?;
        report.add(waivers.check(false), Reporter::new(&Shell::default()));
        Ok(report)
    }
}

/// Selects the waivers for `target`, or for this machine if `target` is `None`.
pub fn audience(
    waivers: &Waivers,
    policy: Option<&Policy>,
    target: Option<&TargetOptions>,
) -> ReportOptions {
    let names: Vec<_> = policy.iter().flat_map(|it| matching_targets(it, target)).collect();
    ReportOptions { waivers: waivers.for_target(&names), ..ReportOptions::default() }
}

/// Returns the names of the policy's targets that describe the same machine as `target`.
fn matching_targets<'a>(policy: &'a Policy, target: Option<&TargetOptions>) -> Vec<&'a str> {
    let is_same = |entry: &TargetEntry| match target {
        Some(it) => !entry.host && TargetOptions::from_policy(policy, entry).is_same_machine(it),
        None => entry.host,
    };
    let targets = policy.document.targets.iter().filter(|(_, entry)| is_same(entry.get_ref()));
    targets.map(|(name, _)| name.as_str()).collect()
}
