//! Shows a world to the model of Python's import.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::object::{LoadStatus, SharedObject};
use crate::matrix::{self, PACKAGES};
use crate::native::elf::{CpuArch, ElfError};
use crate::native::loader::LoadErrorKind;
use crate::python::Environment;
use crate::python::import::{FileKind, Interpreter, ModuleCode, Runtime};
use crate::python::inspect::{Inspector, PythonModule, normalise};
use crate::source::{self, paths};

/// A variable's value is kept only if it is as short as a switch. A longer one may be a credential,
/// which a package could put into a message that the report quotes.
const MAX_VARIABLE_LEN: usize = "false".len();

pub(super) struct WorldRuntime<'a> {
    pub inspector: &'a Inspector,
    pub environment: &'a Environment,
    pub objects: &'a [SharedObject],
    /// The modules that were asked for and are known only by their summaries, which hold no code.
    pub summarised_files: Mutex<Vec<PathBuf>>,
}

impl WorldRuntime<'_> {
    /// Describes the interpreter, unless its version is unknown. `is_partial` says that more
    /// packages will be installed than the world holds.
    pub fn interpreter(&self, arch: CpuArch, is_partial: bool) -> Option<Interpreter> {
        let Environment { installation, import_path, python_path, mapped_packages, .. } =
            self.environment;
        let (system, tag) = (&self.inspector.system, installation.module_tag()?);
        let library = installation.base_prefix.join("lib").join(installation.versioned_name()?);

        let sites = import_path.iter().filter(|root| !python_path.contains(root));
        let hooks = sites.flat_map(|site| system.source.glob(site, "[!.]*.pth"));
        let (mut startup_code, mut has_archives) = (Vec::new(), false);
        for file in hooks {
            for line in self.inspector.path_hook(&file).trim_start_matches('\u{feff}').lines() {
                match line.starts_with("import ") || line.starts_with("import\t") {
                    true => startup_code.push((file.clone(), line.to_owned())),
                    false => {
                        has_archives |= system.source.is_file(file.with_file_name(line.trim_end()))
                    }
                }
            }
        }
        has_archives |= python_path.iter().any(|path| system.source.is_file(path));
        let has_unknown_folders = is_partial || has_archives || installation.bare_site.is_some();

        let variable = |name: &str| {
            (name.to_owned(), system.variables.text(name).filter(|it| it.len() <= MAX_VARIABLE_LEN))
        };
        Some(Interpreter {
            minor_version: installation.version?.minor().try_into().ok()?,
            arch: arch.uname(),
            standard_library: system.source.is_file(library.join("os.py")).then_some(library),
            working_folder: Some(system.working_dir.clone()),
            import_path: import_path
                .iter()
                .cloned()
                .chain(has_unknown_folders.then(PathBuf::new))
                .collect(),
            mapped_modules: mapped_packages
                .iter()
                .map(|(name, path)| (name.clone(), without_extension(path)))
                .collect(),
            extension_suffixes: vec![
                format!(".{tag}-{}-linux-gnu.so", arch.name()),
                ".abi3.so".into(),
                ".so".into(),
            ],
            startup_code,
            variables: system.variables.names().map(variable).collect(),
        })
    }
}

impl Runtime for WorldRuntime<'_> {
    fn list(&self, folder: &Path) -> Option<Vec<(String, FileKind)>> {
        let source = &self.inspector.system.source;
        let entries = match source.read_dir(Some(folder).filter(|it| it.is_absolute())?) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            entries => entries.ok()?,
        };
        let describe = |entry: source::DirEntry| {
            let is_folder = match entry.kind {
                source::FileKind::Directory => true,
                source::FileKind::File => false,
                _ => source.is_dir(folder.join(&entry.name)),
            };
            (
                entry.name.to_string_lossy().into_owned(),
                if is_folder { FileKind::Folder } else { FileKind::File },
            )
        };
        Some(entries.into_iter().map(describe).collect())
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        self.inspector.system.source.canonicalize(path).ok()
    }

    fn code(&self, file: &Path) -> Option<ModuleCode> {
        match self.inspector.module(file)? {
            PythonModule::Source(bytes) => {
                self.inspector.ok_or_record(file, ModuleCode::parse(&bytes))
            }
            PythonModule::Summarised(_) => {
                self.summarised_files.lock().ok()?.push(file.to_owned());
                None
            }
        }
    }

    fn version(&self, distribution: &str) -> Option<String> {
        Some(self.environment.packages.get(&normalise(distribution))?.version.clone())
    }

    fn is_made_by_native_code(&self, dotted_name: &str) -> bool {
        let matches = |pattern: &String| matrix::matches(pattern, dotted_name);
        let listed = PACKAGES.native_names.iter().find(|names| names.patterns.iter().any(matches));
        listed.inspect(|it| tracing::debug!(dotted_name, it.reason, "assumed to exist")).is_some()
    }

    fn fails_to_load(&self, file: &Path) -> bool {
        let index = self.objects.binary_search_by(|object| object.file.path.as_path().cmp(file));
        index.is_ok_and(|index| match &self.objects[index].status {
            // A file for another layout of torch's types loads, and crashes later.
            LoadStatus::Loaded(load) => {
                load.errors.iter().any(|it| !matches!(it.failure, LoadErrorKind::Layout(_)))
            }
            LoadStatus::Unusable(error) => !matches!(error, ElfError::Unreadable(..)),
            LoadStatus::Dependency | LoadStatus::OtherPlatform(_) => false,
        })
    }
}

fn without_extension(path: &Path) -> PathBuf {
    path.with_file_name(paths::file_name(path).split('.').next().unwrap_or_default())
}
