//! `version-refused`: the compiled code of a package refuses the installed version of another.

use serde::Serialize;

use crate::checks::environment::package_fixes;
use crate::checks::{Cause, Code, Fault, Finding, Fix};
use crate::matrix::PACKAGES;
use crate::stack::survey::Survey;

#[derive(Serialize)]
struct Evidence<'a> {
    version: &'a str,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let packages = &survey.environment.packages;
    let findings = PACKAGES.version_checks.iter().filter_map(|rule| {
        let consumer = packages.get(&rule.package).filter(|it| it.satisfies(&rule.versions))?.id();
        let provider = packages.get(&rule.of).filter(|it| !it.satisfies(&rule.accepts))?.id();
        let upgrade = package_fixes::change_version(&provider, &rule.accepts);
        let finding = Fault::new(Code::VersionRefused, ())
            .in_package(consumer.clone())
            .involving([&provider.name])
            .explains([Cause::Package(provider.name.clone())])
            .finding(format!("{consumer} refuses {provider}"))
            .detail("why", &rule.reason)
            .evidence(Evidence { version: provider.version_text() })
            .fix(Fix::new(format!("install {}{}", provider.name, rule.accepts), [upgrade]))
            .fix(Fix::advice(format!("install an earlier release of {}", consumer.name)));
        Some(finding)
    });
    findings.collect()
}
