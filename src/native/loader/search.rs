//! The loader's search order, and how it classifies the file at each path.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dashmap::DashMap;
use rustc_hash::FxBuildHasher;
use rustix::io::Errno;

use super::cache::LdCache;
use super::variables::{LIBRARY_PATH_SEPARATORS, split};
use super::{AssumedBase, Library, LoaderConfig, SearchAttempt, SearchOutcome, SearchRule};
use crate::native::ObjectReader;
use crate::native::elf::{ElfError, Object};
use crate::source::{System, paths};

/// One system's `ld.so`.
#[derive(Debug)]
pub struct Loader<'a> {
    pub reader: &'a dyn ObjectReader,
    pub system: &'a System,
    pub config: LoaderConfig,
    pub cache: LdCache,
    /// Replaces the system's libraries when the base system is unknown.
    pub assumed_base: Option<AssumedBase>,
    /// Caches [`Self::existing_subfolders`] for each search folder.
    subfolders: DashMap<PathBuf, Arc<[PathBuf]>, FxBuildHasher>,
}

impl<'a> Loader<'a> {
    /// Returns the loader that `program` requests or, without a program, the system's default.
    pub fn new(reader: &'a dyn ObjectReader, program: Option<&Path>) -> Self {
        let system = reader.system();
        let program = program.and_then(|path| reader.object(path).ok());
        let config =
            LoaderConfig::detect(&system.source, program.as_ref().map(|(_, object)| &**object));
        let cache = system.source.read("/etc/ld.so.cache").unwrap_or_default();
        let cache = LdCache::parse(&cache, &config);
        Self { reader, system, config, cache, assumed_base: None, subfolders: <_>::default() }
    }

    /// Returns a library's ELF tables. They may read files, so access requires a `Loader`.
    pub fn object<'l>(&self, library: &'l Library) -> &'l Object {
        &library.object
    }

    /// Lazily tries each path for `name`, in search order. `requesters` lists the requesting
    /// object, then the objects whose `DT_NEEDED` loaded it, then the program.
    pub fn attempts<'s>(
        &'s self,
        name: &'s OsStr,
        requesters: &'s [&'s Library],
    ) -> Box<dyn Iterator<Item = SearchAttempt> + 's> {
        let requester = requesters.first().copied();
        if name.as_bytes().contains(&b'/') {
            let path = self.expand(name, requester);
            return Box::new(std::iter::once(self.attempt(path, SearchRule::Path)));
        }
        let runpath =
            requester.and_then(|library| Some((library, library.object.runpath.as_deref()?)));
        let rpaths = requesters.iter().filter(move |_| runpath.is_none()).filter_map(|library| {
            let list = library.object.rpath.as_deref()?;
            Some((list, Some(*library), SearchRule::Rpath(library.path.clone())))
        });
        let program = requesters.last().copied().filter(|last| last.object.is_program);
        let library_path = self.system.variables.get("LD_LIBRARY_PATH");
        let library_path = library_path.map(|list| (list, program, SearchRule::LibraryPath));
        let runpath =
            runpath.map(|(it, list)| (list, Some(it), SearchRule::Runpath(it.path.clone())));
        let lists = rpaths.chain(library_path).chain(runpath);
        let listed = lists.flat_map(move |(list, owner, rule)| {
            let separators =
                if rule == SearchRule::LibraryPath { LIBRARY_PATH_SEPARATORS } else { b":" };
            let folders = self.expand_list(list, owner, separators);
            folders.flat_map(move |folder| self.candidates(&folder, name, &rule))
        });

        let defaults = &self.config.default_folders;
        let use_defaults = !requester.is_some_and(|library| library.object.skips_default_folders);
        let cached = std::iter::once_with(|| self.cache.lookup(name))
            .flatten()
            .filter(move |path| use_defaults || !defaults.iter().any(|it| path.starts_with(it)))
            .map(|path| (path.to_owned(), SearchRule::Cache));
        let folders = defaults.iter().filter(move |_| use_defaults);
        let default =
            folders.flat_map(move |it| self.candidates(it, name, &SearchRule::DefaultFolder));
        Box::new(listed.chain(cached).chain(default).map(|(path, rule)| self.attempt(path, rule)))
    }

    /// Expands a search path. An empty list has no folders, but an empty entry is the working
    /// folder.
    fn expand_list<'s>(
        &'s self,
        list: &'s OsStr,
        owner: Option<&'s Library>,
        separators: &'s [u8],
    ) -> impl Iterator<Item = PathBuf> + 's {
        split(list, separators)
            .filter(move |_| !list.is_empty())
            .map(move |entry| self.expand(entry.as_os_str(), owner))
    }

    fn candidates(
        &self,
        folder: &Path,
        name: &OsStr,
        rule: &SearchRule,
    ) -> Vec<(PathBuf, SearchRule)> {
        let known = self.subfolders.get(folder).map(|known| Arc::clone(&known));
        let folders = known.unwrap_or_else(|| {
            let folders: Arc<[PathBuf]> = self.existing_subfolders(folder).into();
            self.subfolders.insert(folder.to_owned(), Arc::clone(&folders));
            folders
        });
        folders.iter().map(|folder| (folder.join(name), rule.clone())).collect()
    }

    /// Returns the hwcaps subfolders that exist in `folder`, followed by `folder` itself.
    fn existing_subfolders(&self, folder: &Path) -> Vec<PathBuf> {
        let source = &self.system.source;
        let folder = self.system.normalise(folder);
        let mut found = Vec::new();
        if source.is_dir(&folder) {
            let all = self.config.subfolders.iter().map(|subfolder| folder.join(subfolder));
            found.extend(all.filter(|path| source.is_dir(path)));
        }
        found.push(folder);
        found
    }

    /// Substitutes `$ORIGIN`, `$LIB` and `$PLATFORM`, and makes the path absolute.
    fn expand(&self, path: &OsStr, owner: Option<&Library>) -> PathBuf {
        let origin = owner.map_or(Path::new(""), |owner| paths::parent(&owner.path));
        let tokens = [
            ("ORIGIN", origin.as_os_str()),
            ("LIB", self.config.lib_token().as_os_str()),
            ("PLATFORM", OsStr::new(self.config.platform_token)),
        ];
        let mut pieces = path.as_bytes().split(|&byte| byte == b'$');
        let mut expanded = pieces.next().unwrap_or_default().to_vec();
        for piece in pieces {
            let known =
                tokens.iter().find_map(|(token, value)| Some((value, strip_token(piece, token)?)));
            let (value, rest) = known.map_or((&b"$"[..], piece), |(v, rest)| (v.as_bytes(), rest));
            expanded.extend_from_slice(value);
            expanded.extend_from_slice(rest);
        }
        self.system.working_dir.join(OsString::from_vec(expanded))
    }

    pub(super) fn attempt(&self, path: PathBuf, rule: SearchRule) -> SearchAttempt {
        let outcome = match self.reader.object(&path) {
            Ok((_, object)) if object.machine != self.config.arch => SearchOutcome::WrongArch,
            Ok((_, object)) if object.is_program => SearchOutcome::Unusable(ElfError::NotDynamic),
            Ok((id, object)) => {
                let library = Library { path: path.clone(), id, object, rule: rule.clone() };
                SearchOutcome::Found(Arc::new(library))
            }
            Err(ElfError::UnsupportedClass) => SearchOutcome::WrongArch,
            Err(ElfError::Unreadable(ErrorKind::PermissionDenied, _)) => {
                let exists = self.system.source.exists(&path);
                if exists { SearchOutcome::FileDenied } else { SearchOutcome::FolderDenied }
            }
            Err(ElfError::Unreadable(kind, _)) if is_not_found(kind) => self
                .system
                .source
                .read_link(&path)
                .map_or(SearchOutcome::NotFound, SearchOutcome::Dangling),
            Err(error) => SearchOutcome::Unusable(error),
        };
        tracing::debug!(?path, through = rule.key(), outcome = ?outcome.to_string(), "searched");
        SearchAttempt { path, rule, outcome }
    }
}

fn is_not_found(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory) || kind == Errno::LOOP.kind()
}

/// Strips `TOKEN` or `{TOKEN}` from the start of `text`.
fn strip_token<'t>(text: &'t [u8], token: &str) -> Option<&'t [u8]> {
    if let Some(braced) = text.strip_prefix(b"{") {
        return braced.strip_prefix(token.as_bytes())?.strip_prefix(b"}");
    }
    let rest = text.strip_prefix(token.as_bytes())?;
    rest.first().is_none_or(|next| !next.is_ascii_alphanumeric() && *next != b'_').then_some(rest)
}
