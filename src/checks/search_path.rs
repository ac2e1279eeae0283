//! Builds the fixes that edit `LD_LIBRARY_PATH`, `LD_PRELOAD` or the loader's cache.

use std::ffi::OsStr;
use std::path::Path;

use itertools::Itertools;

use crate::checks::{Fix, Step, Word};
use crate::native::loader::LoaderVariables;
use crate::source::paths::parent;

pub fn prepend_library_path(folder: &Path) -> Step {
    Step::PrependPath { name: "LD_LIBRARY_PATH".into(), folder: Word::new(folder) }
}

/// Returns a step that removes the entries that lead to `library`, if any can be identified.
pub fn drop_from_library_path(vars: &LoaderVariables, library: &Path) -> Option<Step> {
    let folder = vars.absolute(parent(library));
    let contains_library = |entry: &Path| {
        let entry = vars.absolute(entry);
        folder == entry || folder.starts_with(entry.join("glibc-hwcaps"))
    };
    drop_entries("LD_LIBRARY_PATH", vars.folders(), contains_library)
}

/// Returns a step that removes `libraries` from `LD_PRELOAD`, or `None` if it lists none of them,
/// as when they come from `/etc/ld.so.preload`.
pub fn stop_preloading(vars: &LoaderVariables, libraries: &[&Path]) -> Option<Step> {
    let refers_to = |entry: &Path, library: &Path| {
        library.file_name() == Some(entry.as_os_str())
            || vars.absolute(library) == vars.absolute(entry)
    };
    let is_dropped = |entry: &Path| libraries.iter().any(|library| refers_to(entry, library));
    drop_entries("LD_PRELOAD", vars.preloads(), is_dropped)
}

fn drop_entries<'a>(
    name: &str,
    entries: impl Iterator<Item = &'a Path>,
    is_dropped: impl Fn(&Path) -> bool,
) -> Option<Step> {
    let (dropped, kept): (Vec<_>, Vec<_>) = entries.partition(|entry| is_dropped(entry));
    let value = kept.iter().map(|entry| entry.as_os_str()).collect_vec().join(":".as_ref());
    let value = (!value.is_empty()).then_some(Word(value));
    (!dropped.is_empty()).then(|| Step::SetVariable { name: name.into(), value })
}

/// Returns the fixes that put a folder on the loader's search path, best first. If `is_private`,
/// the folder belongs to one environment, and must not be added for the whole system.
pub fn add_folder_fixes(folder: &Path, is_private: bool) -> Vec<Fix> {
    let summary = "add the folder to LD_LIBRARY_PATH wherever the program is started";
    let variable_fix = Fix::new(summary, [prepend_library_path(folder)]);
    if is_private {
        return vec![variable_fix];
    }
    let toolkit = folder.iter().filter_map(OsStr::to_str).find(|part| part.starts_with("cuda"));
    let file = format!("/etc/ld.so.conf.d/{}.conf", toolkit.unwrap_or("local-libraries"));
    let steps = [Step::append_line(file, folder), Step::run_as_root(["ldconfig"])];
    vec![Fix::new("add the folder to the loader's cache", steps), variable_fix]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vars(list: &str) -> LoaderVariables {
        let working_dir = "/app".into();
        LoaderVariables { library_path: list.into(), preload: list.into(), working_dir }
    }

    fn value(step: Option<Step>) -> Option<String> {
        let Step::SetVariable { value, .. } = step? else { panic!("not a variable") };
        Some(value.map_or("unset".to_owned(), |word| word.0.display().to_string()))
    }

    #[test]
    fn drops_only_entries_that_lead_to_library() {
        let rows = [
            ("/old/lib:.:lib::/keep", "/old/lib/a.so", Some(".:lib::/keep")),
            ("/old/lib:.:lib", "/app/lib/a.so", Some("/old/lib:.")),
            ("/old/lib/;/keep", "/old/lib/glibc-hwcaps/x86-64-v3/a.so", Some("/keep")),
            ("/old/x/../lib", "/old/lib/a.so", Some("unset")),
            ("$ORIGIN/lib", "/old/lib/a.so", None),
        ];
        for (list, library, expected) in rows {
            let step = drop_from_library_path(&vars(list), library.as_ref());
            assert_eq!(value(step).as_deref(), expected, "{list}");
        }
    }

    #[test]
    fn keeps_other_preloads() {
        let rows = [
            ("libjemalloc.so /old/a.so", Some("libjemalloc.so")),
            ("a.so:/new/a.so", Some("/new/a.so")),
            ("libjemalloc.so", None),
        ];
        for (list, expected) in rows {
            let step = stop_preloading(&vars(list), &[Path::new("/old/a.so")]);
            assert_eq!(value(step).as_deref(), expected, "{list}");
        }
    }
}
