//! Extracts the facts that checks need from one Python file.

use std::collections::BTreeSet;
use std::path::Path;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::statements;
use crate::python::torch::{Preloads, TorchBuild};

/// A Python file, given as source or as a summary. Both forms give the same results.
#[derive(Debug)]
pub enum PythonModule {
    Source(Vec<u8>),
    Summarised(Box<ModuleFacts>),
}

/// The results of a [`PythonModule`]'s methods, which a summary stores in place of the source.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModuleFacts {
    imports: Vec<String>,
    possible_imports: Vec<(String, bool)>,
    pathfinder_loads: Vec<String>,
    /// The names of the distribution's shared objects that occur anywhere in the source.
    mentions: BTreeSet<String>,
    /// The `mentions` that occur in a statement that always runs.
    always_names: BTreeSet<String>,
    torch_build: Option<TorchBuild>,
    torch_preloads: Option<Preloads>,
}

/// Encoded [`ModuleFacts`]. A stack has tens of thousands of modules, and few are ever decoded.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackedModule(#[serde(with = "serde_bytes")] Box<[u8]>);

impl PackedModule {
    pub fn new(facts: &ModuleFacts) -> postcard::Result<Self> {
        postcard::to_stdvec(facts).map(|bytes| Self(bytes.into()))
    }

    pub fn unpack(&self) -> postcard::Result<PythonModule> {
        postcard::from_bytes(&self.0).map(PythonModule::Summarised)
    }
}

impl PythonModule {
    /// Returns the modules that are imported unconditionally. A relative name keeps its dots.
    pub fn imports(&self) -> Vec<String> {
        match self {
            Self::Source(text) => statements::unconditional_imports(text),
            Self::Summarised(facts) => facts.imports.clone(),
        }
    }

    /// Returns every module that may be imported, and whether the import is inside a function.
    pub fn possible_imports(&self) -> Vec<(String, bool)> {
        match self {
            Self::Source(text) => statements::possible_imports(text),
            Self::Summarised(facts) => facts.possible_imports.clone(),
        }
    }

    /// Returns the libraries that are always loaded through `cuda.pathfinder`, such as `nvrtc`.
    pub fn pathfinder_loads(&self) -> Vec<String> {
        match self {
            Self::Source(text) => statements::pathfinder_loads(text),
            Self::Summarised(facts) => facts.pathfinder_loads.clone(),
        }
    }

    /// Returns whether a shared object's name occurs in the source, which suggests that it is
    /// loaded.
    pub fn mentions(&self, name: &str) -> bool {
        match self {
            Self::Source(text) => memmem::find(text, name.as_bytes()).is_some(),
            Self::Summarised(facts) => facts.mentions.contains(name),
        }
    }

    /// Returns whether a shared object's name occurs in a statement that always runs.
    pub fn always_mentions(&self, name: &str) -> bool {
        match self {
            Self::Source(text) => self.mentions(name) && statements::always_names(text, name),
            Self::Summarised(facts) => facts.always_names.contains(name),
        }
    }

    /// Parses the module as the `version.py` of torch, or of a package that is released with torch.
    pub fn torch_build(&self) -> Option<TorchBuild> {
        match self {
            Self::Source(text) => TorchBuild::parse(&String::from_utf8_lossy(text)),
            Self::Summarised(facts) => facts.torch_build.clone(),
        }
    }

    /// Parses the module as `torch/__init__.py`. Returns `None` if its preloads are unrecognised.
    pub fn torch_preloads(&self) -> Option<Preloads> {
        match self {
            Self::Source(text) => Preloads::scan(&String::from_utf8_lossy(text)),
            Self::Summarised(facts) => facts.torch_preloads.clone(),
        }
    }

    /// Summarises the module. `object_names` are the names of its distribution's shared objects.
    pub fn facts(&self, path: &Path, object_names: &BTreeSet<&str>) -> ModuleFacts {
        let mentions = object_names.iter().filter(|name| self.mentions(name));
        let mentions: BTreeSet<_> = mentions.map(|name| name.to_string()).collect();
        let is_torch_init = path.ends_with("torch/__init__.py");
        ModuleFacts {
            imports: self.imports(),
            possible_imports: self.possible_imports(),
            pathfinder_loads: self.pathfinder_loads(),
            always_names: mentions
                .iter()
                .filter(|name| self.always_mentions(name))
                .cloned()
                .collect(),
            mentions,
            torch_build: path.ends_with("version.py").then(|| self.torch_build()).flatten(),
            torch_preloads: is_torch_init.then(|| self.torch_preloads()).flatten(),
        }
    }
}

/// Returns the names by which code may refer to a shared object: its file name up to the first dot,
/// with and without a trailing number, which code may append at run time.
pub fn object_names(file_name: &str) -> [&str; 2] {
    let stem = file_name.split('.').next().unwrap_or(file_name);
    [stem, stem.trim_end_matches(|c: char| c.is_ascii_digit())]
}
