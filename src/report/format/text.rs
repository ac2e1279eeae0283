//! Renders a report for a terminal or a CI log. No information depends on colour.

use std::fmt::{self, Display, Formatter};

use anstyle::{AnsiColor, Style};
use itertools::Itertools;

use super::plan::{self, Block};
use super::summary;
use crate::checks::{Fix, Severity, Skipped};
use crate::fix::Plan;
use crate::report::{Report, ReportEntry, ReportSection, Table};
use crate::text::printable;

const BOLD: Style = Style::new().bold();
const COMMAND: Style = AnsiColor::Green.on_default();

pub(super) fn write(f: &mut Formatter, report: &Report, verbose: bool) -> fmt::Result {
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
    summary::overview_tables(report).try_for_each(|table| write_table(f, &table))?;
    for section in &report.sections {
        match section {
            ReportSection::Table(table) if table.verbose_only && !verbose => {}
            ReportSection::Table(table) => write_table(f, table)?,
            ReportSection::Text(text) => {
                for line in text.lines() {
                    writeln!(f, "{}", line.split('\t').map(printable).format("\t"))?;
                }
                writeln!(f)?;
            }
        }
    }
    for entry in summary::visible_entries(report, verbose) {
        write_finding(f, &entry, plan::visible_fixes(entry.finding, report), verbose)?;
    }
    write_skipped(f, &report.skipped, verbose)?;
    report.plan.iter().try_for_each(|plan| PlanText { plan, verbose }.fmt(f))?;
    if report.plan.as_ref().is_some_and(|it| it.applied.is_none() && !it.commands.is_empty()) {
        writeln!(f, "Nothing was changed. `--apply` runs the steps that change packages.\n")?;
    }
    if !report.shows_verdict {
        return Ok(());
    }
    let is_note = |entry: &ReportEntry| entry.finding.severity == Severity::Note;
    let hides_notes = !verbose && report.entries().iter().any(is_note);
    let hint = if hides_notes { " (--verbose shows notes)" } else { "" };
    writeln!(f, "{BOLD}{}{BOLD:#}{hint}", summary::verdict(report))
}

#[derive(Debug)]
pub struct PlanText<'a> {
    pub plan: &'a Plan,
    pub verbose: bool,
}

impl Display for PlanText<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let command = |line: &String| format!("{COMMAND}{}{COMMAND:#}", printable(line));
        plan::blocks(self.plan, self.verbose).into_iter().try_for_each(|block| match block {
            Block::Heading(text) => writeln!(f, "{BOLD}{}{BOLD:#}\n", printable(&text)),
            Block::Table(table) => write_table(f, &table),
            Block::Commands(lines) => write_indented(f, lines.iter().map(command)),
            Block::Diff(diff) => write_indented(f, diff.lines().map(printable)),
            Block::Lines(lines) => write_indented(f, lines.iter().map(|line| printable(line))),
            Block::Fixes(fixes) => write_fixes(f, fixes),
        })
    }
}

fn write_indented(f: &mut Formatter, lines: impl IntoIterator<Item = impl Display>) -> fmt::Result {
    let text = lines.into_iter().join("\n  ");
    if text.is_empty() { Ok(()) } else { writeln!(f, "  {text}\n") }
}

/// Lists the skipped checks. Routine skips share one line, so that the others stand out.
fn write_skipped(f: &mut Formatter, skipped: &[Skipped], verbose: bool) -> fmt::Result {
    if skipped.is_empty() {
        return Ok(());
    }
    let (brief, full): (Vec<_>, Vec<_>) = skipped.iter().partition(|it| it.is_routine && !verbose);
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

fn write_finding(
    f: &mut Formatter,
    entry: &ReportEntry,
    fixes: &[Fix],
    verbose: bool,
) -> fmt::Result {
    let finding = entry.finding;
    let colour = match (&finding.waiver, finding.severity) {
        (Some(_), _) => AnsiColor::Cyan,
        (None, Severity::Error) => AnsiColor::Red,
        (None, Severity::Warning) => AnsiColor::Yellow,
        (None, Severity::Note) => AnsiColor::Blue,
    };
    let style = colour.on_default().bold();
    let (label, suffix) = (summary::severity_label(finding), summary::confidence_suffix(finding));
    let message = printable(&finding.message);
    writeln!(f, "{style}{label}[{}]{style:#}: {BOLD}{message}{BOLD:#}{suffix}", finding.code)?;
    if let Some(scope) = entry.scope() {
        writeln!(f, "  --> {}", printable(&scope))?;
    }
    if let Some(location) = &finding.location
        && let Some(line) = location.line
    {
        writeln!(f, "  --> {}:{line}", printable(&location.path))?;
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
