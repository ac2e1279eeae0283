//! Small pieces of English, and keeping inspected text inert.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;

use itertools::Itertools;

/// `1 file`, `33,919 files`, `2 libraries`.
pub fn count(number: usize, noun: &str) -> String {
    let digits = number.to_string();
    let grouped = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",");
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{grouped} {stem}ies"),
        _ => format!("{grouped} {noun}s"),
    }
}

/// `a`, `a and b`, `a, b and c`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    join(items, usize::MAX, "and")
}

/// Names the first few items and counts the rest: `a, b and 3 more`.
pub fn some(items: impl IntoIterator<Item = impl Display>, shown: usize) -> String {
    join(items, shown, "and")
}

/// `a, b or 3 more`.
pub fn either(items: impl IntoIterator<Item = impl Display>, shown: usize) -> String {
    join(items, shown, "or")
}

fn join(items: impl IntoIterator<Item = impl Display>, shown: usize, conjunction: &str) -> String {
    let mut items = items.into_iter().map(|item| item.to_string()).collect_vec();
    if items.len().saturating_sub(shown) > 1 {
        let rest = items.split_off(shown).len();
        items.push(format!("{rest} more"));
    }
    match &items[..] {
        [rest @ .., last] if !rest.is_empty() => {
            format!("{} {conjunction} {last}", rest.join(", "))
        }
        _ => items.concat(),
    }
}

/// The form of a verb that goes with this many subjects.
pub fn agree(subjects: usize, one: &'static str, several: &'static str) -> &'static str {
    if subjects == 1 { one } else { several }
}

/// The start of an error's text, on one line.
pub fn headline(text: &str) -> String {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).take(2).join(" ")
}

/// The number of the line that holds the byte at `offset`, from 1.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// Whether a terminal or a viewer would act on this character instead of showing it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line that shows every character of `text`, escaping those that would act.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unprintable) {
        return text.into();
    }
    let show = |c: char| if is_unprintable(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(show).collect::<String>().into()
}

/// One shell word that stands for exactly these bytes, with nothing in it that a terminal acts on.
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

/// An option, once for each of its values.
pub fn flagged(flag: &str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<OsString> {
    values.into_iter().flat_map(|value| [flag.into(), value.as_ref().to_owned()]).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn counts_and_lists_read_as_english() {
        assert_eq!(count(1, "library"), "1 library");
        assert_eq!(count(1_033_919, "library"), "1,033,919 libraries");
        assert_eq!(count(0, "key"), "0 keys");
        assert_eq!(some(["a", "b", "c"], 2), "a, b and c");
        assert_eq!(some(["a", "b", "c", "d"], 2), "a, b and 2 more");
    }

    #[test]
    fn a_real_shell_reads_back_every_word() {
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
    fn a_word_stays_one_word_in_a_plain_posix_shell() {
        let script = format!("set -- {}\necho $#", quote("a\x01'; echo ran #"));
        assert_eq!(Command::new("sh").args(["-c", &script]).output().unwrap().stdout, b"1\n");
    }

    #[test]
    fn control_characters_are_shown() {
        assert_eq!(printable("a\n\x1b[2J\u{202e}é"), r"a\n\u{1b}[2J\u{202e}é");
    }
}
