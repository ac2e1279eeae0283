//! The report for a terminal or a CI log. It reads the same without colour.

use std::fmt::{self, Display, Formatter};

use anstyle::{AnsiColor, Style};
use itertools::Itertools;

use super::plan::{self, Part};
use super::summary;
use crate::checks::{Fix, Severity, Skipped};
use crate::fix::Plan;
use crate::report::{Entry, Report, Section, Table};
use crate::text::printable;

const BOLD: Style = Style::new().bold();
const COMMAND: Style = AnsiColor::Green.on_default();

pub(super) struct Text<'a> {
    pub report: &'a Report,
    pub verbose: bool,
}

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { report, verbose } = *self;
        let title = match report.command {
            "env" => Some("Environment"),
            "lock" => Some("Lock"),
            "fix" => Some("Stack"),
            "program" => Some("Program"),
            "process" => Some("Process"),
            _ => None,
        };
        if let Some(title) = title {
            writeln!(f, "{BOLD}{title}{BOLD:#} {}", printable(&report.subject))?;
            summary::scope(report).iter().try_for_each(|it| writeln!(f, "  {}", printable(it)))?;
            writeln!(f)?;
        }
        for table in summary::overview(report).iter().chain(&summary::scopes_of_parts(report)) {
            write_table(f, table)?;
        }
        for section in &report.sections {
            match section {
                Section::Table(table) if table.verbose_only && !verbose => {}
                Section::Table(table) => write_table(f, table)?,
                Section::Text(text) => {
                    for line in text.lines() {
                        writeln!(f, "{}", line.split('\t').map(printable).format("\t"))?;
                    }
                    writeln!(f)?;
                }
            }
        }
        for entry in summary::shown(report, verbose) {
            write_finding(f, &entry, plan::own_fixes(entry.finding, report), verbose)?;
        }
        write_skipped(f, &report.skipped, verbose)?;
        report.plan.iter().try_for_each(|plan| PlanText { plan, verbose }.fmt(f))?;
        if report.plan.as_ref().is_some_and(|it| it.applied.is_none() && !it.commands.is_empty()) {
            writeln!(f, "Nothing was changed. `--apply` runs the steps that change packages.\n")?;
        }
        if !report.is_verdict {
            return Ok(());
        }
        let hides_notes = !verbose
            && report.entries().iter().any(|entry| entry.finding.severity == Severity::Note);
        let hint = if hides_notes { " (--verbose shows notes)" } else { "" };
        writeln!(f, "{BOLD}{}{BOLD:#}{hint}", summary::verdict(report))
    }
}

#[derive(Debug)]
pub struct PlanText<'a> {
    pub plan: &'a Plan,
    pub verbose: bool,
}

impl Display for PlanText<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        plan::parts(self.plan, self.verbose).into_iter().try_for_each(|part| match part {
            Part::Heading(text) => writeln!(f, "{BOLD}{}{BOLD:#}\n", printable(&text)),
            Part::Table(table) => write_table(f, &table),
            Part::Commands(lines) => write_indented(
                f,
                lines.iter().map(|it| format!("{COMMAND}{}{COMMAND:#}", printable(it))),
            ),
            Part::Diff(diff) => {
                write_indented(f, diff.lines().map(|it| printable(it).into_owned()))
            }
            Part::Lines(lines) => write_indented(
                f,
                lines.iter().map(|(label, text)| format!("{label}: {}", printable(text))),
            ),
            Part::Fixes(fixes) => write_fixes(f, fixes),
        })
    }
}

fn write_indented(f: &mut Formatter, lines: impl IntoIterator<Item = String>) -> fmt::Result {
    let text = lines.into_iter().join("\n  ");
    if text.is_empty() { Ok(()) } else { writeln!(f, "  {text}\n") }
}

/// What every such run leaves out takes one line, so that the rest stands out.
fn write_skipped(f: &mut Formatter, skipped: &[Skipped], verbose: bool) -> fmt::Result {
    if skipped.is_empty() {
        return Ok(());
    }
    let (brief, full): (Vec<_>, Vec<_>) =
        skipped.iter().partition(|skipped| skipped.is_routine && !verbose);
    let names = brief.iter().map(|skipped| skipped.check.to_string()).unique().join(", ");
    match names.is_empty() {
        true => writeln!(f, "{BOLD}Not checked{BOLD:#}")?,
        false => writeln!(f, "{BOLD}Not checked{BOLD:#}: {names} (--verbose says why)")?,
    }
    for Skipped { check, reason, .. } in full {
        writeln!(f, "  {check}: {}", printable(reason))?;
    }
    writeln!(f)
}

fn write_table(f: &mut Formatter, table: &Table) -> fmt::Result {
    let cells = |row: &[String]| row.iter().map(|cell| printable(cell).into_owned()).collect_vec();
    let mut layout = comfy_table::Table::new();
    layout.load_style(comfy_table::presets::NOTHING).set_header(cells(&table.header));
    layout.add_rows(table.rows.iter().map(|row| cells(row)));
    layout.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    for (index, line) in layout.lines().enumerate() {
        let style = if index == 0 { BOLD } else { Style::new() };
        writeln!(f, "{style}{}{style:#}", line.trim_end())?;
    }
    writeln!(f)
}

fn write_finding(f: &mut Formatter, entry: &Entry, fixes: &[Fix], verbose: bool) -> fmt::Result {
    let finding = entry.finding;
    let colour = match (&finding.waiver, finding.severity) {
        (Some(_), _) => AnsiColor::Cyan,
        (None, Severity::Error) => AnsiColor::Red,
        (None, Severity::Warning) => AnsiColor::Yellow,
        (None, Severity::Note) => AnsiColor::Blue,
    };
    let style = colour.on_default().bold();
    let (label, doubt) = (summary::label(finding), summary::doubt(finding));
    let message = printable(&finding.message);
    writeln!(f, "{style}{label}[{}]{style:#}: {BOLD}{message}{BOLD:#}{doubt}", finding.code)?;
    if let Some(scope) = entry.scope() {
        writeln!(f, "  --> {}", printable(&scope))?;
    }
    if let Some(place) = &finding.location
        && let Some(line) = place.line
    {
        writeln!(f, "  --> {}:{line}", printable(&place.path))?;
    }
    writeln!(f)?;

    write_indented(f, summary::detail_lines(finding, verbose))?;
    if let Some(reason) = &finding.waiver {
        return writeln!(f, "  waived: {}\n", printable(reason));
    }
    write_fixes(f, fixes)
}

fn write_fixes(f: &mut Formatter, fixes: &[Fix]) -> fmt::Result {
    for (index, fix) in fixes.iter().enumerate() {
        let label = summary::fix_label(index);
        writeln!(f, "  {BOLD}{label}{BOLD:#} {}", printable(&fix.summary))?;
        for command in &fix.commands {
            writeln!(f, "       {COMMAND}{}{COMMAND:#}", printable(command))?;
        }
    }
    if fixes.is_empty() { Ok(()) } else { writeln!(f) }
}
