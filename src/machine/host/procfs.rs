//! The format of the files under `/proc`.

use std::collections::BTreeMap;

/// The trimmed halves of each `Name: value` line.
pub(super) fn fields(text: &str) -> BTreeMap<&str, &str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.map(|(name, value)| (name.trim(), value.trim())).collect()
}
