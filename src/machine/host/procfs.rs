//! Parses the `Name: value` files under `/proc`.

use std::collections::BTreeMap;

/// Returns the trimmed name and value of each line.
pub(super) fn fields(text: &str) -> BTreeMap<&str, &str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.map(|(name, value)| (name.trim(), value.trim())).collect()
}
