//! `wrong-platform`: a wheel whose tags make an installer refuse it for the environment.

use itertools::Itertools;
use serde::Serialize;

use crate::checks::{Cause, Code, Finding, Fix};
use crate::packaging::{InstallTarget, PythonVersion, WheelName};
use crate::stack::survey::Survey;
use crate::text::list;

#[derive(Serialize)]
struct Evidence<'a> {
    built_for: &'a str,
}

pub fn check(survey: &Survey, package: &str, file_name: &str) -> Option<Finding> {
    let (installation, arch, glibc) =
        (&survey.environment.installation, survey.platform.arch, survey.platform.glibc);
    let python = PythonVersion {
        version: installation.version?,
        is_free_threaded: installation.free_threaded,
    };
    let target = InstallTarget { python, arch, glibc };
    let fits = |name: &str| Some(WheelName::parse(name)?.preference(&target).is_some());
    if fits(file_name)? {
        return None;
    }
    let (platforms, abis, pythons) = file_name.strip_suffix(".whl")?.rsplit('-').next_tuple()?;
    let fits_python = fits(&format!("name-0-{pythons}-{abis}-any.whl"))?;
    let built_for = &if fits_python { platforms.to_owned() } else { format!("{pythons}-{abis}") };

    let glibc = list(glibc.map(|glibc| format!(", with glibc {glibc}")));
    let actual = format!("Python {} on {}{glibc}", python.version.major_minor(), arch.name());
    let id = survey.package_id(package);
    let message = format!("{id} is a wheel for {built_for}, but the environment has {actual}");
    let finding = Finding::error(Code::WrongPlatform, message)
        .package(package)
        .explains([Cause::Wheel(package.to_owned())])
        .evidence(Evidence { built_for });
    Some(
        finding.fix(Fix::advice(
            "build it for this Python and processor, or name another `environment`",
        )),
    )
}
