//! Which of an error's possible causes holds in a stack that has been checked.

use serde_json::Value;

use super::{Explanation, Kind};
use crate::checks::{Code, Finding, Severity};
use crate::matrix::Role;

impl Explanation {
    /// Marks the causes that `findings` confirm, and gives the positions of those findings.
    pub fn hold_against(&mut self, findings: &[Finding]) -> Vec<usize> {
        let mut confirming = Vec::new();
        let mut is_any = |confirms: &dyn Fn(&Finding) -> bool| {
            let before = confirming.len();
            confirming.extend((0..findings.len()).filter(|&index| confirms(&findings[index])));
            confirming.len() > before
        };
        for cause in &mut self.causes {
            cause.holds = (!cause.known.findings.is_empty())
                .then(|| is_any(&|finding| has_code(&cause.known.findings, finding)));
        }
        let is_named = matches!(self.kind, Kind::Symbol | Kind::Library);
        let quoted = format!("\"{}\"", self.subject);
        is_any(&|finding| {
            let names_it = || {
                finding.evidence.values().any(|value| value.to_string().contains(&quoted))
                    || finding.message.contains(&self.subject)
            };
            has_code(&self.codes, finding) || (is_named && names_it())
        });
        self.confirmed = (self.role != Role::Harmless).then_some(!confirming.is_empty());
        confirming
    }
}

/// Its own, or that of a finding which was folded into it.
fn has_code(codes: &[String], finding: &Finding) -> bool {
    let folded =
        finding.evidence.get("consequences").and_then(Value::as_array).into_iter().flatten();
    let mut own = folded.filter_map(|it| it["code"].as_str()).chain([finding.code.name()]);
    is_telling(finding) && own.any(|name| codes.iter().any(|code| code == name))
}

/// A note is about something that works. A compiler's is the exception: it is one only because most
/// programs never compile, and the error shows that this one does.
fn is_telling(finding: &Finding) -> bool {
    finding.severity > Severity::Note
        || matches!(
            finding.code,
            Code::CompilerMissing | Code::CompilerMismatch | Code::CompilerTooOld
        )
}
