//! The NVIDIA libraries that `import torch` opens by path. The lists differ by release, so they are
//! read from the installed `torch/__init__.py`, which also covers nightlies.

use itertools::Itertools;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Preloads {
    /// Opened once `libtorch_global_deps.so` has loaded.
    pub after_success: Vec<Preload>,
    /// `after_success` runs only if a loaded file has this in its path.
    pub guard: String,
    /// Opened if `libtorch_global_deps.so` fails to load, before it is tried again.
    pub after_failure: Vec<Preload>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preload {
    /// The folder under `nvidia/`.
    pub folder: String,
    pub pattern: String,
    /// Whether the rest of the list is given up when this one is absent.
    pub required: bool,
}

impl Preloads {
    pub fn scan(source: &str) -> Self {
        let between = |text: &'_ str, start: &str, end: &str| -> String {
            let rest = text.split_once(start).map_or("", |(_, rest)| rest);
            let code = rest.split(end).next().unwrap_or(rest).lines();
            code.filter(|line| !line.trim_start().starts_with('#')).join("\n")
        };
        let loading = between(source, "def _preload_cuda_", "\nif (USE_RTLD_GLOBAL");
        let on_success = between(&loading, "/proc/self/maps", "except OSError");
        let after_failure = pairs(&loading.replace(&on_success, ""));

        let mut after_success = pairs(&on_success);
        if after_success.is_empty() && on_success.contains("_preload_cuda_deps(") {
            let required = !on_success.contains("required=False");
            let whole_list = after_failure.iter().cloned();
            after_success =
                whole_list.map(|it| Preload { required: required && it.required, ..it }).collect();
        }
        let guard = on_success.lines().find(|line| line.contains("not in _maps"));
        let guard =
            guard.and_then(|line| line.split(['"', '\'']).nth(1)).unwrap_or_default().to_owned();
        Self { after_success, guard, after_failure }
    }
}

/// Lines with two strings, a folder and a library's pattern.
fn pairs(code: &str) -> Vec<Preload> {
    let pair = |line: &str| {
        let (folder, pattern) = line.split(['"', '\'']).skip(1).step_by(2).collect_tuple()?;
        (pattern.starts_with("lib") && pattern.contains(".so")).then(|| Preload {
            folder: folder.to_owned(),
            pattern: pattern.to_owned(),
            required: !line.contains("required=False"),
        })
    };
    code.lines().filter_map(pair).collect()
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
    fn a_release_may_name_a_few() {
        let found = Preloads::scan(&source("_preload_cuda_deps('z', 'libz.so.*')"));
        assert_eq!(patterns(&found.after_success), [("libz.so.*", true)]);
        assert_eq!(patterns(&found.after_failure), [("liba.so.*", true), ("libb.so.*", false)]);
        assert_eq!(found.guard, "libcudart.so");
    }

    #[test]
    fn a_release_may_load_the_whole_list() {
        let found = Preloads::scan(&source("_preload_cuda_deps(required=False)"));
        assert_eq!(patterns(&found.after_success), [("liba.so.*", false), ("libb.so.*", false)]);
    }
}
