//! DKMS and akmods, which compile the module for each kernel, and the logs of their failures.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::source::{Source, paths};

const DKMS_TREE: &str = "/var/lib/dkms";
const AKMODS_LOGS: &str = "/var/cache/akmods";

/// What marks the line that says why a build failed. Each earlier one also causes the later ones.
const SIGNS_OF_A_CAUSE: [&[&str]; 4] = [
    &["No space left on device", "Killed signal", ": not found", "command not found"],
    &["error: unrecognized command", "*** Failed", "fatal error: "],
    &["error: ", "ERROR: "],
    &["*** "],
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Builder {
    Dkms { name: String, version: String },
    Akmods { name: String },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FailedBuild {
    pub kernel: String,
    pub log: String,
    /// The first lines that give a reason.
    pub cause: Vec<String>,
    /// The compiler that built the kernel, where the log says that another was used.
    pub kernel_compiler: Option<String>,
}

impl Builder {
    pub(super) fn read(source: &Source) -> Option<Self> {
        Self::dkms(source).or_else(|| Self::akmods(source))
    }

    /// `NAME/VERSION/source` dangles once that version's package is gone.
    fn dkms(source: &Source) -> Option<Self> {
        let links = source.glob(DKMS_TREE, "nvidia*/*/source").into_iter();
        let trees = links.filter(|link| source.is_dir(link)).filter_map(|link| {
            let (version, name) = link.iter().rev().skip(1).map(|it| it.to_str()).next_tuple()?;
            // nvidia-fs and nvidia-peer-memory are other modules, with versions of their own.
            let release = crate::version::Version::leading(version?)?;
            (release.major() >= 100).then_some((release, name?.to_owned(), version?.to_owned()))
        });
        trees.max().map(|(_, name, version)| Self::Dkms { name, version })
    }

    fn akmods(source: &Source) -> Option<Self> {
        let link = source.glob("/usr/src/akmods", "nvidia*-kmod.latest").pop()?;
        Some(Self::Akmods { name: paths::file_name(&link).strip_suffix("-kmod.latest")?.into() })
    }

    pub(super) fn failures(&self, source: &Source) -> Vec<FailedBuild> {
        let failure = |log: PathBuf| {
            let text = source.read_text(&log).ok()?;
            let kernel = self.kernel_of(&log, &text)?;
            let built_by = text.split_once("The kernel was built by: ").map(|(_, rest)| rest);
            Some(FailedBuild {
                kernel,
                log: paths::text(&log),
                cause: cause_in(&text),
                kernel_compiler: built_by
                    .and_then(|it| it.split_whitespace().next())
                    .map(Into::into),
            })
        };
        self.failure_logs(source).into_iter().filter_map(failure).collect()
    }

    /// After a success, DKMS clears its `build` folder and akmods drops `.failed` from the name.
    fn failure_logs(&self, source: &Source) -> Vec<PathBuf> {
        match self {
            Self::Dkms { name, version } => {
                source.glob(Path::new(DKMS_TREE).join(name).join(version), "build/make.log")
            }
            Self::Akmods { name } => source.glob(Path::new(AKMODS_LOGS).join(name), "*.failed.log"),
        }
    }

    fn kernel_of(&self, log: &Path, text: &str) -> Option<String> {
        let name = paths::file_name(log);
        let kernel = match self {
            Self::Dkms { .. } => {
                let (_, rest) =
                    text.lines().take(3).find_map(|it| it.split_once(" for kernel "))?;
                rest.split_whitespace().next()?
            }
            Self::Akmods { .. } => name.split_once("-for-")?.1.strip_suffix(".failed.log")?,
        };
        Some(kernel.to_owned())
    }
}

fn cause_in(log: &str) -> Vec<String> {
    let with = |signs: &[&str]| {
        let lines = log.lines().filter(|line| signs.iter().any(|sign| line.contains(sign)));
        let lines = lines.map(|line| line.trim().chars().take(300).collect::<String>());
        Some(lines.unique().take(2).collect_vec()).filter(|lines| !lines.is_empty())
    };
    SIGNS_OF_A_CAUSE.into_iter().find_map(with).unwrap_or_default()
}
