//! Reverses an edit as a list of short text replacements.
//!
//! The replacements still apply after other parts of the file have changed. Unlike a copy of the
//! file, they do not contain the credentials that its other lines may have.

use regex::regex;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use crate::safe_url::redact;
use crate::source::FileRewrite;

/// Replaces the one occurrence of `edited` with `original`.
#[derive(Debug, PartialEq, Eq)]
pub struct Replacement {
    pub edited: Vec<u8>,
    pub original: Vec<u8>,
}

/// Returns the replacements that undo `edit`, in the order in which to make them.
pub fn replacements(edit: &FileRewrite) -> Vec<Replacement> {
    let (original, mut current) = (split_words(&edit.before), split_words(&edit.after));
    let mut replacements = Vec::new();
    // Work backwards, so that the positions of the earlier changes stay valid.
    for change in capture_diff_slices(Algorithm::Myers, &original, &current).iter().rev() {
        let (tag, old, new) = change.as_tag_tuple();
        if tag == DiffTag::Equal {
            continue;
        }
        let (text, mut context) = (current.concat(), new.clone());
        let is_unique = |part: &[u8]| {
            let mut starts = (0..text.len()).filter(|start| text[*start..].starts_with(part));
            !part.trim_ascii().is_empty() && starts.nth(1).is_none()
        };
        while !is_unique(&current[context.clone()].concat()) && context.len() < current.len() {
            let before = context.start.checked_sub(1).map(|at| current[at]);
            match (before, current.get(context.end)) {
                (Some(word), Some(_)) if has_credentials(word) => context.end += 1,
                (Some(_), _) => context.start -= 1,
                (None, _) => context.end += 1,
            }
        }
        let edited = current[context.clone()].concat();
        let restored = context.start..context.end - new.len() + old.len();
        current.splice(new, original[old].iter().copied());
        replacements.push(Replacement { edited, original: current[restored].concat() });
    }
    replacements
}

/// Splits `text` into words, each of which includes its trailing delimiter.
fn split_words(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| byte.is_ascii_whitespace() || b",[".contains(byte)).collect()
}

pub fn has_credentials(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    // The query with which uv selects a Git revision is the only kind that cannot be a token.
    let git_query =
        regex!(r#"\?(?:(?:rev|tag|branch|subdirectory|lfs)=[^&#"[:space:]]*&?)+(?<end>[#"])"#);
    let text = git_query.replace_all(&text, "$end");
    redact(&text) != text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distinguishes_git_revisions_from_credentials() {
        let source =
            |url: &str| has_credentials(format!(r#"{{ git = "https://{url}" }}"#).as_bytes());
        assert!(!source("host/a?subdirectory=b&tag=v1#0f3") && !source("host/a?rev=0f3"));
        assert!(source("host/a?tag=v1&token=hush#0f3") && source("hush@host/a?tag=v1#0f3"));
    }

    #[test]
    fn reverses_random_edits_without_copying_credentials() {
        let lines = ["a==1\n", "a==2\n", "b\n", "# a==1\n", "\n", "c, d", "\r\n"];
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..500 {
            let mut text = || {
                let body: String =
                    (0..random.usize(..6)).map(|_| lines[random.usize(..lines.len())]).collect();
                format!("-i https://me:hush@host/\nfirst\n{body}").into_bytes()
            };
            let edit = FileRewrite { path: "r.txt".into(), before: text(), after: text() };
            let mut text = edit.after.clone();
            for Replacement { edited, original } in replacements(&edit) {
                assert!(!has_credentials(&edited) && !has_credentials(&original), "{edit:?}");
                let start = memchr::memmem::find(&text, &edited).unwrap();
                assert_eq!(memchr::memmem::rfind(&text, &edited), Some(start), "{edit:?}");
                text.splice(start..start + edited.len(), original);
            }
            assert_eq!(text, edit.before, "{edit:?}");
        }
    }
}
