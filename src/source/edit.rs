//! A change to one of the user's files.

use std::fmt;
use std::fs;
use std::path::PathBuf;

use similar::TextDiff;

use super::saving;
use crate::error::{AtPath, Error, Result};
use crate::safe_url::redact;

/// Its `Debug` leaves out the contents, which may hold credentials.
#[derive(Clone)]
pub struct Edit {
    pub path: PathBuf,
    /// The contents that the change was worked out from.
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

impl Edit {
    /// The changed lines alone, in the unified format.
    pub fn diff(&self) -> String {
        let [before, after] = [&self.before, &self.after].map(|it| String::from_utf8_lossy(it));
        let name = self.path.display().to_string();
        let diff = TextDiff::from_lines(&*before, &*after);
        let text = diff.unified_diff().context_radius(0).header(&name, &name).to_string();
        redact(&text).into_owned()
    }

    /// Replaces the file in one step, unless it has changed since it was read.
    pub fn write(&self) -> Result<()> {
        if fs::read(&self.path).at(&self.path)? != self.before {
            return Err(Error::invalid(&self.path, "it has changed since it was read"));
        }
        saving::save(&self.path, &self.after).at(&self.path)
    }

    pub fn reversed(&self) -> Self {
        Self { path: self.path.clone(), before: self.after.clone(), after: self.before.clone() }
    }
}

impl fmt::Debug for Edit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.diff())
    }
}
