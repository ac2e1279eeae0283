//! The places where the user's own files ask for a package.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::repository::{Repository, RepositoryKind};
use crate::error::{Error, Result};
use crate::python::inspect::{PackageId, is_outside_name, name_in, normalise};
use crate::python::requirements::{Markers, Requirement};
use crate::safe_url::redact;
use crate::source::{Location, Variables, paths};

static INCLUDE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^(-r|-c|--requirement|--constraint)[\s=]*["']?([^"']+)"#)
        .expect("the pattern is valid")
});
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)\}").expect("the pattern is valid"));
static INDEX_OPTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(-i|-f|--(?:extra-)?index-url|--find-links|--no-index)[\s=]*(.*)")
        .expect("the pattern is valid")
});
static HASH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"--hash[\s=]+sha256:(\w+)").expect("the pattern is valid"));

#[derive(Clone, Default)]
pub struct Pins {
    all: Vec<Pin>,
    /// The positions in `all` of each package's.
    by_name: BTreeMap<String, Vec<usize>>,
}

#[derive(Clone)]
pub struct Pin {
    pub name: String,
    /// As PEP 508 has it. It may hold credentials, which its `Display` leaves out.
    pub requirement: String,
    /// The SHA-256 of each file that may be installed for it, if they are listed.
    pub hashes: Vec<String>,
    pub location: Location,
    pub section: Section,
}

/// The list that has a requirement.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Section {
    #[default]
    Main,
    Extra(String),
    Group(String),
    /// A file that `-c` names. It bounds versions, and installs nothing.
    Constraints,
}

/// A line of a requirements file that says where packages come from.
pub(super) struct IndexOption {
    pub line: usize,
    /// `None` for `--no-index`.
    pub repository: Option<Repository>,
}

/// The lists of requirements in a `pyproject.toml`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Lists {
    project: Option<Box<Lists>>,
    tool: Option<Box<Lists>>,
    uv: Option<Box<Lists>>,
    dev_dependencies: Vec<Spanned<Value>>,
    dependencies: Vec<Spanned<Value>>,
    optional_dependencies: BTreeMap<String, Vec<Spanned<Value>>>,
    dependency_groups: BTreeMap<String, Vec<Spanned<Value>>>,
}

impl Pins {
    /// Both `pylock.toml` and `uv.lock` put a package's version on the line after its name.
    pub fn of_lock(path: &Path, text: &str) -> Self {
        let lines = text.lines().chain([""]).tuple_windows().zip(1..);
        let pins = lines.filter_map(|((line, next), number)| {
            let name = value_of("name", line)?;
            let pin = value_of("version", next).map(|version| format!("{name}=={version}"));
            Some(Pin::new(pin.as_deref().unwrap_or(name), path, number))
        });
        pins.collect()
    }

    pub fn of_project(path: &Path, text: &str) -> Self {
        let Lists { project, dependency_groups, tool, .. } =
            toml::from_str(text).unwrap_or_default();
        let Lists { dependencies, optional_dependencies, .. } = *project.unwrap_or_default();
        let extras = optional_dependencies.into_iter().map(|(name, it)| (Section::Extra(name), it));
        let groups = dependency_groups.into_iter().map(|(name, it)| (Section::Group(name), it));
        let dev = tool
            .and_then(|tool| tool.uv)
            .map(|uv| (Section::Group("dev".into()), uv.dev_dependencies));
        let lists =
            [(Section::Main, dependencies)].into_iter().chain(extras).chain(groups).chain(dev);
        let line_ends = &memchr::memchr_iter(b'\n', text.as_bytes()).collect_vec();
        let pins = lists.flat_map(|(section, entries)| {
            entries.into_iter().filter_map(move |entry| {
                let line = 1 + line_ends.partition_point(|end| *end < entry.span().start);
                Some(Pin {
                    section: section.clone(),
                    ..Pin::new(entry.get_ref().as_str()?, path, line)
                })
            })
        });
        pins.collect()
    }

    pub fn of_requirements<'a>(
        files: impl Iterator<Item = (&'a Path, &'a str, &'a Section)>,
    ) -> Self {
        let pins = files.flat_map(|(path, text, section)| {
            logical_lines(text).filter(|(_, line)| !line.starts_with('-')).map(|(number, line)| {
                let requirement = line.split(" --").next().unwrap_or_default();
                let hashes = HASH.captures_iter(&line).map(|found| found[1].to_lowercase());
                Pin {
                    hashes: hashes.collect(),
                    section: section.clone(),
                    ..Pin::new(requirement, path, number)
                }
            })
        });
        pins.collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pin> {
        self.all.iter()
    }

    /// Without those whose marker rules them out.
    pub fn applying(&self, markers: &Markers) -> Self {
        self.iter().filter(|pin| pin.applies(markers)).cloned().collect()
    }

    /// Those for the package that `requirement` names.
    pub fn for_package<'a>(&'a self, requirement: &str) -> impl Iterator<Item = &'a Pin> + use<'a> {
        let positions = self.by_name.get(&name_in(requirement)).into_iter().flatten();
        positions.map(|position| &self.all[*position])
    }

    /// A package may be named for several platforms or extras, and bounded in a constraint. This is
    /// the line that did most to choose its version.
    pub fn behind(&self, package: &PackageId, markers: &Markers) -> Option<&Pin> {
        self.for_package(&package.name).min_by_key(|pin| {
            let applying = markers.read(&pin.requirement, &[]);
            match applying.filter(|it| it.allows(package.release())) {
                Some(requirement) => {
                    (false, pin.hashes.is_empty(), requirement.versions.is_empty())
                }
                None => (true, true, true),
            }
        })
    }
}

impl FromIterator<Pin> for Pins {
    fn from_iter<I: IntoIterator<Item = Pin>>(pins: I) -> Self {
        let mut collected = Self { all: pins.into_iter().collect(), by_name: BTreeMap::new() };
        for (position, pin) in collected.all.iter().enumerate() {
            collected.by_name.entry(pin.name.clone()).or_default().push(position);
        }
        collected
    }
}

impl std::fmt::Display for Section {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Main => f.write_str("dependencies"),
            Self::Extra(name) => write!(f, "extra {name}"),
            Self::Group(name) => write!(f, "group {name}"),
            Self::Constraints => f.write_str("constraints"),
        }
    }
}

impl std::fmt::Display for Pin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&redact(self.without_marker()))
    }
}

impl std::fmt::Debug for Pin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl IndexOption {
    pub fn kind(&self) -> Option<RepositoryKind> {
        Some(self.repository.as_ref()?.kind)
    }
}

impl std::fmt::Debug for Pins {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(self.iter().map(|pin| &pin.name)).finish()
    }
}

impl Pin {
    pub fn marker(&self) -> Option<&str> {
        Some(self.requirement.split_once(';')?.1)
    }

    pub fn without_marker(&self) -> &str {
        self.requirement.split(';').next().unwrap_or_default().trim_end()
    }

    /// A marker that is not understood counts as holding.
    pub fn applies(&self, markers: &Markers) -> bool {
        self.marker().is_none_or(|marker| markers.holds(marker) != Some(false))
    }

    /// Whether its `name` is known. A line may give only the path or the URL of a project.
    pub fn names_a_package(&self) -> bool {
        let start = self.without_marker().split('@').next().unwrap_or_default().trim_end();
        let is_archive = [".zip", ".tar.gz"].iter().any(|ending| start.ends_with(ending));
        !self.name.is_empty()
            && !is_archive
            && (!start.contains(['/', '$']) || start.ends_with(".whl"))
    }

    /// A line that names a place allows whatever is there.
    pub fn allows(&self, version: &str) -> bool {
        Requirement::under_any_marker(&self.requirement).is_none_or(|it| it.allows(version))
    }

    /// Whether it allows the one version that `requirement` asks for.
    pub fn admits(&self, requirement: &str) -> bool {
        let [own, other] =
            [self.requirement.as_str(), requirement].map(Requirement::under_any_marker);
        let version = other.as_ref().and_then(Requirement::pinned);
        own.zip(version).is_some_and(|(own, version)| own.versions.contains(version))
    }

    /// Whether it has a URL or a path in place of versions.
    pub fn names_a_place(&self) -> bool {
        self.without_marker().contains(['@', '/']) || self.without_marker().ends_with(".whl")
    }

    /// `requirement`, with the extras that this one asks for.
    pub fn with_own_extras(&self, requirement: &str) -> String {
        let own = Requirement::under_any_marker(&self.requirement)
            .map(|it| it.extras)
            .unwrap_or_default();
        if own.is_empty() || requirement.contains('[') {
            return requirement.to_owned();
        }
        let (name, rest) =
            requirement.split_at(requirement.find(is_outside_name).unwrap_or(requirement.len()));
        format!("{name}[{}]{rest}", own.iter().join(","))
    }

    fn new(requirement: &str, path: &Path, line: usize) -> Self {
        // A wheel's path or URL names its package too.
        let first = requirement.split_whitespace().next().unwrap_or_default();
        let wheel = first.split_once(".whl").filter(|_| !first.contains('@'));
        let of_wheel = wheel.and_then(|(stem, _)| stem.rsplit('/').next()?.split('-').next());
        Self {
            name: of_wheel.map_or_else(|| name_in(first), normalise),
            requirement: requirement.trim().to_owned(),
            hashes: Vec::new(),
            location: Location { path: paths::text(path), line: Some(line) },
            section: Section::Main,
        }
    }
}

/// The files that a requirements file names with `-r` and `-c`.
pub(super) fn included_by(path: &Path, text: &str) -> Vec<(PathBuf, Section)> {
    let named = |(_, line): (usize, String)| {
        let found = INCLUDE.captures(&line)?;
        let is_constraints = ["-c", "--constraint"].contains(&&found[1]);
        let section = if is_constraints { Section::Constraints } else { Section::Main };
        Some((paths::folder_of(path).join(&found[2]), section))
    };
    logical_lines(text).filter_map(named).collect()
}

pub(super) fn index_options(
    path: &Path,
    text: &str,
    variables: &Variables,
) -> Vec<Result<IndexOption>> {
    let of_line = |(line, text): (usize, String)| {
        let found = INDEX_OPTION.captures(&text)?;
        let kind = match &found[1] {
            "--no-index" => return Some(Ok(IndexOption { line, repository: None })),
            "-i" | "--index-url" => RepositoryKind::DefaultIndex,
            "--extra-index-url" => RepositoryKind::Index,
            _ => RepositoryKind::Links,
        };
        let value = found[2].split(" --").next()?.trim_matches(['"', '\'']);
        let value = expand_variables(value, variables);
        // A path starts from the file's folder if it is there, and else from the working folder.
        let beside = Some(paths::folder_or_dot(path)).filter(|it| it.join(&value).exists());
        Some(match Repository::parse(kind, &value, beside.unwrap_or(".".as_ref())) {
            Ok(repository) => Ok(IndexOption { line, repository: Some(repository) }),
            Err(why) => Err(Error::invalid(path, format!("line {line}: {why}"))),
        })
    };
    logical_lines(text).filter_map(of_line).collect()
}

/// A requirements file may have `${NAME}` for a variable. One that is not set stays as it is.
pub(super) fn expand_variables(text: &str, variables: &Variables) -> String {
    let value = |found: &Captures| variables.text(&found[1]).unwrap_or_else(|| found[0].to_owned());
    VARIABLE.replace_all(text, value).into_owned()
}

/// The lines, joined at backslashes as pip joins them. An empty line stays for each that was joined to
/// an earlier one, so that the numbers hold.
pub(super) fn joined_lines(text: &str) -> Vec<String> {
    let (mut lines, mut start) = (Vec::<String>::new(), 0);
    for line in text.lines() {
        lines.push(String::new());
        let is_comment = line.trim_start().starts_with('#');
        match line.trim_end().strip_suffix('\\').filter(|_| !is_comment) {
            Some(continued) => lines[start] += continued,
            None => {
                let gap = if is_comment && !lines[start].is_empty() { " " } else { "" };
                lines[start].extend([gap, line]);
                start = lines.len();
            }
        }
    }
    lines
}

/// Without comments, and each with the number of its first line.
fn logical_lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    let lines = (1..).zip(joined_lines(text)).map(|(number, line)| {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        (number, words.join(" "))
    });
    lines.filter(|(_, line)| !line.is_empty())
}

fn value_of<'a>(key: &str, line: &'a str) -> Option<&'a str> {
    line.trim_start().strip_prefix(key)?.trim_start().strip_prefix('=')?.split(['"', '\'']).nth(1)
}
