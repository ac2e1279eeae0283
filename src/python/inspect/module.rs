//! What is asked of one Python file.

use std::collections::BTreeSet;
use std::path::Path;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::statements;
use crate::python::torch::{Build, Preloads};

/// A Python file, which answers alike from its text and from its facts.
#[derive(Debug)]
pub enum Module {
    Source(Vec<u8>),
    Summarised(Box<ModuleFacts>),
}

/// The answers of one [`Module`], kept in place of its text.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModuleFacts {
    imports: Vec<String>,
    possible_imports: Vec<(String, bool)>,
    pathfinder_loads: Vec<String>,
    /// Which names of its own distribution's shared objects it holds, anywhere.
    mentions: BTreeSet<String>,
    /// Which of those a statement holds that always runs.
    always_names: BTreeSet<String>,
    torch_build: Option<Build>,
    torch_preloads: Option<Preloads>,
}

/// [`ModuleFacts`] as bytes. A stack has tens of thousands of modules, and few are asked about.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackedModule(#[serde(with = "serde_bytes")] Box<[u8]>);

impl PackedModule {
    pub fn new(facts: &ModuleFacts) -> postcard::Result<Self> {
        postcard::to_stdvec(facts).map(|bytes| Self(bytes.into()))
    }

    pub fn unpack(&self) -> postcard::Result<Module> {
        postcard::from_bytes(&self.0).map(Module::Summarised)
    }
}

impl Module {
    /// What it imports no matter what. A relative name starts with its dots.
    pub fn imports(&self) -> Vec<String> {
        match self {
            Self::Source(text) => statements::unconditional_imports(text),
            Self::Summarised(facts) => facts.imports.clone(),
        }
    }

    /// What it may import, each with whether that waits for a function to be called.
    pub fn possible_imports(&self) -> Vec<(String, bool)> {
        match self {
            Self::Source(text) => statements::possible_imports(text),
            Self::Summarised(facts) => facts.possible_imports.clone(),
        }
    }

    /// The libraries that it surely has `cuda.pathfinder` load, such as `nvrtc`.
    pub fn pathfinder_loads(&self) -> Vec<String> {
        match self {
            Self::Source(text) => statements::pathfinder_loads(text),
            Self::Summarised(facts) => facts.pathfinder_loads.clone(),
        }
    }

    /// Whether it holds a shared object's name anywhere, as it would to open that.
    pub fn mentions(&self, name: &str) -> bool {
        match self {
            Self::Source(text) => memmem::find(text, name.as_bytes()).is_some(),
            Self::Summarised(facts) => facts.mentions.contains(name),
        }
    }

    /// Whether a statement that always runs holds a shared object's name.
    pub fn always_names(&self, name: &str) -> bool {
        match self {
            Self::Source(text) => self.mentions(name) && statements::always_names(text, name),
            Self::Summarised(facts) => facts.always_names.contains(name),
        }
    }

    /// For the `version.py` of torch, or of a package that is released with it.
    pub fn torch_build(&self) -> Option<Build> {
        match self {
            Self::Source(text) => Build::parse(&String::from_utf8_lossy(text)),
            Self::Summarised(facts) => facts.torch_build.clone(),
        }
    }

    /// For `torch/__init__.py`. `None` if they are not understood.
    pub fn torch_preloads(&self) -> Option<Preloads> {
        match self {
            Self::Source(text) => Preloads::scan(&String::from_utf8_lossy(text)),
            Self::Summarised(facts) => facts.torch_preloads.clone(),
        }
    }

    /// `object_names` are the names by which it may refer to its distribution's shared objects.
    pub fn facts(&self, path: &Path, object_names: &BTreeSet<&str>) -> ModuleFacts {
        let mentions = object_names.iter().filter(|name| self.mentions(name));
        let mentions: BTreeSet<_> = mentions.map(|name| name.to_string()).collect();
        ModuleFacts {
            imports: self.imports(),
            possible_imports: self.possible_imports(),
            pathfinder_loads: self.pathfinder_loads(),
            always_names: mentions.iter().filter(|name| self.always_names(name)).cloned().collect(),
            mentions,
            torch_build: path.ends_with("version.py").then(|| self.torch_build()).flatten(),
            torch_preloads: path
                .ends_with("torch/__init__.py")
                .then(|| self.torch_preloads())
                .flatten(),
        }
    }
}

/// A shared object's name up to its first dot, and that without the number that code may append.
pub fn object_names(file_name: &str) -> [&str; 2] {
    let stem = file_name.split('.').next().unwrap_or(file_name);
    [stem, stem.trim_end_matches(|c: char| c.is_ascii_digit())]
}
