//! `library-too-old` and `library-shadowed`: an NVIDIA library that is not the copy for which its
//! users were built.

use itertools::Itertools;
use serde::Serialize;

use super::mixed_libraries;
use super::nvidia_library::{self, LibraryEvidence, LoadedLibrary};
use crate::checks::environment::package_fixes;
use crate::checks::unbound_symbols::UnboundSymbols;
use crate::checks::{
    Cause, Code, Fault, Finding, Fix, SeverityRule, Step, describe_groups, group_by,
};
use crate::matrix::libraries;
use crate::native::loader::Library;
use crate::python::requirements::Requirement;
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::stack::survey::near_misses::UnboundSymbol;
use crate::text::{list, list_first};
use crate::version::Version;

const SHADOW_SUFFICES: SeverityRule =
    SeverityRule::note("shadow-suffices", "the copy that wins has all that is needed");

#[derive(Debug, Clone)]
struct WrongLibrary {
    library: LoadedLibrary,
    /// The package that requires the library's wheel, preferably torch, and its requirement.
    required_by: Option<(String, Requirement)>,
    problem: Problem,
}

#[derive(Debug, Clone)]
enum Problem {
    MissingSymbol {
        symbol: UnboundSymbol,
        needed_by: String,
    },
    /// On first use, torch refuses a cuDNN whose major and minor version are below its own.
    OldCudnn {
        found: Version,
        built_with: Version,
    },
    /// The library shadows a wheel's copy, and has everything that is needed.
    Harmless,
}

#[derive(Serialize)]
struct Evidence<'a> {
    library: LibraryEvidence<'a>,
    shadowed: Option<String>,
    required: Option<String>,
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let mut groups = group_by(missing_symbols(survey), |fault| fault.library.path.clone());
    groups.extend(old_cudnn(survey).map(|fault| vec![fault]));

    let mixed = mixed_libraries::find(survey).map(|mixed| mixed.likely_intruder().path.clone());
    let reported = groups.iter().map(|it| it[0].library.path.clone()).chain(mixed).collect_vec();
    let harmless = survey.cuda_libraries().into_iter().filter(|library| {
        !reported.contains(&library.path)
            && nvidia_library::shadowed_copy(survey, library).is_some()
    });
    groups.extend(
        harmless.map(|it| vec![fault(survey, it, Problem::Harmless).rule(SHADOW_SUFFICES)]),
    );
    describe_groups(groups, survey, describe)
}

fn missing_symbols(survey: &Survey) -> impl Iterator<Item = Fault<WrongLibrary>> {
    survey.failures().flat_map(move |failure| {
        failure.failure.symbols().iter().filter_map(move |symbol| {
            let library = nvidia_library::expected_provider(&failure, symbol)?;
            let (symbol, user) = (UnboundSymbol::without_near_miss(&symbol.name), failure.root);
            let needed_by = survey.environment.display_path(failure.file);
            let fault = fault(survey, library, Problem::MissingSymbol { symbol, needed_by });
            Some(Fault {
                need: Some(failure.need.clone()),
                failing_package: Some(user.package.name.clone()),
                loaded_file: Some(user.file.relative.clone()),
                ..fault.involving([&user.package.name])
            })
        })
    })
}

fn old_cudnn(survey: &Survey) -> Option<Fault<WrongLibrary>> {
    let mut libraries = survey.torch().map(|_| survey.startup_libraries.iter())?;
    let cudnn = libraries.find(|library| paths::library_stem(&library.name()) == "libcudnn")?;
    let (_, pin) = wheel_requirement(survey, cudnn).filter(|(by, _)| by == "torch")?;
    let built_with = Version::parse_prefix(&pin.pinned()?.to_string())?.major_minor();
    let found = survey.library_version(&cudnn.path)?.major_minor();
    (found < built_with)
        .then(|| fault(survey, cudnn, Problem::OldCudnn { found, built_with }).involving(["torch"]))
}

/// Blames the library's wheel, whichever packages it breaks.
fn fault(survey: &Survey, library: &Library, problem: Problem) -> Fault<WrongLibrary> {
    let (loaded, required_by) =
        (LoadedLibrary::new(survey, library), wheel_requirement(survey, library));
    let code = if loaded.shadows.is_some() { Code::LibraryShadowed } else { Code::LibraryTooOld };
    Fault::new(code, WrongLibrary { library: loaded.clone(), required_by, problem })
        .in_package(loaded.wheels().next().cloned())
        .involving(loaded.wheels().map(|wheel| &wheel.name))
        .follows_from([Cause::File(library.path.clone())])
        .explains(loaded.wheel.iter().map(|wheel| Cause::Package(wheel.name.clone())))
        .explains(loaded.shadows.iter().map(|_| Cause::File(paths::parent(&library.path).into())))
}

fn wheel_requirement(survey: &Survey, library: &Library) -> Option<(String, Requirement)> {
    let wheel = &libraries::cuda_library(&library.name())?.wheel;
    let requirements = survey.declared_requirements().filter(|(_, requirement)| {
        let suffix = requirement.name.strip_prefix(wheel);
        suffix.is_some_and(|it| it.is_empty() || it.starts_with("-cu1"))
            && !requirement.versions.is_empty()
    });
    requirements.min_by_key(|(by, _)| *by != "torch").map(|(by, it)| (by.to_owned(), it.clone()))
}

fn describe(faults: &[Fault<WrongLibrary>], survey: &Survey) -> Finding {
    let WrongLibrary { library, required_by, problem } = &faults[0].evidence;
    let symbols = UnboundSymbols::new(faults.iter().filter_map(|fault| match &fault.problem {
        Problem::MissingSymbol { symbol, needed_by } => Some((symbol, needed_by.as_str())),
        _ => None,
    }));
    let state = match problem {
        Problem::MissingSymbol { .. } => {
            format!("lacks {}", list_first(symbols.iter().map(|it| &it.name), 1))
        }
        Problem::OldCudnn { found, built_with } => {
            let torch = list(survey.torch().map(|torch| torch.release()));
            format!("is cuDNN {found}, but torch {torch} was built with {built_with}")
        }
        Problem::Harmless => "has every symbol that is needed".to_owned(),
    };
    let shadows =
        list(library.shadows.iter().map(|(_, it)| format!("shadows the one in {it}, and ")));
    let shadowed = library.shadows.as_ref().map(|(path, _)| paths::text(path));
    let required = required_by.as_ref().map(|(_, requirement)| requirement.to_string());
    let message = format!("{} from {} {shadows}{state}", library.name, library.origin());
    let mut finding = Finding::from_faults(faults, message);
    if matches!(problem, Problem::MissingSymbol { .. }) {
        finding = symbols.add_to(finding, None);
    }
    finding
        .at(&library.path, None)
        .detail("loaded", format!("{}, through {}", library.path.display(), library.rule))
        .details("not", shadowed.clone())
        .evidence(Evidence { library: library.evidence(), shadowed, required })
        .fix(fix(&faults[0], survey))
}

fn fix(WrongLibrary { library, required_by, .. }: &WrongLibrary, survey: &Survey) -> Fix {
    let is_met = |it: &Requirement| {
        library
            .wheel
            .as_ref()
            .is_some_and(|wheel| wheel.name == it.name && it.allows(wheel.version_text()))
    };
    match (&library.shadows, required_by, &library.wheel) {
        (Some((wanted, _)), ..) => library.replace_with(wanted, survey),
        (_, Some((by, pin)), _) if !is_met(pin) => {
            Fix::new(format!("{by} requires {pin}"), [Step::install([pin.to_string()])])
        }
        (.., Some(wheel)) => {
            Fix::new(format!("upgrade {}", wheel.name), [package_fixes::upgrade(wheel)])
        }
        _ => Fix::advice(format!(
            "upgrade the toolkit or package that ships {}",
            library.path.display()
        )),
    }
}
