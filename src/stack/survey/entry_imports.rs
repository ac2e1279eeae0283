//! Evaluates the entry points that the user names, and finds the packages behind each failure.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::entry_points;
use super::import_runtime::WorldRuntime;
use super::object::SharedObject;
use crate::error::{AtPath, Error, Result};
use crate::native::elf::CpuArch;
use crate::python::import::{
    self, Cause, Entry, Evaluation, Failure, Frame, ModuleCode, Outcome, VersionOwner,
};
use crate::python::inspect::{PackageId, normalise};
use crate::stack::world::View;

/// What running the named entry points would do. It is empty if none is named.
#[derive(Debug, Default)]
pub struct EntryImports {
    pub evaluation: Evaluation,
    pub failures: Vec<ImportFailure>,
    /// The packages whose modules may be imported.
    pub reached: BTreeSet<String>,
    /// Those of them whose code is not known, since they are not installed yet.
    pub summarised: BTreeSet<String>,
    /// Whether there are entry points, but no known version of Python to evaluate them for.
    pub lacks_python_version: bool,
}

/// An exception that surely ends an entry point.
#[derive(Debug, Clone)]
pub struct ImportFailure {
    pub entry: Entry,
    pub failure: Failure,
    /// The line that fails.
    pub at: Frame,
    /// The package that holds that line, unless it is the user's own code.
    pub consumer: Option<PackageId>,
    /// The installed package that lacks the name or the module, or whose version is refused.
    pub provider: Option<PackageId>,
    /// Every package on the way from the entry point.
    pub packages: BTreeSet<String>,
}

impl EntryImports {
    pub(super) fn evaluate(
        view: &View,
        names: &[String],
        objects: &[SharedObject],
        arch: CpuArch,
        is_partial: bool,
    ) -> Result<Self> {
        let entries =
            names.iter().filter_map(|name| entry_points::resolve(view, name)).collect_vec();
        if entries.is_empty() {
            return Ok(Self::default());
        }
        let (inspector, environment) = (&view.inspector, &*view.environment);
        entries.iter().try_for_each(|entry| require_readable(view, entry))?;
        let runtime =
            WorldRuntime { inspector, environment, objects, summarised_files: <_>::default() };
        let Some(interpreter) = runtime.interpreter(arch, is_partial) else {
            return Ok(Self { lacks_python_version: true, ..Self::default() });
        };
        let evaluation = import::evaluate(&interpreter, &runtime, &entries)
            .at(&environment.installation.prefix)?;
        let failures = evaluation.outcomes.iter().filter_map(|(entry, outcome)| match outcome {
            Outcome::Fails(failure) => ImportFailure::new(view, entry, failure),
            _ => None,
        });
        let summarised = runtime.summarised_files.into_inner().unwrap_or_default();
        Ok(Self {
            failures: failures.collect(),
            reached: packages_with(view, evaluation.files.iter().map(AsRef::as_ref)),
            summarised: packages_with(view, summarised.iter().map(PathBuf::as_path)),
            evaluation,
            lacks_python_version: false,
        })
    }

    /// Returns the entry point that surely fails because this shared object does not load.
    pub fn ended_by(&self, file: &Path) -> Option<&Entry> {
        let is_cause = |it: &&ImportFailure| matches!(&it.failure.cause, Cause::NativeLoad(path) if path == file);
        self.failures.iter().find(is_cause).map(|failure| &failure.entry)
    }
}

impl ImportFailure {
    /// Returns `None` if no line fails, as when the entry point itself is not on the import path.
    fn new(view: &View, entry: &Entry, failure: &Failure) -> Option<Self> {
        let at = failure.traceback.last()?.clone();
        let provider = match &failure.cause {
            Cause::MissingModule { parent, .. } => {
                parent.as_ref().and_then(|file| owner(view, file))
            }
            Cause::MissingName { file, .. }
            | Cause::Version { owner: VersionOwner::Module(file), .. } => owner(view, file),
            Cause::Version { owner: VersionOwner::Distribution(name), .. } => {
                view.environment.packages.get(&normalise(name)).map(|package| package.id())
            }
            Cause::MissingDistribution(_) => None,
            Cause::NativeLoad(file) => view.environment.owner_at(file).map(|package| package.id()),
        };
        let mut packages = packages_with(view, failure.traceback.iter().map(|frame| &*frame.file));
        let consumer = owner(view, &at.file);
        packages.extend(consumer.iter().chain(&provider).map(|package| package.name.clone()));
        Some(Self {
            entry: entry.clone(),
            failure: failure.clone(),
            at,
            consumer,
            provider,
            packages,
        })
    }
}

/// Fails for a script that cannot be parsed, since nothing of it would be checked.
fn require_readable(view: &View, entry: &Entry) -> Result<()> {
    let Entry::Script(file) = entry else { return Ok(()) };
    let bytes = view.inspector.system.source.read(file).at(file)?;
    let parsed = import::on_large_stack(|| ModuleCode::parse(&bytes).map(drop)).at(file)?;
    parsed.map_err(|error| Error::invalid(file, format!("failed to parse this script: {error}")))
}

/// Returns the package whose `RECORD` lists a Python file.
fn owner(view: &View, file: &Path) -> Option<PackageId> {
    // Reading a `RECORD` is slow, so the likely owners come first.
    let likely = packages_with(view, [file]);
    let packages =
        view.environment.packages.iter().filter(|package| file.starts_with(&package.site));
    let mut packages = packages.sorted_by_key(|package| !likely.contains(&package.name));
    let owner =
        packages.find(|package| view.inspector.python_files(package).iter().any(|it| it == file));
    owner.map(|package| package.id())
}

/// Returns the packages that have these files' top-level modules.
fn packages_with<'a>(view: &View, files: impl IntoIterator<Item = &'a Path>) -> BTreeSet<String> {
    let top_level = |file: &Path| {
        let inside =
            view.environment.import_path.iter().find_map(|root| file.strip_prefix(root).ok())?;
        Some(inside.to_str()?.split(['/', '.']).next()?.to_owned())
    };
    let modules: BTreeSet<_> = files.into_iter().filter_map(top_level).collect();
    let packages = view.environment.packages.iter();
    let owners =
        packages.filter(|package| package.top_level_modules.iter().any(|it| modules.contains(it)));
    owners.map(|package| package.name.clone()).collect()
}
