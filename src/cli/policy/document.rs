//! The schema of a policy file. Later releases may add keys, and must read every earlier format.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::str::FromStr;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use toml::Spanned;
use toml::value::{Date, Datetime};

use crate::checks::{Check, Code, Severity};
use crate::machine::target::TargetGpu;
use crate::packaging::{PythonVersion, TargetPlatform};
use crate::version::Version;

/// The format version. It is raised only for a change that an older release would misread.
const FORMAT: u32 = 1;

/// The checks that `gate` never runs, so a policy cannot require them.
const UNSUPPORTED_CHECKS: [Check; 5] =
    [Check::DeviceRules, Check::Launch, Check::Import, Check::StaticTls, Check::StructLayouts];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Document {
    #[serde(rename = "format")]
    _format: Option<u32>,
    pub environments: Vec<Spanned<PathBuf>>,
    pub programs: Vec<Spanned<PathBuf>>,
    pub wheels: Vec<Spanned<OrString<WheelEntry>>>,
    pub images: Vec<Spanned<OrString<ImageEntry>>>,
    pub locks: Vec<Spanned<OrString<LockEntry>>>,
    pub targets: BTreeMap<String, Spanned<TargetEntry>>,
    pub expect_gpus: Option<usize>,
    /// The checks that may not be skipped.
    pub require: Vec<Spanned<Check>>,
    pub fail_on: Option<Spanned<Severity>>,
    /// Extra indexes of torch builds.
    pub matrix: Vec<PathBuf>,
    /// The entry modules, as for `--entry`.
    pub entries: Vec<Spanned<String>>,
    pub waivers: Vec<Spanned<WaiverEntry>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WheelEntry {
    pub path: PathBuf,
    /// The environment against which the wheel's symbols are bound.
    pub environment: Option<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImageEntry {
    pub path: PathBuf,
    pub tag: Option<String>,
    pub platform: Option<String>,
    /// Paths inside the image.
    #[serde(default)]
    pub environments: Vec<PathBuf>,
    #[serde(default)]
    pub programs: Vec<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockEntry {
    pub path: PathBuf,
    #[serde(default, deserialize_with = "from_str")]
    pub python: Option<PythonVersion>,
    #[serde(default, deserialize_with = "from_str")]
    pub platform: Option<TargetPlatform>,
    #[serde(default)]
    pub extras: Vec<String>,
    #[serde(default)]
    pub groups: Vec<String>,
    /// Whether a `uv.lock` is used as it stands, even if its project has changed.
    #[serde(default)]
    pub frozen: bool,
    /// The base system, as a folder or as a saved image.
    pub root: Option<PathBuf>,
    pub image: Option<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct TargetEntry {
    #[serde(deserialize_with = "gpus")]
    pub gpu: Vec<TargetGpu>,
    pub driver: Option<Version>,
    pub snapshot: Option<PathBuf>,
    /// Whether this is the machine on which `gate` runs.
    pub host: bool,
    pub expect_gpus: Option<usize>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WaiverEntry {
    pub code: Code,
    pub package: Option<String>,
    /// The targets to which the waiver applies: all if the key is absent, none if it is empty.
    pub targets: Option<Vec<Spanned<String>>>,
    pub reason: String,
    /// The last day on which the waiver applies.
    #[serde(default, deserialize_with = "date")]
    pub expires: Option<Date>,
}

#[derive(Debug)]
pub(super) struct ParseError {
    /// The byte offset of the error in the text.
    pub offset: Option<usize>,
    pub reason: String,
}

#[derive(Deserialize)]
struct Pyproject<T> {
    tool: Option<Tools<T>>,
}

#[derive(Deserialize)]
struct Tools<T> {
    stackcheck: Option<T>,
}

/// The `format` key. It is parsed first, since a newer format's keys would be reported as unknown.
#[derive(Deserialize)]
struct Preamble {
    format: Option<Spanned<u32>>,
}

/// Returns whether a `pyproject.toml` has a policy. Invalid TOML is searched for the table's name.
pub(super) fn has_tool_table(text: &str) -> bool {
    match toml::from_str::<Pyproject<de::IgnoredAny>>(text) {
        Ok(project) => project.tool.is_some_and(|tools| tools.stackcheck.is_some()),
        Err(_) => text.contains("tool.stackcheck"),
    }
}

impl Document {
    pub(super) fn parse(text: &str, in_pyproject: bool) -> Result<Self, ParseError> {
        if let Some(format) = parse_table::<Preamble>(text, in_pyproject)?.format {
            let reason = format!(
                "a policy of format {format}, and this release reads format {FORMAT}; \
                 upgrade stackcheck"
            );
            ensure(*format.get_ref() == FORMAT, &format, &reason)?;
        }
        let document: Self = parse_table(text, in_pyproject)?;
        document.validate()?;
        Ok(document)
    }

    fn validate(&self) -> Result<(), ParseError> {
        for (name, entry) in &self.targets {
            let TargetEntry { gpu, driver, snapshot, host, .. } = entry.get_ref();
            let is_described = !gpu.is_empty() || driver.is_some() || snapshot.is_some();
            let reason = format!(
                "the target `{name}` takes either `host = true`, \
                 or some of `gpu`, `driver` and `snapshot`"
            );
            ensure(is_described != *host, entry, &reason)?;
        }
        for entry in &self.locks {
            let LockEntry { root, image, .. } = &entry.get_ref().0;
            let reason = "a lock takes `root` or `image`, not both";
            ensure(root.is_none() || image.is_none(), entry, reason)?;
        }
        for check in &self.require {
            let reason = format!("`gate` never runs the check `{check}`, so it cannot be required");
            ensure(!UNSUPPORTED_CHECKS.contains(check.get_ref()), check, &reason)?;
        }
        if let Some(severity) = &self.fail_on {
            let reason = "`fail-on` is \"error\" or \"warning\"";
            ensure(*severity.get_ref() > Severity::Note, severity, reason)?;
        }
        for waiver in &self.waivers {
            ensure(!waiver.get_ref().reason.trim().is_empty(), waiver, "a waiver needs a reason")?;
            for name in waiver.get_ref().targets.iter().flatten() {
                let reason = format!("there is no target named `{name}`");
                ensure(self.targets.contains_key(name.get_ref()), name, &reason)?;
            }
        }
        Ok(())
    }
}

fn parse_table<T: DeserializeOwned>(text: &str, in_pyproject: bool) -> Result<T, ParseError> {
    let convert = |error: toml::de::Error| ParseError {
        offset: error.span().map(|span| span.start),
        reason: error.message().to_owned(),
    };
    if !in_pyproject {
        return toml::from_str(text).map_err(convert);
    }
    let project: Pyproject<T> = toml::from_str(text).map_err(convert)?;
    let missing = || ParseError { offset: None, reason: "it has no [tool.stackcheck]".into() };
    project.tool.and_then(|tools| tools.stackcheck).ok_or_else(missing)
}

fn ensure<T>(is_valid: bool, value: &Spanned<T>, reason: &str) -> Result<(), ParseError> {
    let error = || ParseError { offset: Some(value.span().start), reason: reason.into() };
    is_valid.then_some(()).ok_or_else(error)
}

fn gpus<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<TargetGpu>, D::Error> {
    let OrString::<Vec<String>>(names) = OrString::deserialize(deserializer)?;
    let names = names.iter().flat_map(|names| names.split(','));
    names.map(|name| name.trim().parse().map_err(de::Error::custom)).collect()
}

fn from_str<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    String::deserialize(deserializer)?.parse().map(Some).map_err(de::Error::custom)
}

/// Deserialises a date, with or without quotes.
fn date<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Date>, D::Error> {
    let date = match toml::Value::deserialize(deserializer)? {
        toml::Value::Datetime(datetime) => datetime.date,
        toml::Value::String(text) => Datetime::from_str(text.trim()).ok().and_then(|it| it.date),
        _ => None,
    };
    date.map(Some).ok_or_else(|| de::Error::custom("expected a date such as 2027-03-31"))
}

/// A table or a list that may be shortened to one string. An untagged enum would parse the same,
/// but would lose the name and the line of an unknown key.
#[derive(Debug)]
pub struct OrString<T>(pub T);

pub trait FromShorthand {
    fn from_shorthand(text: &str) -> Self;
}

impl FromShorthand for WheelEntry {
    fn from_shorthand(path: &str) -> Self {
        Self { path: path.into(), environment: None }
    }
}

impl FromShorthand for ImageEntry {
    fn from_shorthand(path: &str) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

impl FromShorthand for LockEntry {
    fn from_shorthand(path: &str) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

impl FromShorthand for Vec<String> {
    fn from_shorthand(item: &str) -> Self {
        vec![item.to_owned()]
    }
}

impl<'de, T: Deserialize<'de> + FromShorthand> Deserialize<'de> for OrString<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OrStringVisitor(PhantomData)).map(Self)
    }
}

struct OrStringVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + FromShorthand> de::Visitor<'de> for OrStringVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(T::from_shorthand(text))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<T, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(list))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table))
    }
}
