//! Folds each finding that follows from another into its cause.

use serde_json::Value;

use crate::checks::{Detail, Finding, Severity};

/// A note or a waived finding neither hides another nor is hidden: it fails no run.
pub(super) fn fold_consequences(findings: &mut Vec<Finding>) {
    let counts = |finding: &Finding| finding.severity > Severity::Note && finding.waiver.is_none();
    let mut index = 0;
    while let Some(finding) = findings.get(index) {
        let explains_it = |(position, root): (usize, &Finding)| {
            position != index
                && counts(root)
                && finding.follows_from.iter().any(|cause| root.explains.contains(cause))
        };
        let has_cause = counts(finding) && !finding.follows_from.is_empty();
        match has_cause.then(|| findings.iter().enumerate().position(explains_it)).flatten() {
            Some(root) => {
                let consequence = findings.remove(index);
                findings[root - usize::from(root > index)].absorb(consequence);
            }
            None => index += 1,
        }
    }
}

impl Finding {
    fn absorb(&mut self, consequence: Self) {
        if consequence.severity > self.severity {
            (self.severity, self.rule) = (consequence.severity, consequence.rule);
        }
        self.packages.extend(consequence.packages);
        self.details.push(Detail { label: "so", text: consequence.message.clone() });
        self.explains.extend(consequence.explains);
        let record = serde_json::json!({
            "code": consequence.code,
            "message": consequence.message,
            "evidence": consequence.evidence,
        });
        if let Value::Array(list) =
            self.evidence.entry("consequences".into()).or_insert(Value::Array(vec![]))
        {
            list.push(record);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::{Cause, Code};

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
    fn a_waived_cause_hides_no_error() {
        let root = Finding::warning(Code::DuplicatePackage, "root").explains(cause());
        let mut findings = vec![
            Finding { waiver: Some("meant".into()), ..root },
            Finding::error(Code::AbiMismatch, "effect").follows_from(cause()),
        ];
        fold_consequences(&mut findings);
        assert_eq!(findings.len(), 2);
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
