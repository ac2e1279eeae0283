//! One installed distribution, from its `METADATA` and `RECORD`.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use memchr::memmem;

use crate::source::paths;

/// A distribution in its place in an environment. Reports call it a package, as pip does.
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
    /// The package that each of those is for.
    pub required_names: Vec<String>,
    pub native_files: Vec<Recorded>,
    /// Whether it has Python code of its own, as opposed to only carrying libraries.
    pub has_code: bool,
    /// Namespaces, which several packages may share, are left out.
    pub top_level_modules: Vec<String>,
    /// The `.pth` files and finders through which an editable install is reached.
    pub hooks: Vec<PathBuf>,
}

/// All that a resolver needs to know of a distribution.
#[derive(Debug, Clone)]
pub struct Declaration {
    pub name: String,
    pub version: String,
    /// Each `Requires-Dist`, as written.
    pub requires: Vec<String>,
}

/// How a problem names a package. Files that none owns go by their top-level folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackageId {
    pub name: String,
    pub version: Option<String>,
}

/// The installer that put a package there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Origin {
    Pip,
    Uv,
    Conda,
    /// None yet. A wheel file stands for it, which no index need have.
    Wheel,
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

impl Package {
    pub fn parse(site: &Path, metadata: &[u8], record: &[u8]) -> Option<Self> {
        let mut package = Self { site: site.to_owned(), ..Self::default() };
        let lines = metadata.split(|&byte| byte == b'\n');
        let lines =
            lines.take_while(|line| !matches!(line, [] | [b'\r'])).map(String::from_utf8_lossy);
        // A header goes on in each line that starts with white space.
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
        package.required_names = package.requires.iter().map(|line| name_in(line)).collect();
        for end in memmem::find_iter(record, b".py,") {
            let start = memchr::memrchr(b'\n', &record[..end]).map_or(0, |newline| newline + 1);
            package.add_module(&record[start..end], || {
                line_around(record, end).trim_ascii_end().ends_with(b",0")
            });
        }
        let hooks =
            [".pth,", "_finder.py,"].into_iter().flat_map(|mark| entries(site, record, mark));
        package.hooks = hooks.map(|hook| hook.path).collect();
        package.native_files = entries(site, record, ".so");
        package
            .native_files
            .retain(|file| paths::is_shared_object(file.path.as_os_str().as_bytes()));
        (!package.name.is_empty()).then_some(package)
    }

    /// `path` is a Python file's under `site-packages`, without its ending.
    pub(super) fn add_module(&mut self, path: &[u8], is_empty: impl Fn() -> bool) {
        self.has_code = self.has_code || !path.ends_with(b"__init__") || !is_empty();
        let name = path.strip_suffix(b"/__init__").unwrap_or(path);
        if !name.contains(&b'/') {
            self.top_level_modules.push(String::from_utf8_lossy(name).into_owned());
        }
    }

    /// Whether its version is among these, such as `>=2,<3`.
    pub fn is_within(&self, versions: &str) -> bool {
        let versions = versions.parse::<pep440_rs::VersionSpecifiers>().ok();
        versions
            .zip(self.version.parse().ok())
            .is_some_and(|(versions, own)| versions.contains(&own))
    }

    /// Whether its code lies in a checkout, which a hook leads to.
    pub fn is_editable(&self) -> bool {
        !self.hooks.is_empty() && self.top_level_modules.iter().all(|name| name.starts_with('_'))
    }

    /// Each `Requires-Dist`, after the package that it is for.
    pub fn named_requirements(&self) -> impl Iterator<Item = (&String, &String)> {
        self.required_names.iter().zip(&self.requires)
    }

    /// Whether it names that package, under any marker or extra.
    pub fn declares(&self, name: &str) -> bool {
        self.required_names.iter().any(|required| required == name)
    }

    /// `cuda.pathfinder` looks in NVIDIA's wheels, then where the loader does, then in `CUDA_HOME`.
    pub fn uses_pathfinder(&self) -> bool {
        self.declares("cuda-pathfinder")
    }

    pub fn declaration(&self) -> Declaration {
        let Self { name, version, requires, .. } = self;
        Declaration { name: name.clone(), version: version.clone(), requires: requires.clone() }
    }

    pub fn id(&self) -> PackageId {
        PackageId { name: self.name.clone(), version: Some(self.version.clone()) }
    }
}

impl PackageId {
    /// Its version, which is empty for files that no package owns.
    pub fn release(&self) -> &str {
        self.version.as_deref().unwrap_or_default()
    }

    /// The requirement that installs exactly this release.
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
    /// From the text of `INSTALLER`.
    pub fn named(installer: &str) -> Self {
        match installer {
            "pip" => Self::Pip,
            "uv" => Self::Uv,
            "conda" => Self::Conda,
            _ => Self::Other,
        }
    }
}

/// A package's name as PEP 503 compares it.
pub fn normalise(name: &str) -> String {
    name.split(['-', '_', '.']).filter(|part| !part.is_empty()).join("-").to_lowercase()
}

/// The package that a requirement is for.
pub fn name_in(line: &str) -> String {
    normalise(line.trim_start().split(is_outside_name).next().unwrap_or(line))
}

pub fn is_outside_name(c: char) -> bool {
    !c.is_ascii_alphanumeric() && !"-_.".contains(c)
}

/// The lines that hold `mark`. Few do, so only those are parsed as CSV.
fn entries(site: &Path, record: &[u8], mark: &str) -> Vec<Recorded> {
    let (mut lines, mut rest) = (Vec::new(), record);
    while let Some(at) = memmem::find(rest, mark.as_bytes()) {
        lines.extend_from_slice(line_around(rest, at));
        lines.push(b'\n');
        rest = &rest[memchr::memchr(b'\n', &rest[at..]).map_or(rest.len(), |end| at + end)..];
    }
    if lines.is_empty() { Vec::new() } else { recorded_files(site, &lines) }
}

/// Every line of a `RECORD`.
pub fn recorded_files(site: &Path, record: &[u8]) -> Vec<Recorded> {
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(record);
    let entry = |row: csv::ByteRecord| {
        let text = |column| str::from_utf8(row.get(column)?).ok();
        Some(Recorded {
            path: paths::tidy(&site.join(OsStr::from_bytes(row.get(0)?))),
            sha256: text(1)
                .and_then(|hash| hash.strip_prefix("sha256="))
                .map(|hash| hash.trim_end_matches('=').to_owned()),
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
                (package.id().pin().as_str(), &package.requires[..]),
                ("sgl-kernel==0.3", &["a>=1".to_owned()][..])
            );
            let expected =
                Recorded { path: "/s/k/a,b.so.1".into(), sha256: Some("y".into()), size: Some(20) };
            assert_eq!(package.native_files, [expected]);
        }
    }

    #[test]
    fn a_folded_header_is_one_line() {
        let metadata =
            b"Name: a\r\nRequires-Dist: b\r\n >=1;\r\n\tos_name == 'posix'\r\nVersion: 2\r\n";
        let package = Package::parse(Path::new("/"), metadata, b"").unwrap();
        assert_eq!((&*package.requires[0], &*package.version), ("b >=1; os_name == 'posix'", "2"));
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
