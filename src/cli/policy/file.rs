//! Finding and reading a policy, and the paths in it.

use std::path::{Path, PathBuf};

use toml::Spanned;

use super::document::{self, Document};
use crate::error::{AtPath, Error, Result};
use crate::source::{Location, Source, paths};
use crate::text::line_at;

pub const FILE_NAME: &str = "stackcheck.toml";
pub const PYPROJECT: &str = "pyproject.toml";
const SIZE_LIMIT: u64 = 1 << 20;

/// A policy with its text, so that a finding can point at a line of it.
#[derive(Debug)]
pub struct Policy {
    pub path: PathBuf,
    pub document: Document,
    text: String,
}

impl Policy {
    /// The file that was named, or else the nearest one from the working folder up to the root of
    /// its repository.
    pub fn find(named: Option<&Path>) -> Result<Option<Self>> {
        if let Some(path) = named {
            return Self::read(path).map(Some);
        }
        let working_dir = std::env::current_dir().at("the working folder")?;
        // Relative, so that a report points into the repository wherever it is checked out.
        let mut folder = PathBuf::new();
        for absolute in working_dir.ancestors() {
            let (own, shared) = (folder.join(FILE_NAME), folder.join(PYPROJECT));
            if own.is_file() {
                return Self::read(&own).map(Some);
            }
            if Source::Live.read_text(&shared).is_ok_and(|text| document::has_tool_table(&text)) {
                return Self::read(&shared).map(Some);
            }
            if absolute.join(".git").exists() {
                break;
            }
            folder.push("..");
        }
        Ok(None)
    }

    fn read(path: &Path) -> Result<Self> {
        let file = Source::Live.open(path).at(path)?;
        if file.len() > SIZE_LIMIT {
            return Err(Error::invalid(path, "larger than a policy's limit of 1 MiB"));
        }
        let text = String::from_utf8(file.prefix(SIZE_LIMIT).at(path)?)
            .map_err(|_| Error::invalid(path, "not UTF-8 text, which TOML has to be"))?;
        Self::parse(path, &text)
    }

    /// Reads no file: `path` is for messages, and tells a `pyproject.toml` from a policy's own file.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        match Document::parse(text, path.ends_with(PYPROJECT)) {
            Ok(document) => Ok(Self { path: path.to_owned(), document, text: text.to_owned() }),
            Err(document::Fault { offset: Some(offset), reason }) => {
                Err(Error::invalid(path, format!("line {}: {reason}", line_at(text, offset))))
            }
            Err(fault) => Err(Error::invalid(path, fault.reason)),
        }
    }

    /// Paths in a policy start from its folder.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        paths::folder_of(&self.path).join(path)
    }

    /// The files that an entry's path or pattern stands for, of which there has to be one.
    pub fn expand<T>(&self, entry: &Spanned<T>, pattern: &Path) -> Result<Vec<PathBuf>> {
        let literal = self.resolve(pattern);
        if literal.symlink_metadata().is_ok() {
            return Ok(vec![literal]);
        }
        let base = self.resolve(Path::new(if pattern.is_absolute() { "/" } else { "." }));
        let found = Source::Live.glob(base, &paths::text(pattern));
        if found.is_empty() {
            return Err(self.error(entry, format!("nothing is at {}", literal.display())));
        }
        let plain = |path: &PathBuf| path.strip_prefix(".").unwrap_or(path).components().collect();
        Ok(found.iter().map(plain).collect())
    }

    pub fn location<T>(&self, entry: &Spanned<T>) -> Location {
        Location { path: paths::text(&self.path), line: Some(self.line(entry)) }
    }

    pub fn error<T>(&self, entry: &Spanned<T>, reason: impl std::fmt::Display) -> Error {
        Error::invalid(&self.path, format!("line {}: {reason}", self.line(entry)))
    }

    fn line<T>(&self, entry: &Spanned<T>) -> usize {
        line_at(&self.text, entry.span().start)
    }
}
