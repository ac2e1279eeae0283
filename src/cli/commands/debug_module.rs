//! `stackcheck debug-module`, which prints what the model of an import keeps of one Python file.

use std::path::PathBuf;

use crate::error::{AtPath, Error, Result};
use crate::python::import::{self, ModuleCode};
use crate::source::Source;

#[derive(Debug, clap::Args)]
pub struct Options {
    file: PathBuf,
}

pub fn run(Options { file }: &Options) -> Result<String> {
    let bytes = Source::Live.read(file).at(file)?;
    let describe = || ModuleCode::parse(&bytes).map(|code| format!("{code:#?}\n"));
    import::on_large_stack(describe)
        .at(file)?
        .map_err(|error| Error::invalid(file, error.to_string()))
}
