//! Makes the fixes of one report agree with each other.
//!
//! Each is worked out for the packages as they are. Once one of them moves a package, what the others
//! would do about that package no longer holds.

use std::collections::BTreeMap;

use crate::checks::{Finding, Fix, Severity, Step};
use crate::python::inspect::name_in;

/// `findings` have the worst first. One that moves torch comes before its equals, since it changes the
/// most.
pub fn make_agree(findings: &mut [Finding]) {
    let counts = |finding: &Finding| finding.severity > Severity::Note && finding.waiver.is_none();
    let moves_torch = |it: &Finding| {
        counts(it)
            && it.fixes.first().is_some_and(|fix| moved_by(&fix.steps).contains(&"torch".into()))
    };
    if let Some(leader) = findings.iter().position(moves_torch) {
        let first =
            findings.iter().position(|it| counts(it) && it.severity == findings[leader].severity);
        findings[first.unwrap_or(leader)..=leader].rotate_right(1);
    }
    let mut settled = BTreeMap::<String, String>::new();
    for finding in findings.iter_mut().filter(|finding| finding.waiver.is_none()) {
        let Some(fix) = finding.fixes.first() else { continue };
        let own: BTreeMap<_, _> = moves(&fix.steps).collect();
        let differs =
            |name: &&String| settled.get(*name).is_some_and(|line| own.get(*name) != Some(line));
        let changes_packages = fix.steps.iter().any(Step::changes_packages);
        let others = finding.packages.iter().chain(own.keys()).filter(|_| changes_packages);
        match finding.package.iter().chain(others).find(differs) {
            Some(name) => finding.fixes = deferring_to(name, finding.severity),
            None if counts(finding) => settled.extend(own),
            None => {}
        }
    }
}

fn deferring_to(package: &str, severity: Severity) -> Vec<Fix> {
    let wait = Fix::advice(format!("an earlier fix moves {package}; check again after it"));
    let search =
        (severity == Severity::Error).then(|| Fix::find_plan("one plan that fixes both", &[]));
    [wait].into_iter().chain(search).collect()
}

/// The packages that these take away, or put in at another version.
pub fn moved_by(steps: &[Step]) -> Vec<String> {
    moves(steps).map(|(name, _)| name).collect()
}

/// Each of those packages, with what is asked of it.
fn moves(steps: &[Step]) -> impl Iterator<Item = (String, String)> {
    let lines = steps.iter().flat_map(|step| match step {
        Step::Install(install) if !install.reinstall => &install.packages[..],
        Step::CondaInstall { packages, reinstall: false, .. } | Step::Uninstall { packages } => {
            packages
        }
        _ => &[],
    });
    lines.map(|line| match name_in(line) {
        name if name == "pytorch" => ("torch".into(), line.clone()),
        name => (name, line.clone()),
    })
}
