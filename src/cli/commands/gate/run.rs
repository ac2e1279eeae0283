//! Checks each of a policy's inputs against each of its targets.

use std::path::PathBuf;

use itertools::Itertools;

use super::entries;
use super::input::Input;
use super::targets::{self, NamedTarget};
use crate::checks::input::check_skipped;
use crate::cli::policy::{self, Policy};
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::packaging::IndexArgs;
use crate::python::torch::releases::Releases;
use crate::report::{Report, ReportOptions, Reporter, WaiverPattern, Waivers};
use crate::source::paths;
use crate::stack::survey::SurveyOptions;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The policy [default: the nearest stackcheck.toml, or pyproject.toml with [tool.stackcheck]]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Accept the findings of this code, or only this package's. They are still shown
    #[arg(long, value_name = "CODE[:PACKAGE]", value_delimiter = ',')]
    pub ignore: Vec<WaiverPattern>,
    #[command(flatten)]
    pub indexes: IndexArgs,
}

pub fn run(options: &Options) -> Result<Report> {
    let policy = Policy::find(options.policy.as_deref())?.ok_or_else(|| {
        let name = policy::FILE_NAME;
        Error::usage(format!("no {name} was found; `stackcheck gate --init` writes one"))
    })?;
    let document = &policy.document;
    let inputs = Input::from_policy(&policy)?;
    let targets = targets::resolve_all(&policy)?;
    let indexes = document.matrix.iter().map(|path| policy.resolve(path)).collect_vec();
    let survey_options = SurveyOptions {
        releases: Releases::with_user_indexes(&indexes)?.into(),
        entries: entries::parse_all(&policy)?,
        ..SurveyOptions::default()
    };

    let waivers = Waivers::new(policy.waivers(), &options.ignore);
    let mut parts = Vec::new();
    for input in &inputs {
        // Inputs are opened one at a time, so that only one image takes up temporary space.
        let open = |target: &NamedTarget| {
            input.open(&policy, &target.machine.index_args(&options.indexes))
        };
        let mut stack = open(&targets[0])?;
        for (index, target) in targets.iter().enumerate() {
            if index > 0 && stack.depends_on_driver() {
                stack = open(target)?;
            }
            let audience =
                ReportOptions { waivers: waivers.for_target(&[&target.name]), uses_policy: true };
            let mut part = stack.check(target, &survey_options, &audience)?;
            part.subject = input.name();
            part.target = Some(target.name.clone());
            part.subject_location = Some(input.location.clone());
            let (machine, expects_gpus) =
                (&target.machine.target, target.machine.expect_gpus.is_some());
            let required = document.require.iter().filter(|it| input.supports(*it.get_ref()));
            let not_run = required.filter_map(|entry| {
                let (check, location) = (*entry.get_ref(), policy.location(entry));
                check_skipped::check(check, location, part.skipped(), machine, expects_gpus)
            });
            part.add(not_run.collect_vec(), Reporter::new(&Shell::default()).options(&audience));
            parts.push(part);
        }
    }
    if inputs.iter().any(Input::supports_entry_modules) {
        entries::require_all_found(&policy, &parts)?;
    }
    let mut report = Report::new("gate", paths::text(&policy.path));
    report.fail_on = document.fail_on.as_ref().map_or(report.fail_on, |it| *it.get_ref());
    report.set_parts(parts);
    report.add(waivers.check(true), Reporter::new(&Shell::default()));
    Ok(report)
}
