//! Operations on paths that touch no file.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

pub fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// As [`folder_of`], but `.` for a bare name, so that the folder can be opened.
pub fn folder_or_dot(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref())
}

/// `./uv.lock` gives `uv.lock`.
pub fn without_leading_dot(path: &Path) -> PathBuf {
    path.strip_prefix(".").unwrap_or(path).to_owned()
}

pub fn text(path: &Path) -> String {
    path.display().to_string()
}

/// Removes `.` and `..` as if no folder were a link.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidied = PathBuf::new();
    for step in path.components() {
        match step {
            Component::ParentDir => _ = tidied.pop(),
            Component::CurDir => {}
            step => tidied.push(step),
        }
    }
    tidied
}

/// Whether a name ends in `.so`, or in `.so` and version numbers.
pub fn is_shared_object(name: &[u8]) -> bool {
    let version = name.iter().rev().take_while(|b| b.is_ascii_digit() || **b == b'.').count();
    let (stem, version) = name.split_at(name.len() - version);
    stem.ends_with(b".so") && version.first().is_none_or(|first| *first == b'.')
}

/// `libcudart.so.12` and `libcudart.so` both give `libcudart`.
pub fn library_stem(name: &str) -> &str {
    let dots = name.match_indices('.');
    dots.map(|(at, _)| name.split_at(at))
        .find(|(_, rest)| rest.starts_with(".so"))
        .map_or(name, |(stem, _)| stem)
}

/// `libcudart.so.12.8.90` gives `12.8.90`.
pub fn library_version(name: &str) -> Option<&str> {
    name.split_once(".so.").map(|(_, version)| version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_objects_are_known_by_name() {
        for name in ["a.so", "libc.so.6", "_C.cpython-311-x86_64-linux-gnu.so", "libx.so.1.2.3"] {
            assert!(is_shared_object(name.as_bytes()), "{name}");
        }
        for name in ["a.sol", "libx.so.debug", "a.so.py", "so", "a.so1", "1.2"] {
            assert!(!is_shared_object(name.as_bytes()), "{name}");
        }
    }
}
