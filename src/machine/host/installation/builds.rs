//! Detects DKMS and akmods, which compile the module for each kernel, and reads their failure logs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::source::{Source, paths};
use crate::version::Version;

const DKMS_TREE: &str = "/var/lib/dkms";
const AKMODS_LOGS: &str = "/var/cache/akmods";

/// Text that marks the log line with the cause of a failed build, in order of priority. An error in
/// one group also produces the messages of the later groups.
const CAUSE_MARKERS: [&[&str]; 4] = [
    &["No space left on device", "Killed signal", ": not found", "command not found"],
    &["error: unrecognized command", "*** Failed", "fatal error: "],
    &["error: ", "ERROR: "],
    &["*** "],
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum ModuleBuilder {
    Dkms { name: String, version: String },
    Akmods { name: String },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FailedBuild {
    pub kernel: String,
    pub log: String,
    /// The first log lines that state the cause.
    pub cause: Vec<String>,
    /// The compiler that built the kernel, if the log says that the module used a different one.
    pub kernel_compiler: Option<String>,
}

impl ModuleBuilder {
    pub(super) fn read(source: &Source) -> Option<Self> {
        Self::find_dkms(source).or_else(|| Self::find_akmods(source))
    }

    /// Finds the newest driver in DKMS. `NAME/VERSION/source` dangles once its package is removed.
    fn find_dkms(source: &Source) -> Option<Self> {
        let links = source.glob(DKMS_TREE, "nvidia*/*/source").into_iter();
        let trees = links.filter(|link| source.is_dir(link)).filter_map(|link| {
            let (version, name) = link.iter().rev().skip(1).map(OsStr::to_str).next_tuple()?;
            // nvidia-fs and nvidia-peer-memory are other modules, with versions of their own.
            let release = Version::parse_prefix(version?)?;
            (release.major() >= 100).then_some((release, name?.to_owned(), version?.to_owned()))
        });
        trees.max().map(|(_, name, version)| Self::Dkms { name, version })
    }

    fn find_akmods(source: &Source) -> Option<Self> {
        let link = source.glob("/usr/src/akmods", "nvidia*-kmod.latest").pop()?;
        Some(Self::Akmods { name: paths::file_name(&link).strip_suffix("-kmod.latest")?.into() })
    }

    pub(super) fn failures(&self, source: &Source) -> Vec<FailedBuild> {
        let failure = |log: PathBuf| {
            let text = source.read_text(&log).ok()?;
            let kernel = self.parse_kernel(&log, &text)?;
            let built_by = text.split_once("The kernel was built by: ");
            let compiler = built_by.and_then(|(_, rest)| rest.split_whitespace().next());
            let (log, cause) = (paths::text(&log), find_cause(&text));
            Some(FailedBuild { kernel, log, cause, kernel_compiler: compiler.map(Into::into) })
        };
        self.failure_logs(source).into_iter().filter_map(failure).collect()
    }

    /// Returns the logs of failed builds. After a successful build, DKMS clears its `build` folder
    /// and akmods drops `.failed` from the log's name.
    fn failure_logs(&self, source: &Source) -> Vec<PathBuf> {
        match self {
            Self::Dkms { name, version } => {
                source.glob(Path::new(DKMS_TREE).join(name).join(version), "build/make.log")
            }
            Self::Akmods { name } => source.glob(Path::new(AKMODS_LOGS).join(name), "*.failed.log"),
        }
    }

    fn parse_kernel(&self, log: &Path, text: &str) -> Option<String> {
        let name = paths::file_name(log);
        let kernel = match self {
            Self::Dkms { .. } => {
                let header = text.lines().take(3).find_map(|line| line.split_once(" for kernel "));
                header?.1.split_whitespace().next()?
            }
            Self::Akmods { .. } => name.split_once("-for-")?.1.strip_suffix(".failed.log")?,
        };
        Some(kernel.to_owned())
    }
}

fn find_cause(log: &str) -> Vec<String> {
    let lines_with = |markers: &[&str]| {
        let lines = log.lines().filter(|line| markers.iter().any(|marker| line.contains(marker)));
        let lines = lines.map(|line| line.trim().chars().take(300).collect::<String>());
        Some(lines.unique().take(2).collect_vec()).filter(|lines| !lines.is_empty())
    };
    CAUSE_MARKERS.into_iter().find_map(lines_with).unwrap_or_default()
}
