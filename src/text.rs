//! Formats counts and lists in English, and escapes untrusted text for terminals and shells.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;

use itertools::Itertools;

/// Formats a count with its noun: `1 file`, `33,919 files`, `2 libraries`.
pub fn count(number: usize, noun: &str) -> String {
    let digits = number.to_string();
    let grouped = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",");
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{grouped} {stem}ies"),
        _ => format!("{grouped} {noun}s"),
    }
}

/// Lists all the items: `a`, `a and b`, `a, b and c`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    join(items, usize::MAX, "and")
}

/// Lists the first `shown` items and counts the rest, if there are several: `a, b and 3 more`.
pub fn list_first(items: impl IntoIterator<Item = impl Display>, shown: usize) -> String {
    join(items, shown, "and")
}

/// Lists alternatives in the same way: `a, b or 3 more`.
pub fn list_or(items: impl IntoIterator<Item = impl Display>, shown: usize) -> String {
    join(items, shown, "or")
}

fn join(items: impl IntoIterator<Item = impl Display>, shown: usize, conjunction: &str) -> String {
    let mut items = items.into_iter().map(|item| item.to_string()).collect_vec();
    if items.len().saturating_sub(shown) > 1 {
        let rest = items.split_off(shown).len();
        items.push(format!("{rest} more"));
    }
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} {conjunction} {last}", items.join(", ")) }
}

/// Returns the form of a word that agrees with `number`, such as `is` or `are`.
pub fn inflect(number: usize, singular: &'static str, plural: &'static str) -> &'static str {
    if number == 1 { singular } else { plural }
}

/// Joins the first two non-empty lines of `text` into one line.
pub fn first_lines(text: &str) -> String {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).take(2).join(" ")
}

/// Returns the 1-based number of the line that holds the byte at `offset`.
pub fn line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// Returns whether a terminal or a viewer would act on this character instead of showing it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes the unprintable characters in `text`, including newlines.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unprintable) {
        return text.into();
    }
    let show = |c: char| if is_unprintable(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(show).collect::<String>().into()
}

/// Quotes `word` as one shell word with exactly these bytes, escaping unprintable characters.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "+,-./:=@_".contains(c);
    match word.to_str() {
        Some(text) if !text.is_empty() && text.chars().all(is_plain) => text.to_owned(),
        Some(text) if !text.chars().any(is_unprintable) => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        // dash, which runs a Dockerfile's lines, has no `$'`, and would end the word at a `\'`.
        _ => format!("$'{}'", word.as_bytes().escape_ascii().to_string().replace(r"\'", r"\x27")),
    }
}

pub fn quote_all(words: &[impl AsRef<OsStr>]) -> String {
    words.iter().map(quote).join(" ")
}

/// Returns the args that pass `flag` once for each value: `-r a -r b`.
pub fn repeat_flag(
    flag: &str,
    values: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Vec<OsString> {
    values.into_iter().flat_map(|value| [flag.into(), value.as_ref().to_owned()]).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn formats_counts_and_lists() {
        assert_eq!(count(1, "library"), "1 library");
        assert_eq!(count(1_033_919, "library"), "1,033,919 libraries");
        assert_eq!(count(0, "key"), "0 keys");
        assert_eq!(list_first(["a", "b", "c"], 2), "a, b and c");
        assert_eq!(list_first(["a", "b", "c", "d"], 2), "a, b and 2 more");
    }

    #[test]
    fn quoted_words_round_trip_through_bash() {
        let words: [&[u8]; 9] = [
            b"\x01'\\'\\",
            b"torch==2.9.1",
            b"",
            b"a b",
            b"it's",
            b"$(id) `id` \"x\" \\",
            b"a\nb\x1b[2J",
            b"caf\xe9",
            b"~*;&",
        ];
        for word in words {
            let script = format!("printf %s {}", quote(OsStr::from_bytes(word)));
            assert!(!script.chars().any(is_unprintable), "{script}");
            assert_eq!(Command::new("bash").args(["-c", &script]).output().unwrap().stdout, word);
        }
    }

    #[test]
    fn quoted_word_stays_one_word_in_posix_shell() {
        let script = format!("set -- {}\necho $#", quote("a\x01'; echo ran #"));
        assert_eq!(Command::new("sh").args(["-c", &script]).output().unwrap().stdout, b"1\n");
    }

    #[test]
    fn escapes_control_characters() {
        assert_eq!(printable("a\n\x1b[2J\u{202e}é"), r"a\n\u{1b}[2J\u{202e}é");
    }
}
