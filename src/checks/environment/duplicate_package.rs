//! `duplicate-package`: a second copy of a package with native code, which no import reaches.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::checks::{
    Cause, Code, Fault, Finding, Fix, SeverityRule, Step, Word, describe_groups, group_by,
};
use crate::python::Environment;
use crate::python::inspect::PackageId;
use crate::source::paths;
use crate::stack::survey::Survey;

const SAME_VERSION: SeverityRule =
    SeverityRule::note("same-version-twice", "both copies have one version");
const OWN_OVER_SYSTEM: SeverityRule =
    SeverityRule::note("own-over-system", "an environment's own package is meant to come first");
const HIDES_OTHER_VERSION: SeverityRule =
    SeverityRule::warning("hides-other-version", "the hidden copy may be the one that is meant");

#[derive(Debug, Clone)]
struct Duplicate {
    /// The folder of the copy that is imported.
    site: PathBuf,
    hidden: PackageId,
    hidden_site: PathBuf,
    hidden_dist_info: PathBuf,
    precedence: Precedence,
}

/// Why one copy of a package comes before the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Precedence {
    /// An upgrade left the other copy's metadata behind, in the same folder.
    StaleMetadata,
    PythonPath,
    UserSite,
    /// The copy is under `sys.prefix`, where it is meant to hide the operating system's.
    InPrefix,
    /// A `.pth` file adds the copy's folder, or the base installation of a venv has it.
    Elsewhere,
}

#[derive(Serialize)]
struct Evidence {
    site: String,
    copies: Vec<CopyEvidence>,
}

#[derive(Serialize)]
struct CopyEvidence {
    imported: String,
    hidden: String,
    hidden_in: String,
}

/// Reports each folder that hides packages once.
pub fn check(survey: &Survey) -> Vec<Finding> {
    let environment = &survey.environment;
    let hidden = environment.packages.shadowed.iter().filter(|copy| !copy.native_files.is_empty());
    let faults = hidden.filter_map(|hidden| {
        let imported = environment.packages.get(&hidden.name)?;
        let (site, differs) = (imported.site.clone(), imported.version != hidden.version);
        let precedence = match &site {
            site if *site == hidden.site => Precedence::StaleMetadata,
            site if environment.python_path.contains(site) => Precedence::PythonPath,
            site if environment.user_site.as_ref() == Some(site) => Precedence::UserSite,
            site if site.starts_with(&environment.installation.prefix) => Precedence::InPrefix,
            _ => Precedence::Elsewhere,
        };
        let (hidden_site, hidden_dist_info) =
            (hidden.site.clone(), paths::parent(&hidden.metadata).into());
        let duplicate =
            Duplicate { site, hidden: hidden.id(), hidden_site, hidden_dist_info, precedence };
        let causes = [Cause::Package(hidden.name.clone()), Cause::Hidden(hidden.name.clone())];
        let fault = Fault::new(Code::DuplicatePackage, duplicate)
            .in_package(imported.id())
            .rule_if(!differs, SAME_VERSION)
            .rule_if(precedence == Precedence::InPrefix, OWN_OVER_SYSTEM)
            .rule(HIDES_OTHER_VERSION);
        Some(fault.explains(causes.into_iter().filter(|_| differs)))
    });
    let groups = group_by(faults, |fault| (fault.site.clone(), fault.site == fault.hidden_site));
    describe_groups(groups, survey, describe)
}

fn describe(faults: &[Fault<Duplicate>], survey: &Survey) -> Finding {
    let mut differing = faults.iter().filter(|fault| fault.package.as_ref() != Some(&fault.hidden));
    let first = differing.next().unwrap_or(&faults[0]);
    let (site, version) = (paths::text(&first.site), first.hidden.version_text());
    let message =
        format!("{} in {site} hides a second copy, of version {version}", first.package_label());
    let copies = faults.iter().map(|fault| CopyEvidence {
        imported: fault.package.iter().map(PackageId::pin).collect(),
        hidden: fault.hidden.pin(),
        hidden_in: paths::text(&fault.hidden_site),
    });
    Finding::from_faults(faults, message)
        .package(first.package_name())
        .detail("hidden in", paths::text(&first.hidden_site))
        .details(
            "also",
            differing
                .map(|it| format!("{} hides {}", it.package_label(), it.hidden.version_text())),
        )
        .evidence(Evidence { site, copies: copies.collect() })
        .fixes(fix(faults, &survey.environment))
}

fn fix(faults: &[Fault<Duplicate>], environment: &Environment) -> Option<Fix> {
    let site = &faults[0].site;
    let is_ambiguous =
        faults.iter().any(|it| environment.packages.ambiguous.contains(&it.hidden.name));
    Some(match faults[0].precedence {
        Precedence::InPrefix => return None,
        Precedence::Elsewhere => Fix::advice("uninstall the copy that is not meant to be used"),
        Precedence::StaleMetadata if is_ambiguous => Fix::advice(
            "the files do not show which of the two is stale: uninstall the package until none is left, then install it again",
        ),
        Precedence::StaleMetadata => {
            let stale = faults.iter().map(|fault| fault.hidden_dist_info.as_path());
            Fix::new(
                "remove the stale metadata",
                [Step::run(["rm", "-r"].map(Path::new).into_iter().chain(stale))],
            )
        }
        Precedence::PythonPath => {
            let rest =
                std::env::join_paths(environment.python_path.iter().filter(|it| *it != site));
            let value = rest.ok().filter(|rest| !rest.is_empty()).map(Word);
            let step = Step::SetVariable { name: "PYTHONPATH".into(), value };
            Fix::new(format!("drop {} from PYTHONPATH", site.display()), [step])
        }
        Precedence::UserSite => {
            Fix::new("leave the user's site-packages out", [Step::set("PYTHONNOUSERSITE", "1")])
        }
    })
}
