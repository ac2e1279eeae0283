//! Parses an installed distribution's `METADATA` and `RECORD`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use itertools::Itertools;
use memchr::memmem;

use crate::source::{Source, paths};

/// A distribution installed in an environment. Reports call it a package, as pip does.
#[derive(Debug, Default)]
pub struct Package {
    /// The normalised name: lower case, with hyphens.
    pub name: String,
    pub version: String,
    /// The path of the `METADATA` or `PKG-INFO` file.
    pub metadata: PathBuf,
    /// The folder that the package is installed in.
    pub site: PathBuf,
    pub origin: Origin,
    /// Each `Requires-Dist`, as written.
    pub requires: Vec<String>,
    /// The package name of each entry in `requires`.
    pub required_names: Vec<String>,
    pub native_files: Vec<RecordEntry>,
    /// Whether the package has Python code, as opposed to only libraries.
    pub has_code: bool,
    /// Whether it comes from a summary that has only an outline of that code.
    pub is_outline: bool,
    /// The top-level modules, except namespace packages, which several packages may share.
    pub top_level_modules: Vec<String>,
    /// The `.pth` files and finders through which an editable install is reached.
    pub hooks: Vec<PathBuf>,
}

/// The metadata that a resolver needs about a distribution.
#[derive(Debug, Clone)]
pub struct CoreMetadata {
    pub name: String,
    pub version: String,
    /// Each `Requires-Dist`, as written.
    pub requires: Vec<String>,
}

/// A package's name and version in a problem. Unowned files are named by their top-level folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackageId {
    pub name: String,
    pub version: Option<String>,
}

/// The installer that installed a package.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Origin {
    Pip,
    Uv,
    Conda,
    /// Not installed yet: the package is a wheel file, which may not be on any index.
    Wheel,
    #[default]
    Other,
}

/// A line of `RECORD`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecordEntry {
    pub path: PathBuf,
    /// The hash, in URL-safe Base64.
    pub sha256: Option<String>,
    pub size: Option<u64>,
}

impl Package {
    pub fn parse(site: &Path, metadata: &[u8], record: &[u8]) -> Option<Self> {
        let mut package = Self { site: site.to_owned(), ..Self::default() };
        let lines = metadata.split(|&byte| byte == b'\n');
        let lines =
            lines.take_while(|line| !matches!(line, [] | [b'\r'])).map(String::from_utf8_lossy);
        // A line that starts with white space continues the previous header.
        let headers = lines.coalesce(|mut header, line| match line.starts_with([' ', '\t']) {
            true => {
                header.to_mut().push_str(&line);
                Ok(header)
            }
            false => Err((header, line)),
        });
        for line in headers {
            let Some((key, value)) = line.split_once(':') else { continue };
            match key.to_ascii_lowercase().as_str() {
                "name" => package.name = normalise(value.trim()),
                "version" => package.version = value.trim().to_owned(),
                "requires-dist" => package.requires.push(value.split_whitespace().join(" ")),
                _ => {}
            }
        }
        package.required_names =
            package.requires.iter().map(|line| requirement_name(line)).collect();
        for end in memmem::find_iter(record, b".py,") {
            let start = memchr::memrchr(b'\n', &record[..end]).map_or(0, |newline| newline + 1);
            let is_empty = || line_around(record, end).trim_ascii_end().ends_with(b",0");
            package.add_module(&record[start..end], is_empty);
        }
        let hooks =
            [".pth,", "_finder.py,"].into_iter().flat_map(|mark| entries_with(site, record, mark));
        package.hooks = hooks.map(|hook| hook.path).collect();
        let is_native = |it: &RecordEntry| paths::is_shared_object(it.path.as_os_str().as_bytes());
        package.native_files =
            entries_with(site, record, ".so").into_iter().filter(is_native).collect();
        (!package.name.is_empty()).then_some(package)
    }

    /// Reads and parses the package's `RECORD`.
    pub fn read_record(&self, source: &Source) -> io::Result<Vec<RecordEntry>> {
        Ok(parse_record(&self.site, &source.read(self.record_path())?))
    }

    pub(super) fn record_path(&self) -> PathBuf {
        self.metadata.with_file_name("RECORD")
    }

    pub(super) fn entry_points_path(&self) -> PathBuf {
        self.metadata.with_file_name("entry_points.txt")
    }

    /// Records a Python file. `path` is relative to `site-packages`, and has no `.py` extension.
    pub(super) fn add_module(&mut self, path: &[u8], is_empty: impl Fn() -> bool) {
        self.has_code = self.has_code || !path.ends_with(b"__init__") || !is_empty();
        let name = path.strip_suffix(b"/__init__").unwrap_or(path);
        if !name.contains(&b'/') {
            self.top_level_modules.push(String::from_utf8_lossy(name).into_owned());
        }
    }

    /// Returns whether the version satisfies specifiers such as `>=2,<3`.
    pub fn satisfies(&self, versions: &str) -> bool {
        let versions = versions.parse::<pep440_rs::VersionSpecifiers>().ok();
        versions.is_some_and(|versions| self.version.parse().is_ok_and(|it| versions.contains(&it)))
    }

    /// Returns whether the package's code is in a checkout that a `.pth` file or finder points to.
    pub fn is_editable(&self) -> bool {
        !self.hooks.is_empty() && self.top_level_modules.iter().all(|name| name.starts_with('_'))
    }

    /// Returns `(package name, requirement)` for each `Requires-Dist`.
    pub fn named_requirements(&self) -> impl Iterator<Item = (&String, &String)> {
        self.required_names.iter().zip(&self.requires)
    }

    /// Returns whether the package depends on `name` under any marker or extra.
    pub fn declares(&self, name: &str) -> bool {
        self.required_names.iter().any(|required| required == name)
    }

    /// Returns whether the package depends on `cuda.pathfinder`, which searches NVIDIA's wheels,
    /// then the loader's paths, then `CUDA_HOME`.
    pub fn uses_pathfinder(&self) -> bool {
        self.declares("cuda-pathfinder")
    }

    pub fn core_metadata(&self) -> CoreMetadata {
        let Self { name, version, requires, .. } = self;
        CoreMetadata { name: name.clone(), version: version.clone(), requires: requires.clone() }
    }

    pub fn id(&self) -> PackageId {
        PackageId { name: self.name.clone(), version: Some(self.version.clone()) }
    }
}

impl PackageId {
    /// Returns the version, which is empty for files that no package owns.
    pub fn version_text(&self) -> &str {
        self.version.as_deref().unwrap_or_default()
    }

    /// Returns the requirement that installs exactly this release.
    pub fn pin(&self) -> String {
        [&self.name].into_iter().chain(&self.version).join("==")
    }
}

impl fmt::Display for PackageId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", [&self.name].into_iter().chain(&self.version).format(" "))
    }
}

impl Origin {
    /// Parses the contents of an `INSTALLER` file.
    pub fn from_installer(installer: &str) -> Self {
        match installer {
            "pip" => Self::Pip,
            "uv" => Self::Uv,
            "conda" => Self::Conda,
            _ => Self::Other,
        }
    }
}

/// Normalises a package name as PEP 503 specifies.
pub fn normalise(name: &str) -> String {
    name.split(['-', '_', '.']).filter(|part| !part.is_empty()).join("-").to_lowercase()
}

/// Returns the normalised name of the package in a requirement.
pub fn requirement_name(line: &str) -> String {
    normalise(line.trim_start().split(is_name_delimiter).next().unwrap_or(line))
}

pub fn is_name_delimiter(c: char) -> bool {
    !c.is_ascii_alphanumeric() && !"-_.".contains(c)
}

/// Parses only the `RECORD` lines that contain `mark`, which is much faster than parsing them all.
fn entries_with(site: &Path, record: &[u8], mark: &str) -> Vec<RecordEntry> {
    let (mut lines, mut rest) = (Vec::new(), record);
    while let Some(at) = memmem::find(rest, mark.as_bytes()) {
        lines.extend_from_slice(line_around(rest, at));
        lines.push(b'\n');
        rest = &rest[memchr::memchr(b'\n', &rest[at..]).map_or(rest.len(), |end| at + end)..];
    }
    if lines.is_empty() { Vec::new() } else { parse_record(site, &lines) }
}

/// Parses every line of a `RECORD`.
pub fn parse_record(site: &Path, record: &[u8]) -> Vec<RecordEntry> {
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(record);
    let entry = |row: csv::ByteRecord| {
        let text = |column| str::from_utf8(row.get(column)?).ok();
        let hash = text(1).and_then(|hash| hash.strip_prefix("sha256="));
        Some(RecordEntry {
            path: paths::normalise(&site.join(OsStr::from_bytes(row.get(0)?))),
            sha256: hash.map(|hash| hash.trim_end_matches('=').to_owned()),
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
    fn stops_at_first_blank_line_with_either_line_ending() {
        for ending in ["\n", "\r\n"] {
            let lines =
                ["Name: Sgl_Kernel", "Version: 0.3", "Requires-Dist: a>=1", "", "Requires-Dist: b"];
            let record = ["k/a.py,sha256=x,1", "\"k/a,b.so.1\",sha256=y,20", "k/a.sol,,"];
            let (metadata, record) = (lines.join(ending), record.join(ending));
            let package =
                Package::parse(Path::new("/s"), metadata.as_bytes(), record.as_bytes()).unwrap();
            assert_eq!(package.id().pin(), "sgl-kernel==0.3");
            assert_eq!(package.requires, ["a>=1"]);
            let expected = RecordEntry {
                path: "/s/k/a,b.so.1".into(),
                sha256: Some("y".into()),
                size: Some(20),
            };
            assert_eq!(package.native_files, [expected]);
        }
    }

    #[test]
    fn joins_folded_headers() {
        let metadata =
            b"Name: a\r\nRequires-Dist: b\r\n >=1;\r\n\tos_name == 'posix'\r\nVersion: 2\r\n";
        let package = Package::parse(Path::new("/"), metadata, b"").unwrap();
        assert_eq!((&*package.requires[0], &*package.version), ("b >=1; os_name == 'posix'", "2"));
    }

    #[test]
    fn ignores_empty_init_files() {
        let has_code = |record: &str| {
            Package::parse(Path::new("/"), b"Name: a", record.as_bytes()).unwrap().has_code
        };
        assert!(!has_code("a/__init__.py,sha256=x,0\na/liba.so,sha256=y,5\n"));
        assert!(has_code("a/__init__.py,sha256=x,10\n"));
    }
}
