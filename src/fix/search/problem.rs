//! Divides findings into the problems that a plan has to fix, or must not introduce.

use std::rc::Rc;

use itertools::Itertools;

use super::request::Request;
use crate::checks::{AnyFault, Code, Finding, Findings, Remedy, Severity, worst};
use crate::stack::survey::Survey;
use crate::stack::survey::entry_imports::ImportFailure;

/// One package's faults in a warning or an error that is not waived.
#[derive(Debug, Clone)]
pub struct Problem {
    pub key: ProblemKey,
    /// The whole finding, since one of its fixes may fix all of its packages at once.
    pub finding: Rc<Finding>,
    faults: Vec<AnyFault>,
}

/// Identifies the same problem in different worlds.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ProblemKey {
    pub code: Code,
    pub package: Option<String>,
    /// What a failing line of Python asks for, since one package may fail in several ways.
    pub wanted: Option<String>,
    pub is_error: bool,
}

impl Problem {
    /// Returns the problems in the order in which to fix them. Errors come first, starting with
    /// torch's own, since moving torch changes the right release of every extension.
    pub(super) fn from_findings(
        survey: &Survey,
        findings: &Findings,
        request: &Request,
    ) -> Vec<Self> {
        let mut problems = Vec::new();
        for finding in findings.found.iter().filter(|it| it.severity > Severity::Note) {
            let finding = Rc::new(finding.clone());
            for faults in finding.faults_by(|fault| fault.package_name().map(str::to_owned)) {
                let (code, package) = (faults[0].code, faults[0].package_name());
                let severity = worst(&faults).severity();
                if severity == Severity::Note || (request.is_waived)(code, package) {
                    continue;
                }
                // A torch mismatch is the same problem whether symbols or CUDA versions reveal it.
                let is_mismatch = code != Code::RequirementUnmet
                    && faults[0].remedies.contains(&Remedy::MatchTorch);
                let code = if is_mismatch { Code::AbiMismatch } else { code };
                let is_error = severity == Severity::Error;
                let wanted =
                    import_failure(&faults[0], survey).map(|it| it.failure.cause.subject());
                let key =
                    ProblemKey { code, package: package.map(str::to_owned), wanted, is_error };
                problems.push(Self { key, finding: Rc::clone(&finding), faults });
            }
        }
        problems.sort_by_key(|it| {
            (!it.key.is_error, it.package() != Some("torch"), !it.is_torch_mismatch())
        });
        problems
    }

    pub fn package(&self) -> Option<&str> {
        self.key.package.as_deref()
    }

    pub(super) fn is_in_python_code(&self) -> bool {
        self.key.wanted.is_some()
    }

    /// Returns the line of Python that fails, if that is the problem. It must come from `survey`.
    pub(super) fn import_failure<'a>(&self, survey: &'a Survey) -> Option<&'a ImportFailure> {
        import_failure(&self.faults[0], survey)
    }

    /// Returns whether the problem was in the world of `before` too, where an earlier failure of its
    /// entry point hid it. It must come from `after`.
    pub(super) fn was_hidden(&self, before: &Survey, after: &Survey) -> bool {
        let is_hidden = |fault: &AnyFault| {
            let mut failures = before.imports.failures.iter();
            failures.any(|it| fault.failing_entry.as_ref().is_none_or(|entry| *entry == it.entry))
                && fault.involved_packages().all(|it| before.package_id(it) == after.package_id(it))
        };
        // A module that is gone altogether involves no package.
        let was_installed = |module: &String| {
            before.environment.packages.iter().any(|it| it.top_level_modules.contains(module))
        };
        self.faults.iter().all(is_hidden) && !self.key.wanted.as_ref().is_some_and(was_installed)
    }

    /// Returns the finding for this package alone. The problem must come from `survey`.
    pub(super) fn to_finding(&self, survey: &Survey) -> Finding {
        self.finding.with_faults(self.faults.clone(), survey)
    }

    /// Returns the first fault's remedies, and the `OtherSupplier` remedies of the other faults.
    pub(super) fn remedies(&self) -> impl Iterator<Item = &Remedy> {
        let others = self.faults[1..].iter().flat_map(|fault| &fault.remedies);
        let suppliers = others.filter(|it| matches!(it, Remedy::OtherSupplier(_)));
        self.faults[0].remedies.iter().chain(suppliers)
    }

    /// Returns whether the package was built for another torch, or requires one.
    pub(super) fn is_torch_mismatch(&self) -> bool {
        self.remedies().contains(&Remedy::MatchTorch)
    }

    pub(super) fn needs_other_torch(&self) -> bool {
        self.remedies().contains(&Remedy::OtherTorch)
    }

    pub(super) fn fails_the_run(&self, request: &Request) -> bool {
        self.key.is_error || request.fails_on_warnings
    }

    /// Returns whether the problem fails the run, or is a torch mismatch in a file that is used.
    pub(super) fn needs_fixing(&self, request: &Request) -> bool {
        let is_used = self.faults.iter().any(|fault| fault.mitigation.is_none());
        self.fails_the_run(request) || (self.is_torch_mismatch() && is_used)
    }

    /// Returns whether a plan that introduces this problem has to fix it too.
    pub(super) fn is_regression(&self, request: &Request) -> bool {
        self.needs_fixing(request) || self.key.code == Code::NumpyAbi
    }

    pub(super) fn follows_from(&self, other: &Self) -> bool {
        let is_explained = |cause| other.faults.iter().any(|it| it.explains.iter().contains(cause));
        let mut causes = self.faults.iter().flat_map(|fault| &fault.follows_from);
        !Rc::ptr_eq(&self.finding, &other.finding) && causes.any(is_explained)
    }
}

fn import_failure<'a>(fault: &AnyFault, survey: &'a Survey) -> Option<&'a ImportFailure> {
    let is_python =
        matches!(fault.code, Code::MissingModule | Code::MissingName | Code::VersionRefused);
    let entry = fault.failing_entry.as_ref().filter(|_| is_python)?;
    survey.imports.failures.iter().find(|failure| failure.entry == *entry)
}
