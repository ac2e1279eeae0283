//! One thing that is wrong, or worth knowing.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Code, Fix};
use crate::cuda::Capability;
use crate::source::paths;

#[derive(Debug, Clone)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub confidence: Confidence,
    pub message: String,
    /// The normalised name of the package that it is about.
    pub package: Option<String>,
    pub location: Option<Location>,
    /// The evidence in words, for people.
    pub details: Vec<Detail>,
    /// The evidence as data, never cut short.
    pub evidence: BTreeMap<&'static str, Value>,
    /// The best first.
    pub fixes: Vec<Fix>,
    /// The reason for which it was waived.
    pub waiver: Option<String>,
    explains: Vec<Cause>,
    follows_from: Vec<Cause>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Confidence {
    Certain,
    Likely,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Location {
    pub path: String,
    pub line: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Detail {
    /// A word or two. Empty for a line that goes on from the one before.
    pub label: &'static str,
    pub text: String,
}

/// What ties a finding to the one that explains it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    File(PathBuf),
    Package(String),
    /// A library, by the name under which it is asked for.
    Library(String),
    /// A package that does not fit the installed torch.
    Extension(String),
    /// A package whose wanted copy is hidden by another.
    Hidden(String),
    /// A GPU for which torch has no code.
    Gpu(Capability),
}

impl Finding {
    pub fn new(severity: Severity, code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            severity,
            confidence: Confidence::Certain,
            message: message.into(),
            package: None,
            location: None,
            details: Vec::new(),
            evidence: BTreeMap::new(),
            fixes: Vec::new(),
            waiver: None,
            explains: Vec::new(),
            follows_from: Vec::new(),
        }
    }

    pub fn error(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, code, message)
    }

    pub fn warning(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, code, message)
    }

    pub fn note(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Note, code, message)
    }

    pub fn confidence(self, confidence: Confidence) -> Self {
        Self { confidence, ..self }
    }

    pub fn likely(self) -> Self {
        self.confidence(Confidence::Likely)
    }

    pub fn package<'a>(self, name: impl Into<Option<&'a str>>) -> Self {
        Self { package: name.into().map(str::to_owned), ..self }
    }

    pub fn at(self, path: &Path, line: impl Into<Option<usize>>) -> Self {
        Self { location: Some(Location { path: paths::text(path), line: line.into() }), ..self }
    }

    pub fn detail(mut self, label: &'static str, text: impl Into<String>) -> Self {
        self.details.push(Detail { label, text: text.into() });
        self
    }

    /// Lines under one label. Those past the first few are counted instead of shown.
    pub fn details(mut self, label: &'static str, lines: impl IntoIterator<Item = String>) -> Self {
        const SHOWN: usize = 8;
        let mut lines: Vec<_> = lines.into_iter().collect();
        if lines.len() > SHOWN + 1 {
            let rest = lines.split_off(SHOWN).len();
            lines.push(format!("and {rest} more"));
        }
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        self.details.extend(labels.zip(lines).map(|(label, text)| Detail { label, text }));
        self
    }

    pub fn evidence(mut self, key: &'static str, value: impl Serialize) -> Self {
        self.evidence.insert(key, to_json(value));
        self
    }

    pub fn fix(self, fix: Fix) -> Self {
        self.fixes([fix])
    }

    pub fn fixes(mut self, fixes: impl IntoIterator<Item = Fix>) -> Self {
        self.fixes.extend(fixes);
        self
    }

    /// Makes this the finding into which those that follow from these causes are folded.
    pub fn explains(mut self, causes: impl IntoIterator<Item = Cause>) -> Self {
        self.explains.extend(causes);
        self
    }

    pub fn follows_from(mut self, causes: impl IntoIterator<Item = Cause>) -> Self {
        self.follows_from.extend(causes);
        self
    }

    fn absorb(&mut self, consequence: Self) {
        self.severity = self.severity.max(consequence.severity);
        self.details.push(Detail { label: "so", text: consequence.message.clone() });
        self.explains.extend(consequence.explains);
        let record = serde_json::json!({
            "code": consequence.code,
            "message": consequence.message,
            "evidence": consequence.evidence,
        });
        if let Value::Array(list) =
            self.evidence.entry("consequences").or_insert(Value::Array(vec![]))
        {
            list.push(record);
        }
    }
}

/// A note explains nothing: what it describes does no harm.
pub(super) fn fold_consequences(findings: &mut Vec<Finding>) {
    let mut index = 0;
    while let Some(finding) = findings.get(index) {
        let explains_it = |(position, root): (usize, &Finding)| {
            position != index
                && root.severity > Severity::Note
                && finding.follows_from.iter().any(|cause| root.explains.contains(cause))
        };
        let has_cause = finding.severity > Severity::Note && !finding.follows_from.is_empty();
        match has_cause.then(|| findings.iter().enumerate().position(explains_it)).flatten() {
            Some(root) => {
                let consequence = findings.remove(index);
                findings[root - usize::from(root > index)].absorb(consequence);
            }
            None => index += 1,
        }
    }
}

/// Only a path that is not UTF-8 can fail here, so paths are given as text.
pub(super) fn to_json(value: impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_else(|error| error.to_string().into())
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause() -> [Cause; 1] {
        [Cause::Package("a".into())]
    }

    #[test]
    fn a_consequence_joins_its_cause_and_keeps_its_severity() {
        let mut findings = vec![
            Finding::error(Code::MissingSymbol, "effect").follows_from(cause()),
            Finding::warning(Code::FileOverwritten, "root").explains(cause()),
        ];
        fold_consequences(&mut findings);
        let [root] = &findings[..] else { panic!("{findings:?}") };
        assert_eq!((root.message.as_str(), root.severity), ("root", Severity::Error));
        assert_eq!(root.evidence["consequences"][0]["message"], "effect");
    }

    #[test]
    fn a_note_hides_no_error() {
        let mut findings = vec![
            Finding::note(Code::FileOverwritten, "root").explains(cause()),
            Finding::error(Code::MissingSymbol, "effect").follows_from(cause()),
        ];
        fold_consequences(&mut findings);
        assert_eq!(findings.len(), 2);
    }
}
