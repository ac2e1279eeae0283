//! The `evidence` of the findings about software. Field names are keys of the JSON report, and so
//! never change. Variant names appear nowhere.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::checks::Code;
use crate::cuda::{Capability, DeviceCode};
use crate::native::elf::near_miss::Change;
use crate::native::loader::Attempt;
use crate::source::paths;
use crate::version::Version;

/// What a finding rests on. A finding may have several.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Evidence<'a> {
    Need { matters_because: &'a str },
    Packages { packages: &'a [&'a str] },
    File { file: &'a str },
    Files { files: &'a [String] },
    FileRecords { files: Vec<Record<'a>> },
    Objects { objects: Vec<Record<'a>> },
    UnsupportedGpu { driver: Version, gpu: Capability },
    OldDriver { driver: Option<Version>, cuda: Version, least_driver: Version },
    DriverSymbols { symbols: Vec<&'a String> },
    GpuCode { gpu: Capability, has: &'a [DeviceCode] },
    MissingCompiler { tool: &'a str },
    WrongCompiler { cuda: Version, gpu: Capability },
    NvccAndTorch { compiler: String, cuda: Version, torch_cuda: Version },
    NvccAndGcc { compiler: String, cuda: Version, gcc: u32, newest_gcc: u32 },
    Mount { mount_point: String, option: &'a str, folders: &'a [String] },
    SharedMemory { bytes: u64, gpus: usize },
    Interpreter { base_prefix: String },
    Platform { built_for: &'a str },
    StaticTls { library: String, bytes: u64 },
    Builds { cuda: Version, builds: Vec<Version> },
    InstalledTorch { installed_torch: &'a str },
    Order { needs_torch_first: bool, modules: &'a [&'a String] },
    Writer { written_by: String },
    Numpy { numpy: &'a str },
    Torch { installed_torch: Option<&'a str>, conflicts: &'a [String] },
    Releases { fitting_releases: Vec<&'a str> },
    LibraryNames { libraries: &'a [&'a String] },
    Library { library: Loaded<'a>, shadowed: Option<String>, required: Option<String> },
    Libraries { libraries: Vec<Loaded<'a>> },
    Searches { libraries: Vec<Search<'a>>, needed_by: &'a BTreeSet<String> },
    RunTime { cause: Code },
    Versions { versions: &'a [&'a str] },
    Provider { library: String },
    Symbols { symbols: Vec<Symbol<'a>> },
    Requirements { requirements: Vec<Record<'a>>, installed: Option<String> },
    Companions { leader: String, followers: Vec<String> },
    Duplicates { site: String, copies: Vec<Record<'a>> },
    Import { module: &'a str, predicted: bool },
    Traceback { traceback: &'a str },
    Stderr { stderr: &'a str },
    Loaded { loaded: bool },
    Condition { requirement: &'a str, driver: Version, cuda: Option<Version> },
    Baked { through: &'a str, version: Option<Version>, driver: Option<Version> },
}

/// One fault, in a list.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Record<'a> {
    Overwritten { file: &'a str, written_by: String, belongs_to: String },
    Lost { file: &'a str, package: &'a str, size: Option<u64>, recorded_size: Option<u64> },
    Optional { file: &'a str, problem: String, harmless_because: &'a str },
    Requirement { package: &'a str, requires: String },
    Duplicate { imported: String, hidden: String, hidden_in: String },
}

/// A library that the loader picks.
#[derive(Serialize)]
pub struct Loaded<'a> {
    pub name: &'a str,
    pub path: String,
    pub rule: &'static str,
    pub origin: String,
    pub version: Option<Version>,
}

/// A search for a library that failed.
#[derive(Serialize)]
pub struct Search<'a> {
    pub name: &'a str,
    pub tried: Vec<Place>,
    pub copies: Vec<String>,
    pub other_versions: Vec<String>,
}

/// A place where the loader looked.
#[derive(Debug, Serialize)]
pub struct Place {
    path: String,
    rule: &'static str,
    outcome: String,
}

impl Place {
    pub fn of(Attempt { path, rule, outcome }: &Attempt) -> Self {
        Self { path: paths::text(path), rule: rule.key(), outcome: outcome.to_string() }
    }
}

/// A symbol that does not bind.
#[derive(Serialize)]
pub struct Symbol<'a> {
    #[serde(flatten)]
    pub name: SymbolName<'a>,
    pub files: &'a BTreeSet<&'a str>,
    pub found: Option<NearMiss<'a>>,
}

/// The export that a [`Symbol`] most likely became.
#[derive(Serialize)]
pub struct NearMiss<'a> {
    #[serde(flatten)]
    pub name: SymbolName<'a>,
    pub changes: &'a [Change],
    pub description: String,
}

/// A symbol's two spellings, and the releases of torch that export it.
#[derive(Serialize)]
pub struct SymbolName<'a> {
    pub mangled: &'a str,
    pub demangled: String,
    pub exported_by: Option<String>,
}
