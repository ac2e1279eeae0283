//! `mixed-libraries`: parts of an NVIDIA library, such as cuDNN, that work only with each other's
//! exact version and come from different releases.

use itertools::Itertools;
use serde::Serialize;

use super::nvidia_library::{LibraryEvidence, LoadedLibrary};
use crate::checks::{Cause, Code, Fault, Finding, Fix, group_by};
use crate::matrix::libraries;
use crate::native::loader::SearchRule;
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::text::list;

pub struct MixedParts {
    title: &'static str,
    parts: Vec<LoadedLibrary>,
    /// Whether the versions are known to differ. Otherwise only the folders do.
    has_versions: bool,
}

#[derive(Serialize)]
struct Evidence<'a> {
    libraries: Vec<LibraryEvidence<'a>>,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    find(survey).map(|mixed| describe(&mixed, survey)).collect()
}

pub fn find(survey: &Survey) -> impl Iterator<Item = MixedParts> {
    let opened = survey.dlopens.iter().filter_map(|dlopen| dlopen.load.group.first());
    let loaded = survey.startup_libraries.iter().chain(opened).unique_by(|library| library.id);
    let parts = loaded.filter_map(|library| {
        let known = libraries::cuda_library(&library.name()).filter(|known| known.must_match)?;
        Some((known.title.as_str(), LoadedLibrary::new(survey, library)))
    });
    // Two majors of one library are separate sets, and may share a process.
    let sets =
        group_by(parts, |(title, it)| (*title, paths::library_version(&it.name).map(String::from)));
    sets.into_iter().filter_map(|set| {
        let (title, parts) = (set[0].0, set.into_iter().map(|(_, part)| part).collect_vec());
        let versions: Option<Vec<_>> = parts.iter().map(|part| part.version).collect();
        let is_one_release = match &versions {
            // A wheel's version has a fourth number, which a file's name lacks.
            Some(all) => {
                all.iter().map(|it| it.to_string().split('.').take(3).join(".")).all_equal()
            }
            None => {
                parts.iter().map(|it| paths::parent(survey.canonical_path(&it.path))).all_equal()
            }
        };
        (!is_one_release).then_some(MixedParts { title, parts, has_versions: versions.is_some() })
    })
}

impl MixedParts {
    pub fn likely_intruder(&self) -> &LoadedLibrary {
        self.parts.iter().find(|part| part.shadows.is_some()).unwrap_or(&self.parts[0])
    }
}

fn describe(mixed: &MixedParts, survey: &Survey) -> Finding {
    let (MixedParts { title, parts, has_versions }, intruder) = (mixed, mixed.likely_intruder());
    let places =
        parts.iter().flat_map(|part| [part.path.clone(), paths::parent(&part.path).into()]);
    let origins = list(parts.iter().map(LoadedLibrary::origin).unique());
    let lines = parts.iter().map(|LoadedLibrary { path, version, rule, .. }| {
        let version = list(version.map(|version| format!(" {version}")));
        format!("{}{version}, through {rule}", path.display())
    });
    let fix =
        match (&intruder.shadows, parts.iter().find(|part| part.rule == SearchRule::LibraryPath)) {
            (Some((wanted, _)), _) => intruder.replace_with(wanted, survey),
            (None, Some(part)) => part.replace_with(&part.path, survey),
            _ => Fix::advice(format!(
                "remove or reinstall {title}, so that one complete release is left"
            )),
        };
    Fault::new(Code::MixedLibraries, ())
        .in_package(parts.iter().find_map(|part| part.wheel.clone()))
        .involving(parts.iter().flat_map(LoadedLibrary::wheels).map(|wheel| &wheel.name))
        .likely_if(!has_versions)
        .follows_from(places.map(Cause::File))
        .finding(format!("the parts of {title} do not match: they come from {origins}"))
        .at(&intruder.path, None)
        .details("loaded", lines)
        .evidence(Evidence { libraries: parts.iter().map(LoadedLibrary::evidence).collect() })
        .fix(fix)
}
