//! Each of a policy's subjects, checked against each of its targets.

use std::path::PathBuf;

use itertools::Itertools;

use super::subject::Subject;
use super::targets::NamedTarget;
use super::{entries, required, targets};
use crate::cli::policy::{self, Policy};
use crate::error::{Error, Result};
use crate::packaging::Indexes;
use crate::python::torch::releases::Releases;
use crate::report::wording::Interface;
use crate::report::{Audience, Ignore, Report, Waivers};
use crate::source::paths;
use crate::stack::survey::SurveyOptions;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The policy [default: the nearest stackcheck.toml, or pyproject.toml with [tool.stackcheck]]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Accept the findings of this code, or only this package's. They are still shown
    #[arg(long, value_name = "CODE[:PACKAGE]", value_delimiter = ',')]
    pub ignore: Vec<Ignore>,
    #[command(flatten)]
    pub indexes: Indexes,
}

pub fn run(options: &Options) -> Result<Report> {
    let policy = Policy::find(options.policy.as_deref())?.ok_or_else(|| {
        let name = policy::FILE_NAME;
        Error::usage(format!("no {name} was found; `stackcheck gate --init` writes one"))
    })?;
    let document = &policy.document;
    let subjects = Subject::all_in(&policy)?;
    let targets = targets::all_in(&policy)?;
    let indexes = document.matrix.iter().map(|path| policy.resolve(path)).collect_vec();
    let survey_options = SurveyOptions {
        releases: Releases::with_user_indexes(&indexes)?.into(),
        entry_modules: entries::all_in(&policy)?,
        ..SurveyOptions::default()
    };

    let waivers = Waivers::new(Some(&policy), &options.ignore);
    let mut parts = Vec::new();
    for subject in &subjects {
        // One at a time, so that only one image takes up temporary space.
        let open = |target: &NamedTarget| {
            subject.open(&policy, &target.machine.indexes_for_it(&options.indexes))
        };
        let mut stack = open(&targets[0])?;
        for (number, target) in targets.iter().enumerate() {
            if number > 0 && stack.depends_on_driver() {
                stack = open(target)?;
            }
            let audience = Audience {
                waivers: waivers.on_target(&[&target.name]),
                interface: Interface::Policy,
            };
            let mut part = stack.check(target, &survey_options, &audience)?;
            part.subject = subject.name();
            part.target = Some(target.name.clone());
            part.anchor = Some(subject.anchor.clone());
            for mut finding in required::not_made(&policy, subject, target, &part.skipped) {
                audience.waivers.apply(&mut finding);
                part.add(finding);
            }
            parts.push(part);
        }
    }
    if subjects.iter().any(Subject::has_entry_points) {
        entries::refuse_unknown(&policy, &parts)?;
    }
    let mut report = Report::new("gate", paths::text(&policy.path));
    report.fail_on =
        document.fail_on.as_ref().map_or(report.fail_on, |severity| *severity.get_ref());
    report.set_parts(parts);
    waivers.account(true, &mut report);
    Ok(report)
}
