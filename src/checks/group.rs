//! Makes one finding of the faults that share a cause, and splits it again when that is needed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use itertools::Itertools;

use super::finding::Redescribe;
use super::{AnyFault, Confidence, Fault, Finding, Mitigation, worst};
use crate::python::inspect::PackageId;
use crate::stack::survey::Survey;

/// A check's function that writes the message, evidence and fixes for faults with one cause.
type Describe<T> = fn(&[Fault<T>], &Survey) -> Finding;

impl<T: Debug + Clone + Send + Sync> Redescribe for (Vec<T>, Describe<T>) {
    fn describe(&self, faults: &[AnyFault], survey: &Survey) -> Finding {
        let (evidence, describe) = self;
        let typed = faults.iter().map(|it| it.with_evidence(evidence[it.evidence].clone()));
        describe(&typed.collect_vec(), survey)
    }
}

/// Groups items in the order of their keys, so that a report is the same on every run.
pub fn group_by<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    items.into_iter().for_each(|item| groups.entry(key(&item)).or_default().push(item));
    groups.into_values().collect()
}

pub fn by_package<T>(faults: impl IntoIterator<Item = Fault<T>>) -> Vec<Vec<Fault<T>>> {
    group_by(faults, |fault| fault.package.clone())
}

/// Makes one finding for each group that is not empty.
pub fn describe_groups<T: Debug + Clone + Send + Sync + 'static>(
    groups: impl IntoIterator<Item = Vec<Fault<T>>>,
    survey: &Survey,
    describe: Describe<T>,
) -> Vec<Finding> {
    let groups = groups.into_iter().filter(|faults| !faults.is_empty());
    let findings = groups.map(|faults| {
        let mut finding = describe(&faults, survey);
        let evidence = faults.into_iter().map(|fault| fault.evidence).collect_vec();
        finding.faults.evidence = Some(Arc::new((evidence, describe)));
        finding
    });
    findings.collect()
}

impl<T> Fault<T> {
    /// Starts the finding for a fault that shares its cause with no other.
    pub fn finding(&self, message: impl Into<String>) -> Finding {
        Finding::from_faults(std::slice::from_ref(self), message)
    }
}

impl Finding {
    /// Starts a finding that takes its code, severity, packages and causes from `faults`.
    pub fn from_faults<T>(faults: &[Fault<T>], message: impl Into<String>) -> Self {
        let mut finding = Self::error(faults[0].code, message)
            .package(faults[0].package_name())
            .explains(faults.iter().flat_map(|fault| fault.explains.clone()))
            .follows_from(faults.iter().flat_map(|fault| fault.follows_from.clone()));
        finding.packages.extend(faults.iter().flat_map(Fault::involved_packages).map_into());
        finding.set_faults(faults.iter().zip(0..).map(|(it, at)| it.with_evidence(at)).collect());
        finding
    }

    /// Returns the finding's faults. A finding that was not made from any counts as one fault.
    pub fn faults(&self) -> Cow<'_, [AnyFault]> {
        if !self.faults.faults.is_empty() {
            return Cow::Borrowed(&self.faults.faults);
        }
        let fault = Fault::new(self.code, 0)
            .in_package(self.package.clone().map(|name| PackageId { name, version: None }))
            .rule(super::SeverityRule::plain(self.severity))
            .likely_if(self.confidence == Confidence::Likely);
        vec![fault.explains(self.explains.clone()).follows_from(self.follows_from.clone())].into()
    }

    /// Returns the finding that its check would have reported for only these of its faults.
    pub fn with_faults(&self, faults: Vec<AnyFault>, survey: &Survey) -> Self {
        let evidence = self.faults.evidence.clone();
        let mut finding =
            evidence.as_ref().map_or_else(|| self.clone(), |it| it.describe(&faults, survey));
        finding.set_faults(faults);
        finding.faults.evidence = evidence;
        finding
    }

    /// Groups the faults by a key, in the order in which the keys first appear.
    pub fn faults_by<K: Eq + Hash>(&self, key: impl Fn(&AnyFault) -> K) -> Vec<Vec<AnyFault>> {
        let faults = self.faults().into_owned().into_iter();
        let groups = faults.into_group_map_by(key).into_values();
        groups.sorted_by_key(|group| group[0].evidence).collect()
    }

    /// Returns one finding for each key that its faults have.
    pub fn split_by<K: Eq + Hash>(
        self,
        survey: &Survey,
        key: impl Fn(&AnyFault) -> K,
    ) -> Vec<Self> {
        match self.faults_by(key) {
            groups if groups.len() == 1 => vec![self],
            groups => groups.into_iter().map(|faults| self.with_faults(faults, survey)).collect(),
        }
    }

    /// Lowers the severity of the faults to which `mitigation` applies.
    pub fn mitigate(
        self,
        survey: &Survey,
        mitigation: Mitigation,
        applies: impl Fn(&AnyFault) -> bool,
    ) -> Self {
        if !self.faults().iter().any(&applies) {
            return self;
        }
        let mut faults = self.faults().into_owned();
        faults.iter_mut().filter(|it| applies(it)).for_each(|it| it.mitigation = Some(mitigation));
        self.with_faults(faults, survey)
    }

    fn set_faults(&mut self, faults: Vec<AnyFault>) {
        let worst = worst(&faults);
        let (severity, rule, reason) = worst.deciding_rule();
        (self.severity, self.rule) = (severity, (rule, reason.to_owned()));
        self.confidence = if worst.is_certain() { Confidence::Certain } else { Confidence::Likely };
        if let Some(need) = &worst.need {
            self.evidence.insert("matters_because".into(), need.reason.clone().into());
        }
        self.faults.faults = faults;
    }
}
