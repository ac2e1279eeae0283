//! `stackcheck diff`: compares snapshots of one machine or of several nodes.

use std::path::PathBuf;

use itertools::Itertools;

use crate::checks::fleet::{self, Fleet, Member};
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::machine::host::snapshot::Snapshot;
use crate::report::{Report, Reporter, overview};
use crate::source::paths;
use crate::text::list_first;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Snapshots of one machine before and after a change, or one snapshot from each node
    #[arg(value_name = "SNAPSHOT", required = true, num_args = 2..)]
    pub snapshots: Vec<PathBuf>,
}

pub fn run(options: &Options) -> Result<Report> {
    let files = &options.snapshots;
    if files.len() < 2 {
        return Err(Error::usage("diff needs at least two snapshots"));
    }
    let snapshots: Vec<_> = files.iter().map(|file| Snapshot::read(file)).try_collect()?;
    // Snapshots of one machine have the same label, so their file names are shown instead.
    let labels_differ = snapshots.iter().map(|snapshot| &snapshot.label).all_unique();
    let member = |(file, snapshot): (&PathBuf, Snapshot)| Member {
        name: if labels_differ { snapshot.label.clone() } else { paths::text(file) },
        file: file.clone(),
        snapshot,
    };
    let members = files.iter().zip(snapshots).map(member).collect_vec();
    let mut report = Report::new("diff", list_first(members.iter().map(|member| &member.name), 3));
    let fleet = Fleet::compare(&members);
    report.add(fleet::check(&fleet), Reporter::new(&Shell::default()));
    overview::fleet::describe(&fleet, &mut report);
    Ok(report)
}
