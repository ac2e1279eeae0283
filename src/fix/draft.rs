//! The decisions that a plan is made of. All else follows from them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::rc::Rc;

use itertools::Itertools;

use super::stack::Stack;
use crate::checks::{Problem, Step};
use crate::packaging::Release;
use crate::python::inspect::name_in;
use crate::python::requirements::Requirement;
use crate::safe_url::SafeUrl;
use crate::source::Variables;
use crate::stack::world::Change;

#[derive(Debug, Clone, Default)]
pub struct Draft {
    pub wanted: BTreeMap<String, Wanted>,
    pub removed: BTreeMap<String, Reason>,
    /// Packages whose files are written again, last, so that they win any that are shared.
    pub rewritten: BTreeMap<String, Reason>,
    /// Steps that set variables, in order.
    pub variables: Vec<(Step, Reason)>,
}

#[derive(Debug, Clone)]
pub struct Wanted {
    pub requirement: String,
    /// The URL in which `requirement` ends, with the secrets that that leaves out.
    pub url: Option<SafeUrl>,
    /// One that an installer has to be told of.
    pub index: Option<SafeUrl>,
    pub reason: Reason,
}

/// Why a package changes.
#[derive(Debug, Clone)]
pub enum Reason {
    Fixes(Rc<Problem>),
    /// Its installed release does not go with this one of torch.
    GoesWithTorch(String),
    RequiredBy(String, Requirement),
    /// Its installed release has this requirement, which would not be met.
    WouldLack(Requirement),
    /// The resolver chose it, or the project's lock has it.
    Resolved,
    Orphaned,
    /// An orphan, whose files this package also has.
    SharesFilesWith(String),
}

impl Draft {
    /// What was decided only for the sake of the release that it replaces is dropped.
    pub fn want(&mut self, release: &Release, reason: Reason, stack: &Stack) {
        let still_holds = |reason: &Reason| match reason {
            Reason::Fixes(problem) => {
                problem.faults().iter().any(|it| it.package_name() != Some(&release.name))
            }
            _ => true,
        };
        self.wanted.retain(|name, wanted| name == "torch" || still_holds(&wanted.reason));
        self.variables.retain(|(_, reason)| still_holds(reason));
        let installed = stack.installed_version(&release.name);
        let url = release.needed_url(installed.as_ref());
        let requirement = match &url {
            Some(url) => format!("{} @ {url}", release.name),
            None => format!("{}=={}", release.name, release.version),
        };
        self.require(Wanted { requirement, url, index: release.named_index(), reason });
    }

    /// Takes in a step of a finding's fix, if it is one whose effect can be worked out.
    pub fn take(&mut self, step: &Step, reason: &Reason) -> Option<()> {
        let with_reason = |line: &String| (name_in(line), reason.clone());
        match step {
            Step::Install(install) if install.from_source => return None,
            Step::Install(install) if install.reinstall => {
                self.rewritten.extend(install.packages.iter().map(with_reason))
            }
            Step::Install(install) => install.packages.iter().for_each(|line| {
                let (requirement, index) = (line.clone(), install.index_url.clone());
                self.require(Wanted { requirement, url: None, index, reason: reason.clone() });
            }),
            Step::Uninstall { packages } => self.removed.extend(packages.iter().map(with_reason)),
            Step::SetVariable { .. } | Step::PrependPath { .. } => {
                self.variables.push((step.clone(), reason.clone()))
            }
            _ => return None,
        }
        Some(())
    }

    pub fn urls(&self) -> Vec<SafeUrl> {
        self.wanted.values().filter_map(|wanted| wanted.url.clone()).collect()
    }

    pub fn moves_torch(&self) -> bool {
        self.wanted.contains_key("torch")
    }

    fn require(&mut self, wanted: Wanted) {
        let name = name_in(&wanted.requirement);
        self.removed.remove(&name);
        self.wanted.insert(name, wanted);
    }

    /// What its steps would make of these variables.
    pub fn variable_changes(&self, before: &Variables) -> Vec<Change> {
        let mut variables = before.clone();
        let change = |(step, _): &(Step, Reason)| {
            let (name, value) = match step {
                Step::SetVariable { name, value } => (name, value.clone().map(|word| word.0)),
                Step::PrependPath { name, folder } => {
                    let rest = variables.get(name).filter(|rest| !rest.is_empty());
                    let parts: Vec<_> = [folder.as_ref()].into_iter().chain(rest).collect();
                    (name, Some::<OsString>(parts.join(":".as_ref())))
                }
                _ => return None,
            };
            variables.set(name, value.clone());
            Some(Change::SetVariable(name.clone(), value))
        };
        self.variables.iter().filter_map(change).collect()
    }

    /// What it has decided since `earlier`, in a few words.
    pub fn news_since(&self, earlier: &Self) -> String {
        let is_new = |(name, it): &(&String, &Wanted)| {
            earlier.wanted.get(*name).is_none_or(|old| old.requirement != it.requirement)
        };
        let wanted = self.wanted.iter().filter(is_new).map(|(_, it)| it.requirement.clone());
        let removed = self.removed.keys().filter(|it| !earlier.removed.contains_key(*it));
        let rewritten = self.rewritten.keys().filter(|it| !earlier.rewritten.contains_key(*it));
        let variables = (self.variables.len() > earlier.variables.len())
            .then(|| "a change of variables".to_owned());
        let others = removed
            .map(|name| format!("no {name}"))
            .chain(rewritten.map(|name| format!("{name} anew")));
        let news = wanted.chain(others).chain(variables).join(", ");
        if news.is_empty() { "the project's lock".into() } else { news }
    }
}
