//! Holds all the code that runs in a child process. A probe's `ask` function runs this program
//! again with a [`Request`], and its `serve` function handles the request in the child.

pub mod child;
pub mod cuda;
mod gpu;
pub mod import;
pub mod nodes;
pub mod nvml;
mod parent;
mod progress;

use std::path::PathBuf;

pub use self::gpu::{Device, Launch};
pub use self::parent::Probed;
#[cfg(feature = "python")]
pub use self::parent::set_program;
use self::progress::Progress;
use crate::error::Result;

#[derive(Debug, clap::Subcommand)]
pub enum Request {
    Nodes {
        paths: Vec<String>,
    },
    Cuda {
        library: PathBuf,
        #[arg(long)]
        launch: bool,
    },
    Nvml {
        library: PathBuf,
    },
}

impl Request {
    pub fn serve(&self) -> Result<()> {
        match self {
            Self::Nodes { paths } => nodes::serve(paths, &mut Progress::open()?),
            Self::Cuda { library, launch } => cuda::serve(library, *launch, &mut Progress::open()?),
            Self::Nvml { library } => nvml::serve(library, &mut Progress::open()?),
        }
        Ok(())
    }
}
