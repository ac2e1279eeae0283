//! The Python and the platform for which wheels are chosen.

use std::fmt;
use std::str::FromStr;

use crate::native::elf::Machine;
use crate::python::requirements::Markers;
use crate::version::Version;

#[derive(Debug, Clone, Copy)]
pub struct InstallTarget {
    pub python: PythonName,
    pub machine: Machine,
    /// Without one, any is new enough.
    pub glibc: Option<Version>,
}

/// A CPython, such as `3.11` or `3.13t`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PythonName {
    pub version: Version,
    pub is_free_threaded: bool,
}

/// A processor, with a glibc if the name has one, as `x86_64-manylinux_2_28` does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PlatformName {
    pub machine: Machine,
    pub glibc: Option<Version>,
}

impl InstallTarget {
    pub fn markers(&self) -> Markers {
        Markers::new(Some(self.python.version), self.machine)
    }
}

impl FromStr for PythonName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.trim().trim_start_matches(['c', 'p', 'y', 't', 'h', 'o', 'n', '-', '@']);
        let version = number.trim_end_matches('t').parse::<Version>().ok();
        let version = version.filter(|it| it.major() == 3 && number.contains('.'));
        let version = version.ok_or("not a version of Python 3, such as 3.11")?;
        Ok(Self { version, is_free_threaded: number.ends_with('t') })
    }
}

impl FromStr for PlatformName {
    type Err = &'static str;

    /// Takes the spellings of uv, of Docker and of a wheel's tag.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let refusal =
            "not a Linux platform with glibc, such as x86_64, aarch64 or x86_64-manylinux_2_28";
        let known = [("x86_64", "amd64", Machine::X86_64), ("aarch64", "arm64", Machine::AARCH64)];
        let (name, alias, machine) = known
            .into_iter()
            .find(|it| text.contains(it.0) || text.contains(it.1))
            .ok_or(refusal)?;
        let rest = text.replacen(name, "", 1).replacen(alias, "", 1);
        let glibc = match rest.trim_matches(['-', '_', '/']) {
            "" | "linux" | "unknown-linux-gnu" => None,
            tag => Some(manylinux_glibc(tag).ok_or(refusal)?),
        };
        Ok(Self { machine, glibc })
    }
}

/// The least glibc for a tag such as `manylinux_2_28`.
pub(super) fn manylinux_glibc(tag: &str) -> Option<Version> {
    let minor = match tag.strip_prefix("manylinux")? {
        "1" => 5,
        "2010" => 12,
        "2014" => 17,
        numbers => numbers.strip_prefix("_2_")?.parse().ok()?,
    };
    Some(Version::new(2, minor))
}

impl fmt::Display for PythonName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.version, if self.is_free_threaded { "t" } else { "" })
    }
}

impl fmt::Display for PlatformName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.machine.name())?;
        self.glibc.map_or(Ok(()), |glibc| write!(f, " with glibc {glibc}"))
    }
}

impl fmt::Display for InstallTarget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { python, machine, glibc } = *self;
        write!(f, "Python {python} on {}", PlatformName { machine, glibc })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn platforms_are_read_as_each_tool_spells_them() {
        let read = |text: &str| text.parse::<PlatformName>().map(|it| (it.machine, it.glibc)).ok();
        for text in ["aarch64", "linux/arm64", "aarch64-unknown-linux-gnu", "linux_aarch64"] {
            assert_eq!(read(text), Some((Machine::AARCH64, None)), "{text}");
        }
        for text in ["x86_64-manylinux_2_17", "manylinux2014_x86_64"] {
            assert_eq!(read(text), Some((Machine::X86_64, Some(Version::new(2, 17)))), "{text}");
        }
        for text in ["aarch64-apple-darwin", "x86_64-unknown-linux-musl", "windows"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
