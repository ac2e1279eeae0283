//! Steps that change what the loader's variables list.

use std::path::Path;

use itertools::Itertools;

use crate::checks::{Step, Word};
use crate::native::loader::SearchLists;
use crate::source::paths::folder_of;

pub fn prepend_library_path(folder: &Path) -> Step {
    Step::PrependPath { name: "LD_LIBRARY_PATH".into(), folder: Word::new(folder) }
}

/// Drops the entries through which `library` was found, if they can be told.
pub fn drop_from_library_path(lists: &SearchLists, library: &Path) -> Option<Step> {
    let folder = lists.absolute(folder_of(library));
    let leads_there = |entry: &Path| {
        let entry = lists.absolute(entry);
        folder == entry || folder.starts_with(entry.join("glibc-hwcaps"))
    };
    without("LD_LIBRARY_PATH", lists.folders(), leads_there)
}

/// `None` if the variable lists none of them, as when `/etc/ld.so.preload` does.
pub fn stop_preloading(lists: &SearchLists, libraries: &[&Path]) -> Option<Step> {
    let names = |entry: &Path, library: &Path| {
        library.file_name() == Some(entry.as_os_str())
            || lists.absolute(library) == lists.absolute(entry)
    };
    without("LD_PRELOAD", lists.preloads(), |entry| {
        libraries.iter().any(|library| names(entry, library))
    })
}

fn without<'a>(
    name: &str,
    entries: impl Iterator<Item = &'a Path>,
    is_dropped: impl Fn(&Path) -> bool,
) -> Option<Step> {
    let (dropped, kept): (Vec<_>, Vec<_>) = entries.partition(|entry| is_dropped(entry));
    let value = kept.iter().map(|entry| entry.as_os_str()).collect_vec().join(":".as_ref());
    let value = (!value.is_empty()).then_some(Word(value));
    (!dropped.is_empty()).then(|| Step::SetVariable { name: name.into(), value })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lists(list: &str) -> SearchLists {
        SearchLists { library_path: list.into(), preload: list.into(), working_dir: "/app".into() }
    }

    fn value(step: Option<Step>) -> Option<String> {
        let Step::SetVariable { value, .. } = step? else { panic!("not a variable") };
        Some(value.map_or("unset".to_owned(), |word| word.0.display().to_string()))
    }

    #[test]
    fn only_the_folder_at_fault_is_dropped() {
        let rows = [
            ("/old/lib:.:lib::/keep", "/old/lib/a.so", Some(".:lib::/keep")),
            ("/old/lib:.:lib", "/app/lib/a.so", Some("/old/lib:.")),
            ("/old/lib/;/keep", "/old/lib/glibc-hwcaps/x86-64-v3/a.so", Some("/keep")),
            ("/old/x/../lib", "/old/lib/a.so", Some("unset")),
            ("$ORIGIN/lib", "/old/lib/a.so", None),
        ];
        for (list, library, expected) in rows {
            let step = drop_from_library_path(&lists(list), library.as_ref());
            assert_eq!(value(step).as_deref(), expected, "{list}");
        }
    }

    #[test]
    fn other_preloads_stay() {
        let rows = [
            ("libjemalloc.so /old/a.so", Some("libjemalloc.so")),
            ("a.so:/new/a.so", Some("/new/a.so")),
            ("libjemalloc.so", None),
        ];
        for (list, expected) in rows {
            let step = stop_preloading(&lists(list), &[Path::new("/old/a.so")]);
            assert_eq!(value(step).as_deref(), expected, "{list}");
        }
    }
}
