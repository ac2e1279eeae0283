//! Works out what importing one package would do if one of its shared objects failed to load.
//!
//! The entry points are evaluated through every package, but they show only the first failure, and
//! only in the code that they run. Here each package is evaluated by itself, with the rest of the
//! environment unknown, which is quick enough to do for every file that is in doubt.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::python_files::PythonFiles;
use crate::native::elf::CpuArch;
use crate::python::NativeFile;
use crate::python::import::{
    self, Cause, Entry, Evaluation, Failure, FileKind, Interpreter, Listing, LoadKind, LoadResult,
    ModuleCode, NativeLoad, Outcome, PackedCode, Runtime,
};
use crate::python::inspect::Package;
use crate::source::paths;

/// Each optional load costs an evaluation of its own. From this many on, all are first tried at once.
const FEW_LOADS: usize = 8;
/// From this many on, they are not tried one by one.
const MAX_SEPARATE_LOADS: usize = 100;

/// Code that opens a library, or changes how one is found, has one of these in a name or a string.
const LOADING_WORDS: [&str; 9] =
    ["ctypes", "cffi", "dlopen", "load_lib", "preload", "pathfinder", "LD_", "exec", "importlib"];

/// Says by its [`load_key`] whether a file fails to load.
type Failing<'a> = dyn Fn(&Path) -> bool + Sync + 'a;

/// What becomes of the error if a file does not load, from the mildest to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LoadOutcome {
    /// The import does not load the file.
    NotLoaded,
    Caught,
    /// The error may escape.
    Undecided,
    Raised,
}

/// Evaluates each [`PackageImport`] once, whichever thread asks first.
pub(super) struct PackageImports<'a> {
    pub files: PythonFiles<'a>,
    arch: CpuArch,
    known: DashMap<Start, Arc<OnceLock<Arc<PackageImport>>>>,
    listings: DashMap<PathBuf, Option<Arc<Listing>>>,
    /// The names of the shared objects that the packages record, by their folder.
    recorded: OnceLock<FxHashMap<PathBuf, Vec<String>>>,
}

/// An entry point, and the top-level packages whose code is followed, each with its folder.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Start {
    entry: Entry,
    packages: Vec<(String, PathBuf)>,
}

/// The import of one module, with every shared object loading.
#[derive(Debug)]
pub(super) struct PackageImport {
    start: Start,
    evaluation: Evaluation,
    /// Whether each load is required, by the [`load_key`] of its file.
    loads: FxHashMap<PathBuf, bool>,
    /// Whether all the code that the import runs was read and followed.
    is_complete: bool,
    /// Whether the import survives if every load that is not required fails at once.
    survives_all: OnceLock<bool>,
    packed_code: OnceLock<Vec<PackedCode>>,
}

/// Shows the evaluator some packages, in which only the chosen files fail to load.
struct PackageRuntime<'a> {
    imports: &'a PackageImports<'a>,
    fails: &'a Failing<'a>,
    has_unread_code: AtomicBool,
}

impl<'a> PackageImports<'a> {
    pub fn new(files: PythonFiles<'a>, arch: CpuArch) -> Self {
        let (known, listings, recorded) = <_>::default();
        Self { files, arch, known, listings, recorded }
    }

    /// Imports a module of the top-level package that holds `file`.
    pub fn beside(&self, file: &NativeFile, module: &str) -> Arc<PackageImport> {
        self.import(Entry::Module(module.into()), [(file.top_level(), &*file.package_folder)])
    }

    /// Imports each top-level module of a package, and calls its `load_library` if it has one. By
    /// RAPIDS' convention, the packages above a wheel of libraries do that as they are imported.
    pub fn of_package(&self, package: &Package) -> Vec<Arc<PackageImport>> {
        let import = |name: &String| {
            let entry = Entry::Call { module: name.clone(), function: "load_library" };
            self.import(entry, [(&**name, &*package.site.join(name))])
        };
        package.top_level_modules.iter().map(import).collect()
    }

    /// Returns a top-level module of `package` whose import fails if `file` does not load.
    pub fn importer<'p>(&self, package: &'p Package, file: &NativeFile) -> Option<&'p String> {
        package.top_level_modules.iter().find(|&name| {
            let folder = package.site.join(name);
            let packages = [(&**name, &*folder), (file.top_level(), &file.package_folder)];
            let import = self.import(Entry::Module(name.clone()), packages);
            self.outcome(&import, &file.path) == LoadOutcome::Raised
        })
    }

    /// Returns the outermost package of a file that is no namespace, such as `cuda.bindings`.
    pub fn package_of(&self, file: &NativeFile) -> String {
        let module = file.module();
        let is_regular = |package: &&str| {
            let folder = file.package_folder.join(package.split('.').skip(1).join("/"));
            self.files.list(&folder).is_some_and(|names| names.contains_key("__init__.py"))
        };
        let mut packages = module.match_indices('.').map(|(end, _)| &module[..end]);
        packages.find(is_regular).unwrap_or(file.top_level()).to_owned()
    }

    pub fn outcome(&self, import: &PackageImport, file: &Path) -> LoadOutcome {
        // A file that the package opens in a folder that is not known is taken to be its own.
        let name = file.file_name().unwrap_or_default().into();
        let keys = [file.to_owned(), load_key(file, LoadKind::Import), name];
        let outcomes = keys.iter().unique().filter_map(|key| match import.loads.get(key)? {
            true => Some(LoadOutcome::Raised),
            false => Some(self.outcome_of_optional(import, key)),
        });
        let unseen =
            if import.is_complete { LoadOutcome::NotLoaded } else { LoadOutcome::Undecided };
        outcomes.max().unwrap_or(unseen)
    }

    /// Returns the libraries, such as `nvrtc`, that a package must get from `cuda.pathfinder`.
    pub fn pathfinder_loads(&self, package: &Package) -> Vec<String> {
        let of_import = |import: Arc<PackageImport>| {
            let is_needed = |load: &&NativeLoad| {
                load.kind == LoadKind::Pathfinder
                    && !load.is_conditional
                    && self.outcome(&import, &load.file) > LoadOutcome::Caught
            };
            let loads = import.evaluation.native_loads.iter().filter(is_needed);
            loads.map(|load| paths::text(&load.file)).collect_vec()
        };
        self.of_package(package).into_iter().flat_map(of_import).unique().collect()
    }

    /// Returns whether a package may open other libraries before it loads `file`. It surely does not
    /// if that is the first load of its import, and no module on the way could open another.
    pub fn may_preload(&self, file: &NativeFile) -> bool {
        let import = self.beside(file, &self.package_of(file));
        let first = import.evaluation.native_loads.first();
        let is_first = first.is_some_and(|load| load.file == file.path && !load.is_conditional);
        let is_plain = import.is_complete && !import.evaluation.has_unknown_loads;
        !(is_first && is_plain) || LOADING_WORDS.iter().any(|word| self.mentions(&import, word))
    }

    /// Returns whether any name or string in the modules that an import runs contains `text`.
    pub fn mentions(&self, import: &PackageImport, text: &str) -> bool {
        let pack =
            || import.modules().filter_map(|it| self.files.ask(it, PackedCode::new)).collect();
        import.packed_code.get_or_init(pack).iter().any(|code| code.mentions(text))
    }

    /// Returns whether a statement that always runs has a string with this word.
    pub fn always_mentions(&self, import: &PackageImport, word: &str) -> bool {
        let has_word =
            |text: &str| text.split(|c: char| !c.is_alphanumeric() && c != '_').contains(word);
        let in_code = |code: &ModuleCode| code.top_level_strings().iter().any(|it| has_word(it));
        self.mentions(import, word)
            && import.modules().any(|file| self.files.ask(file, in_code) == Some(true))
    }

    fn import<const N: usize>(
        &self,
        entry: Entry,
        packages: [(&str, &Path); N],
    ) -> Arc<PackageImport> {
        // A top-level module that is one file has no folder of its own.
        let packages =
            packages.map(|(name, folder)| (name.to_owned(), paths::without_endings(folder)));
        let start = Start { entry, packages: packages.into_iter().dedup().collect() };
        let slot = Arc::clone(&self.known.entry(start.clone()).or_default());
        Arc::clone(slot.get_or_init(|| {
            let (evaluation, is_complete) = self.evaluate(&start, &|_| false);
            let mut loads = FxHashMap::default();
            for load in &evaluation.native_loads {
                *loads.entry(load_key(&load.file, load.kind)).or_default() |= load.is_required;
            }
            let (survives_all, packed_code) = <_>::default();
            PackageImport { start, evaluation, loads, is_complete, survives_all, packed_code }
                .into()
        }))
    }

    /// Returns the outcome for a load that is not plainly required.
    fn outcome_of_optional(&self, import: &PackageImport, key: &Path) -> LoadOutcome {
        let is_optional = |key: &Path| import.loads.get(key) == Some(&false);
        let survives =
            || self.outcome_if_failing(&import.start, &is_optional) == LoadOutcome::Caught;
        match import.loads.values().filter(|is_required| !**is_required).count() {
            FEW_LOADS.. if *import.survives_all.get_or_init(survives) => LoadOutcome::Caught,
            ..MAX_SEPARATE_LOADS => self.outcome_if_failing(&import.start, &|other| other == key),
            _ => LoadOutcome::Undecided,
        }
    }

    fn outcome_if_failing(&self, start: &Start, fails: &Failing) -> LoadOutcome {
        let (evaluation, _) = self.evaluate(start, fails);
        match evaluation.outcomes.first().map(|(_, outcome)| outcome) {
            Some(Outcome::Fails(Failure { cause: Cause::NativeLoad(_), .. })) => {
                LoadOutcome::Raised
            }
            Some(Outcome::NoFailure) if evaluation.possible_load_failures.is_empty() => {
                LoadOutcome::Caught
            }
            _ => LoadOutcome::Undecided,
        }
    }

    /// Returns the evaluation, and whether it is complete.
    fn evaluate(&self, start: &Start, fails: &Failing) -> (Evaluation, bool) {
        let interpreter = Interpreter {
            import_path: vec![PathBuf::new()],
            mapped_modules: start.packages.clone(),
            ..self.files.interpreter(self.arch)
        };
        let runtime = PackageRuntime { imports: self, fails, has_unread_code: false.into() };
        let evaluation =
            import::evaluate(&interpreter, &runtime, std::slice::from_ref(&start.entry));
        let evaluation = self.files.inspector.ok_or_record(&start.packages[0].1, evaluation);
        let evaluation = evaluation.unwrap_or_default();
        let is_complete = matches!(evaluation.outcomes[..], [(_, Outcome::NoFailure)])
            && !evaluation.reached_step_limit
            && !runtime.has_unread_code.into_inner();
        (evaluation, is_complete)
    }

    /// Lists a folder as if every module in it that is lost, or is for another Python, were fine.
    fn list_with_all_modules(&self, folder: &Path) -> Option<Arc<Listing>> {
        let recorded = self.recorded.get_or_init(|| {
            let files = self.files.environment.packages.iter().flat_map(|it| &it.native_files);
            let named = files
                .map(|it| (paths::parent(&it.path).to_owned(), paths::file_name(&it.path).into()));
            named.into_group_map().into_iter().collect()
        });
        let real = self.files.list(folder)?;
        let names = real.keys().chain(recorded.get(folder).into_iter().flatten());
        let stems =
            names.filter(|name| name.ends_with(".so")).filter_map(|it| it.split('.').next());
        let stems = stems.filter(|stem| !real.contains_key(&format!("{stem}.py")));
        let modules = stems.map(|stem| (format!("{stem}.so"), FileKind::File));
        Some(Arc::new(modules.chain(Listing::clone(&real)).collect()))
    }
}

impl PackageImport {
    /// Returns whether the import surely fails without this top-level module.
    pub fn requires(&self, module: &str) -> bool {
        self.evaluation.required_modules.contains(module)
    }

    /// Returns whether the import loads this extension module where nothing could catch an error.
    pub fn requires_file(&self, file: &Path) -> bool {
        self.loads.get(&load_key(file, LoadKind::Import)) == Some(&true)
    }

    fn modules(&self) -> impl Iterator<Item = &Path> {
        let files = self.evaluation.files.iter().map(AsRef::as_ref);
        files.filter(|file: &&Path| file.extension().is_some_and(|ending| ending == "py"))
    }
}

impl Runtime for PackageRuntime<'_> {
    fn list(&self, folder: &Path) -> Option<Arc<Listing>> {
        let listing = self.imports.listings.entry(folder.to_owned());
        listing.or_insert_with(|| self.imports.list_with_all_modules(folder)).clone()
    }

    fn may_be_unlisted(&self, path: &Path) -> bool {
        self.imports.files.may_be_unlisted(path)
    }

    fn code(&self, file: &Path) -> Option<ModuleCode> {
        let code = self.imports.files.code(file);
        self.has_unread_code.fetch_or(code.is_none(), Ordering::Relaxed);
        code
    }

    fn version(&self, distribution: &str) -> Option<String> {
        self.imports.files.version(distribution)
    }

    fn open(&self, load: &NativeLoad, _follows_preloads: bool) -> LoadResult {
        LoadResult::failing_if((self.fails)(&load_key(&load.file, load.kind)))
    }
}

/// Identifies a load. All builds of an extension module count as one.
fn load_key(file: &Path, kind: LoadKind) -> PathBuf {
    if kind == LoadKind::Import { paths::without_endings(file) } else { file.to_owned() }
}
