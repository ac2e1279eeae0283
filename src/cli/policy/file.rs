//! Finds and reads a policy file, and resolves the paths in it.

use std::path::{Path, PathBuf};

use toml::Spanned;

use super::document::{self, Document};
use crate::error::{AtPath, Error, Result};
use crate::report::{Waiver, WaiverPattern};
use crate::source::{Location, Source, paths};
use crate::text::line_number;

pub const FILE_NAME: &str = "stackcheck.toml";
pub const PYPROJECT: &str = "pyproject.toml";
const MAX_FILE_SIZE: u64 = 1 << 20;

/// A policy with its text, so that a finding can point at a line of it.
#[derive(Debug)]
pub struct Policy {
    pub path: PathBuf,
    pub document: Document,
    text: String,
}

impl Policy {
    pub fn waivers(&self) -> Vec<Waiver> {
        let waivers = self.document.waivers.iter().map(|spanned| {
            let entry = spanned.get_ref();
            let names = |all: &[Spanned<String>]| all.iter().map(ToString::to_string).collect();
            Waiver {
                pattern: WaiverPattern::new(entry.code, entry.package.as_deref()),
                targets: entry.targets.as_deref().map(names),
                reason: entry.reason.trim().to_owned(),
                expires: entry.expires,
                location: Some(self.location(spanned)),
            }
        });
        waivers.collect()
    }

    /// Reads `path`, or else the nearest policy from the working folder up to its repository root.
    pub fn find(path: Option<&Path>) -> Result<Option<Self>> {
        if let Some(path) = path {
            return Self::read(path).map(Some);
        }
        let working_dir = std::env::current_dir().at("the working folder")?;
        // The path stays relative, so that a report points into any checkout of the repository.
        let mut folder = PathBuf::new();
        for absolute in working_dir.ancestors() {
            let (dedicated, pyproject) = (folder.join(FILE_NAME), folder.join(PYPROJECT));
            if dedicated.is_file() {
                return Self::read(&dedicated).map(Some);
            }
            if Source::Live.read_text(&pyproject).is_ok_and(|it| document::has_tool_table(&it)) {
                return Self::read(&pyproject).map(Some);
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
        if file.len() > MAX_FILE_SIZE {
            return Err(Error::invalid(path, "larger than a policy's limit of 1 MiB"));
        }
        let text = String::from_utf8(file.prefix(MAX_FILE_SIZE).at(path)?)
            .map_err(|_| Error::invalid(path, "not UTF-8 text, which TOML has to be"))?;
        Self::parse(path, &text)
    }

    /// Parses `text`. `path` is used only in messages, and to recognise a `pyproject.toml`.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        match Document::parse(text, path.ends_with(PYPROJECT)) {
            Ok(document) => Ok(Self { path: path.to_owned(), document, text: text.to_owned() }),
            Err(document::ParseError { offset: Some(offset), reason }) => {
                Err(Error::invalid(path, format!("line {}: {reason}", line_number(text, offset))))
            }
            Err(error) => Err(Error::invalid(path, error.reason)),
        }
    }

    /// Resolves `path` against the policy's folder.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        paths::parent(&self.path).join(path)
    }

    /// Returns the files that an entry's path or glob matches, and fails if there are none.
    pub fn glob<T>(&self, entry: &Spanned<T>, pattern: &Path) -> Result<Vec<PathBuf>> {
        let literal = self.resolve(pattern);
        if literal.symlink_metadata().is_ok() {
            return Ok(vec![literal]);
        }
        let base = self.resolve(Path::new(if pattern.is_absolute() { "/" } else { "." }));
        let found = Source::Live.glob(base, &paths::text(pattern));
        if found.is_empty() {
            return Err(self.error(entry, format!("nothing is at {}", literal.display())));
        }
        let clean = |path: &PathBuf| path.strip_prefix(".").unwrap_or(path).components().collect();
        Ok(found.iter().map(clean).collect())
    }

    pub fn location<T>(&self, entry: &Spanned<T>) -> Location {
        Location { path: paths::text(&self.path), line: Some(self.line(entry)) }
    }

    pub fn error<T>(&self, entry: &Spanned<T>, reason: impl std::fmt::Display) -> Error {
        Error::invalid(&self.path, format!("line {}: {reason}", self.line(entry)))
    }

    fn line<T>(&self, entry: &Spanned<T>) -> usize {
        line_number(&self.text, entry.span().start)
    }
}
