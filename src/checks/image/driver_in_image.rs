//! `driver-in-image` and `stub-library`: a library of the driver inside the image, which may hide the
//! one that the runtime supplies.

use std::cmp::Ordering;
use std::path::Path;

use itertools::Itertools;
use serde::Serialize;

use super::subject::ImageSubject;
use crate::checks::{Code, Fault, Finding, Fix, SeverityRule, Step, search_path};
use crate::machine::host::{DriverLibraryKind, LIBCUDA};
use crate::machine::target::Target;
use crate::native::loader::LoaderVariables;
use crate::source::paths;
use crate::stack::survey::image::{BakedLibrary, SearchRoute};
use crate::text::list;
use crate::version::Version;

const NVML_ONLY: SeverityRule =
    SeverityRule::warning("nvml-only", "CUDA itself works without NVML");
const HOST_MAY_WIN: SeverityRule =
    SeverityRule::warning("host-may-win", "the host's library may be the same, or be preferred");

/// How a library in the image relates to the host's driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Conflict {
    /// It is the toolkit's stub for linking.
    Stub,
    /// One of the two versions is not known.
    Unknown,
    SameVersion,
    /// It is older, and in the folder where `ldconfig` chooses between the two.
    OlderInSameFolder,
    OtherVersion,
}

#[derive(Serialize)]
struct Evidence<'a> {
    file: &'a str,
    through: &'a str,
    version: Option<Version>,
    driver: Option<Version>,
}

/// Reports each folder once, since the libraries in it were installed together.
pub fn check(image: &ImageSubject) -> Vec<Finding> {
    let folders = image.survey.baked.chunk_by(|a, b| a.copy.path.parent() == b.copy.path.parent());
    let findings = folders.filter_map(|libraries| {
        let (library, conflict) =
            libraries.iter().find_map(|it| Some((it, classify(it, image.target)?)))?;
        let fix = remove(library, libraries, &image.survey.search_paths);
        Some(describe(library, conflict, image.target.driver).fix(fix))
    });
    findings.collect()
}

fn classify(BakedLibrary { copy, route, .. }: &BakedLibrary, target: &Target) -> Option<Conflict> {
    let (version, driver) = match (route, copy.kind, copy.version.zip(target.driver)) {
        (SearchRoute::CacheOnly, ..) => return None,
        (_, DriverLibraryKind::Stub, _) => return Some(Conflict::Stub),
        (.., None) => return Some(Conflict::Unknown),
        (.., Some(versions)) => versions,
    };
    match (version.cmp(&driver), route) {
        (Ordering::Greater, _) if copy.may_support_driver(driver) && !target.has_consumer_gpu() => {
            None
        }
        (Ordering::Equal, _) => Some(Conflict::SameVersion),
        (Ordering::Less, SearchRoute::DefaultFolder) => Some(Conflict::OlderInSameFolder),
        _ => Some(Conflict::OtherVersion),
    }
}

fn describe(baked: &BakedLibrary, conflict: Conflict, driver: Option<Version>) -> Finding {
    let (BakedLibrary { name, copy, route }, stem, host) = (baked, baked.stem(), list(driver));
    let library = copy.version.map_or(format!("a {stem}"), |version| format!("{stem} {version}"));
    let message = match conflict {
        Conflict::Stub => {
            let effect = if *name == LIBCUDA { "cuInit returns 34" } else { "NVML does not start" };
            format!("the image's {name} is the toolkit's link stub, with which {effect}")
        }
        Conflict::Unknown => format!("the image holds {library}, which may hide the host's"),
        Conflict::SameVersion => {
            format!("the image holds {library}, which works only until the host's driver changes")
        }
        Conflict::OlderInSameFolder => {
            format!(
                "the image holds {library}, and works only if ldconfig prefers the host's {host}"
            )
        }
        Conflict::OtherVersion => {
            format!("the image's {library} hides the host's, and does not work with driver {host}")
        }
    };
    let through = &match route {
        SearchRoute::Preload => "a preload".to_owned(),
        SearchRoute::LibraryPath => "LD_LIBRARY_PATH".to_owned(),
        SearchRoute::LdSoConf(file) => paths::text(file),
        SearchRoute::DefaultFolder | SearchRoute::CacheOnly => {
            "a default library folder".to_owned()
        }
    };
    let is_in_default_folder = matches!(route, SearchRoute::DefaultFolder);
    let (code, host_may_win, is_a_guess) = match conflict {
        Conflict::Stub => (Code::StubLibrary, is_in_default_folder, is_in_default_folder),
        Conflict::OtherVersion => (Code::DriverInImage, false, true),
        _ => (Code::DriverInImage, true, conflict == Conflict::Unknown),
    };
    let file = &paths::text(&copy.path);
    Fault::new(code, ())
        .rule_if(*name != LIBCUDA, NVML_ONLY)
        .rule_if(host_may_win, HOST_MAY_WIN)
        .likely_if(is_a_guess)
        .finding(message)
        .evidence(Evidence { file, through, version: copy.version, driver })
        .detail("file", file)
        .detail("through", through)
}

/// `siblings` are all of the driver's libraries in the folder of `library`.
fn remove(library: &BakedLibrary, siblings: &[BakedLibrary], lists: &LoaderVariables) -> Fix {
    let folder = paths::parent(&library.copy.path);
    // Any other folder may also hold libraries that the program needs.
    if (folder.ends_with("stubs") || folder.ends_with("compat"))
        && matches!(library.route, SearchRoute::LibraryPath)
        && let Some(step) = search_path::drop_from_library_path(lists, &library.copy.path)
    {
        return Fix::new("take its folder off the search path", [step]);
    }
    let delete = siblings.iter().map(|baked| {
        let pattern = format!("{}.so*", baked.stem());
        let tests = ["-maxdepth", "1", "-name", &pattern, "-delete"].map(Path::new);
        Step::run_as_root([Path::new("find"), Path::new("-H"), folder].iter().chain(&tests))
    });
    let paths = siblings.iter().map(|baked| baked.copy.path.as_path()).collect_vec();
    let steps = search_path::stop_preloading(lists, &paths).into_iter().chain(delete);
    Fix::new(
        "remove it: the runtime supplies the host's",
        steps.chain([Step::run_as_root(["ldconfig"])]),
    )
}
