//! The one door to the facts of a world's files.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::summary::{Contents, FileFacts, Summary};
use super::{Module, Origin, Package, recorded_files};
use crate::error::{Error, Result};
use crate::native::ObjectReader;
use crate::native::elf::fatbin::{self, GpuCode};
use crate::native::elf::{self, ElfError, Object};
use crate::native::facts::{self, NumpyApi, ObjectFacts};
use crate::source::{Blob, FileId, System, paths};
use crate::version::Version;

/// Answers from a summary where a file has one, and otherwise reads as much of the file as the
/// question needs. It notes each read that fails, so that no caller can lose one.
#[derive(Debug, Clone)]
pub struct Inspector {
    pub system: System,
    summaries: Arc<Summaries>,
    /// Each file is parsed once, whichever thread or world asks first.
    parsed: Arc<DashMap<FileId, Arc<OnceLock<Parsed>>, FxBuildHasher>>,
    unread: Arc<DashMap<PathBuf, Unread>>,
}

/// The facts that stand for files which are not on disk.
#[derive(Debug, Default)]
pub struct Summaries {
    pub files: FxHashMap<FileId, Arc<FileFacts>>,
    /// By the `METADATA` file of each.
    pub distributions: FxHashMap<FileId, (Arc<Summary>, Origin)>,
}

/// A file or folder whose facts could not be had.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unread {
    pub path: PathBuf,
    pub reason: String,
    /// Whether a verdict may rest on what was put in their place.
    is_fatal: bool,
}

#[derive(Debug)]
struct Parsed {
    path: PathBuf,
    tables: Result<Arc<Object>, ElfError>,
}

impl ObjectReader for Inspector {
    fn system(&self) -> &System {
        &self.system
    }

    fn object(&self, path: &Path) -> Result<(FileId, Arc<Object>), ElfError> {
        let id = self.system.source.metadata(path)?.id;
        if let Some(file) = self.summaries.files.get(&id) {
            return Ok((id, file.object().ok_or(ElfError::NotElf)?.tables.clone()?));
        }
        let slot = Arc::clone(&self.parsed.entry(id).or_default());
        let read = || Object::read(&self.system.source.open(path)?).map(Arc::new);
        let parsed = slot.get_or_init(|| Parsed { path: path.to_owned(), tables: read() });
        Ok((id, parsed.tables.clone()?))
    }

    fn relocated_symbols(&self, path: &Path) -> Option<BTreeSet<u32>> {
        let used = self.object_fact(path, |facts| &facts.relocated_imports, elf::relocated_symbols);
        if let Err(error @ ElfError::Unreadable(..)) = &used {
            self.note(path, error, true);
        }
        used.ok()
    }
}

impl Inspector {
    pub fn new(system: System) -> Self {
        Self { system, summaries: Arc::default(), parsed: Arc::default(), unread: Arc::default() }
    }

    /// For a changed copy of the same system. What has been parsed is not parsed again.
    pub fn over(&self, system: System, summaries: Summaries) -> Self {
        Self { summaries: summaries.into(), parsed: Arc::clone(&self.parsed), ..Self::new(system) }
    }

    pub fn gpu_code(&self, path: &Path) -> GpuCode {
        let code = self.object_fact(path, |facts| &facts.gpu_code, fatbin::read);
        self.noted(path, code).unwrap_or_default()
    }

    /// `None` for a file with no GPU code.
    pub fn cuda_major(&self, path: &Path) -> Option<u32> {
        self.noted(path, self.object_fact(path, |facts| &facts.cuda_major, fatbin::cuda_major))?
    }

    /// The CUDA libraries whose names a file with GPU code holds, as it would to open them.
    pub fn named_libraries(&self, path: &Path) -> BTreeSet<String> {
        let names = self.object_fact(path, |facts| &facts.named_libraries, facts::named_libraries);
        self.noted(path, names).unwrap_or_default()
    }

    /// `None` for a file that does not use NumPy's C API.
    pub fn numpy_api(&self, path: &Path) -> Option<NumpyApi> {
        self.object(path).ok().filter(|(_, object)| facts::may_use_numpy(object))?;
        self.noted(path, self.object_fact(path, |facts| &facts.numpy_api, facts::numpy_api))?
    }

    pub fn sha256(&self, path: &Path) -> Option<String> {
        match self.summarised(path) {
            Some(Contents::Object(facts)) => facts.sha256.clone(),
            _ => self.read(path, facts::sha256),
        }
    }

    pub fn is_cut_short(&self, path: &Path) -> bool {
        self.summarised(path).is_none() && self.read(path, facts::is_cut_short) == Some(true)
    }

    /// The toolkit's version of an nvcc or a ptxas.
    pub fn cuda_release(&self, program: &Path) -> Option<Version> {
        match self.summarised(program) {
            Some(Contents::Compiler(release)) => *release,
            _ => self.read(program, facts::cuda_release)?,
        }
    }

    pub fn module(&self, path: &Path) -> Option<Module> {
        match self.summarised(path) {
            Some(Contents::Module(packed)) => self.noted(path, packed.unpack()),
            _ => self.bytes(path).map(Module::Source),
        }
    }

    /// The text of a `.pth` file, or of an editable install's finder.
    pub fn path_hook(&self, path: &Path) -> String {
        match self.summarised(path) {
            Some(Contents::PathHook(text)) => text.clone(),
            _ => String::from_utf8_lossy(&self.bytes(path).unwrap_or_default()).into_owned(),
        }
    }

    /// The package that a `.dist-info` or an `.egg-info` describes.
    pub fn package(&self, folder: &Path) -> Option<Package> {
        let (source, site) = (&self.system.source, paths::folder_of(folder));
        if let Some((summary, origin)) =
            self.find(&self.summaries.distributions, &folder.join("METADATA"))
        {
            return Some(summary.package_in(site, *origin));
        }
        // An `.egg-info` may be a folder or the file itself.
        let candidates = [folder.join("METADATA"), folder.join("PKG-INFO"), folder.to_owned()];
        let read = |file: PathBuf| self.bytes(&file).map(|text| (file, text));
        let record = self.bytes(&folder.join("RECORD")).unwrap_or_default();
        let found = candidates.into_iter().find_map(read);
        let package = found.and_then(|(metadata, text)| {
            let origin =
                Origin::named(&source.read_value(folder.join("INSTALLER")).unwrap_or_default());
            Some(Package { metadata, origin, ..Package::parse(site, &text, &record)? })
        });
        self.noted(folder, package.ok_or("it names no package"))
    }

    /// A package's own Python files. An editable install lists none of them.
    pub fn python_files(&self, package: &Package) -> Vec<PathBuf> {
        let files = match self.find(&self.summaries.distributions, &package.metadata) {
            Some((summary, _)) => {
                summary.files.keys().map(|file| package.site.join(file)).collect_vec()
            }
            None => {
                let record =
                    self.bytes(&package.metadata.with_file_name("RECORD")).unwrap_or_default();
                recorded_files(&package.site, &record).into_iter().map(|file| file.path).collect()
            }
        };
        let is_module = |file: &PathBuf| {
            file.starts_with(&package.site) && file.extension().is_some_and(|ending| ending == "py")
        };
        files.into_iter().filter(is_module).collect()
    }

    /// A whole file. One that is not there is no failure.
    pub fn bytes(&self, path: &Path) -> Option<Vec<u8>> {
        use ErrorKind::{IsADirectory, NotADirectory, NotFound};
        match self.system.source.read(path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | IsADirectory) => None,
            bytes => self.noted(path, bytes),
        }
    }

    /// The value of a read, or else `None`, with the failure kept for [`Self::take_unread`].
    pub fn noted<T>(&self, path: &Path, read: Result<T, impl Display>) -> Option<T> {
        read.inspect_err(|error| self.note(path, error, false)).ok()
    }

    /// What could not be read since the last call, for the report to list.
    ///
    /// A symbol table that failed midway is an error instead: its symbols have passed for missing.
    pub fn take_unread(&self) -> Result<Vec<Unread>> {
        for slot in self.parsed.iter() {
            if let Some(Parsed { path, tables: Ok(object) }) = slot.get()
                && let Some(error) = object.symbols.read_failure()
            {
                self.note(path, error, true);
            }
        }
        let unread = self.unread.iter().map(|entry| entry.clone()).sorted().collect_vec();
        self.unread.clear();
        match unread.iter().find(|file| file.is_fatal) {
            Some(Unread { path, reason, .. }) => {
                Err(Error::invalid(path, format!("its symbols could not be read: {reason}")))
            }
            None => Ok(unread),
        }
    }

    fn note(&self, path: &Path, error: impl Display, is_fatal: bool) {
        let unread = || Unread { path: path.to_owned(), reason: error.to_string(), is_fatal };
        self.unread.entry(path.to_owned()).or_insert_with(unread).is_fatal |= is_fatal;
    }

    fn object_fact<T: Clone>(
        &self,
        path: &Path,
        kept: fn(&ObjectFacts) -> &Result<T, ElfError>,
        read: fn(&Blob) -> Result<T, ElfError>,
    ) -> Result<T, ElfError> {
        match self.summarised(path) {
            Some(Contents::Object(facts)) => kept(facts).clone(),
            _ => read(&self.system.source.open(path)?),
        }
    }

    fn read<T>(&self, path: &Path, fact: fn(&Blob) -> io::Result<T>) -> Option<T> {
        self.noted(path, self.system.source.open(path).and_then(|blob| fact(&blob)))
    }

    fn summarised(&self, path: &Path) -> Option<&Contents> {
        self.find(&self.summaries.files, path).map(|file| &file.contents)
    }

    /// A world with nothing summarised pays no `stat` for the question.
    fn find<'s, T>(&self, facts: &'s FxHashMap<FileId, T>, path: &Path) -> Option<&'s T> {
        if facts.is_empty() {
            return None;
        }
        facts.get(&self.system.source.metadata(path).ok()?.id)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_symbol_that_could_not_be_read_does_not_pass_for_missing() {
        // So many names that they are read as they are asked for.
        let name = |number: u32| format!("f{number}{}", "x".repeat(1000));
        let folder = tempfile::tempdir().unwrap();
        let (code, library) = (folder.path().join("a.c"), folder.path().join("a.so"));
        fs::write(&code, (0..2500).map(|number| format!("int {};", name(number))).join(""))
            .unwrap();
        let built = Command::new("cc").args(["-shared", "-o"]).args([&library, &code]).status();
        assert!(built.unwrap().success());

        let inspector = Inspector::new(System::open(None).unwrap());
        let (_, object) = inspector.object(&library).unwrap();
        assert!(object.symbols.defines(&name(0)));
        assert_eq!(inspector.take_unread().unwrap(), []);

        fs::write(&library, "").unwrap();
        assert!(!(0..2500).all(|number| object.symbols.defines(&name(number))));
        let error = inspector.take_unread().unwrap_err().to_string();
        assert!(error.contains("a.so: its symbols could not be read"), "{error}");
    }
}
