//! Confirms an error's possible causes against the findings of a checked stack.

use serde_json::Value;

use super::{Explanation, Kind};
use crate::checks::{Code, Finding, Severity};
use crate::matrix::ErrorRole;

impl Explanation {
    /// Marks the causes that `findings` confirm, and returns the indices of those findings.
    pub fn confirm(&mut self, findings: &[Finding]) -> Vec<usize> {
        let mut confirming = Vec::new();
        let mut record_matches = |confirms: &dyn Fn(&Finding) -> bool| {
            let before = confirming.len();
            confirming.extend((0..findings.len()).filter(|&index| confirms(&findings[index])));
            confirming.len() > before
        };
        for cause in &mut self.causes {
            cause.holds = (!cause.known.findings.is_empty())
                .then(|| record_matches(&|finding| has_code(&cause.known.findings, finding)));
        }
        let is_named = matches!(self.kind, Kind::Symbol | Kind::Library);
        let quoted = format!("\"{}\"", self.subject);
        record_matches(&|finding| {
            let mentions_subject = || {
                finding.evidence.values().any(|value| value.to_string().contains(&quoted))
                    || finding.message.contains(&self.subject)
            };
            has_code(&self.codes, finding) || (is_named && mentions_subject())
        });
        self.confirmed = (self.role != ErrorRole::Harmless).then_some(!confirming.is_empty());
        confirming
    }
}

/// Returns whether `finding`, or a finding that was folded into it, has one of `codes`.
fn has_code(codes: &[String], finding: &Finding) -> bool {
    let folded =
        finding.evidence.get("consequences").and_then(Value::as_array).into_iter().flatten();
    let mut own = folded.filter_map(|it| it["code"].as_str()).chain([finding.code.name()]);
    can_explain_error(finding) && own.any(|name| codes.iter().any(|code| code == name))
}

/// Returns whether `finding` can explain an error. Notes cannot, except for compiler findings:
/// those are notes only because most programs never compile, and the error shows that this one
/// does.
fn can_explain_error(finding: &Finding) -> bool {
    let compiler_codes = [Code::CompilerMissing, Code::CompilerMismatch, Code::CompilerTooOld];
    finding.severity > Severity::Note || compiler_codes.contains(&finding.code)
}
