//! The policy's format. Later releases add keys to it, and go on reading every earlier format.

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
use crate::machine::target::Gpu;
use crate::packaging::{PlatformName, PythonName};
use crate::version::Version;

/// Raised only by a change that an older release would misread.
const FORMAT: u32 = 1;

/// What `gate` never attempts, and so cannot promise.
const NEVER_MADE: [Check; 5] =
    [Check::DeviceRules, Check::Launch, Check::Import, Check::StaticTls, Check::StructLayouts];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Document {
    #[serde(rename = "format")]
    _format: Option<u32>,
    pub environments: Vec<Spanned<PathBuf>>,
    pub programs: Vec<Spanned<PathBuf>>,
    pub wheels: Vec<Spanned<OrText<WheelEntry>>>,
    pub images: Vec<Spanned<OrText<ImageEntry>>>,
    pub locks: Vec<Spanned<OrText<LockEntry>>>,
    pub targets: BTreeMap<String, Spanned<TargetEntry>>,
    pub expect_gpus: Option<usize>,
    /// The checks that may not be skipped.
    pub require: Vec<Spanned<Check>>,
    pub fail_on: Option<Spanned<Severity>>,
    /// Further indexes of torch builds.
    pub matrix: Vec<PathBuf>,
    /// The modules that are run, as `--entry` names them.
    pub entries: Vec<Spanned<String>>,
    pub waivers: Vec<Spanned<WaiverEntry>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WheelEntry {
    pub path: PathBuf,
    /// What its symbols are bound against.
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
    #[serde(default, deserialize_with = "parsed")]
    pub python: Option<PythonName>,
    #[serde(default, deserialize_with = "parsed")]
    pub platform: Option<PlatformName>,
    #[serde(default)]
    pub extras: Vec<String>,
    #[serde(default)]
    pub groups: Vec<String>,
    /// Whether a `uv.lock` is taken at its word, even if its project has changed.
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
    pub gpu: Vec<Gpu>,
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
    /// Without the key it holds on every target, and with an empty list on none.
    pub targets: Option<Vec<Spanned<String>>>,
    pub reason: String,
    /// The last day on which it holds.
    #[serde(default, deserialize_with = "date")]
    pub expires: Option<Date>,
}

#[derive(Debug)]
pub(super) struct Fault {
    /// Where in the text it is.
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

/// Read first and alone, since a newer format's keys would be reported as mistakes.
#[derive(Deserialize)]
struct Preamble {
    format: Option<Spanned<u32>>,
}

/// A broken `pyproject.toml` is stackcheck's business only if it seems to hold a policy.
pub(super) fn has_tool_table(text: &str) -> bool {
    match toml::from_str::<Pyproject<de::IgnoredAny>>(text) {
        Ok(project) => project.tool.is_some_and(|tools| tools.stackcheck.is_some()),
        Err(_) => text.contains("tool.stackcheck"),
    }
}

impl Document {
    pub(super) fn parse(text: &str, in_pyproject: bool) -> Result<Self, Fault> {
        if let Some(format) = table::<Preamble>(text, in_pyproject)?.format {
            let reason = format!(
                "a policy of format {format}, and this release reads format {FORMAT}; \
                 upgrade stackcheck"
            );
            ensure(*format.get_ref() == FORMAT, &format, &reason)?;
        }
        let document: Self = table(text, in_pyproject)?;
        document.validate()?;
        Ok(document)
    }

    fn validate(&self) -> Result<(), Fault> {
        for (name, entry) in &self.targets {
            let TargetEntry { gpu, driver, snapshot, host, .. } = entry.get_ref();
            let is_stated = !gpu.is_empty() || driver.is_some() || snapshot.is_some();
            let reason = format!(
                "the target `{name}` takes either `host = true`, \
                 or some of `gpu`, `driver` and `snapshot`"
            );
            ensure(is_stated != *host, entry, &reason)?;
        }
        for entry in &self.locks {
            let LockEntry { root, image, .. } = &entry.get_ref().0;
            ensure(
                root.is_none() || image.is_none(),
                entry,
                "a lock takes `root` or `image`, not both",
            )?;
        }
        for check in &self.require {
            let reason =
                format!("`gate` never makes the check `{check}`, so it cannot be required");
            ensure(!NEVER_MADE.contains(check.get_ref()), check, &reason)?;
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

fn table<T: DeserializeOwned>(text: &str, in_pyproject: bool) -> Result<T, Fault> {
    let fault = |error: toml::de::Error| Fault {
        offset: error.span().map(|span| span.start),
        reason: error.message().to_owned(),
    };
    if !in_pyproject {
        return toml::from_str(text).map_err(fault);
    }
    let project: Pyproject<T> = toml::from_str(text).map_err(fault)?;
    let absent = || Fault { offset: None, reason: "it has no [tool.stackcheck]".into() };
    project.tool.and_then(|tools| tools.stackcheck).ok_or_else(absent)
}

fn ensure<T>(holds: bool, place: &Spanned<T>, reason: &str) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault { offset: Some(place.span().start), reason: reason.into() })
    }
}

fn gpus<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Gpu>, D::Error> {
    let OrText::<Vec<String>>(names) = OrText::deserialize(deserializer)?;
    let names = names.iter().flat_map(|names| names.split(','));
    names.map(|name| name.trim().parse().map_err(de::Error::custom)).collect()
}

fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    String::deserialize(deserializer)?.parse().map(Some).map_err(de::Error::custom)
}

/// A date, with or without quotes.
fn date<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Date>, D::Error> {
    let date = match toml::Value::deserialize(deserializer)? {
        toml::Value::Datetime(moment) => moment.date,
        toml::Value::String(text) => {
            text.trim().parse().ok().and_then(|moment: Datetime| moment.date)
        }
        _ => None,
    };
    date.map(Some).ok_or_else(|| de::Error::custom("expected a date such as 2027-03-31"))
}

/// A table or a list that may be shortened to one string. An untagged enum would do, but would
/// lose the name and the line of an unknown key.
#[derive(Debug)]
pub struct OrText<T>(pub T);

pub trait FromText {
    fn from_text(text: &str) -> Self;
}

impl FromText for WheelEntry {
    fn from_text(path: &str) -> Self {
        Self { path: path.into(), environment: None }
    }
}

impl FromText for ImageEntry {
    fn from_text(path: &str) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

impl FromText for LockEntry {
    fn from_text(path: &str) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

impl FromText for Vec<String> {
    fn from_text(item: &str) -> Self {
        vec![item.to_owned()]
    }
}

impl<'de, T: Deserialize<'de> + FromText> Deserialize<'de> for OrText<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OrTextVisitor(PhantomData)).map(Self)
    }
}

struct OrTextVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + FromText> de::Visitor<'de> for OrTextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(T::from_text(text))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<T, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(list))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table))
    }
}
