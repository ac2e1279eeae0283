//! `stackcheck diff`.

use std::path::PathBuf;

use itertools::Itertools;

use crate::checks::machine::fleet::{self, Member};
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::machine::host::snapshot::Snapshot;
use crate::report::Report;
use crate::source::paths;
use crate::text::some;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// One machine before and after, or one snapshot from each node
    #[arg(value_name = "SNAPSHOT", required = true, num_args = 2..)]
    pub snapshots: Vec<PathBuf>,
}

pub fn run(options: &Options) -> Result<Report> {
    let files = &options.snapshots;
    if files.len() < 2 {
        return Err(Error::usage("diff needs at least two snapshots"));
    }
    let snapshots: Vec<_> = files.iter().map(|file| Snapshot::read(file)).try_collect()?;
    // Snapshots of one machine share its name.
    let labels_differ = snapshots.iter().map(|snapshot| &snapshot.label).all_unique();
    let member = |(file, snapshot): (&PathBuf, Snapshot)| Member {
        name: if labels_differ { snapshot.label.clone() } else { paths::text(file) },
        file: file.clone(),
        snapshot,
    };
    let members = files.iter().zip(snapshots).map(member).collect_vec();
    let mut report = Report::new("diff", some(members.iter().map(|member| &member.name), 3));
    fleet::check(&members, &mut report);
    Ok(report.finish(&Shell::default()))
}
