//! The targets of a policy, for all of which one plan has to hold.

use itertools::Itertools;

use crate::checks::Findings;
use crate::cli::commands::checker::Checker;
use crate::cli::commands::gate::targets::NamedTarget;
use crate::cli::commands::target::DescribedMachine;
use crate::error::Result;
use crate::machine::target::Target;
use crate::stack::world::World;

/// One target, with a checker that has its machine and its waivers.
#[derive(Debug, Clone, Copy)]
pub struct Member<'a> {
    pub target: &'a NamedTarget,
    pub checker: Checker<'a>,
}

/// Returns a machine with the oldest driver and every GPU, for which releases are ranked. It may be
/// one that cannot exist, so no stack is judged by it.
pub fn combine<'a>(targets: impl IntoIterator<Item = &'a NamedTarget>) -> DescribedMachine {
    let targets = targets.into_iter().map(|it| &it.machine.target).collect_vec();
    let with_driver = targets.iter().copied().filter(|it| it.cuda().is_some());
    let oldest = with_driver.min_by_key(|it| it.cuda()).cloned().unwrap_or_default();
    let gpus = targets.iter().flat_map(|it| &it.gpus).unique_by(|it| it.capability).cloned();
    DescribedMachine {
        target: Target { gpus: gpus.collect(), ..oldest },
        ..DescribedMachine::default()
    }
}

/// Checks the packages of `world` on each member, and leaves out what is waived there.
pub fn check_packages(members: &[Member], world: &World) -> Result<Findings> {
    let mut all = Findings::default();
    for Member { checker, .. } in members {
        let survey = checker.survey(world)?;
        for finding in checker.check_packages(world, &survey)?.found {
            let mut faults = finding.faults().into_owned();
            faults.retain(|it| !checker.audience.waivers.covers(it.code, it.package_name()));
            if faults.len() == finding.faults().len() {
                all.found.push(finding);
            } else if !faults.is_empty() {
                all.found.push(finding.with_faults(faults, &survey));
            }
        }
    }
    all.found =
        all.found.into_iter().unique_by(|it| (it.code, it.severity, it.message.clone())).collect();
    Ok(all)
}

/// Says which one target, or else which two, are enough to leave no plan.
pub fn find_conflict<'a>(
    members: &[Member<'a>],
    has_plan: impl Fn(&[Member<'a>]) -> Result<bool>,
) -> Result<Option<String>> {
    let sizes = (1..=2).filter(|_| members.len() > 1);
    for group in sizes.flat_map(|size| members.iter().copied().combinations(size)) {
        if group.len() == members.len() || !has_plan(&group)? {
            let names = group.iter().map(|it| &it.target.name).join(" and ");
            return Ok(Some(match group.len() {
                1 => format!("the target {names} has no plan, even by itself"),
                _ => format!(
                    "no one stack suits the targets {names}, though each has a plan by itself"
                ),
            }));
        }
    }
    Ok(None)
}
