//! Decides which package a file belongs to, when the `RECORD`s of several packages list it.

use std::sync::Arc;

use itertools::Itertools;

use crate::checks::Fault;
use crate::matrix::{PACKAGES, PreferredPackage, libraries};
use crate::python::inspect::Package;
use crate::python::variants;
use crate::stack::survey::Survey;
use crate::stack::survey::integrity::FileConflict;

/// Why one of the packages that list a file is the one that the user wants.
#[derive(Debug, Clone)]
pub enum OwnerReason {
    Preferred(&'static PreferredPackage),
    /// The package is for the CUDA major of this version of torch.
    SuitsTorch(String),
    /// This other package requires it, and lacks symbols when it loads the file.
    RequiredBy(String),
}

/// What it means that several packages list one file.
pub enum Overlap<'a> {
    /// The `writer` replaced the file of the package that the user wants.
    Overwritten {
        owner: &'a Package,
        writer: &'a Package,
        reason: OwnerReason,
    },
    /// The packages are builds of one project, such as CuPy for two CUDA majors.
    ConflictingBuilds {
        writer: &'a Package,
    },
    Harmless,
}

pub fn classify<'a>(survey: &Survey, file: &'a FileConflict) -> Overlap<'a> {
    let (Some(writer), packages) = (file.winner.as_deref(), &file.claimants) else {
        return Overlap::Harmless;
    };
    let intended = intended_owner(survey, packages);
    let are_builds = packages.iter().all(|package| package.has_code)
        && packages.iter().map(|package| variants::group_key(&package.name)).all_equal();
    if intended.is_none() && are_builds && packages.iter().any(|it| it.name != writer.name) {
        return Overlap::ConflictingBuilds { writer };
    }
    match intended.or_else(|| owner_required_by_failure(survey, file, writer)) {
        Some((owner, reason)) if owner.name != writer.name => {
            Overlap::Overwritten { owner, writer, reason }
        }
        _ => Overlap::Harmless,
    }
}

/// Returns which of `packages` the user wants, if the tables or the installed torch show that.
pub fn intended_owner<'a>(
    survey: &Survey,
    packages: &'a [Arc<Package>],
) -> Option<(&'a Package, OwnerReason)> {
    let named = |name: &str| packages.iter().map(Arc::as_ref).find(|package| package.name == name);
    let preferred = PACKAGES.preferred.iter().find_map(|rule| {
        Some((named(&rule.over).and(named(&rule.package))?, OwnerReason::Preferred(rule)))
    });
    preferred.or_else(|| {
        let torch = survey.torch()?;
        let major = torch.cuda?.major();
        let owner =
            packages.iter().find(|it| libraries::shared_wheel_major(&it.name) == Some(major))?;
        Some((&**owner, OwnerReason::SuitsTorch(torch.version.clone())))
    })
}

/// Returns the package whose copy of the file a failing load was meant to get.
fn owner_required_by_failure<'a>(
    survey: &Survey,
    file: &'a FileConflict,
    writer: &Package,
) -> Option<(&'a Package, OwnerReason)> {
    let failures = survey.failures().filter(|failure| {
        !failure.failure.symbols().is_empty()
            && failure.load.group.iter().any(|library| library.path == file.path)
    });
    let users = failures.filter_map(|failure| failure.root.owner.as_deref());
    users.filter(|user| user.name != writer.name && !user.declares(&writer.name)).find_map(|user| {
        let owner = file.claimants.iter().find(|package| user.declares(&package.name))?;
        Some((&**owner, OwnerReason::RequiredBy(user.name.clone())))
    })
}

/// Returns the first word of the package's name. One command restores all of one vendor's wheels.
pub fn vendor<T>(fault: &Fault<T>) -> Option<String> {
    fault.package_name()?.split('-').next().map(str::to_owned)
}
