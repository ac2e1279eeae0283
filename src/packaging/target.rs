//! The Python and the platform for which wheels are chosen.

use std::fmt;
use std::str::FromStr;

use crate::native::elf::CpuArch;
use crate::python::requirements::Markers;
use crate::version::Version;

#[derive(Debug, Clone, Copy)]
pub struct InstallTarget {
    pub python: PythonVersion,
    pub arch: CpuArch,
    /// The target's glibc. If `None`, wheels for any glibc are accepted.
    pub glibc: Option<Version>,
}

/// The minor versions of Python 3 that are suggested.
const COMMON_PYTHONS: std::ops::RangeInclusive<u32> = 8..=14;

/// A CPython version, such as `3.11` or `3.13t`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PythonVersion {
    pub version: Version,
    pub is_free_threaded: bool,
}

/// An architecture and an optional glibc version, such as `x86_64-manylinux_2_28`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TargetPlatform {
    pub arch: CpuArch,
    pub glibc: Option<Version>,
}

impl InstallTarget {
    /// Returns the same system with each other common Python, the nearest first.
    pub fn other_pythons(self) -> impl Iterator<Item = Self> {
        let own = self.python.version.minor();
        let mut minors = Vec::from_iter(COMMON_PYTHONS.filter(|it| *it != own));
        minors.sort_by_key(|it| it.abs_diff(own));
        let python =
            |minor| PythonVersion { version: Version::new(3, minor), is_free_threaded: false };
        minors.into_iter().map(move |minor| Self { python: python(minor), ..self })
    }

    pub fn markers(&self) -> Markers {
        Markers::new(Some(self.python.version), self.arch)
    }
}

impl FromStr for PythonVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let rest = ["cpython", "python", "cp", "py"].iter().find_map(|it| text.strip_prefix(it));
        let number = rest.unwrap_or(text).trim_start_matches(['-', '@']);
        let version = number.trim_end_matches('t').parse::<Version>().ok();
        let version = version.filter(|it| it.major() == 3 && number.contains('.'));
        let version = version.ok_or("not a version of CPython 3, such as 3.11")?;
        Ok(Self { version, is_free_threaded: number.ends_with('t') })
    }
}

impl FromStr for TargetPlatform {
    type Err = &'static str;

    /// Accepts the platform names of uv, Docker and wheel tags.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let error =
            "not a Linux platform with glibc, such as x86_64, aarch64 or x86_64-manylinux_2_28";
        let known = [("x86_64", "amd64", CpuArch::X86_64), ("aarch64", "arm64", CpuArch::AARCH64)];
        let found = known.into_iter().find(|it| text.contains(it.0) || text.contains(it.1));
        let (name, alias, arch) = found.ok_or(error)?;
        let rest = text.replacen(name, "", 1).replacen(alias, "", 1);
        let glibc = match rest.trim_matches(['-', '_', '/']) {
            "" | "linux" | "unknown-linux-gnu" => None,
            tag => Some(manylinux_glibc(tag).ok_or(error)?),
        };
        Ok(Self { arch, glibc })
    }
}

/// Returns the minimum glibc of a tag such as `manylinux_2_28`.
pub(super) fn manylinux_glibc(tag: &str) -> Option<Version> {
    let minor = match tag.strip_prefix("manylinux")? {
        "1" => 5,
        "2010" => 12,
        "2014" => 17,
        numbers => numbers.strip_prefix("_2_")?.parse().ok()?,
    };
    Some(Version::new(2, minor))
}

impl fmt::Display for PythonVersion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.version, if self.is_free_threaded { "t" } else { "" })
    }
}

impl fmt::Display for TargetPlatform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.arch.name())?;
        self.glibc.map_or(Ok(()), |glibc| write!(f, " with glibc {glibc}"))
    }
}

impl fmt::Display for InstallTarget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { python, arch, glibc } = *self;
        write!(f, "Python {python} on {}", TargetPlatform { arch, glibc })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cpython_is_accepted() {
        for text in ["3.10", "python3.10", "cpython-3.10", "cpython@3.10"] {
            assert_eq!(text.parse::<PythonVersion>().unwrap().version, Version::new(3, 10));
        }
        assert!("pypy3.10".parse::<PythonVersion>().is_err());
    }

    #[test]
    fn parses_uv_docker_and_wheel_platforms() {
        let read = |text: &str| text.parse::<TargetPlatform>().map(|it| (it.arch, it.glibc)).ok();
        for text in ["aarch64", "linux/arm64", "aarch64-unknown-linux-gnu", "linux_aarch64"] {
            assert_eq!(read(text), Some((CpuArch::AARCH64, None)), "{text}");
        }
        for text in ["x86_64-manylinux_2_17", "manylinux2014_x86_64"] {
            assert_eq!(read(text), Some((CpuArch::X86_64, Some(Version::new(2, 17)))), "{text}");
        }
        for text in ["aarch64-apple-darwin", "x86_64-unknown-linux-musl", "windows"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
