//! Installed packages, from the `METADATA` and `RECORD` of each.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use memchr::memmem;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::sites::Root;
use crate::source::{Source, paths};

#[derive(Debug, Default)]
pub struct Package {
    /// Normalised: lower case, with hyphens.
    pub name: String,
    pub version: String,
    /// Its `METADATA` or `PKG-INFO` file.
    pub metadata: PathBuf,
    /// The folder that it is installed in.
    pub site: PathBuf,
    pub origin: Origin,
    /// Each `Requires-Dist`, as written.
    pub requires: Vec<String>,
    pub native_files: Vec<Recorded>,
    /// Whether it has Python code of its own, as opposed to only carrying libraries.
    pub has_code: bool,
    /// The `.pth` files and finders through which an editable install is reached.
    pub hooks: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Origin {
    Pip,
    Uv,
    Conda,
    #[default]
    Other,
}

/// A line of `RECORD`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Recorded {
    pub path: PathBuf,
    /// In URL-safe Base64.
    pub sha256: Option<String>,
    pub size: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Packages {
    /// The copy of each package that an import finds, sorted by name.
    active: Vec<Package>,
    /// Further copies, which come later on the path or were left behind by an upgrade.
    pub hidden: Vec<Package>,
    claims: FxHashMap<PathBuf, Vec<usize>>,
}

impl Packages {
    pub(super) fn read(source: &Source, roots: &[Root]) -> Self {
        let is_metadata = |path: &PathBuf| {
            path.extension().is_some_and(|it| it == "dist-info" || it == "egg-info")
        };
        let folders = roots
            .iter()
            .flat_map(|root| source.children(&root.path))
            .filter(is_metadata)
            .collect_vec();
        let mut all: Vec<_> =
            folders.par_iter().filter_map(|it| Package::read(source, it)).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));

        let mut packages = Self::default();
        for (_, copies) in &all.into_iter().chunk_by(|package| package.name.clone()) {
            let mut copies = copies.collect_vec();
            let first_site = copies[0].site.clone();
            copies.sort_by_cached_key(|copy| (copy.site != first_site, copy.files_changed(source)));
            packages.hidden.extend(copies.drain(1..));
            packages.active.extend(copies);
        }
        for (index, package) in packages.active.iter().enumerate() {
            for file in &package.native_files {
                packages.claims.entry(file.path.clone()).or_default().push(index);
            }
        }
        packages
    }

    pub fn get(&self, name: &str) -> Option<&Package> {
        let index = self.active.binary_search_by(|package| package.name.as_str().cmp(name));
        index.ok().map(|index| &self.active[index])
    }

    /// The indices of the packages whose `RECORD` lists this file.
    pub fn claimants(&self, path: &Path) -> &[usize] {
        self.claims.get(path).map_or(&[], Vec::as_slice)
    }
}

impl std::ops::Deref for Packages {
    type Target = [Package];

    fn deref(&self) -> &[Package] {
        &self.active
    }
}

impl Package {
    fn read(source: &Source, folder: &Path) -> Option<Self> {
        // An `.egg-info` may be a folder or the file itself.
        let candidates = [folder.join("METADATA"), folder.join("PKG-INFO"), folder.to_owned()];
        let (metadata, text) =
            candidates.into_iter().find_map(|it| Some((it.clone(), source.read(it).ok()?)))?;
        let record = source.read(folder.join("RECORD")).unwrap_or_default();
        let mut package = Self::parse(paths::folder_of(folder), &text, &record)?;
        package.metadata = metadata;
        package.origin = match source.read_value(folder.join("INSTALLER")).as_deref() {
            Some("pip") => Origin::Pip,
            Some("uv") => Origin::Uv,
            Some("conda") => Origin::Conda,
            _ => Origin::Other,
        };
        Some(package)
    }

    pub fn parse(site: &Path, metadata: &[u8], record: &[u8]) -> Option<Self> {
        let mut package = Self { site: site.to_owned(), ..Self::default() };
        let lines = metadata.split(|&byte| byte == b'\n');
        for line in
            lines.take_while(|line| !matches!(line, [] | [b'\r'])).map(String::from_utf8_lossy)
        {
            let Some((key, value)) = line.split_once(':') else { continue };
            match key.to_ascii_lowercase().as_str() {
                "name" => package.name = normalise(value.trim()),
                "version" => package.version = value.trim().to_owned(),
                "requires-dist" => package.requires.push(value.trim().to_owned()),
                _ => {}
            }
        }
        package.has_code = memmem::find_iter(record, b".py,")
            .any(|end| !record[..end].ends_with(b"__init__"))
            || memmem::find_iter(record, b"__init__.py,")
                .any(|at| !line_around(record, at).trim_ascii_end().ends_with(b",0"));
        let hooks =
            [".pth,", "_finder.py,"].into_iter().flat_map(|mark| entries(site, record, mark));
        package.hooks = hooks.map(|hook| hook.path).collect();
        package.native_files = entries(site, record, ".so");
        package
            .native_files
            .retain(|file| paths::is_shared_object(file.path.as_os_str().as_bytes()));
        (!package.name.is_empty()).then_some(package)
    }

    pub fn parsed_version(&self) -> Option<pep440_rs::Version> {
        self.version.parse().ok()
    }

    /// The requirement that installs exactly this release.
    pub fn pin(&self) -> String {
        format!("{}=={}", self.name, self.version)
    }

    fn files_changed(&self, source: &Source) -> usize {
        let size = |file: &Recorded| source.metadata(&file.path).map(|found| found.len).ok();
        self.native_files.iter().filter(|file| size(file) != file.size).count()
    }
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

/// A package's name as PEP 503 compares it.
pub fn normalise(name: &str) -> String {
    name.split(['-', '_', '.']).filter(|part| !part.is_empty()).join("-").to_lowercase()
}

/// The lines that hold `mark`. Few do, so only those are parsed as CSV.
fn entries(site: &Path, record: &[u8], mark: &str) -> Vec<Recorded> {
    let (mut lines, mut rest) = (Vec::new(), record);
    while let Some(at) = memmem::find(rest, mark.as_bytes()) {
        lines.extend_from_slice(line_around(rest, at));
        lines.push(b'\n');
        rest = &rest[memchr::memchr(b'\n', &rest[at..]).map_or(rest.len(), |end| at + end)..];
    }
    if lines.is_empty() {
        return Vec::new();
    }
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(&lines[..]);
    let entry = |row: csv::ByteRecord| {
        let text = |column| str::from_utf8(row.get(column)?).ok();
        Some(Recorded {
            path: paths::tidy(&site.join(OsStr::from_bytes(row.get(0)?))),
            sha256: text(1).and_then(|hash| hash.strip_prefix("sha256=")).map(str::to_owned),
            size: text(2).and_then(|size| size.parse().ok()),
        })
    };
    reader.byte_records().flatten().filter_map(entry).collect()
}

fn line_around(text: &[u8], at: usize) -> &[u8] {
    let start = memchr::memrchr(b'\n', &text[..at]).map_or(0, |newline| newline + 1);
    &text[start..memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |end| at + end)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metadata_ends_at_the_first_blank_line_with_either_line_ending() {
        for ending in ["\n", "\r\n"] {
            let lines =
                ["Name: Sgl_Kernel", "Version: 0.3", "Requires-Dist: a>=1", "", "Requires-Dist: b"];
            let record = ["k/a.py,sha256=x,1", "\"k/a,b.so.1\",sha256=y,20", "k/a.sol,,"];
            let (metadata, record) = (lines.join(ending), record.join(ending));
            let package =
                Package::parse(Path::new("/s"), metadata.as_bytes(), record.as_bytes()).unwrap();
            assert_eq!(
                (package.pin().as_str(), &package.requires[..]),
                ("sgl-kernel==0.3", &["a>=1".to_owned()][..])
            );
            let expected =
                Recorded { path: "/s/k/a,b.so.1".into(), sha256: Some("y".into()), size: Some(20) };
            assert_eq!(package.native_files, [expected]);
        }
    }

    #[test]
    fn empty_init_files_are_no_code() {
        let has_code = |record: &str| {
            Package::parse(Path::new("/"), b"Name: a", record.as_bytes()).unwrap().has_code
        };
        assert!(!has_code("a/__init__.py,sha256=x,0\na/liba.so,sha256=y,5\n"));
        assert!(has_code("a/__init__.py,sha256=x,10\n"));
    }
}
