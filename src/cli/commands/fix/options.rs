//! The options of `stackcheck fix`.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;

use crate::cli::commands::args::{HashArgs, SurveyArgs};
use crate::cli::commands::install_options::InstallOptions;
use crate::cli::commands::target::TargetOptions;
use crate::cli::commands::waivers::WaiverArgs;
use crate::packaging::IndexArgs;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// An environment, a uv project, or a file that `lock` reads [default: the active environment]
    pub path: Option<PathBuf>,
    /// Keep this package at its version, and change only other packages
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    pub keep: Vec<String>,
    /// Show the plan, ask, run its package steps, and check again
    #[arg(long)]
    pub apply: bool,
    /// With --apply, do not ask
    #[arg(long, short, requires = "apply")]
    pub yes: bool,
    /// Check files alone, and assume that the driver's libraries are present
    #[arg(long)]
    pub no_host: bool,
    #[command(flatten)]
    pub survey: SurveyArgs,
    #[command(flatten)]
    pub hashes: HashArgs,
    #[command(flatten, next_help_heading = "Before installing")]
    pub install: InstallOptions,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    pub waivers: WaiverArgs,
    #[command(flatten)]
    pub indexes: IndexArgs,
}
