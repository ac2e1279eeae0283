//! Parses `/etc/ld.so.conf`. The loader never reads it: a change takes effect once `ldconfig` runs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::source::{Source, paths};

/// A library folder, and the configuration file that lists it.
#[derive(Debug, Clone)]
pub struct ConfEntry {
    pub folder: PathBuf,
    pub file: PathBuf,
}

pub fn read_entries(source: &Source) -> Vec<ConfEntry> {
    let mut found = Vec::new();
    read(source, Path::new("/etc/ld.so.conf"), &mut HashSet::new(), &mut found);
    found
}

fn read(source: &Source, file: &Path, seen: &mut HashSet<PathBuf>, found: &mut Vec<ConfEntry>) {
    if !source.canonicalize(file).is_ok_and(|real| seen.insert(real)) {
        return;
    }
    for line in source.read_text(file).unwrap_or_default().lines() {
        let line = line.split('#').next().unwrap_or_default().trim();
        if let Some(("include", patterns)) = line.split_once([' ', '\t']) {
            for pattern in patterns.split_whitespace() {
                let base =
                    if pattern.starts_with('/') { Path::new("/") } else { paths::parent(file) };
                for included in source.glob(base, pattern) {
                    read(source, &included, seen, found);
                }
            }
        } else if line.starts_with('/') {
            found.push(ConfEntry {
                folder: paths::normalise(Path::new(line)),
                file: file.to_owned(),
            });
        }
    }
}
