//! An edit, backwards, as replacements of short texts.
//!
//! They still apply after other parts of the file have changed. Unlike a copy of the file, they do
//! not hold the credentials that its other lines may have.

use std::sync::LazyLock;

use regex::Regex;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use crate::safe_url::redact;
use crate::source::Edit;

/// The query by which uv names a part of a Git repository. It is the only one that cannot be a token.
static GIT_QUERY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\?(?:(?:rev|tag|branch|subdirectory|lfs)=[^&#"\s]*&?)+(?<end>[#"])"#)
        .expect("the pattern is valid")
});

/// Replaces the one occurrence of `edited` with `original`.
#[derive(Debug, PartialEq, Eq)]
pub struct Replacement {
    pub edited: Vec<u8>,
    pub original: Vec<u8>,
}

/// To be made in order.
pub fn replacements(edit: &Edit) -> Vec<Replacement> {
    let (original, mut current) = (words(&edit.before), words(&edit.after));
    let mut replacements = Vec::new();
    // From the end, so that the positions of the earlier changes stay right.
    for change in capture_diff_slices(Algorithm::Myers, &original, &current).iter().rev() {
        let (tag, old, new) = change.as_tag_tuple();
        if tag == DiffTag::Equal {
            continue;
        }
        let (text, mut around) = (current.concat(), new.clone());
        let is_unique = |part: &[u8]| {
            let mut starts = (0..text.len()).filter(|start| text[*start..].starts_with(part));
            !part.trim_ascii().is_empty() && starts.nth(1).is_none()
        };
        while !is_unique(&current[around.clone()].concat()) && around.len() < current.len() {
            let before = around.start.checked_sub(1).map(|at| current[at]);
            match (before, current.get(around.end)) {
                (Some(word), Some(_)) if has_secret(word) => around.end += 1,
                (Some(_), _) => around.start -= 1,
                (None, _) => around.end += 1,
            }
        }
        let edited = current[around.clone()].concat();
        let restored = around.start..around.end - new.len() + old.len();
        current.splice(new, original[old].iter().copied());
        replacements.push(Replacement { edited, original: current[restored].concat() });
    }
    replacements
}

/// Each with the character that ends it.
fn words(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| byte.is_ascii_whitespace() || b",[".contains(byte)).collect()
}

pub fn has_secret(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let text = GIT_QUERY.replace_all(&text, "$end");
    redact(&text) != text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_revision_is_no_secret() {
        let source = |url: &str| has_secret(format!(r#"{{ git = "https://{url}" }}"#).as_bytes());
        assert!(!source("host/a?subdirectory=b&tag=v1#0f3") && !source("host/a?rev=0f3"));
        assert!(source("host/a?tag=v1&token=hush#0f3") && source("hush@host/a?tag=v1#0f3"));
    }

    #[test]
    fn they_restore_any_edit_and_keep_clear_of_secrets() {
        let lines = ["a==1\n", "a==2\n", "b\n", "# a==1\n", "\n", "c, d", "\r\n"];
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..500 {
            let mut text = || {
                let body: String =
                    (0..random.usize(..6)).map(|_| lines[random.usize(..lines.len())]).collect();
                format!("-i https://me:hush@host/\nfirst\n{body}").into_bytes()
            };
            let edit = Edit { path: "r.txt".into(), before: text(), after: text() };
            let mut text = edit.after.clone();
            for Replacement { edited, original } in replacements(&edit) {
                assert!(!has_secret(&edited) && !has_secret(&original), "{edit:?}");
                let start = memchr::memmem::find(&text, &edited).unwrap();
                assert_eq!(memchr::memmem::rfind(&text, &edited), Some(start), "{edit:?}");
                text.splice(start..start + edited.len(), original);
            }
            assert_eq!(text, edit.before, "{edit:?}");
        }
    }
}
