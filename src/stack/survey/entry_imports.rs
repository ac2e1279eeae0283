//! Evaluates the entry points, and finds the packages behind each failure.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::entry_points::{self, EntryRole};
use super::import_runtime::WorldRuntime;
use super::module_owners::ModuleOwners;
use crate::error::{AtPath, Error, Result};
use crate::python::import::{
    self, Cause, Entry, Evaluation, Failure, Frame, Interpreter, ModuleCode, Outcome, VersionOwner,
};
use crate::python::inspect::{PackageId, normalise};
use crate::python::requirements::Markers;
use crate::stack::world::View;

/// What running the entry points would do.
#[derive(Debug, Default)]
pub struct EntryImports {
    /// The interpreter for which they were evaluated.
    pub interpreter: Interpreter,
    pub evaluation: Evaluation,
    pub failures: Vec<ImportFailure>,
    pub roles: FxHashMap<Entry, EntryRole>,
    /// The shared objects that an entry point cannot do without.
    required_files: FxHashMap<PathBuf, Entry>,
    /// The top-level modules that may be imported.
    modules: BTreeSet<String>,
    /// The packages whose modules may be imported.
    pub reached: BTreeSet<String>,
    /// Those of them whose summaries have only an outline of their code.
    pub outlined: BTreeSet<String>,
    /// Whether there are entry points, but no known version of Python to evaluate them for.
    pub lacks_python_version: bool,
}

/// An exception that surely ends an entry point.
#[derive(Debug, Clone)]
pub struct ImportFailure {
    pub entry: Entry,
    pub role: EntryRole,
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
    /// Evaluates the entry points with these names or, if there are none, the default ones.
    pub(super) fn evaluate(
        view: &View,
        runtime: &WorldRuntime,
        names: &[String],
        markers: &Markers,
        interpreter: Option<Interpreter>,
    ) -> Result<Self> {
        let named = names.iter().filter_map(|name| entry_points::resolve(view, name));
        let mut entries = named.map(|entry| (entry, EntryRole::Named)).collect_vec();
        if names.is_empty() {
            entries = entry_points::defaults(view, markers);
        }
        if entries.is_empty() {
            return Ok(Self::default());
        }
        entries.iter().try_for_each(|(entry, _)| require_readable(view, entry))?;
        let Some(interpreter) = interpreter else {
            return Ok(Self { lacks_python_version: true, ..Self::default() });
        };
        let roles: FxHashMap<_, _> = entries.iter().cloned().collect();
        let entries = entries.into_iter().map(|(entry, _)| entry).collect_vec();
        let evaluate = |entries: &[Entry]| {
            import::evaluate(&interpreter, runtime, entries)
                .at(&view.environment.installation.prefix)
        };
        let mut evaluation = evaluate(&entries)?;
        confirm_alone(&mut evaluation, &roles, evaluate)?;

        let (owners, files) = (ModuleOwners::new(view), evaluation.files.iter().map(AsRef::as_ref));
        let modules =
            files.clone().filter_map(|it| owners.top_level(it)).map(String::from).collect();
        let reached = owners.packages_with(files);
        let is_outline =
            |name: &&String| view.environment.packages.get(name).is_some_and(|it| it.is_outline);
        let outlined: BTreeSet<_> = reached.iter().filter(is_outline).cloned().collect();
        let failures = evaluation.outcomes.iter().filter_map(|(entry, outcome)| match outcome {
            Outcome::Fails(failure) => {
                ImportFailure::new(view, &owners, entry, roles[entry], failure)
            }
            _ => None,
        });
        // An outline may stand for code that prevents the failure.
        let is_proven = |it: &ImportFailure| outlined.is_empty() || it.failed_file().is_some();
        let failures = failures.filter(is_proven).collect_vec();

        let failed = failures.iter().filter_map(|it| Some((it.failed_file()?, &it.entry)));
        let loads = evaluation.native_loads.iter().filter(|load| load.is_required);
        let loaded = loads.map(|load| (&load.file, &evaluation.outcomes[load.entry].0));
        // The surest entry point comes last, and so is the one that the map keeps.
        let required = failed.chain(loaded).sorted_by_key(|(_, entry)| roles[entry]);
        let required_files = required.rev().map(|(file, it)| (file.clone(), it.clone())).collect();
        Ok(Self {
            interpreter,
            failures,
            roles,
            modules,
            required_files,
            reached,
            outlined,
            evaluation,
            lacks_python_version: false,
        })
    }

    /// Returns whether an entry point may import this top-level module.
    pub fn has_imported(&self, module: &str) -> bool {
        self.modules.contains(module)
    }

    /// Returns an entry point that surely fails if this shared object does not load.
    pub fn requiring_entry(&self, file: &Path) -> Option<(&Entry, EntryRole)> {
        self.required_files.get(file).map(|entry| (entry, self.roles[entry]))
    }
}

impl ImportFailure {
    /// Returns `None` if no line fails, as when the entry point itself is not on the import path.
    fn new(
        view: &View,
        owners: &ModuleOwners,
        entry: &Entry,
        role: EntryRole,
        failure: &Failure,
    ) -> Option<Self> {
        let at = failure.traceback.last()?.clone();
        let provider = match &failure.cause {
            Cause::MissingModule { parent, .. } => {
                parent.as_ref().and_then(|file| owners.owner(file))
            }
            Cause::MissingName { file, .. }
            | Cause::Version { owner: VersionOwner::Module(file), .. } => owners.owner(file),
            Cause::Version { owner: VersionOwner::Distribution(name), .. } => {
                view.environment.packages.get(&normalise(name)).map(|package| package.id())
            }
            Cause::MissingDistribution(_) => None,
            Cause::NativeLoad(file) => view.environment.owner_at(file).map(|package| package.id()),
        };
        let mut packages = owners.packages_with(failure.traceback.iter().map(|frame| &*frame.file));
        let consumer = owners.owner(&at.file);
        packages.extend(consumer.iter().chain(&provider).map(|package| package.name.clone()));
        Some(Self {
            entry: entry.clone(),
            role,
            failure: failure.clone(),
            at,
            consumer,
            provider,
            packages,
        })
    }

    /// Returns the top-level modules of the failing line, and of what it asks for.
    pub fn top_level_modules(&self) -> impl Iterator<Item = &str> {
        let wanted = match &self.failure.cause {
            Cause::MissingModule { name: module, .. } | Cause::MissingName { module, .. } => {
                Some(&**module)
            }
            _ => None,
        };
        wanted.into_iter().chain([&*self.at.module]).filter_map(|name| name.split('.').next())
    }

    fn failed_file(&self) -> Option<&PathBuf> {
        if let Cause::NativeLoad(file) = &self.failure.cause { Some(file) } else { None }
    }
}

/// Evaluates each main entry point that fails again, by itself. The default ones share an interpreter
/// only to save time, and one may set a variable that another reads.
fn confirm_alone(
    evaluation: &mut Evaluation,
    roles: &FxHashMap<Entry, EntryRole>,
    evaluate: impl Fn(&[Entry]) -> Result<Evaluation>,
) -> Result<()> {
    let mut confirmed_lines = FxHashSet::default();
    for (entry, outcome) in evaluation.outcomes.iter_mut().skip(1) {
        let is_main = matches!(roles[entry], EntryRole::MainModule | EntryRole::MainScript);
        if is_main && outcome.failing_line().is_some_and(|it| !confirmed_lines.contains(it)) {
            *outcome = evaluate(std::slice::from_ref(entry))?.outcomes.remove(0).1;
            confirmed_lines.extend(outcome.failing_line().cloned());
        }
    }
    Ok(())
}

/// Fails for a script that cannot be parsed, since nothing of it would be checked.
fn require_readable(view: &View, entry: &Entry) -> Result<()> {
    let Entry::Script(file) = entry else { return Ok(()) };
    let bytes = view.inspector.system.source.read(file).at(file)?;
    let parsed = import::on_large_stack(|| ModuleCode::parse(&bytes).map(drop)).at(file)?;
    parsed.map_err(|error| Error::invalid(file, format!("failed to parse this script: {error}")))
}
