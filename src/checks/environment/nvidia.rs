//! NVIDIA's libraries that are too old, shadowed by another copy, or mixed.

use std::path::PathBuf;

use itertools::Itertools;

use crate::checks::fault::{Fault, Groups, grouped, separately};
use crate::checks::{Cause, Code};
use crate::matrix::libraries::{cuda_library, cuda_library_of_symbol};
use crate::native::loader::{Library, MissingSymbol, Rule};
use crate::python::inspect::{Package, PackageId};
use crate::python::requirements::Requirement;
use crate::source::paths::{self, folder_of};
use crate::stack::survey::near_misses::UnboundSymbol;
use crate::stack::survey::{LoadFailure, Survey};
use crate::version::Version;

/// The copy of one of NVIDIA's libraries that the loader picks.
#[derive(Debug, Clone)]
pub struct LoadedLibrary {
    pub name: String,
    pub path: PathBuf,
    pub rule: Rule,
    pub version: Option<Version>,
    /// The wheel whose bytes are in it.
    pub writer: Option<PackageId>,
    /// The conda package that installed it.
    pub conda: Option<PackageId>,
    /// The copy in one of NVIDIA's wheels that lost to it, with that wheel.
    pub shadows: Option<(PathBuf, PackageId)>,
}

/// A library that is not the one which its users were built for.
#[derive(Debug, Clone)]
pub struct WrongLibrary {
    pub library: LoadedLibrary,
    /// A package's requirement for the wheel that ships it, torch's if it has one.
    pub pin: Option<(String, Requirement)>,
    pub flaw: Flaw,
}

/// What a [`WrongLibrary`] falls short in.
#[derive(Debug, Clone)]
pub enum Flaw {
    Lacks {
        symbol: UnboundSymbol,
        needed_by: String,
    },
    /// torch compares cuDNN's major and minor version with its own on first use, and raises an error.
    OlderThanTorchs {
        found: Version,
        built_with: Version,
        torch: String,
    },
    /// It shadows a wheel's copy, and has all that is needed.
    Harmless,
}

/// Libraries that work only with each other's exact version, and come from different releases.
#[derive(Debug, Clone)]
pub struct MixedParts {
    pub title: &'static str,
    pub parts: Vec<LoadedLibrary>,
}

pub(super) fn wrong_libraries(survey: &Survey) -> Groups<WrongLibrary> {
    let mut wrong = lacking_symbols(survey);
    wrong.extend(separately(cudnn_older_than_torch(survey)));
    let mixed = mixed_parts(survey).into_iter().flatten().map(|fault| fault.odd_one().path.clone());
    let blamed =
        wrong.iter().map(|faults| faults[0].library.path.clone()).chain(mixed).collect_vec();
    let others =
        survey.cuda_libraries().into_iter().filter(|library| !blamed.contains(&library.path));
    let shadowing = others.filter(|library| shadowed_by(survey, library).is_some());
    wrong.extend(separately(shadowing.map(|library| fault(survey, library, Flaw::Harmless))));
    wrong
}

pub(super) fn mixed_parts(survey: &Survey) -> Groups<MixedParts> {
    let opened = survey.dlopens.iter().filter_map(|dlopen| dlopen.load.group.first());
    let loaded = survey.startup_libraries.iter().chain(opened).unique_by(|library| library.id);
    let parts = loaded.filter_map(|library| {
        let known = cuda_library(&library.name()).filter(|known| known.must_match)?;
        Some((known.title.as_str(), LoadedLibrary::of(survey, library)))
    });
    // Another major of the same library is another set, and two may share a process.
    let sets = grouped(parts, |(title, part)| {
        (*title, paths::library_version(&part.name).map(str::to_owned))
    });
    separately(sets.into_iter().filter_map(|set| {
        mixed_set(
            survey,
            MixedParts { title: set[0].0, parts: set.into_iter().map(|(_, part)| part).collect() },
        )
    }))
}

/// The NVIDIA library in a load that should have had this symbol.
pub(super) fn provider_of<'a>(
    failure: &LoadFailure<'a>,
    symbol: &MissingSymbol,
) -> Option<&'a Library> {
    let known = symbol
        .library
        .as_deref()
        .map_or_else(|| cuda_library_of_symbol(&symbol.name), cuda_library)?;
    // Only a version ties a symbol to a library. Without one, any missing library may be its home.
    if failure.load.missing_libraries().any(|name| symbol.library.is_none() || known.ships(name)) {
        return None;
    }
    let candidates = failure.load.group.iter().filter(|library| known.ships(&library.name()));
    candidates
        .min_by_key(|library| Some(library.name()) != symbol.library)
        .map(|library| &**library)
}

impl LoadedLibrary {
    fn of(survey: &Survey, library: &Library) -> Self {
        let conda = survey.environment.conda_owner(&library.path);
        Self {
            name: library.name(),
            path: library.path.clone(),
            rule: library.rule.clone(),
            version: survey.version_of(&library.path),
            writer: survey.writer_of(&library.path).map(Package::id),
            conda: conda.map(|package| PackageId {
                name: package.name.clone(),
                version: Some(package.version.clone()),
            }),
            shadows: shadowed_by(survey, library),
        }
    }

    fn wheels(&self) -> impl Iterator<Item = &PackageId> {
        self.shadows.iter().map(|(_, wheel)| wheel).chain(&self.writer)
    }
}

impl MixedParts {
    /// The part that is the likeliest not to belong.
    pub fn odd_one(&self) -> &LoadedLibrary {
        self.parts.iter().find(|part| part.shadows.is_some()).unwrap_or(&self.parts[0])
    }
}

fn lacking_symbols(survey: &Survey) -> Groups<WrongLibrary> {
    let faults = survey.failures().flat_map(|failure| {
        failure.failure.symbols().iter().filter_map(move |symbol| {
            let flaw = Flaw::Lacks {
                symbol: UnboundSymbol::bare(&symbol.name),
                needed_by: survey.environment.short(failure.file),
            };
            let fault = fault(survey, provider_of(&failure, symbol)?, flaw)
                .touching([&failure.root.package.name]);
            let (met_by, loaded_file) =
                (Some(failure.root.package.name.clone()), Some(failure.root.file.relative.clone()));
            Some(Fault { need: Some(failure.need.clone()), met_by, loaded_file, ..fault })
        })
    });
    grouped(faults, |fault| fault.library.path.clone())
}

fn cudnn_older_than_torch(survey: &Survey) -> Option<Fault<WrongLibrary>> {
    let torch = survey.torch()?.release().to_owned();
    let cudnn = survey
        .startup_libraries
        .iter()
        .find(|library| paths::library_stem(&library.name()) == "libcudnn")?;
    let (_, pin) = pin_for(survey, cudnn).filter(|(by, _)| by == "torch")?;
    let built_with = Version::leading(&pin.pinned()?.to_string())?.major_minor();
    let found = survey.version_of(&cudnn.path)?.major_minor();
    (found < built_with).then(|| {
        fault(survey, cudnn, Flaw::OlderThanTorchs { found, built_with, torch }).touching(["torch"])
    })
}

/// It is the fault of the library's wheel, whichever packages it breaks.
fn fault(survey: &Survey, library: &Library, flaw: Flaw) -> Fault<WrongLibrary> {
    let loaded = LoadedLibrary::of(survey, library);
    let code = if loaded.shadows.is_some() { Code::LibraryShadowed } else { Code::LibraryTooOld };
    Fault::new(code, WrongLibrary { library: loaded.clone(), pin: pin_for(survey, library), flaw })
        .of(loaded.wheels().next().cloned())
        .touching(loaded.wheels().map(|wheel| &wheel.name))
        .follows_from([Cause::File(library.path.clone())])
        .explains(loaded.writer.iter().map(|wheel| Cause::Package(wheel.name.clone())))
        .explains(loaded.shadows.iter().map(|_| Cause::File(folder_of(&library.path).to_owned())))
}

fn mixed_set(survey: &Survey, mixed: MixedParts) -> Option<Fault<MixedParts>> {
    let parts = mixed.parts.clone();
    let versions: Option<Vec<_>> = parts.iter().map(|part| part.version).collect();
    // A wheel's version has one part more than a file's.
    let release = |version: &Version| version.to_string().split('.').take(3).join(".");
    let is_whole = match &versions {
        Some(versions) => versions.iter().map(release).all_equal(),
        None => parts.iter().map(|part| folder_of(survey.real_path(&part.path))).all_equal(),
    };
    let places =
        parts.iter().flat_map(|part| [part.path.clone(), folder_of(&part.path).to_owned()]);
    let fault = Fault::new(Code::MixedLibraries, mixed)
        .of(parts.iter().find_map(|part| part.writer.clone()))
        .touching(parts.iter().flat_map(LoadedLibrary::wheels).map(|wheel| &wheel.name))
        .likely_if(versions.is_none())
        .follows_from(places.map(Cause::File));
    (!is_whole).then_some(fault)
}

fn shadowed_by(survey: &Survey, library: &Library) -> Option<(PathBuf, PackageId)> {
    if survey.objects.iter().any(|object| object.id == Some(library.id)) {
        return None;
    }
    let name = library.name();
    let copy = survey
        .objects
        .iter()
        .find(|object| object.file.top_level() == "nvidia" && object.file.name() == name)?;
    Some((copy.file.path.clone(), copy.package.clone()))
}

fn pin_for(survey: &Survey, library: &Library) -> Option<(String, Requirement)> {
    let known = cuda_library(&library.name())?;
    let is_its_wheel = |name: &str| {
        name.strip_prefix(&known.wheel)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with("-cu1"))
    };
    let pins =
        survey.declared().filter(|(_, pin)| is_its_wheel(&pin.name) && !pin.versions.is_empty());
    pins.min_by_key(|(by, _)| *by != "torch").map(|(by, pin)| (by.to_owned(), pin.clone()))
}
