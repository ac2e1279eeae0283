//! The shared objects under an environment's import path, each with its owner.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::Packages;
use super::sites::Root;
use crate::python::inspect::{Inspector, normalise};
use crate::source::{Entry, Kind, Source, paths};

/// Far deeper than any package, and shallow enough for the stack.
const MAX_DEPTH: usize = 64;
/// A package may be a link, and so may a subpackage of it. More could be a loop.
const MAX_LINKS: usize = 2;
const MAX_NAMESPACE_DEPTH: usize = 3;
/// Folders of a checkout that Python could import as namespaces, and nobody does.
const NOT_PACKAGES: [&str; 7] =
    ["build", "dist", "target", "node_modules", "third_party", "external", "vendor"];

/// A shared object's place in an environment.
#[derive(Debug, Clone)]
pub struct NativeFile {
    pub path: PathBuf,
    /// The path as an import sees it, such as `torch/lib/libc10.so`.
    pub relative: String,
    /// The folder of its top-level package.
    pub package_folder: PathBuf,
    /// An index into the environment's packages.
    pub owner: Option<usize>,
}

impl NativeFile {
    pub fn name(&self) -> &str {
        self.relative.rsplit('/').next().unwrap_or_default()
    }

    /// The file's name up to its first dot, which is a module's own name.
    pub fn stem(&self) -> &str {
        self.name().split('.').next().unwrap_or_default()
    }

    /// The name by which it would be imported, such as `vllm._C`.
    pub fn module(&self) -> String {
        let folder = &self.relative[..self.relative.len() - self.name().len()];
        folder.replace('/', ".") + self.stem()
    }

    /// Whether one package ships both files, or one adds plug-ins to the other's folder.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        let shares_folder = self.package_folder == other.package_folder;
        match self.owner.zip(other.owner) {
            Some((own, others)) => own == others || shares_folder && self.top_level() != "nvidia",
            None => shares_folder,
        }
    }

    pub fn top_level(&self) -> &str {
        self.relative.split(['/', '.']).next().unwrap_or_default()
    }

    /// The interpreter in its name, such as `cpython-311`, if it is built for one alone.
    pub fn interpreter_tag(&self) -> Option<&str> {
        let tag = self
            .name()
            .split('.')
            .nth(1)
            .filter(|tag| tag.starts_with("cpython-") || tag.starts_with("pypy"))?;
        Some(tag.match_indices('-').nth(1).map_or(tag, |(end, _)| &tag[..end]))
    }
}

pub(super) fn walk(inspector: &Inspector, roots: &[Root]) -> Vec<PathBuf> {
    let walk_root = |root: &Root| {
        let namespace_levels = match root.added_by {
            _ if root.is_site || root.module.is_some() => None,
            Some(_) => Some(MAX_NAMESPACE_DEPTH),
            None => Some(0),
        };
        match inspector.system.source.is_dir(&root.path) {
            true => Walk { inspector, depth: 0, links: 0, namespace_levels }.below(&root.path),
            false => vec![root.path.clone()],
        }
    };
    roots.par_iter().flat_map_iter(walk_root).collect()
}

/// Every shared object in a folder, at any depth.
pub fn walk_folder(inspector: &Inspector, folder: &Path) -> Vec<PathBuf> {
    Walk { inspector, depth: 0, links: 0, namespace_levels: None }
        .below(folder)
        .into_iter()
        .sorted_unstable()
        .collect()
}

/// How far a search for shared objects has come.
#[derive(Clone, Copy)]
struct Walk<'a> {
    inspector: &'a Inspector,
    depth: usize,
    /// How many links it has followed.
    links: usize,
    /// In a checkout, which also holds builds and other venvs, how many more folders without an
    /// `__init__.py` it may enter.
    namespace_levels: Option<usize>,
}

impl Walk<'_> {
    fn below(self, folder: &Path) -> Vec<PathBuf> {
        let entries = match self.depth {
            0..=MAX_DEPTH => self.inspector.system.source.read_dir(folder),
            _ => Err(io::Error::other(format!("more than {MAX_DEPTH} folders deep"))),
        };
        let (mut found, mut subfolders) = (Vec::new(), Vec::new());
        for Entry { name, kind } in self.inspector.noted(folder, entries).unwrap_or_default() {
            let bytes = name.as_bytes();
            if kind != Kind::Directory && paths::is_shared_object(bytes) {
                found.push(folder.join(name));
            } else if matches!(kind, Kind::Directory | Kind::Link)
                && bytes != b"__pycache__"
                && !bytes.ends_with(b"-info")
            {
                subfolders.push((folder.join(name), kind == Kind::Link));
            }
        }
        let entered = subfolders
            .par_iter()
            .filter_map(|(path, is_link)| Some((self.enter(path, *is_link)?, path)));
        found.par_extend(entered.flat_map_iter(|(walk, path)| walk.below(path)));
        found
    }

    fn enter(self, folder: &Path, is_link: bool) -> Option<Self> {
        let source = &self.inspector.system.source;
        let is_package = || source.exists(folder.join("__init__.py"));
        if is_link {
            let here = source.canonicalize(paths::folder_of(folder)).ok()?;
            let target = source
                .canonicalize(folder)
                .ok()
                .filter(|target| source.is_dir(target) && !here.starts_with(target))?;
            // What lies beside the link is walked anyway, under a name that no import of it uses.
            let is_new = (self.depth == 0 && !target.starts_with(&here)) || is_package();
            (is_new && self.links < MAX_LINKS).then_some(())?;
        }
        let namespace_levels = match self.namespace_levels {
            Some(levels) if !is_package() => {
                Some(levels.checked_sub(1).filter(|_| may_be_namespace(source, folder))?)
            }
            _ => None,
        };
        Some(Self {
            depth: self.depth + 1,
            links: self.links + usize::from(is_link),
            namespace_levels,
            ..self
        })
    }
}

fn may_be_namespace(source: &Source, folder: &Path) -> bool {
    let name = paths::file_name(folder);
    name.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !NOT_PACKAGES.contains(&&*name)
        && !["pyvenv.cfg", "conda-meta"].iter().any(|mark| source.exists(folder.join(mark)))
}

/// Finds each file's owner, and drops the files of copies that no import reaches.
pub(super) fn attribute(
    found: Vec<PathBuf>,
    roots: &[Root],
    packages: &Packages,
) -> Vec<NativeFile> {
    let hidden = packages
        .hidden
        .iter()
        .filter(|copy| packages.get(&copy.name).is_some_and(|active| active.site != copy.site));
    let hidden: FxHashSet<_> =
        hidden.flat_map(|copy| &copy.native_files).map(|file| &file.path).collect();
    let describe = |path: PathBuf| {
        let mut file = NativeFile::under(roots, path)?;
        let root = innermost(roots, &file.path)?;
        let by_hook = || {
            packages.iter().position(|package| {
                root.added_by.as_ref().is_some_and(|hook| package.hooks.contains(hook))
            })
        };
        let by_name = || {
            let name = normalise(file.top_level());
            packages.iter().position(|package| package.name == name)
        };
        file.owner =
            packages.claimants(&file.path).first().copied().or_else(by_hook).or_else(by_name);
        Some(file)
    };
    found
        .into_iter()
        .sorted_unstable()
        .dedup()
        .filter(|path| !hidden.contains(path))
        .filter_map(describe)
        .collect()
}

fn innermost<'a>(roots: &'a [Root], path: &Path) -> Option<&'a Root> {
    roots
        .iter()
        .filter(|root| path.starts_with(&root.path))
        .max_by_key(|root| root.path.as_os_str().len())
}

impl NativeFile {
    fn under(roots: &[Root], path: PathBuf) -> Option<Self> {
        let root = innermost(roots, &path)?;
        let inside = path.strip_prefix(&root.path).ok()?;
        let (relative, package_folder) = match &root.module {
            Some(module) if path == root.path => (
                Path::new(&module.replace('.', "/")).with_file_name(path.file_name()?),
                path.clone(),
            ),
            Some(module) => (Path::new(&module.replace('.', "/")).join(inside), root.path.clone()),
            None => (inside.to_owned(), root.path.join(inside.iter().next()?)),
        };
        Some(Self { relative: paths::text(&relative), package_folder, path, owner: None })
    }
}
