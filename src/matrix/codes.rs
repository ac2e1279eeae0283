//! Finding codes. `build.rs` generates the enum from `matrix/findings/`, so every code has a page.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Layer, Page};

include!(concat!(env!("OUT_DIR"), "/codes.rs"));

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a finding code; `stackcheck explain` lists them")]
pub struct UnknownCode(String);

impl Code {
    pub fn all() -> impl Iterator<Item = Self> {
        CODES.iter().map(|(code, ..)| *code)
    }

    pub fn name(self) -> &'static str {
        CODES[self as usize].1
    }

    pub fn page(self) -> &'static Page<&'static str> {
        &CODES[self as usize].2
    }
}

impl FromStr for Code {
    type Err = UnknownCode;

    fn from_str(name: &str) -> Result<Self, UnknownCode> {
        Self::all().find(|code| code.name() == name).ok_or_else(|| UnknownCode(name.to_owned()))
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
