//! Parses PEP 508 requirements, and evaluates their markers for one environment.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use pep440_rs::{Operator, VersionSpecifier, VersionSpecifiers};
use pep508_rs::{ExtraName, MarkerEnvironment, MarkerEnvironmentBuilder, VersionOrUrl};
use rayon::prelude::*;
use version_ranges::Ranges;

use super::Packages;
use crate::native::elf::CpuArch;
use crate::python::inspect::{Package, is_name_delimiter, normalise};
use crate::version::Version;

/// The longest line to parse, since the parser recurses on parentheses. Real lines are under 500.
const MAX_LINE_LEN: usize = 1024;

/// A parsed `Requires-Dist` line, without its marker.
#[derive(Debug, Clone)]
pub struct Requirement {
    pub name: String,
    pub versions: VersionSpecifiers,
    pub extras: Vec<ExtraName>,
}

/// The values against which environment markers are evaluated, if the Python is known.
#[derive(Debug, Clone)]
pub struct Markers(Option<MarkerEnvironment>);

impl Markers {
    pub fn new(python: Option<Version>, arch: CpuArch) -> Self {
        let markers = python.and_then(|python| {
            let (full, short) = (python.to_string(), python.major_minor().to_string());
            let builder = MarkerEnvironmentBuilder {
                implementation_name: "cpython",
                implementation_version: &full,
                os_name: "posix",
                platform_machine: arch.uname(),
                platform_python_implementation: "CPython",
                platform_release: "",
                platform_system: "Linux",
                platform_version: "",
                python_full_version: &full,
                python_version: &short,
                sys_platform: "linux",
            };
            builder.try_into().ok()
        });
        Self(markers)
    }

    /// Parses a requirement. Returns `None` if it is invalid, or if its marker does not apply.
    pub fn read(&self, line: &str, extras: &[ExtraName]) -> Option<Requirement> {
        // Most lines belong to an extra, and parsing is the slow part.
        let parsed = (!extras.is_empty() || !is_only_for_extra(line)).then(|| parse(line))??;
        let applies = parsed.marker.evaluate_optional_environment(self.0.as_ref(), extras);
        applies.then(|| Requirement::from_parsed(parsed))
    }

    /// Evaluates a marker. Returns `None` if it is invalid.
    pub fn evaluate(&self, marker: &str) -> Option<bool> {
        self.evaluate_with(marker, &[])
    }

    /// Like [`Self::evaluate`], but with `extras` enabled.
    pub fn evaluate_with(&self, marker: &str, extras: &[ExtraName]) -> Option<bool> {
        let step = |depth: &mut i32, c| {
            *depth += i32::from(c == '(') - i32::from(c == ')');
            Some(*depth)
        };
        let is_safe = marker.len() < 64 * MAX_LINE_LEN
            && !panics_parser(marker)
            && marker.chars().scan(0, step).all(|depth| depth < 64);
        let parsed = is_safe.then(|| marker.parse::<pep508_rs::MarkerTree>().ok())??;
        Some(parsed.evaluate_optional_environment(self.0.as_ref(), extras))
    }

    /// Parses a requirement as if its extra were enabled, and also returns the extra's name.
    pub fn read_with_extra(&self, line: &str) -> Option<(Requirement, Option<String>)> {
        if let Some(always) = self.read(line, &[]) {
            return Some((always, None));
        }
        let extra = marker_text(line).split_once("extra")?.1.split(['"', '\'']).nth(1)?;
        Some((self.read(line, &[extra.parse().ok()?])?, Some(extra.to_owned())))
    }

    /// Returns the requirements of `package`. A metapackage such as `cuda-toolkit` is expanded: its
    /// own requirements, with the requested extras, are included too.
    pub fn requirements(&self, package: &Package, packages: &Packages) -> Vec<Requirement> {
        let mut all: Vec<_> =
            package.requires.iter().filter_map(|line| self.read(line, &[])).collect();
        for index in 0..all.len() {
            let dependency = packages.get(&all[index].name);
            let Some(metapackage) = dependency.filter(|it| it.is_metapackage()) else { continue };
            let extras = all[index].extras.clone();
            all.extend(metapackage.requires.iter().filter_map(|line| self.read(line, &extras)));
        }
        all
    }

    /// Returns every package's requirements on `name`.
    pub fn requirements_on<'a>(
        &self,
        name: &str,
        packages: &'a Packages,
    ) -> Vec<(&'a Package, Requirement)> {
        let mut found = Vec::new();
        for package in packages.iter() {
            let lines = package.named_requirements().filter(|(required, _)| *required == name);
            found.extend(lines.filter_map(|(_, line)| Some((&**package, self.read(line, &[])?))));
        }
        found
    }
}

/// Returns the requirements of each package that has native code, keyed by package name.
pub fn native_requirements(
    markers: &Markers,
    packages: &Packages,
) -> BTreeMap<String, Vec<Requirement>> {
    let native = packages.par_iter().filter(|package| !package.native_files.is_empty());
    native.map(|package| (package.name.clone(), markers.requirements(package, packages))).collect()
}

impl Requirement {
    /// Parses a requirement and ignores its marker. Returns `None` if it is invalid.
    pub fn parse(line: &str) -> Option<Self> {
        parse(line).map(Self::from_parsed)
    }

    /// Makes a requirement with these specifiers, less each bound that the others imply.
    pub fn within(name: &str, specifiers: impl IntoIterator<Item = VersionSpecifier>) -> Self {
        let allowed = |all: &[VersionSpecifier]| {
            Ranges::from(VersionSpecifiers::from_iter(all.iter().cloned()))
        };
        let mut kept = Vec::from_iter(specifiers);
        for index in (0..kept.len()).rev() {
            let others = [&kept[..index], &kept[index + 1..]].concat();
            if allowed(&others) == allowed(&kept) {
                kept = others;
            }
        }
        Self { name: name.to_owned(), versions: kept.into_iter().collect(), extras: Vec::new() }
    }

    fn from_parsed(parsed: pep508_rs::Requirement) -> Self {
        Self {
            name: normalise(parsed.name.as_ref()),
            versions: match parsed.version_or_url {
                Some(VersionOrUrl::VersionSpecifier(versions)) => versions,
                _ => VersionSpecifiers::empty(),
            },
            extras: parsed.extras,
        }
    }

    /// Returns whether `version` satisfies the requirement. An unparsable version is accepted.
    pub fn allows(&self, version: &str) -> bool {
        version.parse().map_or(true, |version| self.versions.contains(&version))
    }

    /// Returns the major version of the lower bound, if there is one.
    pub fn min_major(&self) -> Option<u32> {
        use Operator::{LessThan, LessThanEqual, NotEqual, NotEqualStar};
        let not_lower_bounds = [LessThan, LessThanEqual, NotEqual, NotEqualStar];
        let lower_bound =
            self.versions.iter().find(|it| !not_lower_bounds.contains(it.operator()))?;
        lower_bound.version().release()[0].try_into().ok()
    }

    /// Returns the version if the requirement is a single `==` specifier.
    pub fn pinned(&self) -> Option<&pep440_rs::Version> {
        let [only] = &self.versions[..] else { return None };
        matches!(only.operator(), Operator::Equal | Operator::EqualStar).then(|| only.version())
    }
}

impl std::fmt::Display for Requirement {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}{}", self.name, self.versions.to_string().replace(' ', ""))
    }
}

impl Package {
    /// Returns whether the package has no code or libraries, and only pulls in other packages.
    fn is_metapackage(&self) -> bool {
        !self.has_code && self.native_files.is_empty()
    }

    /// Returns whether a requirement on `name` can apply when no extra is enabled.
    pub fn always_requires(&self, name: &str) -> bool {
        let needs_extra = |line: &str| {
            marker_text(line).contains("extra")
                && parse(line).is_none_or(|parsed| !parsed.marker.evaluate_extras(&[]))
        };
        self.named_requirements().any(|(required, line)| required == name && !needs_extra(line))
    }

    /// Returns the installed packages that this package depends on, directly or transitively.
    pub fn dependencies(&self, packages: &Packages) -> BTreeSet<String> {
        let (mut names, mut pending) = (BTreeSet::new(), vec![self]);
        while let Some(package) = pending.pop() {
            let installed = package.required_names.iter().filter_map(|name| packages.get(name));
            let unvisited = installed.filter(|next| names.insert(next.name.clone()));
            pending.extend(unvisited.map(|next| &**next));
        }
        names
    }

    /// Returns the direct dependencies under any marker or extra, with metapackages expanded.
    pub fn declared_names(&self, packages: &Packages) -> BTreeSet<String> {
        let installed = self.required_names.iter().filter_map(|name| packages.get(name));
        let indirect = installed.filter(|it| it.is_metapackage()).flat_map(|it| &it.required_names);
        self.required_names.iter().chain(indirect).cloned().collect()
    }
}

/// Returns `(package name, line)` for each invalid requirement of a package with native code.
pub fn invalid_requirements(packages: &Packages) -> Vec<(String, String)> {
    let native = packages.par_iter().filter(|package| !package.native_files.is_empty());
    let lines =
        native.flat_map_iter(|package| package.requires.iter().map(|line| (&package.name, line)));
    lines
        .filter(|(_, line)| !is_only_for_extra(line) && parse(line).is_none())
        .map(|(name, line)| (name.clone(), line.clone()))
        .collect()
}

fn parse(line: &str) -> Option<pep508_rs::Requirement> {
    if line.len() > MAX_LINE_LEN || panics_parser(line) {
        return None;
    }
    FromStr::from_str(line).or_else(|_| FromStr::from_str(&strip_invalid_wildcards(line))).ok()
}

/// Turns `>=2.0.*` into `>=2.0`, as installers do. PEP 440 allows `.*` only after `==` and `!=`.
fn strip_invalid_wildcards(line: &str) -> String {
    let repair = |clause: &str| match clause.contains(['<', '>', '~']) {
        true => clause.replace(".*", ""),
        false => clause.to_owned(),
    };
    line.split_inclusive([',', ';']).map(repair).collect()
}

/// Returns whether a line certainly needs an extra. A marker with `or` may apply without one.
fn is_only_for_extra(line: &str) -> bool {
    let marker = marker_text(line);
    marker.contains("extra ==") && !marker.contains(" or ")
}

/// Returns a requirement's marker, or an empty string if it has none.
fn marker_text(line: &str) -> &str {
    line.rsplit_once(';').map_or("", |(_, marker)| marker)
}

/// Returns whether a line is invalid in a way that makes pep508_rs 0.9 panic.
fn panics_parser(line: &str) -> bool {
    let name_and_extras = line.split(|c| ";@=<>!~(".contains(c)).next().unwrap_or(line);
    let mut before_tildes = line.rsplit("~=").skip(1);
    !line.is_ascii()
        || name_and_extras.split(is_name_delimiter).any(|name| name.ends_with(['-', '_', '.']))
        || before_tildes.any(|before| before.trim_end().ends_with(['"', '\'']))
        || line.split(|c: char| !c.is_ascii_digit()).any(|number| number.len() > 18)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Option<Requirement> {
        Markers::new("3.11.7".parse().ok(), CpuArch::X86_64).read(line, &[])
    }

    #[test]
    fn allows_local_version_for_public_pin() {
        let torch = read("torch (==2.9.1)").unwrap();
        assert!(torch.allows("2.9.1+cu130") && !torch.allows("2.10.0"));
        assert_eq!(torch.to_string(), "torch==2.9.1");
    }

    #[test]
    fn parses_lines_that_installers_accept() {
        assert_eq!(read("a>=2.0.*,!=2.3.*").unwrap().to_string(), "a>=2.0,!=2.3.*");
        assert!(read("a; sys_platform == 'linux' or extra == 'gpu'").is_some());
        assert!(read("a; sys_platform == 'win32' or extra == 'gpu'").is_none());
    }

    #[test]
    fn detects_extras_only_in_markers() {
        let rows = [
            ("a-extra ==1.0", true),
            ("a-extra[extra]; os_name == 'posix'", true),
            ("a-extra; os_name == 'posix' or extra == 'gpu'", true),
            ("a-extra; platform_release != 'extra'", true),
            ("a-extra; extra == 'gpu'", false),
            ("a-extra; os_name == 'posix' and 'gpu' == extra", false),
        ];
        for (line, is_required) in rows {
            let metadata = format!("Name: b\nRequires-Dist: {line}");
            let package = Package::parse("/".as_ref(), metadata.as_bytes(), b"").unwrap();
            assert_eq!(package.always_requires("a-extra"), is_required, "{line}");
            assert_eq!(read(line).is_some(), is_required, "{line}");
        }
    }

    #[test]
    fn skips_invalid_lines() {
        let overflow = format!("a; python_version > '3.{}'", u64::MAX);
        for line in ["a_ >=1", "a[b-]", "a; 'x' ~= os_name", "a; \u{e9}", &overflow] {
            assert!(read(line).is_none(), "{line}");
        }
        assert!(read("a_b[c-d] ~=1.0, !=1.2.*; python_version ~= '3.9'").is_some());
    }

    #[test]
    fn evaluates_markers_for_environment() {
        assert!(read("a; platform_system == 'Linux' and python_version < '3.12'").is_some());
        assert!(read("a; platform_machine == 'aarch64'").is_none());
        assert!(read("a; extra=='test'").is_none());
    }
}
