//! The options that say where packages come from.

use std::ffi::OsString;
use std::fmt;

use clap::ValueEnum;

use super::repository::{Repository, RepositoryKind};
use crate::text::flagged;
use crate::version::Version;

// Where packages come from, beyond the installer's own settings. A doc comment would become their help.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Indexes")]
pub struct Indexes {
    /// An index to use before those that the installer is set up with
    #[arg(long, value_name = "URL", value_parser = |text: &str| in_argument(RepositoryKind::Index, text))]
    pub index: Vec<Repository>,
    /// A folder or a page that has wheels
    #[arg(long, value_name = "PLACE", value_parser = |text: &str| in_argument(RepositoryKind::Links, text))]
    pub find_links: Vec<Repository>,
    /// Which index wins when several have a package [default: as the installer chooses]
    #[arg(long, value_name = "STRATEGY")]
    pub index_strategy: Option<IndexStrategy>,
    /// Take torch from PyTorch's index for this backend, such as cu128 or cpu. `auto` suits the target's driver, else this machine's
    #[arg(long, value_name = "BACKEND", value_parser = backend_name)]
    pub torch_backend: Option<String>,
    /// Open no network connection. A wheel that is not in the cache is then an error
    #[arg(long)]
    pub offline: bool,
    /// The driver that `--torch-backend auto` is to suit, if that is not this machine's.
    #[arg(skip)]
    pub driver: Option<Version>,
}

// The names are uv's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum IndexStrategy {
    /// Only the first index that has the package, as uv does
    FirstIndex,
    /// The first index that has a release that fits
    UnsafeFirstMatch,
    /// The best release over all indexes, as pip does
    UnsafeBestMatch,
}

impl Indexes {
    pub fn repositories(&self) -> impl Iterator<Item = &Repository> {
        self.index.iter().chain(&self.find_links)
    }

    /// As they would be typed again, without their credentials.
    pub fn arguments(&self) -> Vec<OsString> {
        let named = |index: &Repository| match index.name() {
            Some(name) => format!("{name}={}", index.place),
            None => index.place.to_string(),
        };
        let all = [
            flagged("--index", self.index.iter().map(named)),
            flagged("--find-links", self.find_links.iter().map(|it| it.place.to_string())),
            flagged("--index-strategy", self.index_strategy.map(|it| it.to_string())),
            flagged("--torch-backend", &self.torch_backend),
        ];
        all.concat()
    }
}

impl fmt::Display for IndexStrategy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is hidden").get_name())
    }
}

fn in_argument(kind: RepositoryKind, text: &str) -> Result<Repository, String> {
    Repository::parse(kind, text, ".".as_ref())
}

/// uv has the list of backends, which grows with each CUDA release.
fn backend_name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
    is_name.then(|| text.to_owned()).ok_or("not a backend, such as auto, cpu or cu128")
}
