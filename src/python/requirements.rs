//! What packages declare that they need (PEP 508), as it applies to one environment.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use pep440_rs::{Operator, VersionSpecifiers};
use pep508_rs::{ExtraName, MarkerEnvironment, MarkerEnvironmentBuilder, VersionOrUrl};
use rayon::prelude::*;

use super::Packages;
use crate::native::elf::Machine;
use crate::python::inspect::{Package, is_outside_name, normalise};
use crate::version::Version;

/// Real lines stay under 500 bytes, and the parser recurses on parentheses.
const LINE_LIMIT: usize = 1024;

/// One `Requires-Dist` line that applies.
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
    pub fn new(python: Option<Version>, machine: Machine) -> Self {
        let markers = python.and_then(|python| {
            let (full, short) = (python.to_string(), python.major_minor().to_string());
            let builder = MarkerEnvironmentBuilder {
                implementation_name: "cpython",
                implementation_version: &full,
                os_name: "posix",
                platform_machine: machine.name(),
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

    /// `None` for a line that does not apply here, or that is not valid.
    pub fn read(&self, line: &str, extras: &[ExtraName]) -> Option<Requirement> {
        // Most lines belong to an extra, and parsing is the slow part.
        let parsed = (!extras.is_empty() || !is_only_for_extra(line)).then(|| parse(line))??;
        let applies = parsed.marker.evaluate_optional_environment(self.0.as_ref(), extras);
        applies.then(|| Requirement::of(parsed))
    }

    /// `None` for a marker that is not valid.
    pub fn holds(&self, marker: &str) -> Option<bool> {
        self.holds_with(marker, &[])
    }

    /// As [`Self::holds`], when these extras are asked for.
    pub fn holds_with(&self, marker: &str, extras: &[ExtraName]) -> Option<bool> {
        let step = |depth: &mut i32, c| {
            *depth += i32::from(c == '(') - i32::from(c == ')');
            Some(*depth)
        };
        let is_sane = marker.len() < 64 * LINE_LIMIT
            && !trips_the_parser(marker)
            && marker.chars().scan(0, step).all(|depth| depth < 64);
        let parsed = is_sane.then(|| marker.parse::<pep508_rs::MarkerTree>().ok())??;
        Some(parsed.evaluate_optional_environment(self.0.as_ref(), extras))
    }

    /// Reads a line as if its extra had been asked for, and gives that extra's name too.
    pub fn read_with_extra(&self, line: &str) -> Option<(Requirement, Option<String>)> {
        if let Some(always) = self.read(line, &[]) {
            return Some((always, None));
        }
        let extra = marker_of(line).split_once("extra")?.1.split(['"', '\'']).nth(1)?;
        Some((self.read(line, &[extra.parse().ok()?])?, Some(extra.to_owned())))
    }

    /// What `package` needs. A package that has no files of its own, such as `cuda-toolkit`, is
    /// looked through: what it needs for the extras asked of it counts too.
    pub fn requirements(&self, package: &Package, packages: &Packages) -> Vec<Requirement> {
        let mut all: Vec<_> =
            package.requires.iter().filter_map(|line| self.read(line, &[])).collect();
        for index in 0..all.len() {
            let Some(bundle) = packages.get(&all[index].name).filter(|package| package.is_bundle())
            else {
                continue;
            };
            let extras = all[index].extras.clone();
            all.extend(bundle.requires.iter().filter_map(|line| self.read(line, &extras)));
        }
        all
    }

    /// Each package's requirement on `name`, where it has one.
    pub fn requirements_on<'a>(
        &self,
        name: &str,
        packages: &'a Packages,
    ) -> Vec<(&'a Package, Requirement)> {
        let of = |package: &'a Package| {
            let lines = package
                .named_requirements()
                .filter(|(required, _)| *required == name)
                .map(|(_, line)| line);
            lines.filter_map(|line| Some((package, self.read(line, &[])?))).collect::<Vec<_>>()
        };
        packages.iter().flat_map(|package| of(package)).collect()
    }
}

/// The requirements of each package that has native code, by the package's name.
pub fn of_native_packages(
    markers: &Markers,
    packages: &Packages,
) -> BTreeMap<String, Vec<Requirement>> {
    let native = packages.par_iter().filter(|package| !package.native_files.is_empty());
    native.map(|package| (package.name.clone(), markers.requirements(package, packages))).collect()
}

impl Requirement {
    /// `None` for a line that is not valid.
    pub fn under_any_marker(line: &str) -> Option<Self> {
        parse(line).map(Self::of)
    }

    fn of(parsed: pep508_rs::Requirement) -> Self {
        Self {
            name: normalise(parsed.name.as_ref()),
            versions: match parsed.version_or_url {
                Some(VersionOrUrl::VersionSpecifier(versions)) => versions,
                _ => VersionSpecifiers::empty(),
            },
            extras: parsed.extras,
        }
    }

    /// A version that cannot be parsed is given the benefit of the doubt.
    pub fn allows(&self, version: &str) -> bool {
        version.parse().map_or(true, |version| self.versions.contains(&version))
    }

    /// The major of the least version that it allows, if it sets one.
    pub fn least_major(&self) -> Option<u32> {
        let sets_floor = |clause: &&pep440_rs::VersionSpecifier| {
            !matches!(
                clause.operator(),
                Operator::LessThan
                    | Operator::LessThanEqual
                    | Operator::NotEqual
                    | Operator::NotEqualStar
            )
        };
        self.versions.iter().find(sets_floor)?.version().release()[0].try_into().ok()
    }

    /// The version, if exactly one is asked for.
    pub fn pinned(&self) -> Option<&pep440_rs::Version> {
        match &self.versions[..] {
            [only] if matches!(only.operator(), Operator::Equal | Operator::EqualStar) => {
                Some(only.version())
            }
            _ => None,
        }
    }
}

impl std::fmt::Display for Requirement {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}{}", self.name, self.versions.to_string().replace(' ', ""))
    }
}

impl Package {
    fn is_bundle(&self) -> bool {
        !self.has_code && self.native_files.is_empty()
    }

    /// Whether it names that package in a line that can apply when no extra is asked for.
    pub fn always_requires(&self, name: &str) -> bool {
        let needs_extra = |line: &str| {
            marker_of(line).contains("extra")
                && parse(line).is_none_or(|parsed| !parsed.marker.evaluate_extras(&[]))
        };
        self.named_requirements().any(|(required, line)| required == name && !needs_extra(line))
    }

    /// The installed packages that it names, and that those name in turn.
    pub fn dependencies(&self, packages: &Packages) -> BTreeSet<String> {
        let (mut names, mut pending) = (BTreeSet::new(), vec![self]);
        while let Some(package) = pending.pop() {
            let installed = package.required_names.iter().filter_map(|name| packages.get(name));
            pending.extend(
                installed.filter(|next| names.insert(next.name.clone())).map(|next| &**next),
            );
        }
        names
    }

    /// Every package that it names, under any marker or extra, looking through bundles.
    pub fn mentions(&self, packages: &Packages) -> BTreeSet<String> {
        let mut names: BTreeSet<_> = self.required_names.iter().cloned().collect();
        let bundles = names
            .iter()
            .filter_map(|name| packages.get(name))
            .filter(|package| package.is_bundle());
        let bundled: Vec<_> = bundles.flat_map(|bundle| bundle.required_names.clone()).collect();
        names.extend(bundled);
        names
    }
}

/// The lines of packages with native code that cannot be parsed, each after its package's name.
pub fn unparsed(packages: &Packages) -> Vec<(String, String)> {
    let native = packages.par_iter().filter(|package| !package.native_files.is_empty());
    let lines =
        native.flat_map_iter(|package| package.requires.iter().map(|line| (&package.name, line)));
    lines
        .filter(|(_, line)| !is_only_for_extra(line) && parse(line).is_none())
        .map(|(name, line)| (name.clone(), line.clone()))
        .collect()
}

fn parse(line: &str) -> Option<pep508_rs::Requirement> {
    if line.len() > LINE_LIMIT || trips_the_parser(line) {
        return None;
    }
    FromStr::from_str(line).or_else(|_| FromStr::from_str(&without_stray_wildcards(line))).ok()
}

/// PEP 440 allows `.*` only after `==` and `!=`. Installers read `>=2.0.*` as `>=2.0`.
fn without_stray_wildcards(line: &str) -> String {
    let clauses = line.split_inclusive([',', ';']);
    clauses
        .map(|clause| {
            if clause.contains(['<', '>', '~']) {
                clause.replace(".*", "")
            } else {
                clause.to_owned()
            }
        })
        .collect()
}

/// Whether it surely needs an extra. With an `or` it may apply without one.
fn is_only_for_extra(line: &str) -> bool {
    let marker = marker_of(line);
    marker.contains("extra ==") && !marker.contains(" or ")
}

/// What follows the name, the versions and any URL. It is empty for a line without a marker.
fn marker_of(line: &str) -> &str {
    line.rsplit_once(';').map_or("", |(_, marker)| marker)
}

/// The invalid lines on which pep508_rs 0.9 panics, where it should return an error.
fn trips_the_parser(line: &str) -> bool {
    let name_and_extras = line.split(|c| ";@=<>!~(".contains(c)).next().unwrap_or(line);
    let mut before_tildes = line.rsplit("~=").skip(1);
    !line.is_ascii()
        || name_and_extras.split(is_outside_name).any(|name| name.ends_with(['-', '_', '.']))
        || before_tildes.any(|before| before.trim_end().ends_with(['"', '\'']))
        || line.split(|c: char| !c.is_ascii_digit()).any(|number| number.len() > 18)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Option<Requirement> {
        Markers::new("3.11.7".parse().ok(), Machine::X86_64).read(line, &[])
    }

    #[test]
    fn a_local_version_meets_the_public_pin() {
        let torch = read("torch (==2.9.1)").unwrap();
        assert!(torch.allows("2.9.1+cu130") && !torch.allows("2.10.0"));
        assert_eq!(torch.to_string(), "torch==2.9.1");
    }

    #[test]
    fn lines_that_installers_accept_are_read() {
        assert_eq!(read("a>=2.0.*,!=2.3.*").unwrap().to_string(), "a>=2.0,!=2.3.*");
        assert!(read("a; sys_platform == 'linux' or extra == 'gpu'").is_some());
        assert!(read("a; sys_platform == 'win32' or extra == 'gpu'").is_none());
    }

    #[test]
    fn only_a_marker_makes_a_requirement_optional() {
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
    fn an_invalid_line_is_passed_over() {
        let overflow = format!("a; python_version > '3.{}'", u64::MAX);
        for line in ["a_ >=1", "a[b-]", "a; 'x' ~= os_name", "a; \u{e9}", &overflow] {
            assert!(read(line).is_none(), "{line}");
        }
        assert!(read("a_b[c-d] ~=1.0, !=1.2.*; python_version ~= '3.9'").is_some());
    }

    #[test]
    fn markers_are_evaluated_for_the_environment() {
        assert!(read("a; platform_system == 'Linux' and python_version < '3.12'").is_some());
        assert!(read("a; platform_machine == 'aarch64'").is_none());
        assert!(read("a; extra=='test'").is_none());
    }
}
