//! What packages with native code declare about each other, and versions that must match.

use itertools::Itertools;
use serde_json::json;

use super::Case;
use crate::checks::grouped;
use crate::matrix::PACKAGES;
use crate::python::Package;
use crate::python::requirements::Requirement;
use crate::remedy;
use crate::report::words::{list, some};
use crate::report::{Cause, Code, Finding, Fix, Report, Severity, Step};
use crate::source::paths;
use crate::survey::Survey;
use crate::torch::public_version;

pub(super) fn check(case: &Case, report: &mut Report) {
    let (survey, packages) = (case.survey, &case.survey.environment.packages);
    let declared = survey
        .requirements
        .iter()
        .flat_map(|(by, list)| list.iter().map(move |it| (by.as_str(), it)));
    let unmet = declared.filter(|(_, requirement)| match packages.get(&requirement.name) {
        Some(installed) => {
            !installed.native_files.is_empty() && !requirement.allows(&installed.version)
        }
        None => requirement.name.starts_with("nvidia-") && !requirement.versions.is_empty(),
    });
    // A torch on a system toolkit has all of NVIDIA's wheels missing, for one reason.
    let by_name = grouped(unmet, |(_, requirement)| {
        packages.get(&requirement.name).map(|it| it.name.clone())
    });
    report.findings.extend(by_name.values().map(|unmet| unmet_requirement(survey, unmet)));
    report.findings.extend(companions(survey));

    for copy in packages.hidden.iter().filter(|copy| !copy.native_files.is_empty()) {
        report
            .findings
            .extend(packages.get(&copy.name).map(|active| duplicate(survey, active, copy)));
    }
}

fn unmet_requirement(survey: &Survey, unmet: &[(&str, &Requirement)]) -> Finding {
    let (by, first) = unmet[0];
    let installed = survey.environment.packages.get(&first.name);
    let wanted =
        unmet.iter().map(|(_, requirement)| requirement.to_string()).unique().collect_vec();
    let (severity, message, step) = match installed {
        Some(package) => {
            let versions = unmet
                .iter()
                .map(|(_, it)| it.versions.to_string().replace(' ', ""))
                .unique()
                .join(",");
            let step = remedy::change_version(survey.environment, package, &versions);
            (Severity::Warning, format!("{by} requires {first}, but {package} is installed"), step)
        }
        // If the libraries are not found elsewhere either, other findings say so.
        None => (
            Severity::Note,
            format!("{by} requires {}, which no wheel provides here", some(&wanted, 2)),
            Step::install(wanted.clone()),
        ),
    };
    let record = |(by, requirement): &(&str, &Requirement)| json!({ "package": by, "requires": requirement.to_string() });
    Finding::new(severity, Code::RequirementUnmet, message)
        .package(by)
        .details(
            "also",
            unmet.iter().skip(1).map(|(by, requirement)| format!("{by} requires {requirement}")),
        )
        .evidence("requirements", unmet.iter().map(record).collect_vec())
        .evidence("installed", installed.map(Package::pin))
        .fix(Fix::new(format!("install {}", some(&wanted, 3)), [step]))
        .follows_from([Cause::Package(first.name.clone())])
}

fn companions<'a>(survey: &'a Survey) -> impl Iterator<Item = Finding> + 'a {
    let packages = &survey.environment.packages;
    PACKAGES.companions.iter().filter_map(move |rule| {
        let leader = packages.get(&rule.leader)?;
        let version = public_version(&leader.version);
        let followers = rule.followers.iter().filter_map(|name| packages.get(name));
        let astray = followers.filter(|it| public_version(&it.version) != version).collect_vec();
        let steps = astray
            .iter()
            .map(|it| remedy::change_version(survey.environment, it, &format!("=={version}")));
        let finding = Finding::error(
            Code::CompanionMismatch,
            format!("{} must have the version of {leader}", list(&astray)),
        )
        .package(&*astray.first()?.name)
        .detail("why", &rule.reason)
        .evidence("leader", leader.pin())
        .evidence("followers", astray.iter().map(|it| it.pin()).collect_vec())
        .fix(Fix::new(format!("install version {version} of each"), steps));
        Some(finding.explains(astray.iter().map(|it| Cause::Package(it.name.clone()))))
    })
}

/// A venv's own copy over the system's is by design. The user's site over the system's is the trap.
fn duplicate(survey: &Survey, active: &Package, hidden: &Package) -> Finding {
    let installation = &survey.environment.installation;
    let is_by_design = active.site.starts_with(&installation.prefix) && active.site != hidden.site;
    let severity = if is_by_design || active.version == hidden.version {
        Severity::Note
    } else {
        Severity::Warning
    };
    let fix = match active.site == hidden.site {
        true => Fix::new(
            "remove the stale metadata",
            [Step::run([
                "rm".as_ref(),
                "-r".as_ref(),
                paths::folder_of(&hidden.metadata).as_os_str(),
            ])],
        ),
        false => Fix::new(
            format!("uninstall the first copy, if {} is the one that you want", hidden.version),
            [Step::Uninstall { packages: vec![active.name.clone()] }],
        ),
    };
    Finding::new(
        severity,
        Code::DuplicatePackage,
        format!("{active} hides a second copy, of version {}", hidden.version),
    )
    .package(&*active.name)
    .detail("imported", paths::text(paths::folder_of(&active.metadata)))
    .detail("hidden", paths::text(paths::folder_of(&hidden.metadata)))
    .evidence("imported", json!({ "version": active.version, "site": paths::text(&active.site) }))
    .evidence("hidden", json!({ "version": hidden.version, "site": paths::text(&hidden.site) }))
    .fix(fix)
}
