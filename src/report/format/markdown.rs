//! Renders GitHub-flavoured Markdown, for a job summary, a pull request or a bug report.

use std::fmt::{self, Formatter};

use itertools::Itertools;

use super::plan::{self, Block};
use super::summary;
use crate::checks::Fix;
use crate::report::{Report, ReportEntry, ReportSection, Table};
use crate::text::printable;

pub(super) fn write(f: &mut Formatter, report: &Report, verbose: bool) -> fmt::Result {
    writeln!(f, "## stackcheck {}: {}\n", report.command, escape(&report.subject))?;
    summary::scope(report).iter().try_for_each(|it| writeln!(f, "{}\n", escape(it)))?;
    if report.shows_verdict {
        writeln!(f, "**{}**\n", summary::verdict(report))?;
    }
    summary::overview_tables(report).try_for_each(|table| write_table(f, &table))?;
    for section in &report.sections {
        match section {
            ReportSection::Table(table) if table.verbose_only && !verbose => {}
            ReportSection::Table(table) => write_table(f, table)?,
            ReportSection::Text(text) => write_code(f, text.lines())?,
        }
    }
    for entry in summary::visible_entries(report, verbose) {
        write_finding(f, &entry, plan::visible_fixes(entry.finding, report), verbose)?;
    }
    for block in report.plan.iter().flat_map(|it| plan::blocks(it, verbose)) {
        match block {
            Block::Heading(text) => writeln!(f, "### {}\n", escape(&text))?,
            Block::Table(table) => write_table(f, &table)?,
            Block::Commands(lines) => write_code(f, lines)?,
            Block::Diff(diff) => write_code(f, diff.lines())?,
            Block::Lines(lines) => write_code(f, lines)?,
            Block::Fixes(fixes) => write_fixes(f, fixes)?,
        }
    }
    if !report.skipped.is_empty() {
        writeln!(f, "### Not checked\n")?;
    }
    report.skipped.iter().try_for_each(|it| writeln!(f, "- {}: {}", it.check, escape(&it.reason)))
}

fn write_table(f: &mut Formatter, table: &Table) -> fmt::Result {
    let row = |cells: &[String]| cells.iter().map(|it| escape(it).replace('|', r"\|")).join(" | ");
    writeln!(f, "| {} |\n|{}", row(&table.header), "---|".repeat(table.header.len()))?;
    table.rows.iter().try_for_each(|cells| writeln!(f, "| {} |", row(cells)))?;
    writeln!(f)
}

fn write_finding(
    f: &mut Formatter,
    entry: &ReportEntry,
    fixes: &[Fix],
    verbose: bool,
) -> fmt::Result {
    let finding = entry.finding;
    let (label, message) = (summary::severity_label(finding), escape(&finding.message));
    writeln!(
        f,
        "### {label} `{}`: {message}{}\n",
        finding.code,
        summary::confidence_suffix(finding)
    )?;
    if let Some(scope) = entry.scope() {
        writeln!(f, "In {}\n", escape(&scope))?;
    }
    if let Some(location) = &finding.location
        && let Some(line) = location.line
    {
        writeln!(f, "At {}, line {line}\n", escape(&location.path))?;
    }
    write_code(f, summary::detail_lines(finding, verbose))?;
    if let Some(reason) = &finding.waiver {
        return writeln!(f, "**Waived:** {}\n", escape(reason));
    }
    write_fixes(f, fixes)
}

fn write_fixes(f: &mut Formatter, fixes: &[Fix]) -> fmt::Result {
    for (index, fix) in fixes.iter().enumerate() {
        writeln!(f, "**{}:** {}\n", if index == 0 { "Fix" } else { "Or" }, escape(&fix.summary))?;
        write_code(f, &fix.commands)?;
    }
    Ok(())
}

fn write_code(f: &mut Formatter, lines: impl IntoIterator<Item = impl AsRef<str>>) -> fmt::Result {
    let escape_line = |line: &str| line.split('\t').map(printable).join("\t");
    let text = lines.into_iter().map(|line| escape_line(line.as_ref())).join("\n");
    if text.is_empty() {
        return Ok(());
    }
    let fence = code_fence(&text, 3);
    writeln!(f, "{fence}\n{text}\n{fence}\n")
}

/// Wraps `text` in a code span if Markdown could interpret any of it. Backslash escapes are not
/// enough, because GitHub removes them before it turns URLs and `@names` into links.
fn escape(text: &str) -> String {
    let text = printable(text);
    let is_plain = |(before, c): (char, char)| match c {
        '_' => before.is_alphanumeric(),
        _ => c.is_alphanumeric() || " ,.;:'\"()+-/=".contains(c),
    };
    let has_url = text.contains("://") || text.to_lowercase().contains("www.");
    if !has_url && [' '].into_iter().chain(text.chars()).tuple_windows().all(is_plain) {
        return text.into_owned();
    }
    let fence = code_fence(&text, 1);
    let padding = if text.contains('`') { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// Returns a run of backticks that is longer than any run in `text`.
fn code_fence(text: &str, min_length: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(min_length.max(longest + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wraps_markup_in_code_span() {
        assert_eq!(escape("torch 2.10.0+cu128 (sm_120)"), "torch 2.10.0+cu128 (sm_120)");
        for text in ["<b>", "[a](b)", "_a_", "@name", "https://a.example", "*a*", "&lt;", "#1"] {
            assert_eq!(escape(text), format!("`{text}`"));
        }
        assert_eq!(escape("a``b\n"), r"``` a``b\n ```");
    }
}
