//! Words for packages that are installed in the wrong version, or twice.

use itertools::Itertools;

use super::evidence::{Evidence, Record};
use crate::checks::environment::requirements::{
    CompanionMismatch, DuplicatePackage, UnmetRequirement,
};
use crate::checks::{Fault, Finding, packages};
use crate::python::inspect::PackageId;
use crate::source::paths;
use crate::text::{list, some};

pub fn unmet(finding: Finding, faults: &[Fault<UnmetRequirement>]) -> Finding {
    let claim = |fault: &Fault<UnmetRequirement>| {
        format!("{} requires {}", list(fault.package_name()), fault.requirement)
    };
    let installed = faults[0].installed.as_ref();
    let message = match installed {
        Some(package) => format!("{}, but {package} is installed", claim(&faults[0])),
        None => {
            let wanted = some(faults.iter().map(|fault| fault.requirement.to_string()).unique(), 2);
            format!(
                "{} requires {wanted}, which no wheel provides here",
                list(faults[0].package_name())
            )
        }
    };
    let records = faults.iter().map(|fault| Record::Requirement {
        package: fault.package_name().unwrap_or_default(),
        requires: fault.requirement.to_string(),
    });
    finding.message(message).details("also", faults.iter().skip(1).map(claim)).evidence(
        Evidence::Requirements {
            requirements: records.collect(),
            installed: installed.map(PackageId::pin),
        },
    )
}

pub fn companions(finding: Finding, faults: &[Fault<CompanionMismatch>]) -> Finding {
    let CompanionMismatch { leader, rule } = &faults[0].evidence;
    let followers = packages(faults).into_iter().map(PackageId::pin).collect();
    finding
        .message(format!("{} must have the version of {leader}", list(packages(faults))))
        .detail("why", &rule.reason)
        .evidence(Evidence::Companions { leader: leader.pin(), followers })
}

pub fn duplicates(finding: Finding, faults: &[Fault<DuplicatePackage>]) -> Finding {
    let mut differing = faults.iter().filter(|fault| fault.differs);
    let first = differing.next().unwrap_or(&faults[0]);
    let site = paths::text(&first.site);
    let records = faults.iter().map(|fault| Record::Duplicate {
        imported: fault.package.iter().map(PackageId::pin).collect(),
        hidden: fault.hidden.pin(),
        hidden_in: paths::text(&fault.hidden_site),
    });
    finding
        .message(format!(
            "{} in {site} hides a second copy, of version {}",
            first.title(),
            first.hidden.release()
        ))
        .package(first.package_name())
        .detail("hidden in", paths::text(&first.hidden_site))
        .details(
            "also",
            differing.map(|fault| format!("{} hides {}", fault.title(), fault.hidden.release())),
        )
        .evidence(Evidence::Duplicates { site, copies: records.collect() })
}
