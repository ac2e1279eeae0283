//! Where the loader looks for a name, in order, and what it makes of each file there.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dashmap::DashMap;
use rustc_hash::FxBuildHasher;
use rustix::io::Errno;

use super::cache::Cache;
use super::lists::{LIBRARY_PATH_SEPARATORS, split};
use super::{AssumedBase, Attempt, Library, Outcome, Platform, Rule};
use crate::native::ObjectReader;
use crate::native::elf::{ElfError, Object};
use crate::source::{System, paths};

/// One system's `ld.so`.
#[derive(Debug)]
pub struct Loader<'a> {
    pub reader: &'a dyn ObjectReader,
    pub system: &'a System,
    pub platform: Platform,
    pub cache: Cache,
    /// Stands in for the system's libraries, where no system is known.
    pub assumed_base: Option<AssumedBase>,
    /// The hardware-capability subfolders that exist in each search folder.
    subfolders: DashMap<PathBuf, Arc<[PathBuf]>, FxBuildHasher>,
}

impl<'a> Loader<'a> {
    /// The loader that `program` asks for or, without one, the system's.
    pub fn new(reader: &'a dyn ObjectReader, program: Option<&Path>) -> Self {
        let system = reader.system();
        let program = program.and_then(|path| reader.object(path).ok());
        let platform =
            Platform::detect(&system.source, program.as_ref().map(|(_, object)| &**object));
        let cache = system.source.read("/etc/ld.so.cache").unwrap_or_default();
        let cache = Cache::parse(&cache, &platform);
        Self { reader, system, platform, cache, assumed_base: None, subfolders: <_>::default() }
    }

    /// A library's symbols, which only code that may read files can have.
    pub fn tables<'l>(&self, library: &'l Library) -> &'l Object {
        &library.object
    }

    /// Every place that is tried for `name`, lazily. `requesters` is the object that asks, then
    /// the objects whose `DT_NEEDED` brought it in, then the program.
    pub fn attempts<'s>(
        &'s self,
        name: &'s OsStr,
        requesters: &'s [&'s Library],
    ) -> Box<dyn Iterator<Item = Attempt> + 's> {
        let requester = requesters.first().copied();
        if name.as_bytes().contains(&b'/') {
            let path = self.expand(name, requester);
            return Box::new(std::iter::once(self.attempt(path, Rule::Path)));
        }
        let runpath =
            requester.and_then(|library| Some((library, library.object.runpath.as_deref()?)));
        let rpaths = requesters.iter().filter(move |_| runpath.is_none()).filter_map(|library| {
            Some((
                library.object.rpath.as_deref()?,
                Some(*library),
                Rule::Rpath(library.path.clone()),
            ))
        });
        let program = requesters.last().copied().filter(|last| last.object.is_program);
        let library_path = self.system.variables.get("LD_LIBRARY_PATH");
        let lists =
            rpaths.chain(library_path.map(|list| (list, program, Rule::LibraryPath))).chain(
                runpath.map(|(library, list)| {
                    (list, Some(library), Rule::Runpath(library.path.clone()))
                }),
            );
        let listed = lists.flat_map(move |(list, owner, rule)| {
            let separators = if rule == Rule::LibraryPath { LIBRARY_PATH_SEPARATORS } else { b":" };
            let folders = self.folders_in(list, owner, separators);
            folders.flat_map(move |folder| self.places(&folder, name, &rule))
        });

        let defaults = &self.platform.default_folders;
        let use_defaults = !requester.is_some_and(|library| library.object.skips_default_folders);
        let cached = std::iter::once_with(|| self.cache.lookup(name))
            .flatten()
            .filter(move |path| {
                use_defaults || !defaults.iter().any(|folder| path.starts_with(folder))
            })
            .map(|path| (path.to_owned(), Rule::Cache));
        let default = defaults
            .iter()
            .filter(move |_| use_defaults)
            .flat_map(move |folder| self.places(folder, name, &Rule::DefaultFolder));
        Box::new(listed.chain(cached).chain(default).map(|(path, rule)| self.attempt(path, rule)))
    }

    /// An empty list names no folder, but an empty entry in a list is the working folder.
    fn folders_in<'s>(
        &'s self,
        list: &'s OsStr,
        owner: Option<&'s Library>,
        separators: &'s [u8],
    ) -> impl Iterator<Item = PathBuf> + 's {
        split(list, separators)
            .filter(move |_| !list.is_empty())
            .map(move |entry| self.expand(entry.as_os_str(), owner))
    }

    fn places(&self, folder: &Path, name: &OsStr, rule: &Rule) -> Vec<(PathBuf, Rule)> {
        let known = self.subfolders.get(folder).map(|known| Arc::clone(&known));
        let folders = known.unwrap_or_else(|| {
            let folders: Arc<[PathBuf]> = self.existing_subfolders(folder).into();
            self.subfolders.insert(folder.to_owned(), Arc::clone(&folders));
            folders
        });
        folders.iter().map(|folder| (folder.join(name), rule.clone())).collect()
    }

    /// Ends with the folder itself.
    fn existing_subfolders(&self, folder: &Path) -> Vec<PathBuf> {
        let source = &self.system.source;
        let folder = self.system.tidy(folder);
        let mut found = Vec::new();
        if source.is_dir(&folder) {
            let all = self.platform.subfolders.iter().map(|subfolder| folder.join(subfolder));
            found.extend(all.filter(|path| source.is_dir(path)));
        }
        found.push(folder);
        found
    }

    /// Substitutes `$ORIGIN`, `$LIB` and `$PLATFORM`, and makes the path absolute.
    fn expand(&self, path: &OsStr, owner: Option<&Library>) -> PathBuf {
        let origin = owner.map_or(Path::new(""), |owner| paths::folder_of(&owner.path));
        let tokens = [
            ("ORIGIN", origin.as_os_str()),
            ("LIB", self.platform.lib_token().as_os_str()),
            ("PLATFORM", OsStr::new(self.platform.name)),
        ];
        let mut pieces = path.as_bytes().split(|&byte| byte == b'$');
        let mut expanded = pieces.next().unwrap_or_default().to_vec();
        for piece in pieces {
            let known =
                tokens.iter().find_map(|(token, value)| Some((value, after(piece, token)?)));
            let (value, rest) = known.map_or((&b"$"[..], piece), |(v, rest)| (v.as_bytes(), rest));
            expanded.extend_from_slice(value);
            expanded.extend_from_slice(rest);
        }
        self.system.working_dir.join(OsString::from_vec(expanded))
    }

    pub(super) fn attempt(&self, path: PathBuf, rule: Rule) -> Attempt {
        let outcome = match self.reader.object(&path) {
            Ok((_, object)) if object.machine != self.platform.machine => Outcome::Foreign,
            Ok((_, object)) if object.is_program => Outcome::Unusable(ElfError::NotDynamic),
            Ok((id, object)) => {
                let library = Library { path: path.clone(), id, object, rule: rule.clone() };
                Outcome::Found(Arc::new(library))
            }
            Err(ElfError::ForeignClass) => Outcome::Foreign,
            Err(ElfError::Unreadable(ErrorKind::PermissionDenied, _)) => {
                if self.system.source.exists(&path) {
                    Outcome::Denied
                } else {
                    Outcome::Unreachable
                }
            }
            Err(ElfError::Unreadable(kind, _)) if leads_nowhere(kind) => {
                self.system.source.read_link(&path).map_or(Outcome::Absent, Outcome::Dangling)
            }
            Err(error) => Outcome::Unusable(error),
        };
        tracing::debug!(?path, through = rule.key(), outcome = ?outcome.to_string(), "searched");
        Attempt { path, rule, outcome }
    }
}

fn leads_nowhere(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory) || kind == Errno::LOOP.kind()
}

/// What follows `TOKEN` or `{TOKEN}` at the start of `text`.
fn after<'t>(text: &'t [u8], token: &str) -> Option<&'t [u8]> {
    if let Some(braced) = text.strip_prefix(b"{") {
        return braced.strip_prefix(token.as_bytes())?.strip_prefix(b"}");
    }
    let rest = text.strip_prefix(token.as_bytes())?;
    rest.first().is_none_or(|next| !next.is_ascii_alphanumeric() && *next != b'_').then_some(rest)
}
