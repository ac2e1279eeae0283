//! Lists the files that a program loads code from.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::matrix::libraries;
use crate::native::ObjectReader;
use crate::native::loader::{Library, Loader, SimulatedProcess};
use crate::source::paths::{self, parent};

/// Prefixes that many programs are installed into.
const SHARED_PREFIXES: [&str; 3] = ["/", "/usr", "/usr/local"];

/// A file that a program runs code from.
#[derive(Debug)]
pub struct CodeFile {
    pub path: PathBuf,
    /// For a plug-in, the program's private folder. The program is assumed to find the libraries
    /// there, for example by restarting itself with `LD_LIBRARY_PATH` set.
    pub private_folder: Option<PathBuf>,
}

/// Returns the program, its plug-ins, and its libraries except the C/C++ runtimes and the driver.
pub fn find_code_files(
    reader: &dyn ObjectReader,
    executable: &Path,
    prefix: &Path,
) -> Vec<CodeFile> {
    let loader = Loader::new(reader, Some(executable));
    let (process, _) = SimulatedProcess::start(&loader, Some(executable));
    let is_system_library =
        |name: &str| libraries::is_runtime_library(name) || libraries::is_driver_library(name);
    let linked = process.libraries().filter(|it| it.is_program() || !is_system_library(&it.name()));
    let linked = linked.map(|library| CodeFile {
        path: reader.system().normalise(&library.path),
        private_folder: None,
    });
    linked.chain(find_plug_ins(&process, executable, prefix)).collect()
}

/// Returns the shared objects that the program probably loads with `dlopen`.
fn find_plug_ins(process: &SimulatedProcess, executable: &Path, prefix: &Path) -> Vec<CodeFile> {
    let (system, source) = (process.loader.system, &process.loader.system.source);
    let calls_dlopen = |library: &&Library| {
        let name = library.name();
        let is_system_or_cuda = libraries::is_runtime_library(&name)
            || libraries::cuda_library(&name).is_some()
            || libraries::is_driver_library(&name);
        let symbols = &process.loader.object(library).symbols;
        !is_system_or_cuda && symbols.imports().any(|import| import.name == b"dlopen")
    };
    let callers = process.libraries().map(|it| &**it).filter(calls_dlopen).collect_vec();
    if callers.is_empty() {
        return Vec::new();
    }
    let name = glob::Pattern::escape(&paths::file_name(executable));

    let has_own_prefix = !SHARED_PREFIXES.iter().any(|it| prefix == *it)
        && !source.exists(prefix.join("conda-meta"));
    let in_prefix = ["plugins", "backends", "lib*/plugins"].into_iter().filter(|_| has_own_prefix);
    let patterns = in_prefix.map(str::to_owned).chain([format!("lib*/{name}")]);
    let private = patterns.flat_map(|pattern| source.glob(prefix, &pattern)).flat_map(|folder| {
        let files = source.glob(&folder, "**/*.so*").into_iter();
        files.map(move |path| CodeFile { path, private_folder: Some(folder.clone()) })
    });

    // libggml opens libggml-cuda.so, and libonnxruntime opens libonnxruntime_providers_cuda.so.
    let is_installed_with = |library: &&&Library| {
        library.is_program()
            || library.rule.is_rpath_or_runpath()
            || library.path.starts_with(prefix)
    };
    let named_after_caller = callers.iter().filter(is_installed_with).flat_map(|caller| {
        let stem = if caller.is_program() {
            format!("lib{name}")
        } else {
            glob::Pattern::escape(paths::library_stem(&caller.name()))
        };
        let folders = [parent(&caller.path), parent(executable)].map(Path::to_owned);
        folders.into_iter().flat_map(move |folder| source.glob(folder, &format!("{stem}[-_]*.so")))
    });
    let uses_ggml = callers.iter().any(|library| library.name().starts_with("libggml"));
    let ggml_backend = system.variables.path("GGML_BACKEND_PATH").filter(|_| uses_ggml);
    let loose = named_after_caller.chain(ggml_backend.map(Path::to_owned));
    let loose = loose.map(|path| CodeFile { path: system.normalise(&path), private_folder: None });

    let id = |path: &PathBuf| source.metadata(path).map(|found| found.id).map_err(|_| path.clone());
    let is_new = |file: &CodeFile| {
        paths::is_shared_object(paths::file_name(&file.path).as_bytes())
            && !is_python_extension(&file.path)
            && process.libraries().all(|it| Ok(it.id) != id(&file.path))
    };
    // When a library has several names, keep the SONAME, which sorts before the full version.
    let order = |it: &CodeFile| (!paths::file_name(&it.path).contains(".so."), it.path.clone());
    let sorted = private.chain(loose).filter(is_new).sorted_by_key(order);
    sorted.unique_by(|file| id(&file.path)).collect()
}

/// Returns whether a file is a Python extension, which would miss the interpreter's symbols.
fn is_python_extension(path: &Path) -> bool {
    ["python", ".abi3."].iter().any(|mark| paths::file_name(path).contains(mark))
}
