//! The NVIDIA libraries that `import torch` opens by path. The lists differ by release, so they are
//! read from the installed `torch/__init__.py`, which also covers nightlies.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The preload lists in one `torch/__init__.py`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preloads {
    /// The libraries that are opened once `libtorch_global_deps.so` has loaded.
    pub after_success: Vec<Preload>,
    /// `after_success` is used only if the path of a loaded file contains this text.
    pub guard: String,
    /// The libraries that are opened before a retry, if `libtorch_global_deps.so` fails with an
    /// error that names one of them.
    pub after_failure: Vec<Preload>,
}

/// A library that torch looks for in NVIDIA's wheels.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preload {
    /// The wheel's folder, which torch looks for under `nvidia/` first.
    pub folder: String,
    pub pattern: String,
    /// Whether torch abandons the rest of the list when this library is missing.
    pub required: bool,
}

impl Preloads {
    /// Extracts the lists. Returns `None` if the code looks for NVIDIA's wheels in an unknown way.
    pub fn scan(source: &str) -> Option<Self> {
        let between = |text: &'_ str, start: &str, end: &str| -> String {
            let rest = text.split_once(start).map_or("", |(_, rest)| rest);
            let code = rest.split(end).next().unwrap_or(rest).lines();
            code.filter(|line| !line.trim_start().starts_with('#')).join("\n")
        };
        let loading = between(source, "def _preload_cuda_", "\nif (USE_RTLD_GLOBAL");
        let on_success = between(&loading, "/proc/self/maps", "except OSError");
        let after_failure = parse_preloads(&loading.replace(&on_success, ""));

        let mut after_success = parse_preloads(&on_success);
        if after_success.is_empty() && on_success.contains("_preload_cuda_deps(") {
            let required = !on_success.contains("required=False");
            after_success = after_failure.clone();
            after_success.iter_mut().for_each(|preload| preload.required &= required);
        }
        let guard = on_success.lines().find(|line| line.contains("not in _maps"));
        let guard =
            guard.and_then(|line| line.split(['"', '\'']).nth(1)).unwrap_or_default().to_owned();
        let is_recognised = match (after_success.is_empty(), after_failure.is_empty()) {
            (false, _) => true,
            (true, false) => !on_success.contains("_preload"),
            (true, true) => !source.contains("nvidia") && !source.contains("_preload"),
        };
        is_recognised.then_some(Self { after_success, guard, after_failure })
    }
}

/// Parses each line that has two string literals: a folder and a library's file name pattern.
fn parse_preloads(code: &str) -> Vec<Preload> {
    let parse_line = |line: &str| {
        let (folder, pattern) = line.split(['"', '\'']).skip(1).step_by(2).collect_tuple()?;
        (pattern.starts_with("lib") && pattern.contains(".so")).then(|| Preload {
            folder: folder.to_owned(),
            pattern: pattern.to_owned(),
            required: !line.contains("required=False"),
        })
    };
    code.lines().filter_map(parse_line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(list: &[Preload]) -> Vec<(&str, bool)> {
        list.iter().map(|preload| (preload.pattern.as_str(), preload.required)).collect()
    }

    fn source(on_success: &str) -> String {
        format!(
            "def _preload_cuda_lib():\n  x = {{\n  'a': 'liba.so.*',\n  # 'c': 'libc.so.*'\n  }}\n  \
             f('b', 'libb.so.*', required=False)\n  open('/proc/self/maps')\n  \
             if 'libcudart.so' not in _maps: return\n  {on_success}\n  except OSError:\n"
        )
    }

    #[test]
    fn parses_explicit_preloads() {
        let found = Preloads::scan(&source("_preload_cuda_deps('z', 'libz.so.*')")).unwrap();
        assert_eq!(patterns(&found.after_success), [("libz.so.*", true)]);
        assert_eq!(patterns(&found.after_failure), [("liba.so.*", true), ("libb.so.*", false)]);
        assert_eq!(found.guard, "libcudart.so");
    }

    #[test]
    fn rejects_unrecognised_preloading() {
        assert_eq!(Preloads::scan("from torch._C import *"), Some(Preloads::default()));
        assert_eq!(Preloads::scan("for lib in find('nvidia'): CDLL(lib)"), None);
        assert_eq!(Preloads::scan(&source("_preload_by_other_means()")), None);
    }

    #[test]
    fn parses_preloading_of_whole_list() {
        let found = Preloads::scan(&source("_preload_cuda_deps(required=False)")).unwrap();
        assert_eq!(patterns(&found.after_success), [("liba.so.*", false), ("libb.so.*", false)]);
    }
}
