//! Migrates the summaries of format 1, which stored a module's imports in place of its code.
//!
//! Each module becomes an outline: code that makes the same imports and mentions the same shared
//! objects, and that may have any name. That gives the same native verdicts.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;

use crate::native::facts::ObjectFacts;
use crate::python::inspect::{FileContents, FileFacts, ModuleFacts, Summary};
use crate::python::torch::TorchBuild;
use crate::version::Version;

#[derive(Deserialize)]
struct OldSummary {
    name: String,
    version: String,
    requires: Vec<String>,
    dist_info: String,
    /// Each file's size and contents.
    files: BTreeMap<PathBuf, (u64, OldContents)>,
}

#[derive(Deserialize)]
enum OldContents {
    Object(Box<ObjectFacts>),
    /// An encoded [`OldModule`].
    Module(#[serde(with = "serde_bytes")] Vec<u8>),
    PathHook(String),
    Compiler(Option<Version>),
    Header,
}

#[derive(Deserialize)]
struct OldModule {
    /// The imports that always run. `from a import b` gave both `a` and `a.b`.
    imports: Vec<String>,
    /// Every import, and whether it is inside a function.
    possible_imports: Vec<(String, bool)>,
    pathfinder_loads: Vec<String>,
    /// The names of the distribution's shared objects that occur in the source.
    mentions: BTreeSet<String>,
    /// Those of them that occur in a statement that always runs.
    always_names: BTreeSet<String>,
    torch_build: Option<Box<TorchBuild>>,
    torch_preloads: Option<Box<Preloads>>,
}

/// The libraries that one `torch/__init__.py` opens by path.
#[derive(Deserialize)]
struct Preloads {
    /// Those that are opened once `libtorch_global_deps.so` has loaded.
    after_success: Vec<Preload>,
    /// `after_success` is used only if the path of a loaded file contains this text.
    guard: String,
    /// Those that are opened before a retry, if the error names one of them.
    after_failure: Vec<Preload>,
}

/// A wheel's folder, a pattern for a file's name, and whether its absence ends the list.
type Preload = (String, String, bool);

/// Python code that does what a [`Preloads`] meant, once its fields are variables.
const PRELOADING: &str = r#"
import ctypes, glob, os, sys
def _preload(libraries):
    for folder, pattern, is_required in libraries:
        folders = ["nvidia/" + folder, "nvidia/cu[0-9][0-9]", folder]
        patterns = [os.path.join(root, it, "lib", pattern) for root in sys.path for it in folders]
        paths = [path for it in patterns for path in glob.glob(it)]
        if paths:
            ctypes.CDLL(paths[0])
        elif is_required:
            raise ValueError(pattern)
_global_deps = os.path.join(os.path.dirname(__file__), "lib", "libtorch_global_deps.so")
if os.path.exists(_global_deps):
    try:
        ctypes.CDLL(_global_deps, mode=ctypes.RTLD_GLOBAL)
    except OSError as _error:
        if not [it for it in _after_failure if it[1].split(".")[0] in _error.args[0]]:
            raise
        _preload(_after_failure)
        ctypes.CDLL(_global_deps, mode=ctypes.RTLD_GLOBAL)
    else:
        try:
            if _guard in open("/proc/self/maps").read():
                _preload(_after_success)
        except Exception:
            pass
"#;

pub(super) fn migrate(bytes: &[u8]) -> io::Result<Summary> {
    let OldSummary { name, version, requires, dist_info, files } =
        postcard::from_bytes(bytes).map_err(io::Error::other)?;
    let is_outline = files.values().any(|it| matches!(it, (1.., OldContents::Module(_))));
    let migrate_file = |(path, (size, contents))| {
        let contents = match contents {
            OldContents::Object(facts) => FileContents::Object(facts),
            OldContents::Module(bytes) => FileContents::Module(migrate_module(size, &bytes)?),
            OldContents::PathHook(text) => FileContents::PathHook(text),
            OldContents::Compiler(version) => FileContents::Compiler(version),
            OldContents::Header => FileContents::Header,
        };
        io::Result::Ok((path, Arc::new(FileFacts { size, contents })))
    };
    let files = files.into_iter().map(migrate_file).try_collect()?;
    let console_scripts = Vec::new();
    Ok(Summary { name, version, requires, dist_info, files, console_scripts, is_outline })
}

fn migrate_module(size: u64, bytes: &[u8]) -> io::Result<ModuleFacts> {
    let old: OldModule = postcard::from_bytes(bytes).map_err(io::Error::other)?;
    let source = if size == 0 { String::new() } else { old.outline() };
    let ModuleFacts { code, .. } = ModuleFacts::read(Path::new(""), source.into())?;
    Ok(ModuleFacts { code, torch_build: old.torch_build })
}

impl OldModule {
    fn outline(&self) -> String {
        let mut lines = Vec::from_iter(self.torch_preloads.as_deref().map(Preloads::code));
        lines.push("globals().update(_outline)".to_owned());
        lines.extend(self.imports.iter().filter_map(|name| import_statement(name)));
        let loads = self.pathfinder_loads.iter().map(literal);
        lines.extend(loads.map(|name| format!("load_nvidia_dynamic_lib({name})")));
        lines.push(format!("_ = [{}]", self.always_names.iter().map(literal).join(", ")));
        lines.push(format!("if _outline: _ = [{}]", self.mentions.iter().map(literal).join(", ")));
        let others = self.possible_imports.iter().filter(|(name, _)| !self.imports.contains(name));
        for (name, is_deferred) in others {
            // The evaluator never enters either block, and both count as possible imports.
            let block = if *is_deferred { "def _():" } else { "if 0:" };
            lines.extend(import_statement(name).map(|statement| format!("{block} {statement}")));
        }
        lines.join("\n")
    }
}

impl Preloads {
    fn code(&self) -> String {
        let item = |(folder, pattern, is_required): &Preload| {
            format!("({}, {}, {})", literal(folder), literal(pattern), u8::from(*is_required))
        };
        let [success, failure] =
            [&self.after_success, &self.after_failure].map(|it| it.iter().map(item).join(", "));
        let guard = literal(&self.guard);
        format!(
            "_after_success, _guard, _after_failure = [{success}], {guard}, [{failure}]{PRELOADING}"
        )
    }
}

fn literal(text: impl AsRef<str>) -> String {
    serde_json::Value::from(text.as_ref()).to_string()
}

/// Returns a statement that imports `name` if that is a module, and else reads it from its parent.
fn import_statement(name: &str) -> Option<String> {
    let is_identifier = ruff_python_stdlib::identifiers::is_identifier;
    name.trim_start_matches('.').split('.').all(is_identifier).then(|| {
        match name.rsplit_once('.') {
            Some((dots, last)) if dots.bytes().all(|it| it == b'.') => {
                format!("from {dots}. import {last} as _")
            }
            Some((parent, last)) => format!("from {parent} import {last} as _"),
            None => format!("import {name} as _"),
        }
    })
}
