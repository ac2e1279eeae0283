//! `stackcheck explain`.

use std::io::Read;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::env::{self, Job};
use super::program::Programs;
use super::target::TargetOptions;
use crate::checks::{Finding, Severity};
use crate::error::{AtPath, Error, Result};
use crate::explain::{self, Explanation};
use crate::fix::shell::Shell;
use crate::matrix::Role;
use crate::python::inspect::Inspector;
use crate::python::torch::releases::Releases;
use crate::report::{Audience, Report, Section};
use crate::source::System;
use crate::stack::survey::SurveyOptions;
use crate::text::count;

const LOG_LIMIT: u64 = 64 << 20;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// A finding code, a CUDA or NVML code, a mangled symbol, an error's text, or `-` to read a log
    /// from standard input [default: list the finding codes]
    pub what: Option<String>,
    /// Check this environment or program, and say which of the possible causes holds there
    #[arg(long, value_name = "PATH", requires = "what")]
    pub env: Option<PathBuf>,
    /// With --env, check files alone
    #[arg(long, requires = "env")]
    pub no_host: bool,
    /// With --env, read everything from under this folder
    #[arg(long, value_name = "DIR", requires = "env")]
    pub root: Option<PathBuf>,
    /// A further index of torch builds, made by `stackcheck index`
    #[arg(long, value_name = "FILE")]
    pub matrix: Vec<PathBuf>,
    #[command(flatten)]
    pub target: TargetOptions,
}

pub fn run(options: &Options) -> Result<Report> {
    if options.env.is_none() && options.target.names_a_machine() {
        return Err(Error::usage("a target needs --env, to say what is judged against it"));
    }
    let releases = Releases::with_user_indexes(&options.matrix)?;
    let mut explanations = match options.what.as_deref() {
        None => explain::all_codes(),
        Some("-") => explain::log(&read_log()?, &releases),
        Some(what) => explain::term(what, &releases),
    };
    if explanations.is_empty() {
        return Err(Error::usage(
            "found no finding code, CUDA or NVML code, symbol or known error in that; \
             `stackcheck explain` lists the finding codes",
        ));
    }
    let mut report = Report::new("explain", options.what.clone().unwrap_or_default());
    let checked = options.env.as_deref().map(|path| check(path, options, releases)).transpose()?;
    let outcome = checked.map(|checked| take_confirming(checked, &mut explanations, &mut report));
    match options.what {
        None => report.table(explain::code_table()),
        Some(_) => {
            report.sections.extend(paragraphs(&explanations).chain(outcome).map(Section::Text))
        }
    }
    explanations.extend(explain::pages_for(&explanations));
    report.fact("explanations", explanations);
    report.is_verdict = false;
    Ok(report)
}

fn paragraphs(explanations: &[Explanation]) -> impl Iterator<Item = String> {
    let is_long = explanations.iter().any(|it| it.line > Some(1));
    explanations.iter().zip(0..).map(move |(explanation, position)| {
        let role = match explanation.role {
            Role::Harmless => Some("Harmless"),
            Role::Symptom => Some("A symptom"),
            Role::Cause => {
                is_long.then_some(if position == 0 { "The first cause" } else { "Also" })
            }
        };
        let line = explanation
            .line
            .filter(|_| is_long)
            .map(|line| format!(", on line {line}"))
            .unwrap_or_default();
        role.map_or_else(|| explanation.to_string(), |role| format!("{role}{line}: {explanation}"))
    })
}

/// No waiver applies: a finding that was accepted may still be the cause.
fn check(path: &Path, options: &Options, releases: Releases) -> Result<Report> {
    let inspector = Inspector::new(System::open(options.root.as_deref())?);
    let machine = options.target.resolve()?;
    let (survey_options, audience) = (
        SurveyOptions { releases: releases.into(), ..SurveyOptions::default() },
        Audience::default(),
    );
    let job = Job {
        machine: (options.no_host || options.target.names_a_machine()).then_some(&machine),
        expect_gpus: options.target.expect_gpus,
        ..Job::against(&machine, &survey_options, &audience)
    };
    match env::open(&inspector, Some(path)) {
        Ok(world) => {
            env::check(&world, &job, &Shell::for_environment(world.base(), world.installed()))
        }
        Err(error) => Programs::open(&inspector, path).map_err(|_| error)?.check(&job),
    }
}

/// Moves the findings that account for the log into `report`, and says what came of it.
fn take_confirming(
    checked: Report,
    explanations: &mut [Explanation],
    report: &mut Report,
) -> String {
    let Report { subject, findings, skipped, .. } = checked;
    let positions = explanations.iter_mut().flat_map(|it| it.hold_against(&findings)).collect_vec();
    let (confirming, others): (Vec<_>, Vec<_>) =
        findings.into_iter().enumerate().partition(|(position, _)| positions.contains(position));
    report.findings = confirming
        .into_iter()
        .map(|(_, finding)| Finding {
            severity: finding.severity.max(Severity::Warning),
            ..finding
        })
        .collect();
    let errors = others.iter().filter(|(_, it)| it.severity == Severity::Error).count();
    let more = match errors {
        0 => String::new(),
        _ => format!(" A full check shows {} about something else.", count(errors, "error")),
    };
    if report.findings.is_empty() {
        report.skipped = skipped;
        return format!("Nothing that was checked in {subject} accounts for this.{more}");
    }
    format!("In {subject}, what follows accounts for this.{more}")
}

fn read_log() -> Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin().take(LOG_LIMIT + 1).read_to_end(&mut bytes).at("standard input")?;
    if bytes.len() as u64 > LOG_LIMIT {
        return Err(Error::invalid(
            "standard input",
            format!("more than the limit of {} MiB; pass the end of the log", LOG_LIMIT >> 20),
        ));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
