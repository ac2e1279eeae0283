//! The files that a program runs code from.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::matrix::libraries;
use crate::native::ObjectReader;
use crate::native::loader::{Library, Loader, Process};
use crate::source::paths::{self, folder_of};

/// They hold the files of many programs.
const SHARED_PREFIXES: [&str; 3] = ["/", "/usr", "/usr/local"];

/// A file that a program runs code from.
#[derive(Debug)]
pub struct Part {
    pub path: PathBuf,
    /// For a plug-in, the folder that is the program's alone. The program is taken to find the
    /// libraries in there, as one that starts itself again with `LD_LIBRARY_PATH` does.
    pub private_folder: Option<PathBuf>,
}

/// The program, what it links to beyond the C and C++ runtimes and the driver, and its plug-ins.
pub fn parts(reader: &dyn ObjectReader, executable: &Path, prefix: &Path) -> Vec<Part> {
    let loader = Loader::new(reader, Some(executable));
    let (process, _) = Process::start(&loader, Some(executable));
    let is_of_system =
        |name: &str| libraries::is_runtime_library(name) || libraries::is_driver_library(name);
    let linked = process.libraries().filter(|it| it.is_program() || !is_of_system(&it.name()));
    let linked = linked
        .map(|library| Part { path: reader.system().tidy(&library.path), private_folder: None });
    linked.chain(plug_ins(&process, executable, prefix)).collect()
}

/// The shared objects that it opens by itself, which no `DT_NEEDED` names.
fn plug_ins(process: &Process, executable: &Path, prefix: &Path) -> Vec<Part> {
    let (system, source) = (process.loader.system, &process.loader.system.source);
    let opens_files = |library: &&Library| {
        let name = library.name();
        let is_foreign = libraries::is_runtime_library(&name)
            || libraries::cuda_library(&name).is_some()
            || libraries::is_driver_library(&name);
        !is_foreign
            && process
                .loader
                .tables(library)
                .symbols
                .imports()
                .any(|import| import.name == b"dlopen")
    };
    let openers = process.libraries().map(|it| &**it).filter(opens_files).collect_vec();
    if openers.is_empty() {
        return Vec::new();
    }
    let name = glob::Pattern::escape(&paths::file_name(executable));

    let is_own_prefix = !SHARED_PREFIXES.iter().any(|it| prefix == *it)
        && !source.exists(prefix.join("conda-meta"));
    let of_prefix = ["plugins", "backends", "lib*/plugins"].into_iter().filter(|_| is_own_prefix);
    let patterns = of_prefix.map(str::to_owned).chain([format!("lib*/{name}")]);
    let private = patterns.flat_map(|pattern| source.glob(prefix, &pattern)).flat_map(|folder| {
        let files = source.glob(&folder, "**/*.so*").into_iter();
        files.map(move |path| Part { path, private_folder: Some(folder.clone()) })
    });

    // libggml opens libggml-cuda.so, and libonnxruntime opens libonnxruntime_providers_cuda.so.
    let is_installed_with = |library: &&&Library| {
        library.is_program() || library.rule.is_run_path() || library.path.starts_with(prefix)
    };
    let namesakes = openers.iter().filter(is_installed_with).flat_map(|opener| {
        let stem = if opener.is_program() {
            format!("lib{name}")
        } else {
            glob::Pattern::escape(paths::library_stem(&opener.name()))
        };
        let folders = [folder_of(&opener.path), folder_of(executable)].map(Path::to_owned);
        folders.into_iter().flat_map(move |folder| source.glob(folder, &format!("{stem}[-_]*.so")))
    });
    let named = system
        .variables
        .path("GGML_BACKEND_PATH")
        .filter(|_| openers.iter().any(|it| it.name().starts_with("libggml")));
    let loose = namesakes
        .chain(named.map(Path::to_owned))
        .map(|path| Part { path: system.tidy(&path), private_folder: None });

    let id = |path: &PathBuf| source.metadata(path).map(|found| found.id).map_err(|_| path.clone());
    let is_new = |part: &Part| {
        paths::is_shared_object(paths::file_name(&part.path).as_bytes())
            && !is_for_python(&part.path)
            && process.libraries().all(|it| Ok(it.id) != id(&part.path))
    };
    // Of a library's several names the soname sorts before its full version.
    let all = private
        .chain(loose)
        .filter(is_new)
        .sorted_by_key(|part| (!paths::file_name(&part.path).contains(".so."), part.path.clone()));
    all.unique_by(|part| id(&part.path)).collect()
}

/// It would lack the interpreter's symbols.
fn is_for_python(path: &Path) -> bool {
    ["python", ".abi3."].iter().any(|mark| paths::file_name(path).contains(mark))
}
