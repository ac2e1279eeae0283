//! GitHub's flavour of Markdown, for a job summary, a pull request or a bug report.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::plan::{self, Part};
use super::summary;
use crate::checks::Fix;
use crate::report::{Entry, Report, Section, Table};
use crate::text::printable;

pub(super) struct Markdown<'a> {
    pub report: &'a Report,
    pub verbose: bool,
}

impl Display for Markdown<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { report, verbose } = *self;
        writeln!(f, "## stackcheck {}: {}\n", report.command, inline(&report.subject))?;
        summary::scope(report).iter().try_for_each(|it| writeln!(f, "{}\n", inline(it)))?;
        if report.is_verdict {
            writeln!(f, "**{}**\n", summary::verdict(report))?;
        }
        for table in summary::overview(report).iter().chain(&summary::scopes_of_parts(report)) {
            write_table(f, table)?;
        }
        for section in &report.sections {
            match section {
                Section::Table(table) if table.verbose_only && !verbose => {}
                Section::Table(table) => write_table(f, table)?,
                Section::Text(text) => write_block(f, text.lines())?,
            }
        }
        for entry in summary::shown(report, verbose) {
            write_finding(f, &entry, plan::own_fixes(entry.finding, report), verbose)?;
        }
        for part in report.plan.iter().flat_map(|it| plan::parts(it, verbose)) {
            match part {
                Part::Heading(text) => writeln!(f, "### {}\n", inline(&text))?,
                Part::Table(table) => write_table(f, &table)?,
                Part::Commands(lines) => write_block(f, lines)?,
                Part::Diff(diff) => write_block(f, diff.lines())?,
                Part::Lines(lines) => {
                    write_block(f, lines.iter().map(|(label, text)| format!("{label}: {text}")))?
                }
                Part::Fixes(fixes) => write_fixes(f, fixes)?,
            }
        }
        if !report.skipped.is_empty() {
            writeln!(f, "### Not checked\n")?;
            for skipped in &report.skipped {
                writeln!(f, "- {}: {}", skipped.check, inline(&skipped.reason))?;
            }
        }
        Ok(())
    }
}

fn write_table(f: &mut Formatter, table: &Table) -> fmt::Result {
    let row =
        |cells: &[String]| cells.iter().map(|cell| inline(cell).replace('|', r"\|")).join(" | ");
    writeln!(f, "| {} |\n|{}", row(&table.header), "---|".repeat(table.header.len()))?;
    table.rows.iter().try_for_each(|cells| writeln!(f, "| {} |", row(cells)))?;
    writeln!(f)
}

fn write_finding(f: &mut Formatter, entry: &Entry, fixes: &[Fix], verbose: bool) -> fmt::Result {
    let finding = entry.finding;
    let (label, message) = (summary::label(finding), inline(&finding.message));
    writeln!(f, "### {label} `{}`: {message}{}\n", finding.code, summary::doubt(finding))?;
    if let Some(scope) = entry.scope() {
        writeln!(f, "In {}\n", inline(&scope))?;
    }
    if let Some(place) = &finding.location
        && let Some(line) = place.line
    {
        writeln!(f, "At {}, line {line}\n", inline(&place.path))?;
    }
    write_block(f, summary::detail_lines(finding, verbose))?;
    if let Some(reason) = &finding.waiver {
        return writeln!(f, "**Waived:** {}\n", inline(reason));
    }
    write_fixes(f, fixes)
}

fn write_fixes(f: &mut Formatter, fixes: &[Fix]) -> fmt::Result {
    for (index, fix) in fixes.iter().enumerate() {
        writeln!(f, "**{}:** {}\n", if index == 0 { "Fix" } else { "Or" }, inline(&fix.summary))?;
        write_block(f, &fix.commands)?;
    }
    Ok(())
}

fn write_block(f: &mut Formatter, lines: impl IntoIterator<Item = impl AsRef<str>>) -> fmt::Result {
    let text = lines
        .into_iter()
        .map(|line| line.as_ref().split('\t').map(printable).join("\t"))
        .join("\n");
    if text.is_empty() {
        return Ok(());
    }
    let fence = fence_for(&text, 3);
    writeln!(f, "{fence}\n{text}\n{fence}\n")
}

/// Text as it is if no renderer acts on any of it, and else as code. Backslashes would not do:
/// GitHub makes links of addresses and of `@names` after it has removed them.
fn inline(text: &str) -> String {
    let text = printable(text);
    let is_inert = |(before, c): (char, char)| {
        c.is_alphanumeric()
            || " ,.;:'\"()+-/=".contains(c)
            || (c == '_' && before.is_alphanumeric())
    };
    let has_address = text.contains("://") || text.to_lowercase().contains("www.");
    if !has_address && [' '].into_iter().chain(text.chars()).tuple_windows().all(is_inert) {
        return text.into_owned();
    }
    let fence = fence_for(&text, 1);
    let gap = if text.contains('`') { " " } else { "" };
    format!("{fence}{gap}{text}{gap}{fence}")
}

/// More backticks than any run in `text`.
fn fence_for(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_could_act_becomes_code() {
        assert_eq!(inline("torch 2.10.0+cu128 (sm_120)"), "torch 2.10.0+cu128 (sm_120)");
        for text in ["<b>", "[a](b)", "_a_", "@name", "https://a.example", "*a*", "&lt;", "#1"] {
            assert_eq!(inline(text), format!("`{text}`"));
        }
        assert_eq!(inline("a``b\n"), r"``` a``b\n ```");
    }
}
