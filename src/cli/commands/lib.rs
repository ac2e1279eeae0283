//! `stackcheck lib`: simulates the loader's search for one library name.

use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::json;

use crate::checks::Layer;
use crate::checks::environment::missing_library::{self, AttemptEvidence, Context, FailedSearch};
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::native::ObjectReader;
use crate::native::loader::{
    Library, Loader, SearchAttempt, SearchOutcome, SearchRule, SimulatedProcess, SymbolScope,
};
use crate::python::inspect::Inspector;
use crate::python::requirements::{self, Markers};
use crate::python::{Environment, PythonInstall};
use crate::report::{Report, Reporter, Table};
use crate::source::{System, paths};
use crate::stack::survey::{Startup, copies, loader_for};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The library name to search for, such as libnvrtc.so.13
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub name: String,
    /// Search as this Python environment would, after `import torch` if it has torch
    #[arg(long, value_name = "PATH")]
    pub env: Option<PathBuf>,
    /// Search as this library or program would, with its run path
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
    let site = from.iter().flat_map(|it| it.ancestors()).find(|it| it.ends_with("site-packages"));
    let list = |path| Environment::list(&inspector, PythonInstall::find(system, Some(path))?);
    let environment = options.env.as_deref().or(site).map(list).transpose()?;
    let environment = environment.as_ref();
    let loader = match environment {
        Some(environment) => loader_for(&inspector, environment)?,
        None => Loader::new(&inspector, from.as_deref()),
    };
    let parse = |file: &PathBuf| inspector.object(file).map_err(|it| Error::invalid(file, it));
    let is_program = from.as_ref().map(parse).transpose()?.is_some_and(|(_, it)| it.is_program);
    let program = from.as_ref().filter(|_| is_program);
    let program = program.and_then(|file| system.source.canonicalize(file).ok());

    let python = environment.filter(|_| program.is_none());
    let startup = python.map(|environment| Startup::run(&inspector, &loader, environment));
    let before = match &startup {
        Some(startup) => startup.after_torch_import().clone(),
        None => SimulatedProcess::start(&loader, program.as_deref()).0,
    };
    let mut process = before.clone();
    let caller = from
        .filter(|_| program.is_none())
        .and_then(|file| process.dlopen(file, None, SymbolScope::Local).group.into_iter().next());
    let trail = process.trail(name, caller.as_deref());
    let tried = trail.split_inclusive(|it| it.outcome.ends_search()).next().unwrap_or_default();
    let preloaded =
        before.loaded(name).filter(|it| startup.is_some() || it.rule == SearchRule::Preload);
    let winner = preloaded.or(tried.last().and_then(found_library));

    let mut report = Report::new("lib", name);
    let on_disk =
        copies::find_all(&loader, environment, vec![name]).remove(name).unwrap_or_default();
    let reached = trail.iter().flat_map(found_library).chain(winner).map(|it| it.id).collect_vec();
    let off_path = on_disk.copies.iter().map(|copy| &copy.path);
    let off_path =
        off_path.filter(|path| !inspector.object(path).is_ok_and(|(id, _)| reached.contains(&id)));
    describe(winner, preloaded.is_some(), &trail, &off_path.collect_vec(), &mut report);
    if winner.is_none() {
        let cuda = environment.and_then(|environment| environment.torch.as_ref()?.1.cuda);
        let search = FailedSearch::new(name, tried, &on_disk, None, cuda.map(|cuda| cuda.major()));
        let declared = environment.map(|Environment { installation, packages, .. }| {
            let markers = Markers::new(installation.version, loader.config.arch);
            requirements::native_requirements(&markers, packages)
        });
        let requirements = declared.iter().flat_map(|it| it.values()).flatten().collect();
        let files = caller.iter().map(|caller| paths::text(&caller.path)).collect();
        let context = Context { environment, requirements, markers: None };
        let finding = missing_library::for_lookup(search, files, &context);
        let shell = environment
            .map_or_else(|| Shell::for_system(system), |it| Shell::for_environment(system, it));
        report.add(finding, Reporter::new(&shell));
    }
    Ok(report)
}

fn found_library(attempt: &SearchAttempt) -> Option<&Arc<Library>> {
    if let SearchOutcome::Found(library) = &attempt.outcome { Some(library) } else { None }
}

fn describe(
    winner: Option<&Arc<Library>>,
    was_loaded: bool,
    trail: &[SearchAttempt],
    off_path: &[&PathBuf],
    report: &mut Report,
) {
    let how = |library: &Library| match was_loaded {
        true => format!("already loaded, through {}", library.rule),
        false => format!("through {}", library.rule),
    };
    let summary = winner.map(|library| format!("{}, {}", library.path.display(), how(library)));
    report.set_layer(Layer::Libraries, summary.unwrap_or("not found".into()));

    let verdict = |attempt: &SearchAttempt| match (found_library(attempt), winner) {
        (Some(copy), Some(winner)) if copy.path == winner.path && copy.rule == winner.rule => {
            "wins".to_owned()
        }
        (Some(copy), Some(winner)) if copy.id == winner.id => "the same file".to_owned(),
        (Some(_), _) => "shadowed".to_owned(),
        (None, _) => attempt.outcome.to_string(),
    };
    let tried =
        trail.iter().map(|it| vec![paths::text(&it.path), it.rule.to_string(), verdict(it)]);
    let untried = off_path
        .iter()
        .map(|it| vec![paths::text(it), "none".into(), "off the search path".into()]);
    report.add_table(Table::new(&["Place", "Rule", "Result"], tried.chain(untried)));

    let copies = trail.iter().flat_map(found_library).unique_by(|copy| copy.id);
    let shadowed = copies.filter(|copy| winner.is_none_or(|winner| winner.id != copy.id));
    let as_json =
        |copy: &Arc<Library>| json!({ "path": paths::text(&copy.path), "rule": copy.rule.key() });
    report.add_fact("winner", winner.map(as_json));
    report.add_fact("already_loaded", was_loaded);
    report.add_fact("shadowed", shadowed.map(as_json).collect_vec());
    report.add_fact("tried", trail.iter().map(AttemptEvidence::from).collect_vec());
    report.add_fact("off_path", off_path.iter().map(|path| paths::text(path)).collect_vec());
}
