//! One thing that is wrong, or worth knowing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{Code, Confidence, Fix, Severity, Weight};
use crate::cuda::Capability;
use crate::source::Location;
use crate::source::paths;

/// A problem in words, as every format shows it.
#[derive(Debug, Clone)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub confidence: Confidence,
    /// The name of the rule that weighed it, and that rule's reason.
    pub rule: (&'static str, String),
    pub message: String,
    /// The normalised name of the package that it is about.
    pub package: Option<String>,
    /// Every package that it touches, that one among them.
    pub packages: BTreeSet<String>,
    pub location: Option<Location>,
    /// The evidence in words, for people.
    pub details: Vec<Detail>,
    /// The evidence as data, never cut short.
    pub evidence: BTreeMap<String, Value>,
    /// The best first.
    pub fixes: Vec<Fix>,
    /// The reason for which it was waived.
    pub waiver: Option<String>,
    pub explains: Vec<Cause>,
    pub follows_from: Vec<Cause>,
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
    /// A wheel that is for another Python or processor.
    Wheel(String),
    /// A torch that has no CUDA.
    CpuOnlyTorch,
    /// A driver that is too old for the newest CUDA in use.
    Driver,
}

impl Finding {
    pub fn new(severity: Severity, code: Code, message: impl Into<String>) -> Self {
        Self::weighed(Weight::plain(severity), code).message(message)
    }

    /// One that has yet to be given its message.
    pub fn weighed(Weight { severity, confidence, rule, reason }: Weight, code: Code) -> Self {
        Self {
            code,
            severity,
            confidence,
            rule: (rule, reason),
            message: String::new(),
            package: None,
            packages: BTreeSet::new(),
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

    pub fn message(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    pub fn confidence(self, confidence: Confidence) -> Self {
        Self { confidence, ..self }
    }

    pub fn likely(self) -> Self {
        self.confidence(Confidence::Likely)
    }

    pub fn package<'a>(mut self, name: impl Into<Option<&'a str>>) -> Self {
        self.package = name.into().map(str::to_owned);
        self.packages.extend(self.package.clone());
        self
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

    /// Adds the fields of a struct to `evidence`. Their names are keys of the JSON report, so they
    /// never change.
    pub fn evidence(mut self, evidence: impl Serialize) -> Self {
        match to_json(evidence) {
            Value::Object(fields) => self.evidence.extend(fields),
            error => _ = self.evidence.insert("error".into(), error),
        }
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
}

/// Only a path that is not UTF-8 can fail here, so paths are given as text.
pub fn to_json(value: impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_else(|error| error.to_string().into())
}
