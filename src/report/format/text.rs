//! The report for a terminal or a CI log. It reads the same without colour.

use std::fmt::{self, Display, Formatter};

use anstyle::{AnsiColor, Style};
use itertools::Itertools;

use crate::report::words::{count, printable};
use crate::report::{Confidence, Finding, Layer, Report, Section, Severity, Table};

const BOLD: Style = Style::new().bold();
const COMMAND: Style = AnsiColor::Green.on_default();

pub(super) struct Text<'a> {
    pub report: &'a Report,
    pub verbose: bool,
}

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { report, verbose } = *self;
        if let Some(table) = layer_table(report) {
            write_table(f, &table)?;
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
        for finding in &report.findings {
            if verbose || finding.severity > Severity::Note {
                write_finding(f, finding)?;
            }
        }
        if !report.skipped.is_empty() {
            writeln!(f, "{BOLD}Not checked{BOLD:#}")?;
            for skipped in &report.skipped {
                writeln!(f, "  {}: {}", skipped.check, printable(&skipped.reason))?;
            }
            writeln!(f)?;
        }
        if !report.is_verdict {
            return Ok(());
        }
        let hides_notes =
            !verbose && report.findings.iter().any(|it| it.severity == Severity::Note);
        let hint = if hides_notes { " (--verbose shows notes)" } else { "" };
        writeln!(f, "{BOLD}{}{BOLD:#}{hint}", verdict(report))
    }
}

/// Such as `Failed: 1 error, 2 notes`.
pub(super) fn verdict(report: &Report) -> String {
    let outcome = if report.passed() { "Passed" } else { "Failed" };
    match tally(report.findings.iter()) {
        tally if tally.is_empty() => outcome.to_owned(),
        tally => format!("{outcome}: {tally}"),
    }
}

pub(super) fn layer_table(report: &Report) -> Option<Table> {
    let result = |layer: Layer| {
        let findings = report.findings.iter().filter(|it| it.code.page().layer == layer);
        let tally = tally(findings.filter(|finding| finding.severity > Severity::Note));
        if tally.is_empty() { "ok".to_owned() } else { tally }
    };
    let rows = report.layers.iter();
    let rows = rows.map(|(&layer, found)| vec![layer.title().into(), found.clone(), result(layer)]);
    (!report.layers.is_empty()).then(|| Table::new(&["Layer", "Found", "Result"], rows))
}

fn tally<'a>(findings: impl Iterator<Item = &'a Finding>) -> String {
    let counts = findings.counts_by(|it| it.waiver.is_none().then_some(it.severity.to_string()));
    let open = ["error", "warning", "note"].into_iter();
    let open = open.filter_map(|name| Some(count(*counts.get(&Some(name.to_owned()))?, name)));
    open.chain(counts.get(&None).map(|waived| format!("{waived} waived"))).join(", ")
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

fn write_finding(f: &mut Formatter, finding: &Finding) -> fmt::Result {
    let (label, colour) = match (&finding.waiver, finding.severity) {
        (Some(_), severity) => (format!("waived {severity}"), AnsiColor::Cyan),
        (None, Severity::Error) => ("error".into(), AnsiColor::Red),
        (None, Severity::Warning) => ("warning".into(), AnsiColor::Yellow),
        (None, Severity::Note) => ("note".into(), AnsiColor::Blue),
    };
    let style = colour.on_default().bold();
    let doubt = if finding.confidence == Confidence::Likely { " (likely)" } else { "" };
    let message = printable(&finding.message);
    writeln!(f, "{style}{label}[{}]{style:#}: {BOLD}{message}{BOLD:#}{doubt}", finding.code)?;
    if let Some(place) = &finding.location
        && let Some(line) = place.line
    {
        writeln!(f, "  --> {}:{line}", printable(&place.path))?;
    }
    writeln!(f)?;

    let lines = detail_lines(finding);
    if !lines.is_empty() {
        writeln!(f, "  {}\n", lines.iter().format("\n  "))?;
    }
    if let Some(reason) = &finding.waiver {
        return writeln!(f, "  waived: {}\n", printable(reason));
    }
    for (index, fix) in finding.fixes.iter().enumerate() {
        let label = if index == 0 { "fix:" } else { " or:" };
        writeln!(f, "  {BOLD}{label}{BOLD:#} {}", printable(&fix.summary))?;
        for command in &fix.commands {
            writeln!(f, "       {COMMAND}{}{COMMAND:#}", printable(command))?;
        }
    }
    if finding.fixes.is_empty() { Ok(()) } else { writeln!(f) }
}

/// The details with their labels in a column, so that marks stand under what they mark.
pub(super) fn detail_lines(finding: &Finding) -> Vec<String> {
    let width = finding.details.iter().map(|detail| detail.label.len()).max().unwrap_or(0);
    let gap = if width == 0 { "" } else { "  " };
    let lines = finding.details.iter();
    lines.map(|it| format!("{:width$}{gap}{}", it.label, printable(&it.text))).collect()
}
