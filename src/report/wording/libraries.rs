//! Words for libraries that are missing, too old, shadowed or mixed.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::evidence::{Evidence, Loaded, Place, Search};
use super::symbols::Unbound;
use crate::checks::environment::nvidia::{Flaw, LoadedLibrary, MixedParts, WrongLibrary};
use crate::checks::environment::versions::{self, MissingVersion};
use crate::checks::missing_library::{self, Diagnosis, FailedSearch, MissingLibrary, Requester};
use crate::checks::{Fault, Finding, Severity};
use crate::native::loader::Rule;
use crate::source::paths::{self, folder_of};
use crate::stack::survey::dlopens::Opener;
use crate::stack::survey::opened_by_name::Stake;
use crate::text::{agree, count, list, some};

pub fn missing(finding: Finding, faults: &[Fault<MissingLibrary>]) -> Finding {
    let searches = missing_library::searches(faults);
    let needed_by = faults.iter().flat_map(|fault| match &fault.requester {
        Requester::Interpreter => vec!["the interpreter".to_owned()],
        Requester::Object => fault.files.clone(),
        Requester::Opener(opener) => vec![opener.name().to_owned()],
    });
    let needed_by: BTreeSet<_> = needed_by.collect();
    let records = searches.iter().map(|FailedSearch { name, trail, on_disk, .. }| Search {
        name,
        tried: trail.iter().map(Place::of).collect(),
        copies: on_disk.copies.iter().map(|copy| paths::text(&copy.path)).collect(),
        other_versions: on_disk.other_versions.iter().map(|path| paths::text(path)).collect(),
    });
    let records = records.collect_vec();
    let finding = finding
        .details("needed by", needed_by.clone())
        .details(
            "on disk",
            records
                .iter()
                .flat_map(|search| search.copies.iter().chain(&search.other_versions))
                .cloned(),
        )
        .evidence(Evidence::Searches { libraries: records, needed_by: &needed_by });
    let Requester::Opener(opener) = &faults[0].requester else {
        return finding.message(diagnosis(&searches));
    };
    let why = match opener {
        Opener::Library { name, .. } => format!("{name} opens its parts by name on first use"),
        Opener::Package(_, rule) => rule.reason.clone(),
    };
    let fate = match (opener.stake(), finding.severity) {
        (Some(Stake::Import), _) => "fails at import",
        (_, Severity::Error) => "will fail at run time",
        _ => "may be unable to use a GPU",
    };
    finding
        .message(format!("{} {fate}: {}", opener.name(), diagnosis(&searches)))
        .detail("why", why)
        .evidence(Evidence::RunTime { cause: searches[0].diagnosis.code() })
}

fn diagnosis(searches: &[&FailedSearch]) -> String {
    let names = some(searches.iter().map(|search| &search.name), 3);
    let it_is = format!("{names} {}", agree(searches.len(), "is", "are"));
    match &searches[0].diagnosis {
        Diagnosis::Unusable(path, why) => format!("{} cannot be loaded: {why}", path.display()),
        Diagnosis::Denied(path) => {
            format!("{} cannot be loaded: permission denied", path.display())
        }
        Diagnosis::Dangling { link, target } => {
            format!("{} is a link to {}, which does not exist", link.display(), target.display())
        }
        Diagnosis::StaleCache(file) => format!(
            "{it_is} in a folder that {} lists, but not in the loader's cache",
            file.display()
        ),
        Diagnosis::OffPath(_) => match &missing_library::folders(searches)[..] {
            [folder] => format!("{it_is} in {}, where the loader does not look", folder.display()),
            folders => format!(
                "{it_is} in {} where the loader does not look",
                count(folders.len(), "folder")
            ),
        },
        Diagnosis::OtherMajor(_) => {
            let others = searches.iter().flat_map(|search| &search.on_disk.other_versions);
            format!(
                "{it_is} not installed, only {}",
                some(others.map(|path| paths::file_name(path)).unique(), 3)
            )
        }
        Diagnosis::Unreachable(folder, _) => {
            format!("{it_is} not found, and this user may not look in {}", folder.display())
        }
        Diagnosis::Absent(_) => format!("{it_is} not installed"),
    }
}

pub fn wrong(mut finding: Finding, faults: &[Fault<WrongLibrary>]) -> Finding {
    let WrongLibrary { library, pin, flaw } = &faults[0].evidence;
    let flaw = match flaw {
        Flaw::Harmless => "has every symbol that is needed".to_owned(),
        Flaw::OlderThanTorchs { found, built_with, torch } => {
            format!("is cuDNN {found}, but torch {torch} was built with {built_with}")
        }
        Flaw::Lacks { .. } => {
            let unbound = Unbound::gather(faults.iter().filter_map(|fault| match &fault.flaw {
                Flaw::Lacks { symbol, needed_by } => Some((symbol, needed_by.as_str())),
                _ => None,
            }));
            finding = unbound.describe(finding, None);
            format!("lacks {}", some(unbound.symbols().map(|symbol| &symbol.name), 1))
        }
    };
    let shadows =
        library.shadows.as_ref().map(|(_, wheel)| format!("shadows the one in {wheel}, and "));
    let shadowed = library.shadows.as_ref().map(|(path, _)| paths::text(path));
    let required = pin.as_ref().map(|(_, pin)| pin.to_string());
    finding
        .message(format!(
            "{} from {} {}{flaw}",
            library.name,
            origin(library),
            shadows.unwrap_or_default()
        ))
        .at(&library.path, None)
        .detail("loaded", format!("{}, through {}", library.path.display(), library.rule))
        .details("not", shadowed.clone())
        .evidence(Evidence::Library { library: loaded(library), shadowed, required })
}

pub fn mixed(finding: Finding, mixed: &MixedParts) -> Finding {
    let lines = mixed.parts.iter().map(|LoadedLibrary { path, version, rule, .. }| {
        let version = version.map(|version| format!(" {version}")).unwrap_or_default();
        format!("{}{version}, through {rule}", path.display())
    });
    let origins = list(mixed.parts.iter().map(origin).unique());
    finding
        .message(format!("the parts of {} do not match: they come from {origins}", mixed.title))
        .at(&mixed.odd_one().path, None)
        .details("loaded", lines)
        .evidence(Evidence::Libraries { libraries: mixed.parts.iter().map(loaded).collect() })
}

pub fn missing_version(finding: Finding, faults: &[Fault<MissingVersion>]) -> Finding {
    let MissingVersion { library, library_name, found_through, .. } = &faults[0].evidence;
    let versions = versions::highest_first(faults);
    let users = faults.iter().map(|fault| match &fault.requester {
        Requester::Interpreter => "the interpreter".to_owned(),
        Requester::Opener(Opener::Library { name, .. }) => name.clone(),
        _ => fault.title(),
    });
    let users = users.unique().collect_vec();
    let newest = faults
        .iter()
        .find(|fault| fault.version == versions[0])
        .and_then(|fault| fault.newest.as_ref());
    let limit =
        newest.map_or("does not define it".to_owned(), |newest| format!("goes up to {newest}"));
    let files = faults.iter().map(|fault| fault.file.clone()).unique().collect_vec();
    let needs = agree(users.len(), "needs", "need");
    finding
        .message(format!("{} {needs} {}, but {library_name} {limit}", some(&users, 3), versions[0]))
        .at(library, None)
        .evidence(Evidence::Versions { versions: &versions })
        .evidence(Evidence::Provider { library: paths::text(library) })
        .evidence(Evidence::Files { files: &files })
        .detail("needs", list(&versions))
        .detail("loaded", format!("{}, through {found_through}", library.display()))
        .details("in", files)
}

fn origin(library: &LoadedLibrary) -> String {
    let folder = folder_of(&library.path).display();
    match (&library.writer, &library.conda, &library.rule) {
        (Some(wheel), ..) => wheel.to_string(),
        (_, Some(conda), _) => format!("conda's {conda}"),
        (.., Rule::LibraryPath) => format!("LD_LIBRARY_PATH ({folder})"),
        (.., Rule::Cache | Rule::DefaultFolder) => format!("the system ({folder})"),
        _ => folder.to_string(),
    }
}

fn loaded(library: &LoadedLibrary) -> Loaded<'_> {
    let LoadedLibrary { name, path, rule, version, .. } = library;
    Loaded {
        name,
        path: paths::text(path),
        rule: rule.key(),
        origin: origin(library),
        version: *version,
    }
}
