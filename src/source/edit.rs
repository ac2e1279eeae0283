//! A change to one of the user's files.

use std::fmt;
use std::fs;
use std::path::PathBuf;

use similar::TextDiff;

use super::saving;
use crate::error::{AtPath, Error, Result};
use crate::safe_url::redact;

/// The old and new contents of a file. `Debug` shows only the diff, with credentials redacted.
#[derive(Clone)]
pub struct FileRewrite {
    pub path: PathBuf,
    /// The contents from which the edit was computed.
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

impl FileRewrite {
    /// Returns a unified diff without context lines, with credentials redacted.
    pub fn diff(&self) -> String {
        let [before, after] = [&self.before, &self.after].map(|it| String::from_utf8_lossy(it));
        let name = self.path.display().to_string();
        let diff = TextDiff::from_lines(&*before, &*after);
        let text = diff.unified_diff().context_radius(0).header(&name, &name).to_string();
        redact(&text).into_owned()
    }

    /// Replaces the file atomically where possible. Fails if it has changed since it was read.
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

impl fmt::Debug for FileRewrite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.diff())
    }
}
