//! Finds the shared objects on an environment's import path, and the package that owns each.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::Packages;
use super::sites::ImportRoot;
use crate::python::inspect::{Inspector, Package, normalise};
use crate::source::{DirEntry, FileKind, Source, paths};

/// The deepest folder to search: far deeper than any package, but safe for the call stack.
const MAX_DEPTH: usize = 64;
/// The most symlinks to follow: one for a package and one for a subpackage. More could be a loop.
const MAX_LINKS: usize = 2;
const MAX_NAMESPACE_DEPTH: usize = 3;
/// Folders in a checkout that Python could import as namespace packages, but that nobody imports.
const NOT_PACKAGES: [&str; 7] =
    ["build", "dist", "target", "node_modules", "third_party", "external", "vendor"];

/// A shared object in an environment.
#[derive(Debug, Clone)]
pub struct NativeFile {
    pub path: PathBuf,
    /// The path relative to the import path, such as `torch/lib/libc10.so`.
    pub relative: String,
    /// The folder of the top-level package that contains the file.
    pub package_folder: PathBuf,
    /// An index into the environment's packages.
    pub owner: Option<usize>,
}

impl NativeFile {
    pub fn name(&self) -> &str {
        self.relative.rsplit('/').next().unwrap_or_default()
    }

    /// Returns the file name up to its first dot, which is an extension module's name.
    pub fn stem(&self) -> &str {
        self.name().split('.').next().unwrap_or_default()
    }

    /// Returns the dotted name under which the file would be imported, such as `vllm._C`.
    pub fn module(&self) -> String {
        let folder = &self.relative[..self.relative.len() - self.name().len()];
        folder.replace('/', ".") + self.stem()
    }

    /// Returns whether one package ships both files, or adds plug-ins to the other package's
    /// folder.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        let shares_folder = self.package_folder == other.package_folder;
        match self.owner.zip(other.owner) {
            Some((owner, other_owner)) => {
                owner == other_owner || shares_folder && self.top_level() != "nvidia"
            }
            None => shares_folder,
        }
    }

    pub fn top_level(&self) -> &str {
        self.relative.split(['/', '.']).next().unwrap_or_default()
    }

    /// Returns the interpreter tag in the file name, such as `cpython-311`, if there is one.
    pub fn interpreter_tag(&self) -> Option<&str> {
        let tag = self.name().split('.').nth(1);
        let tag = tag.filter(|tag| tag.starts_with("cpython-") || tag.starts_with("pypy"))?;
        Some(tag.match_indices('-').nth(1).map_or(tag, |(end, _)| &tag[..end]))
    }
}

pub(super) fn walk(inspector: &Inspector, roots: &[ImportRoot]) -> Vec<PathBuf> {
    let walk_root = |root: &ImportRoot| {
        let namespace_levels = match root.added_by {
            _ if root.is_site || root.module.is_some() => None,
            Some(_) => Some(MAX_NAMESPACE_DEPTH),
            None => Some(0),
        };
        match inspector.system.source.is_dir(&root.path) {
            true => Walk { inspector, depth: 0, links: 0, namespace_levels }.search(&root.path),
            false => vec![root.path.clone()],
        }
    };
    roots.par_iter().flat_map_iter(walk_root).collect()
}

/// Returns every shared object in a folder and its subfolders.
pub fn walk_folder(inspector: &Inspector, folder: &Path) -> Vec<PathBuf> {
    let walk = Walk { inspector, depth: 0, links: 0, namespace_levels: None };
    walk.search(folder).into_iter().sorted_unstable().collect()
}

/// The state of a recursive search for shared objects.
#[derive(Clone, Copy)]
struct Walk<'a> {
    inspector: &'a Inspector,
    depth: usize,
    /// The number of symlinks followed so far.
    links: usize,
    /// How many more levels of folders without an `__init__.py` may be entered. This is limited
    /// only in a checkout, which also holds builds and other venvs.
    namespace_levels: Option<usize>,
}

impl Walk<'_> {
    fn search(self, folder: &Path) -> Vec<PathBuf> {
        let entries = match self.depth {
            0..=MAX_DEPTH => self.inspector.system.source.read_dir(folder),
            _ => Err(io::Error::other(format!("more than {MAX_DEPTH} folders deep"))),
        };
        let (mut found, mut subfolders) = (Vec::new(), Vec::new());
        for DirEntry { name, kind } in
            self.inspector.ok_or_record(folder, entries).unwrap_or_default()
        {
            let bytes = name.as_bytes();
            if kind != FileKind::Directory && paths::is_shared_object(bytes) {
                found.push(folder.join(name));
            } else if matches!(kind, FileKind::Directory | FileKind::Link)
                && bytes != b"__pycache__"
                && !bytes.ends_with(b"-info")
            {
                subfolders.push((folder.join(name), kind == FileKind::Link));
            }
        }
        let search =
            |(path, is_link): (PathBuf, bool)| Some(self.enter(&path, is_link)?.search(&path));
        found.par_extend(subfolders.into_par_iter().filter_map(search).flatten_iter());
        found
    }

    fn enter(self, folder: &Path, is_link: bool) -> Option<Self> {
        let source = &self.inspector.system.source;
        let is_package = || source.exists(folder.join("__init__.py"));
        if is_link {
            let here = source.canonicalize(paths::parent(folder)).ok()?;
            let target = source.canonicalize(folder).ok();
            let target =
                target.filter(|target| source.is_dir(target) && !here.starts_with(target))?;
            // A target next to the link is searched anyway, under a name that imports do not use.
            let is_new = (self.depth == 0 && !target.starts_with(&here)) || is_package();
            (is_new && self.links < MAX_LINKS).then_some(())?;
        }
        let namespace_levels = match self.namespace_levels {
            Some(levels) if !is_package() => {
                Some(levels.checked_sub(1).filter(|_| may_be_namespace(source, folder))?)
            }
            _ => None,
        };
        let links = self.links + usize::from(is_link);
        Some(Self { depth: self.depth + 1, links, namespace_levels, ..self })
    }
}

fn may_be_namespace(source: &Source, folder: &Path) -> bool {
    let name = paths::file_name(folder);
    name.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !NOT_PACKAGES.contains(&&*name)
        && !["pyvenv.cfg", "conda-meta"].iter().any(|mark| source.exists(folder.join(mark)))
}

/// Finds each file's owner, and drops the files of package copies that imports cannot reach.
pub(super) fn assign_owners(
    found: Vec<PathBuf>,
    roots: &[ImportRoot],
    packages: &Packages,
) -> Vec<NativeFile> {
    let is_shadowed =
        |copy: &&Package| packages.get(&copy.name).is_some_and(|it| it.site != copy.site);
    let hidden = packages.shadowed.iter().filter(is_shadowed).flat_map(|copy| &copy.native_files);
    let hidden: FxHashSet<_> = hidden.map(|file| &file.path).collect();
    let describe = |path: PathBuf| {
        let root = innermost_root(roots, &path)?;
        let mut file = NativeFile::in_root(root, path)?;
        let by_hook = || {
            let hook = root.added_by.as_ref()?;
            packages.iter().position(|package| package.hooks.contains(hook))
        };
        let by_name = || {
            let name = normalise(file.top_level());
            packages.iter().position(|package| package.name == name)
        };
        file.owner =
            packages.claimants(&file.path).first().copied().or_else(by_hook).or_else(by_name);
        Some(file)
    };
    let paths = found.into_iter().sorted_unstable().dedup();
    paths.filter(|path| !hidden.contains(path)).filter_map(describe).collect()
}

fn innermost_root<'a>(roots: &'a [ImportRoot], path: &Path) -> Option<&'a ImportRoot> {
    let containing = roots.iter().filter(|root| path.starts_with(&root.path));
    containing.max_by_key(|root| root.path.as_os_str().len())
}

impl NativeFile {
    fn in_root(root: &ImportRoot, path: PathBuf) -> Option<Self> {
        let inside = path.strip_prefix(&root.path).ok()?;
        let module_path = root.module.as_ref().map(|name| PathBuf::from(name.replace('.', "/")));
        let (relative, package_folder) = match module_path {
            Some(it) if path == root.path => (it.with_file_name(path.file_name()?), path.clone()),
            Some(it) => (it.join(inside), root.path.clone()),
            None => (inside.to_owned(), root.path.join(inside.iter().next()?)),
        };
        Some(Self { relative: paths::text(&relative), package_folder, path, owner: None })
    }
}
