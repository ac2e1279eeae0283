//! The judging. A check takes finished facts and gives findings, and reads no file.

pub mod binaries;
pub mod environment;
pub mod image;
pub mod machine;
pub mod missing_library;
mod unbound;
pub mod wheel;

use std::collections::BTreeMap;

/// Groups in the order of their keys, so that a report is the same on every run.
fn grouped<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> BTreeMap<K, Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    items.into_iter().for_each(|item| groups.entry(key(&item)).or_default().push(item));
    groups
}
