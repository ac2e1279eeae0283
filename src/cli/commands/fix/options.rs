//! What `fix` takes.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;

use crate::cli::commands::env::Depth;
use crate::cli::commands::lock::InstallOptions;
use crate::cli::commands::target::TargetOptions;
use crate::cli::commands::waiving::Waiving;
use crate::packaging::Indexes;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// An environment, a uv project, or a file that `lock` reads [default: the active environment]
    pub path: Option<PathBuf>,
    /// Leave this package at its version, and move the others
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    pub keep: Vec<String>,
    /// Show the plan, ask, run its package steps, and check again
    #[arg(long)]
    pub apply: bool,
    /// With --apply, do not ask
    #[arg(long, short, requires = "apply")]
    pub yes: bool,
    /// Check files alone. The driver's libraries count as present
    #[arg(long)]
    pub no_host: bool,
    /// A further index of torch builds, made by `stackcheck index`
    #[arg(long, value_name = "FILE")]
    pub matrix: Vec<PathBuf>,
    #[command(flatten)]
    pub depth: Depth,
    #[command(flatten, next_help_heading = "Before installing")]
    pub install: InstallOptions,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub waiving: Waiving,
    #[command(flatten)]
    pub indexes: Indexes,
}
