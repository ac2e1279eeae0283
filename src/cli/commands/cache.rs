//! `stackcheck cache`: manages the cache of wheel summaries.

use std::path::{Path, PathBuf};

use crate::error::{AtPath, Error, Result};
use crate::packaging::summaries::Cache;
use crate::packaging::summaries::bundle::Bundle;
use crate::source::{Blob, paths, saving};
use crate::text::count;

#[derive(Debug, clap::Subcommand)]
pub enum Action {
    /// Print the cache's folder
    Dir,
    /// Remove every summary, parsed module and image layer
    Clean,
    /// Write the cache as one file, for a machine with no network
    Export {
        file: PathBuf,
        /// The packages to export, in which `*` is a wildcard [default: all]
        packages: Vec<String>,
    },
    /// Add the summaries in an exported file
    Import { file: PathBuf },
}

/// Performs `action`, and returns the line to print.
pub fn run(action: &Action) -> Result<String> {
    let cache = Cache::locate()?;
    let line = match action {
        Action::Dir => paths::text(&cache.root),
        Action::Clean => {
            let number = cache.hashes().len();
            cache.clean()?;
            format!("Removed {}", count(number, "summary"))
        }
        Action::Export { file, packages } => {
            let (bytes, number) = cache.export(packages)?;
            if number == 0 {
                let reason = "the cache has nothing to export; run `stackcheck lock` to fill it";
                return Err(Error::invalid(&cache.root, reason));
            }
            saving::save(file, &bytes).at(file)?;
            format!("Exported {}", count(number, "summary"))
        }
        Action::Import { file } => format!("Imported {}", count(import(&cache, file)?, "summary")),
    };
    Ok(line + "\n")
}

fn import(cache: &Cache, file: &Path) -> Result<usize> {
    let bytes = Blob::open(file).and_then(|blob| blob.read_all()).at(file)?;
    let bundle = Bundle::parse(&bytes).map_err(|reason| Error::invalid(file, reason))?;
    bundle.summaries().try_fold(0, |number, entry| {
        let (wheel, summary) =
            entry.map_err(|why| Error::invalid(file, format!("it is damaged ({why})")))?;
        cache.import(wheel, &summary).map(|()| number + 1)
    })
}
