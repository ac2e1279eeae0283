//! A fix, as typed steps that know nothing of the user's installer or shell.

use std::ffi::{OsStr, OsString};

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::packaging::Install;

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Fix {
    pub summary: String,
    pub steps: Vec<Step>,
    /// The steps as shell commands or, for an image, as lines for its build.
    pub commands: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Step {
    Install(Install),
    Uninstall {
        packages: Vec<String>,
    },
    CondaInstall {
        packages: Vec<String>,
        reinstall: bool,
        /// Those that the installed packages came from.
        channels: Vec<String>,
    },
    CondaRemove {
        packages: Vec<String>,
    },
    /// Runs `stackcheck fix`, which can search an index.
    FindPlan {
        keep: Vec<String>,
    },
    /// Installs the system package that ships a file. The names differ by distribution.
    SystemInstall {
        debian: String,
        fedora: String,
    },
    /// Without a value, unsets the variable.
    SetVariable {
        name: String,
        value: Option<Word>,
    },
    PrependPath {
        name: String,
        folder: Word,
    },
    /// Adds a line to a file that belongs to root.
    AppendLine {
        path: Word,
        line: Word,
    },
    Run {
        command: Vec<Word>,
        as_root: bool,
    },
}

/// An argument or a path, which need not be UTF-8.
#[derive(Debug, Clone, PartialEq, Eq, JsonSchema)]
pub struct Word(#[schemars(with = "String")] pub OsString);

impl Fix {
    pub fn new(summary: impl Into<String>, steps: impl IntoIterator<Item = Step>) -> Self {
        Self { summary: summary.into(), steps: steps.into_iter().collect(), commands: Vec::new() }
    }

    /// For what no command can do, such as a change of firmware settings.
    pub fn advice(summary: impl Into<String>) -> Self {
        Self::new(summary, [])
    }

    /// For what takes another release, of which only an index knows.
    pub fn find_plan(goal: impl std::fmt::Display, keep: &[&str]) -> Self {
        let keep = keep.iter().map(|name| name.to_string()).collect();
        Self::new(format!("have `stackcheck fix` search for {goal}"), [Step::FindPlan { keep }])
    }
}

impl Step {
    pub fn install(packages: impl IntoIterator<Item = String>) -> Self {
        Self::Install(Install { packages: packages.into_iter().collect(), ..Install::default() })
    }

    pub fn reinstall(packages: impl IntoIterator<Item = String>) -> Self {
        let packages = packages.into_iter().collect();
        Self::Install(Install { packages, reinstall: true, ..Install::default() })
    }

    pub fn rebuild(package: String) -> Self {
        let packages = vec![package];
        Self::Install(Install {
            packages,
            reinstall: true,
            from_source: true,
            ..Install::default()
        })
    }

    pub fn conda_install(packages: Vec<String>) -> Self {
        Self::CondaInstall { packages, reinstall: false, channels: Vec::new() }
    }

    /// Whether an installer of Python's or of conda's packages takes it.
    pub fn changes_packages(&self) -> bool {
        matches!(
            self,
            Self::Install(_)
                | Self::Uninstall { .. }
                | Self::CondaInstall { .. }
                | Self::CondaRemove { .. }
        )
    }

    pub fn is_reinstall(&self) -> bool {
        matches!(self, Self::Install(install) if install.reinstall)
    }

    pub fn set(name: &str, value: impl AsRef<OsStr>) -> Self {
        Self::SetVariable { name: name.into(), value: Some(Word::new(value)) }
    }

    pub fn run(command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self::Run { command: command.into_iter().map(Word::new).collect(), as_root: false }
    }

    pub fn run_as_root(command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self::Run { command: command.into_iter().map(Word::new).collect(), as_root: true }
    }

    pub fn append_line(path: impl AsRef<OsStr>, line: impl AsRef<OsStr>) -> Self {
        Self::AppendLine { path: Word::new(path), line: Word::new(line) }
    }
}

impl Word {
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        Self(text.as_ref().to_owned())
    }
}

impl AsRef<OsStr> for Word {
    fn as_ref(&self) -> &OsStr {
        &self.0
    }
}

impl Serialize for Word {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0.display())
    }
}
