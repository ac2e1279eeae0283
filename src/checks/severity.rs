//! How severe a finding is, and the rules that decide it.

use std::fmt;

use crate::matrix::Need;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// Information.
    Note,
    /// A feature may fail.
    Warning,
    /// Something that the user will run fails.
    Error,
}

/// A named reason for a severity. docs/severity.md lists every one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SeverityRule {
    pub name: &'static str,
    pub severity: Severity,
    pub reason: &'static str,
}

impl SeverityRule {
    pub const fn error(name: &'static str, reason: &'static str) -> Self {
        Self { name, severity: Severity::Error, reason }
    }

    pub const fn warning(name: &'static str, reason: &'static str) -> Self {
        Self { name, severity: Severity::Warning, reason }
    }

    pub const fn note(name: &'static str, reason: &'static str) -> Self {
        Self { name, severity: Severity::Note, reason }
    }

    /// Returns the rule for a finding whose severity does not depend on its circumstances.
    pub const fn plain(severity: Severity) -> Self {
        match severity {
            Severity::Error => Self::error("plain-error", "something that will be run fails"),
            Severity::Warning => Self::warning("plain-warning", "something may fail"),
            Severity::Note => Self::note("plain-note", "it is only worth knowing"),
        }
    }
}

/// A file that cannot be loaded is as severe as the file is needed.
impl From<Need> for Severity {
    fn from(need: Need) -> Self {
        match need {
            Need::Optional => Self::Note,
            Need::Feature => Self::Warning,
            Need::Required => Self::Error,
        }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use regex::regex;

    use super::*;

    #[test]
    fn the_manual_lists_every_rule_with_its_severity() {
        let files = glob::glob("src/checks/**/*.rs").unwrap().flatten();
        let source = files.map(|path| std::fs::read_to_string(path).unwrap()).join("");
        let pattern = regex!(r#"(?:SeverityRule|Self)::(error|warning|note)\(\s*"([a-z-]+)","#);
        let check_rules = pattern.captures_iter(&source).map(|it| format!("{} {}", &it[2], &it[1]));
        let file_rules = crate::stack::survey::need_rules()
            .map(|(name, need)| format!("{name} {}", Severity::from(need)))
            .dedup()
            .collect_vec();

        let rows = include_str!("../../docs/severity.md").lines().filter_map(|line| {
            let (name, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
            Some(format!("{name} {}", rest.split([' ', ',']).next()?))
        });
        let rows = rows.collect_vec();
        let (file_rows, check_rows) = rows.split_at(file_rules.len());
        assert_eq!(file_rows, file_rules);
        let pages = crate::matrix::Code::all().filter_map(|code| code.page().severity).join("");
        let on_pages = regex!(r"- `([a-z-]+)` \((\w+)").captures_iter(&pages);
        let listed = on_pages.map(|it| format!("{} {}", &it[1], &it[2])).chain(check_rows.to_vec());
        itertools::assert_equal(listed.sorted().dedup(), check_rules.sorted());
    }
}
