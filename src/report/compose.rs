//! The order in which a report is put together: waive first, and fold afterwards.

use super::fold;
use super::wording::{self, Interface};
use crate::checks::{Judgement, Omission, Problem};
use crate::fix::shell::Shell;
use crate::plan;
use crate::report::{Report, Waivers};
use crate::stack::survey::Survey;

/// Whom a report is for: what they have waived, and how they spell their options.
#[derive(Debug, Default)]
pub struct Audience {
    pub waivers: Waivers,
    pub interface: Interface,
}

impl Audience {
    /// A package that a waiver names gets a finding of its own, so that it excuses no other.
    fn part_by_waiver(&self, problem: &Problem) -> Vec<Problem> {
        let named = problem
            .faults()
            .into_iter()
            .map(|fault| fault.package_name().filter(|name| self.waivers.names(fault.code, name)));
        problem.split(named).into_iter().map(|(_, part)| part).collect()
    }
}

impl Report {
    /// Adds each problem as a finding with its fixes, and each omission as a skipped check.
    pub fn add_judgement(&mut self, judgement: &Judgement, survey: &Survey, audience: &Audience) {
        let parts = judgement.problems.iter().flat_map(|problem| audience.part_by_waiver(problem));
        for problem in parts.flat_map(|part| plan::separate(part, survey)) {
            self.add(
                wording::finding(&problem, &survey.extensions.releases)
                    .fixes(plan::fixes(&problem, survey)),
            );
        }
        judgement.omissions.iter().for_each(|omission| self.omit(omission, audience));
    }

    pub fn omit(&mut self, omission: &Omission, audience: &Audience) {
        wording::skip(self, omission, audience.interface);
    }

    /// For a command that takes no waivers, and whose findings are not all about one stack.
    pub fn finish(mut self, shell: &Shell) -> Self {
        self.settle(&Audience::default());
        self.spelled_for(shell)
    }

    /// Waives, folds consequences into their causes, puts the worst first, makes the fixes agree, and
    /// spells each out.
    pub fn finish_for(mut self, audience: &Audience, shell: &Shell) -> Self {
        self.settle(audience);
        plan::make_agree(&mut self.findings);
        self.spelled_for(shell)
    }

    fn settle(&mut self, audience: &Audience) {
        for finding in &mut self.findings {
            audience.waivers.apply(finding);
            tracing::debug!(code = %finding.code, severity = %finding.severity, rule = finding.rule.0, package = finding.package, "decided");
        }
        fold::fold_consequences(&mut self.findings);
        self.sort();
    }

    fn spelled_for(mut self, shell: &Shell) -> Self {
        for fix in self.findings.iter_mut().flat_map(|finding| &mut finding.fixes) {
            fix.commands = fix.steps.iter().flat_map(|step| shell.commands(step)).collect();
        }
        self
    }
}
