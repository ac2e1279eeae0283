//! Applies waivers. A waived finding stays in the report, but does not fail the run.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::str::FromStr;
use std::time::SystemTime;

use serde::Serialize;
use toml::value::{Date, Datetime};

use crate::checks::{Code, Finding, Fix, Severity};
use crate::python::inspect::normalise;
use crate::source::Location;

/// Matches the findings with one code and, optionally, one package: `CODE[:PACKAGE]`.
#[derive(Debug, Clone)]
pub struct WaiverPattern {
    code: Code,
    package: Option<String>,
}

/// The waivers from a policy and from `--ignore`.
#[derive(Debug, Default)]
pub struct Waivers {
    all: Vec<Rc<TrackedWaiver>>,
    today: Option<Date>,
}

#[derive(Debug)]
struct TrackedWaiver {
    waiver: Waiver,
    has_matched: Cell<bool>,
}

#[derive(Serialize)]
struct Evidence {
    code: Code,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<String>,
}

#[derive(Debug)]
pub struct Waiver {
    pub pattern: WaiverPattern,
    /// The names of the policy's targets on which the waiver applies, or `None` for all targets.
    pub targets: Option<Vec<String>>,
    pub reason: String,
    pub expires: Option<Date>,
    /// The waiver's location in the policy, or `None` if it comes from `--ignore`.
    pub location: Option<Location>,
}

impl Waivers {
    pub fn new(in_policy: Vec<Waiver>, ignored: &[WaiverPattern]) -> Self {
        let from_flags = ignored.iter().map(|pattern| Waiver {
            pattern: pattern.clone(),
            targets: None,
            reason: format!("--ignore {pattern}"),
            expires: None,
            location: None,
        });
        let track = |waiver| Rc::new(TrackedWaiver { waiver, has_matched: Cell::new(false) });
        Self { all: in_policy.into_iter().chain(from_flags).map(track).collect(), today: today() }
    }

    /// Returns the waivers for a target with these names. Their matches also count for `self`.
    pub fn for_target(&self, names: &[&str]) -> Self {
        let applicable = self.all.iter().filter(|entry| {
            let targets = entry.waiver.targets.as_ref();
            targets.is_none_or(|targets| targets.iter().any(|name| names.contains(&&**name)))
        });
        Self { all: applicable.cloned().collect(), today: self.today }
    }

    /// Returns whether a waiver names both this code and this package.
    pub(super) fn names_package(&self, code: Code, package: &str) -> bool {
        self.matching(code, Some(package)).any(|it| it.waiver.pattern.package.is_some())
    }

    /// Returns whether a finding with this code and package would be waived.
    pub fn covers(&self, code: Code, package: Option<&str>) -> bool {
        self.matching(code, package).any(|it| it.waiver.past_expiry(self.today).is_none())
    }

    pub(super) fn apply(&self, finding: &mut Finding) {
        let waivers = self.matching(finding.code, finding.package.as_deref());
        for TrackedWaiver { waiver, has_matched } in
            waivers.filter(|_| finding.severity > Severity::Note)
        {
            has_matched.set(true);
            if waiver.past_expiry(self.today).is_none() {
                finding.waiver.get_or_insert_with(|| waiver.justification());
            }
        }
    }

    /// Reports expired and unused waivers. A policy's waiver may be meant for another subject, so
    /// it counts as unused only if `is_whole_policy` says that all subjects were checked.
    pub fn check(&self, is_whole_policy: bool) -> Vec<Finding> {
        let findings = self.all.iter().filter_map(|entry| {
            let waiver @ Waiver { pattern, reason, location, .. } = &entry.waiver;
            let (code, state, advice, expires) = if entry.has_matched.get() {
                let day = waiver.past_expiry(self.today)?.to_string();
                let advice = "fix the fault, or set a later date";
                (Code::WaiverExpired, format!("expired on {day}"), advice, Some(day))
            } else if is_whole_policy || location.is_none() {
                (Code::WaiverUnused, "matches no finding".into(), "remove it", None)
            } else {
                return None;
            };
            let mut finding = Finding::warning(code, format!("the waiver of {pattern} {state}"))
                .package(pattern.package.as_deref())
                .detail("reason", reason)
                .evidence(Evidence { code: pattern.code, expires });
            finding.location = location.clone();
            Some(finding.fix(Fix::advice(advice)))
        });
        findings.collect()
    }

    fn matching(&self, code: Code, package: Option<&str>) -> impl Iterator<Item = &TrackedWaiver> {
        self.all.iter().map(Rc::as_ref).filter(move |it| it.waiver.pattern.matches(code, package))
    }
}

impl WaiverPattern {
    pub fn new(code: Code, package: Option<&str>) -> Self {
        Self { code, package: package.map(|name| normalise(name.trim())) }
    }

    fn matches(&self, code: Code, package: Option<&str>) -> bool {
        code == self.code && (self.package.is_none() || self.package == package.map(normalise))
    }
}

impl Waiver {
    /// Returns the expiry date, if that is before `today`.
    fn past_expiry(&self, today: Option<Date>) -> Option<Date> {
        self.expires.filter(|&day| Some(day) < today)
    }

    fn justification(&self) -> String {
        let until = self.expires.map(|day| format!(" (until {day})")).unwrap_or_default();
        format!("{}{until}", self.reason)
    }
}

fn today() -> Option<Date> {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    now.parse::<Datetime>().ok()?.date
}

impl FromStr for WaiverPattern {
    type Err = <Code as FromStr>::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (code, package) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        Ok(Self::new(code.trim().parse()?, package))
    }
}

impl fmt::Display for WaiverPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.code)?;
        self.package.iter().try_for_each(|package| write!(f, ":{package}"))
    }
}
