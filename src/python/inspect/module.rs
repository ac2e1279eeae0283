//! Extracts the facts that checks need from one Python file.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::python::import::{self, ModuleCode, PackedCode};
use crate::python::torch::TorchBuild;

/// A Python file, given as source or as a summary. Both forms give the same results.
#[derive(Debug)]
pub enum PythonModule<'a> {
    Source(Vec<u8>),
    Summarised(&'a ModuleFacts),
}

/// What a summary stores in place of a Python file.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModuleFacts {
    /// The code, or why the file could not be parsed.
    pub code: Result<PackedCode, String>,
    pub torch_build: Option<Box<TorchBuild>>,
}

impl ModuleFacts {
    pub fn read(path: &Path, source: Vec<u8>) -> io::Result<Self> {
        let (code, module) = (pack(&source)?, PythonModule::Source(source));
        let build = path.ends_with("version.py").then(|| module.torch_build());
        Ok(Self { code, torch_build: build.flatten().map(Box::new) })
    }
}

fn pack(source: &[u8]) -> io::Result<Result<PackedCode, String>> {
    import::on_large_stack(|| match ModuleCode::parse(source) {
        Ok(code) => Ok(PackedCode::new(&code)),
        Err(error) => Err(error.to_string()),
    })
}

impl PythonModule<'_> {
    /// Parses the module as the `version.py` of torch, or of a package that is released with torch.
    pub fn torch_build(&self) -> Option<TorchBuild> {
        match self {
            Self::Source(text) => TorchBuild::parse(&String::from_utf8_lossy(text)),
            Self::Summarised(facts) => facts.torch_build.as_deref().cloned(),
        }
    }
}

/// Returns the names by which code may refer to a shared object: its file name up to the first dot,
/// with and without a trailing number, which code may append at run time.
pub fn object_names(file_name: &str) -> [&str; 2] {
    let stem = file_name.split('.').next().unwrap_or(file_name);
    [stem, stem.trim_end_matches(|c: char| c.is_ascii_digit())]
}
