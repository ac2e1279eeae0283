//! Dotted numeric versions, as used by the driver, CUDA and glibc. Python packages use PEP 440.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A version of up to four numbers. It compares numerically but prints as written, since a version
/// such as `580.65.06` is also part of a file name.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    parts: [u32; 4],
    /// The number of digits in each part, including leading zeros, or 0 if the part is absent.
    widths: [u8; 4],
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a version of numbers and dots, such as 580.95.05")]
pub struct ParseVersionError(String);

impl Version {
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { parts: [major, minor, 0, 0], widths: [1, 1, 0, 0] }
    }

    pub const fn major(self) -> u32 {
        self.parts[0]
    }

    pub const fn minor(self) -> u32 {
        self.parts[1]
    }

    pub const fn major_minor(self) -> Self {
        Self::new(self.major(), self.minor())
    }

    /// Parses the version at the start of `text`, such as 3.11.7 in `3.11.7.final.0`.
    pub fn parse_prefix(text: &str) -> Option<Self> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        text[..end].trim_end_matches('.').parse().ok()
    }
}

impl FromStr for Version {
    type Err = ParseVersionError;

    fn from_str(text: &str) -> Result<Self, ParseVersionError> {
        let mut version = Self { parts: [0; 4], widths: [0; 4] };
        for (index, part) in text.split('.').enumerate() {
            let is_valid = index < 4 && part.len() < 10 && part.bytes().all(|b| b.is_ascii_digit());
            let number = part.parse().ok().filter(|_| is_valid);
            let number = number.ok_or_else(|| ParseVersionError(text.to_owned()))?;
            (version.parts[index], version.widths[index]) = (number, part.len() as u8);
        }
        Ok(version)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let written = self.parts.iter().zip(self.widths).take_while(|(_, width)| *width > 0);
        for (index, (part, width)) in written.enumerate() {
            let dot = if index > 0 { "." } else { "" };
            write!(f, "{dot}{part:0width$}", width = width.into())?;
        }
        Ok(())
    }
}

impl TryFrom<String> for Version {
    type Error = ParseVersionError;

    fn try_from(text: String) -> Result<Self, ParseVersionError> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.parts == other.parts
    }
}

impl Eq for Version {}

impl Hash for Version {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.parts.hash(state);
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.parts.cmp(&other.parts)
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn compares_by_number_and_prints_as_written() {
        assert!(version("580.105.08") > version("580.95.05"));
        assert!(version("570.144") > version("570.124.06"));
        assert_eq!(version("12.8"), version("12.8.0"));
        assert_eq!(version("580.65.06").to_string(), "580.65.06");
    }

    #[test]
    fn rejects_malformed_versions() {
        for text in ["", "12.", "v12", "1.2.3.4.5", "+1", "TempVersion", "99999999999"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }
}
