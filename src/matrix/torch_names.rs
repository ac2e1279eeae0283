//! The names that compiled code gives the module `torch` in some releases and not in others.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

const TABLE: &str = include_str!("../../matrix/torch-names.txt");

/// The minor versions of torch 2 that lack each name.
static LACKING: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| {
    TABLE
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|it| it.split_once(' '))
        .collect()
});

/// Returns whether a release is recorded to lack `torch.NAME`. Nothing is known of a nightly.
pub fn lacks(version: &str, name: &str) -> bool {
    let release = version.split('+').next().unwrap_or(version);
    let Some((minor, patch)) = release.strip_prefix("2.").and_then(|it| it.split_once('.')) else {
        return false;
    };
    patch.parse::<u32>().is_ok()
        && LACKING.get(name).is_some_and(|minors| minors.split(' ').any(|it| it == minor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_only_recorded_names_of_final_releases() {
        assert!(lacks("2.5.1", "int1") && lacks("2.5.0+cu124", "int1"));
        for (version, name) in [
            ("2.6.0", "int1"),
            ("2.5.1", "uint1"),
            ("2.5.1", "has_cuda"),
            ("2.5.0.dev1", "int1"),
            ("2.99.0", "int1"),
            ("2.5.1", "unheard_of"),
        ] {
            assert!(!lacks(version, name), "{version} {name}");
        }
    }
}
