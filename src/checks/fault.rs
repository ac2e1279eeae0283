//! One package's share of a finding.
//!
//! One cause often breaks several packages, and is reported once. A check of an environment records
//! a fault for each, so that a waiver, an entry point or a plan can treat one package on its own.

use std::collections::BTreeSet;
use std::ops::Deref;

use itertools::Itertools;

use super::{Cause, Code, Confidence, Severity, SeverityRule};
use crate::cuda::Capability;
use crate::python::import::Entry;
use crate::python::inspect::PackageId;
use crate::stack::survey::{FileNeed, LoadFailure, SharedObject};
use crate::version::Version;

/// One thing that is wrong with one package. `T` is the check's own evidence.
#[derive(Debug, Clone)]
pub struct Fault<T> {
    pub code: Code,
    /// The package at fault, which is the one that a waiver has to name.
    pub package: Option<PackageId>,
    pub other_packages: BTreeSet<String>,
    /// The package that fails when it is run, if that is not `package`.
    pub failing_package: Option<String>,
    /// The entry point that the fault is predicted to end.
    pub failing_entry: Option<Entry>,
    /// The file whose load fails, by its path under `site-packages`.
    pub loaded_file: Option<String>,
    /// How much that file is needed. It decides the severity unless `rule` does.
    pub need: Option<FileNeed>,
    pub rule: Option<SeverityRule>,
    pub mitigation: Option<Mitigation>,
    pub confidence: Confidence,
    pub explains: Vec<Cause>,
    pub follows_from: Vec<Cause>,
    pub remedies: Vec<Remedy>,
    pub evidence: T,
}

/// Evidence that a fault is less severe than its check found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mitigation {
    /// No entry point imports the package.
    Unreached,
    /// The real interpreter did what was predicted to fail.
    Disproved,
}

/// A change of packages that might remove a fault, and that the planner should therefore try.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Remedy {
    /// An older release of the package at fault.
    Older,
    Newer,
    /// Any other release of the package at fault.
    OtherRelease,
    /// Any other release of this package, which supplies a library to the one at fault.
    OtherSupplier(String),
    /// Releases of torch and of the package at fault that were built for each other.
    MatchTorch,
    /// Another torch. No other change can help.
    OtherTorch,
    /// A torch for one of these CUDA versions.
    TorchForCuda(Vec<Version>),
    /// A build of the package from source, for this GPU if one is named.
    Rebuild(Option<Capability>),
}

impl<T> Fault<T> {
    /// Makes a fault that is an error, unless a rule or the need of its file says otherwise.
    pub fn new(code: Code, evidence: T) -> Self {
        Self {
            code,
            package: None,
            other_packages: BTreeSet::new(),
            failing_package: None,
            failing_entry: None,
            loaded_file: None,
            need: None,
            rule: None,
            mitigation: None,
            confidence: Confidence::Certain,
            explains: Vec::new(),
            follows_from: Vec::new(),
            remedies: Vec::new(),
            evidence,
        }
    }

    pub fn warning(code: Code, evidence: T) -> Self {
        Self::new(code, evidence).rule(SeverityRule::plain(Severity::Warning))
    }

    pub fn note(code: Code, evidence: T) -> Self {
        Self::new(code, evidence).rule(SeverityRule::plain(Severity::Note))
    }

    /// Sets the severity, unless an earlier rule has.
    pub fn rule(self, rule: SeverityRule) -> Self {
        self.rule_if(true, rule)
    }

    pub fn rule_if(self, applies: bool, rule: SeverityRule) -> Self {
        Self { rule: self.rule.or(applies.then_some(rule)), ..self }
    }

    pub fn in_package(self, package: impl Into<Option<PackageId>>) -> Self {
        Self { package: package.into(), ..self }
    }

    /// Blames the package that owns `object`, with a severity that follows the object's need.
    pub fn in_object(self, object: &SharedObject) -> Self {
        let (need, loaded_file) = (object.need.clone(), Some(object.file.relative.clone()));
        Self { need, loaded_file, ..self.in_package(object.package.clone()) }
    }

    /// Does what [`Self::in_object`] does, for the file whose load fails.
    pub fn in_load(self, failure: &LoadFailure) -> Self {
        Self { need: Some(failure.need.clone()), ..self.in_object(failure.root) }
    }

    pub fn involving(mut self, packages: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.other_packages.extend(packages.into_iter().map(Into::into));
        self
    }

    pub fn likely_if(self, is_a_guess: bool) -> Self {
        Self { confidence: if is_a_guess { Confidence::Likely } else { self.confidence }, ..self }
    }

    pub fn explains(mut self, causes: impl IntoIterator<Item = Cause>) -> Self {
        self.explains.extend(causes);
        self
    }

    pub fn follows_from(mut self, causes: impl IntoIterator<Item = Cause>) -> Self {
        self.follows_from.extend(causes);
        self
    }

    pub fn remedies(mut self, remedies: impl IntoIterator<Item = Remedy>) -> Self {
        self.remedies.extend(remedies);
        self
    }

    pub fn package_name(&self) -> Option<&str> {
        self.package.as_ref().map(|package| package.name.as_str())
    }

    /// Returns the package that has to be run for the fault to show.
    pub fn trigger(&self) -> Option<&str> {
        self.failing_package.as_deref().or(self.package_name())
    }

    /// Returns the name and version of the package at fault, for a message.
    pub fn package_label(&self) -> String {
        self.package.iter().join("")
    }

    pub fn involved_packages(&self) -> impl Iterator<Item = &str> {
        self.package_name().into_iter().chain(self.other_packages.iter().map(String::as_str))
    }

    pub fn severity(&self) -> Severity {
        self.deciding_rule().0
    }

    /// Returns the severity, with the name and the reason of the rule that decides it.
    pub(super) fn deciding_rule(&self) -> (Severity, &'static str, &str) {
        let parts = |rule: SeverityRule| (rule.severity, rule.name, rule.reason);
        let own = match (self.rule, &self.need) {
            (Some(rule), _) => parts(rule),
            (None, Some(need)) => (need.level.into(), need.rule, need.reason.as_str()),
            (None, None) => parts(SeverityRule::plain(Severity::Error)),
        };
        self.mitigation.map(Mitigation::rule).filter(|it| it.severity < own.0).map_or(own, parts)
    }

    /// Returns whether both the fault and the need of its file are certain.
    pub(super) fn is_certain(&self) -> bool {
        let need = self.need.as_ref().map(|need| need.confidence);
        self.confidence == Confidence::Certain && need != Some(Confidence::Likely)
    }

    pub(super) fn with_evidence<U>(&self, evidence: U) -> Fault<U> {
        Fault {
            package: self.package.clone(),
            other_packages: self.other_packages.clone(),
            failing_package: self.failing_package.clone(),
            failing_entry: self.failing_entry.clone(),
            loaded_file: self.loaded_file.clone(),
            need: self.need.clone(),
            rule: self.rule,
            mitigation: self.mitigation,
            confidence: self.confidence,
            explains: self.explains.clone(),
            follows_from: self.follows_from.clone(),
            remedies: self.remedies.clone(),
            ..Fault::new(self.code, evidence)
        }
    }
}

impl<T> Deref for Fault<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.evidence
    }
}

impl Mitigation {
    /// Returns the rule that caps the severity of a mitigated fault.
    fn rule(self) -> SeverityRule {
        match self {
            Self::Unreached => {
                SeverityRule::warning("no-entry-reaches", "no entry point imports its package")
            }
            Self::Disproved => SeverityRule::note(
                "import-succeeded",
                "the real interpreter did what was predicted to fail",
            ),
        }
    }
}

/// Returns the fault that decides the severity of a finding made from `faults`.
pub fn worst<T>(faults: &[Fault<T>]) -> &Fault<T> {
    let worst = faults.iter().max_by_key(|fault| (fault.severity(), fault.is_certain()));
    worst.expect("a group has at least one fault")
}

/// Returns the packages at fault, each once.
pub fn packages<T>(faults: &[Fault<T>]) -> Vec<&PackageId> {
    faults.iter().flat_map(|fault| &fault.package).unique().collect()
}

pub fn package_names<T>(faults: &[Fault<T>]) -> Vec<&str> {
    faults.iter().filter_map(Fault::package_name).unique().collect()
}
