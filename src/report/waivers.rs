//! Findings that were accepted. They stay in the report, and fail no run.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::str::FromStr;
use std::time::SystemTime;

use serde::Serialize;
use toml::value::{Date, Datetime};

use crate::checks::{Code, Finding, Fix, Severity};
use crate::cli::policy::Policy;
use crate::python::inspect::normalise;
use crate::report::Report;
use crate::source::Location;

/// The findings of one code, and of one package if it is named: `CODE[:PACKAGE]`.
#[derive(Debug, Clone)]
pub struct Ignore {
    code: Code,
    package: Option<String>,
}

/// A policy's waivers and those of `--ignore`. Each remembers whether it has met a finding.
#[derive(Debug, Default)]
pub struct Waivers {
    all: Vec<Rc<Waiver>>,
    today: Option<Date>,
}

#[derive(Serialize)]
struct Evidence {
    code: Code,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<String>,
}

#[derive(Debug)]
struct Waiver {
    what: Ignore,
    /// `None` stands for every target.
    targets: Option<Vec<String>>,
    reason: String,
    expires: Option<Date>,
    /// Its place in the policy. `--ignore` has none.
    location: Option<Location>,
    matched: Cell<bool>,
}

impl Waivers {
    pub fn new(policy: Option<&Policy>, ignored: &[Ignore]) -> Self {
        let entries = policy
            .iter()
            .flat_map(|policy| policy.document.waivers.iter().map(move |entry| (policy, entry)));
        let written = entries.map(|(policy, spanned)| {
            let entry = spanned.get_ref();
            Waiver {
                what: Ignore { code: entry.code, package: entry.package.as_deref().map(normalise) },
                targets: entry
                    .targets
                    .as_ref()
                    .map(|names| names.iter().map(|name| name.get_ref().clone()).collect()),
                reason: entry.reason.trim().to_owned(),
                expires: entry.expires,
                location: Some(policy.location(spanned)),
                matched: Cell::new(false),
            }
        });
        let typed = ignored.iter().map(|what| Waiver {
            what: what.clone(),
            targets: None,
            reason: format!("--ignore {what}"),
            expires: None,
            location: None,
            matched: Cell::new(false),
        });
        Self { all: written.chain(typed).map(Rc::new).collect(), today: today() }
    }

    /// Those that hold on one machine. `names` are the policy's for it.
    pub fn on_target(&self, names: &[&str]) -> Self {
        let holds = |waiver: &&Rc<Waiver>| {
            let targets = waiver.targets.as_ref();
            targets.is_none_or(|targets| targets.iter().any(|name| names.contains(&&**name)))
        };
        Self { all: self.all.iter().filter(holds).cloned().collect(), today: self.today }
    }

    /// Whether one is for this code in this package alone.
    pub fn names(&self, code: Code, package: &str) -> bool {
        self.all
            .iter()
            .any(|waiver| waiver.what.package.is_some() && waiver.what.covers(code, Some(package)))
    }

    /// Whether a finding of this code and package would be waived.
    pub fn excuses(&self, code: Code, package: Option<&str>) -> bool {
        self.all
            .iter()
            .any(|it| it.what.covers(code, package) && it.expired_on(self.today).is_none())
    }

    pub fn apply(&self, finding: &mut Finding) {
        for waiver in &self.all {
            if finding.severity > Severity::Note
                && waiver.what.covers(finding.code, finding.package.as_deref())
            {
                waiver.matched.set(true);
                if waiver.expired_on(self.today).is_none() {
                    finding.waiver.get_or_insert_with(|| waiver.justification());
                }
            }
        }
    }

    /// Warns of the waivers that did nothing. One in the policy may be meant for another subject,
    /// so it is called unused only when the `whole_policy` was checked.
    pub fn account(&self, whole_policy: bool, report: &mut Report) {
        for waiver in &self.all {
            let what = &waiver.what;
            let expires = waiver.expired_on(self.today).filter(|_| waiver.matched.get());
            let finding = match expires {
                Some(day) => Finding::warning(
                    Code::WaiverExpired,
                    format!("the waiver of {what} expired on {day}"),
                )
                .fix(Fix::advice("fix the fault, or set a later date")),
                None if !waiver.matched.get() && (whole_policy || waiver.location.is_none()) => {
                    Finding::warning(
                        Code::WaiverUnused,
                        format!("the waiver of {what} matches no finding"),
                    )
                    .fix(Fix::advice("remove it"))
                }
                None => continue,
            };
            let evidence =
                Evidence { code: what.code, expires: expires.map(|day| day.to_string()) };
            let finding = finding
                .package(what.package.as_deref())
                .detail("reason", &waiver.reason)
                .evidence(evidence);
            report.add(Finding { location: waiver.location.clone(), ..finding });
        }
    }
}

impl Ignore {
    fn covers(&self, code: Code, package: Option<&str>) -> bool {
        code == self.code && (self.package.is_none() || self.package == package.map(normalise))
    }
}

impl Waiver {
    fn expired_on(&self, today: Option<Date>) -> Option<Date> {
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

impl FromStr for Ignore {
    type Err = <Code as FromStr>::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (code, package) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        Ok(Self { code: code.trim().parse()?, package: package.map(|name| normalise(name.trim())) })
    }
}

impl fmt::Display for Ignore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.code)?;
        self.package.iter().try_for_each(|package| write!(f, ":{package}"))
    }
}
