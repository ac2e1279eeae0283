//! Opens device nodes. No file shows a cgroup's device filter, but the error from `open` does.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::parent::{self, Probed};
use super::progress::Progress;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    /// The errno from opening each path. 0 means success.
    pub errnos: BTreeMap<String, i32>,
}

pub fn ask<'a>(paths: impl IntoIterator<Item = &'a str>, timeout: Duration) -> Probed<Answer> {
    parent::ask(parent::command("nodes", paths), timeout)
}

pub(super) fn serve(paths: &[String], progress: &mut Progress<Answer>) {
    for path in paths {
        let open = || File::options().read(true).write(true).open(path).map(drop);
        let error = progress.call(&format!("open({path})"), open).err();
        let errno = error.and_then(|error| error.raw_os_error()).unwrap_or(0);
        progress.record(|answer| _ = answer.errnos.insert(path.clone(), errno));
    }
}
