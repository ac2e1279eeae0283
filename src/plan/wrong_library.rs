//! Fixes for a library that is found, and is not the one that its users were built for.

use std::path::Path;

use itertools::Itertools;

use super::conda;
use super::packages::{self, owners};
use crate::checks::environment::nvidia::{LoadedLibrary, MixedParts, WrongLibrary};
use crate::checks::environment::order::ImportOrder;
use crate::checks::environment::symbols::MissingSymbols;
use crate::checks::environment::versions::{self, MissingVersion};
use crate::checks::missing_library::Requester;
use crate::checks::search_path::{drop_from_library_path, prepend_library_path, stop_preloading};
use crate::checks::{Fault, Fix, Step, Word};
use crate::native::loader::Rule;
use crate::python::inspect::PackageId;
use crate::source::paths::folder_of;
use crate::stack::survey::Survey;
use crate::text::some;

pub fn nvidia(WrongLibrary { library, pin, .. }: &WrongLibrary, survey: &Survey) -> Vec<Fix> {
    vec![match (&library.shadows, pin, &library.writer) {
        (Some((rightful, _)), ..) => unshadow(library, rightful, survey),
        (_, Some((by, pin)), writer)
            if writer
                .as_ref()
                .is_none_or(|wheel| wheel.name != pin.name || !pin.allows(wheel.release())) =>
        {
            Fix::new(format!("{by} requires {pin}"), [Step::install([pin.to_string()])])
        }
        (.., Some(wheel)) => {
            Fix::new(format!("upgrade {}", wheel.name), [packages::upgrade(wheel)])
        }
        _ => Fix::advice(format!(
            "upgrade the toolkit or package that ships {}",
            library.path.display()
        )),
    }]
}

pub fn mixed(mixed: &MixedParts, survey: &Survey) -> Vec<Fix> {
    let through_variable = mixed.parts.iter().find(|part| part.rule == Rule::LibraryPath);
    vec![match (&mixed.odd_one().shadows, through_variable) {
        (Some((rightful, _)), _) => unshadow(mixed.odd_one(), rightful, survey),
        (None, Some(part)) => unshadow(part, &part.path, survey),
        _ => Fix::advice(format!(
            "remove or reinstall {}, so that one complete release is left",
            mixed.title
        )),
    }]
}

pub fn missing_version(faults: &[Fault<MissingVersion>], survey: &Survey) -> Vec<Fix> {
    let MissingVersion { library, library_name, found_through, requester, .. } = &*faults[0];
    let upgrade = if let Some(glibc) = versions::highest_first(faults)[0].strip_prefix("GLIBC_") {
        Fix::advice(format!("use a system or base image with glibc {glibc} or later"))
    } else if let Some(owner) = survey.environment.conda_owner(library) {
        Fix::new(
            format!("upgrade conda's {} {}", owner.name, owner.version),
            [conda::upgrade(owner)],
        )
    } else if *found_through == Rule::LibraryPath {
        let step = drop_from_library_path(&survey.search_lists, library);
        Fix::new("drop the folder of the old copy from LD_LIBRARY_PATH", step)
    } else {
        Fix::advice(format!("upgrade {library_name}, or use a newer base image"))
    };
    let may_move = upgrade.steps.is_empty() && matches!(requester, Requester::Object);
    let other = owners(&survey.environment, &faults[..1]).pop().filter(|_| may_move);
    let other = other.map(|owner| packages::other_release(owner, "that runs on this system"));
    [upgrade].into_iter().chain(other).collect()
}

pub fn missing_symbols(faults: &[Fault<MissingSymbols>], survey: &Survey) -> Vec<Fix> {
    let drop_outsider = faults.iter().find_map(|fault| fault.outsider.as_ref()).map(|library| {
        let summary = format!("try without {}, which LD_LIBRARY_PATH brings in", library.display());
        Fix::new(summary, drop_from_library_path(&survey.search_lists, library))
    });
    let unowned = || match faults[0].package {
        Some(_) => Fix::advice("rebuild it against the libraries that are installed"),
        None => Fix::advice("reinstall Python, with the libraries that it links to"),
    };
    let other = |owner: &PackageId| match owner.name.as_str() {
        // It ships or pins all that it links to.
        "torch" => Fix::new("reinstall torch", [packages::reinstall(&[owner])]),
        _ => packages::other_release(owner, "that fits the libraries that are installed"),
    };
    let other = owners(&survey.environment, faults).pop().map_or_else(unowned, other);
    drop_outsider.into_iter().chain([other]).collect()
}

pub fn import_order(faults: &[Fault<ImportOrder>]) -> Vec<Fix> {
    let modules = some(faults.iter().map(|fault| &fault.module).unique(), 3);
    if faults[0].needs_torch_first {
        return vec![Fix::advice(format!("import torch before {modules}"))];
    }
    let preload = faults.iter().find_map(|fault| fault.displaced.as_ref()).map(|(_, own)| {
        Fix::new(
            "load the newer library first, whatever the order",
            [Step::PrependPath { name: "LD_PRELOAD".into(), folder: Word::new(own) }],
        )
    });
    preload.into_iter().chain([Fix::advice(format!("import {modules} before torch"))]).collect()
}

fn unshadow(library: &LoadedLibrary, rightful: &Path, survey: &Survey) -> Fix {
    match (&library.rule, &library.conda) {
        (Rule::LibraryPath, _) => {
            let summary = format!(
                "drop {} from LD_LIBRARY_PATH, wherever that is set",
                folder_of(&library.path).display()
            );
            Fix::new(summary, drop_from_library_path(&survey.search_lists, &library.path))
        }
        (Rule::Preload, _) => match stop_preloading(&survey.search_lists, &[&library.path]) {
            Some(step) => Fix::new("stop preloading it", [step]),
            None => Fix::advice(format!("take {} out of /etc/ld.so.preload", library.name)),
        },
        (_, Some(conda)) => {
            let step = Step::CondaRemove { packages: vec![conda.name.clone()] };
            Fix::new(format!("remove conda's {}, which a run path puts first", conda.name), [step])
        }
        _ => Fix::new("put the wheel's folder first", [prepend_library_path(folder_of(rightful))]),
    }
}
