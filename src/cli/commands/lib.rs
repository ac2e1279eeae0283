//! `stackcheck lib`.

use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::json;

use crate::checks::missing_library::{FailedSearch, MissingLibrary, Requester};
use crate::checks::{Finding, Layer, Problem};
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::native::ObjectReader;
use crate::native::loader::{Attempt, Library, Loader, Outcome, Process, Rule, Scope};
use crate::plan::missing_library::{self, Supply};
use crate::python::inspect::Inspector;
use crate::python::requirements::{self, Markers};
use crate::python::torch::releases::Releases;
use crate::python::{Environment, Installation};
use crate::report::wording::{self, Place};
use crate::report::{Report, Table};
use crate::source::{System, paths};
use crate::stack::survey::{Startup, copies, loader_for};

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The name that is asked for, such as libnvrtc.so.13
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub name: String,
    /// Ask as this Python environment would, after `import torch` if it has torch
    #[arg(long, value_name = "PATH")]
    pub env: Option<PathBuf>,
    /// Ask as this library or program would, with its run path
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// Read everything from under this folder
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<Report> {
    let inspector = Inspector::new(System::open(options.root.as_deref())?);
    let (system, name) = (&inspector.system, options.name.as_str());
    let from = options.from.as_deref().map(|file| system.locate(file));
    // A file in a package is loaded by that package's Python.
    let site = from
        .iter()
        .flat_map(|file| file.ancestors())
        .find(|folder| folder.ends_with("site-packages"));
    let list = |path| Environment::list(&inspector, Installation::find(system, Some(path))?);
    let environment = options.env.as_deref().or(site).map(list).transpose()?;
    let environment = environment.as_ref();
    let loader = match environment {
        Some(environment) => loader_for(&inspector, environment)?,
        None => Loader::new(&inspector, from.as_deref()),
    };
    let parse =
        |file: &PathBuf| inspector.object(file).map_err(|error| Error::invalid(file, error));
    let is_program =
        from.as_ref().map(parse).transpose()?.is_some_and(|(_, object)| object.is_program);
    let program =
        from.as_ref().filter(|_| is_program).and_then(|file| system.source.canonicalize(file).ok());

    let startup = environment
        .filter(|_| program.is_none())
        .map(|environment| Startup::run(&inspector, &loader, environment));
    let before = match &startup {
        Some(startup) => startup.fullest().clone(),
        None => Process::start(&loader, program.as_deref()).0,
    };
    let mut process = before.clone();
    let caller = from
        .filter(|_| program.is_none())
        .and_then(|file| process.open(file, None, Scope::Local).group.into_iter().next());
    let trail = process.trail(name, caller.as_deref());
    let tried =
        trail.split_inclusive(|attempt| attempt.outcome.ends_search()).next().unwrap_or_default();
    let preloaded =
        before.loaded(name).filter(|library| startup.is_some() || library.rule == Rule::Preload);
    let winner = preloaded.or(tried.last().and_then(found));

    let mut report = Report::new("lib", name);
    let on_disk =
        copies::find_all(&loader, environment, vec![name]).remove(name).unwrap_or_default();
    let reached =
        trail.iter().flat_map(found).chain(winner).map(|library| library.id).collect_vec();
    let off_path = on_disk.copies.iter().map(|copy| &copy.path);
    let off_path =
        off_path.filter(|path| !inspector.object(path).is_ok_and(|(id, _)| reached.contains(&id)));
    describe(winner, preloaded.is_some(), &trail, &off_path.collect_vec(), &mut report);
    if winner.is_none() {
        let cuda = environment.and_then(|environment| environment.torch.as_ref()?.1.cuda);
        let search =
            FailedSearch::new(name, tried, &on_disk, None, cuda.map(|cuda| cuda.major())).into();
        let files = caller.iter().map(|caller| paths::text(&caller.path)).collect();
        let missing =
            MissingLibrary { search, requester: Requester::Object, files, means_cpu: false };
        report.add(diagnose(missing, &loader, environment));
    }
    let shell = environment.map_or_else(
        || Shell::on(system),
        |environment| Shell::for_environment(system, environment),
    );
    Ok(report.finish(&shell))
}

fn found(attempt: &Attempt) -> Option<&Arc<Library>> {
    if let Outcome::Found(library) = &attempt.outcome { Some(library) } else { None }
}

fn describe(
    winner: Option<&Arc<Library>>,
    was_loaded: bool,
    trail: &[Attempt],
    off_path: &[&PathBuf],
    report: &mut Report,
) {
    let how = |library: &Library| match was_loaded {
        true => format!("already loaded, through {}", library.rule),
        false => format!("through {}", library.rule),
    };
    report.layer(
        Layer::Libraries,
        winner.map_or("not found".into(), |library| {
            format!("{}, {}", library.path.display(), how(library))
        }),
    );

    let verdict = |attempt: &Attempt| match (found(attempt), winner) {
        (Some(copy), Some(winner)) if copy.path == winner.path && copy.rule == winner.rule => {
            "wins".to_owned()
        }
        (Some(copy), Some(winner)) if copy.id == winner.id => "the same file".to_owned(),
        (Some(_), _) => "shadowed".to_owned(),
        (None, _) => attempt.outcome.to_string(),
    };
    let tried = trail
        .iter()
        .map(|place| vec![paths::text(&place.path), place.rule.to_string(), verdict(place)]);
    let untried = off_path
        .iter()
        .map(|path| vec![paths::text(path), "none".into(), "off the search path".into()]);
    report.table(Table::new(&["Place", "Rule", "Result"], tried.chain(untried)));

    let shadowed = trail
        .iter()
        .flat_map(found)
        .filter(|copy| winner.is_none_or(|winner| winner.id != copy.id))
        .unique_by(|copy| copy.id);
    let as_json =
        |copy: &Arc<Library>| json!({ "path": paths::text(&copy.path), "rule": copy.rule.key() });
    report.fact("winner", winner.map(as_json));
    report.fact("already_loaded", was_loaded);
    report.fact("shadowed", shadowed.map(as_json).collect_vec());
    report.fact("tried", trail.iter().map(Place::of).collect_vec());
    report.fact("off_path", off_path.iter().map(|path| paths::text(path)).collect_vec());
}

fn diagnose(
    missing: MissingLibrary,
    loader: &Loader,
    environment: Option<&Environment>,
) -> Finding {
    let declared = environment.map(|Environment { installation, packages, .. }| {
        requirements::of_native_packages(
            &Markers::new(installation.version, loader.platform.machine),
            packages,
        )
    });
    let requirements =
        declared.iter().flat_map(|by_package| by_package.values()).flatten().collect();
    let faults = vec![missing.into_fault()];
    let fixes =
        missing_library::fixes(&faults, &Supply { environment, requirements, markers: None });
    wording::finding(&Problem::MissingLibrary(faults), &Releases::default()).fixes(fixes)
}
