//! Reads the facts that checks need about an ELF file, beyond the tables that the loader uses.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use itertools::Itertools;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::matrix::libraries;
use crate::native::elf::fatbin::{self, GpuCode};
use crate::native::elf::{self, ElfError, Object, sections};
use crate::source::{Blob, Sha256, paths};
use crate::version::Version;

/// Everything that checks need to know about one shared object. An error means the file is damaged.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ObjectFacts {
    pub tables: Result<Arc<Object>, ElfError>,
    /// The indices of the imports that have to bind.
    pub relocated_imports: Result<BTreeSet<u32>, ElfError>,
    pub gpu_code: Result<GpuCode, ElfError>,
    pub cuda_major: Result<Option<u32>, ElfError>,
    /// The CUDA libraries named in the file's strings. Empty unless the file has GPU code.
    pub named_libraries: Result<BTreeSet<String>, ElfError>,
    pub numpy_api: Result<Option<NumpyApi>, ElfError>,
    /// The hash from `RECORD`, in URL-safe Base64.
    pub sha256: Option<String>,
}

/// The C API of NumPy against which a module was built.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum NumpyApi {
    Numpy1,
    /// A module built against NumPy 2 also works with NumPy 1.
    Numpy2,
}

impl ObjectFacts {
    /// Reads every fact. Fails only on an I/O error.
    pub fn read(blob: &Blob, sha256: Option<String>) -> io::Result<Self> {
        let tables = split_io_error(Object::read_eagerly(blob))?.map(Arc::new);
        let imports = tables.iter().flat_map(|object| object.symbols.imports());
        let imports: BTreeSet<_> = imports.map(|import| import.index).collect();
        let uses_numpy = tables.as_deref().is_ok_and(may_use_numpy);
        let cuda_major = split_io_error(fatbin::cuda_major(blob))?;
        Ok(Self {
            named_libraries: match cuda_major {
                Ok(Some(_)) => split_io_error(named_libraries(blob))?,
                _ => Ok(BTreeSet::new()),
            },
            cuda_major,
            relocated_imports: split_io_error(elf::relocated_symbols(blob))?
                .map(|used| &used & &imports),
            gpu_code: split_io_error(fatbin::read(blob))?,
            numpy_api: if uses_numpy { split_io_error(numpy_api(blob))? } else { Ok(None) },
            tables,
            sha256,
        })
    }
}

/// Performs every read that a check could make, so that an image's cache can drop the other bytes.
/// Raise `FORMAT` in `source/image/stacking.rs` whenever this function starts to read more.
///
/// Only reads through `kept` are recorded. A symlink can give the file any name, so its contents
/// also decide what is read. They are searched through `probe`, which records nothing.
pub fn read_all_facts(name: &str, kept: &Blob, probe: &Blob) {
    let tables = ObjectFacts::read(kept, None).ok().and_then(|facts| facts.tables.ok());
    let _ = (is_truncated(kept), elf::driver_note::read_branches(kept));

    let is_program = tables.as_ref().is_none_or(|it| it.is_program || it.interpreter.is_some());
    let is_compiler = name == "nvcc"
        || name.starts_with("ptxas")
        || is_program && matches!(cuda_release(probe), Ok(Some(_)));
    if is_compiler {
        let _ = cuda_release(kept);
    }
    let soname = tables.as_ref().and_then(|it| it.soname.as_ref()?.to_str());
    let is_loader = |name: &str| name.starts_with("ld") && paths::is_shared_object(name.as_bytes());
    if is_loader(name) || soname.is_some_and(is_loader) {
        // The loader's strings contain glibc's version and the default folders.
        let _ = kept.prefix(4 << 20);
    }
}

/// Separates an I/O error (the outer result) from a defect in the file (the inner result).
fn split_io_error<T>(fact: Result<T, ElfError>) -> io::Result<Result<T, ElfError>> {
    match fact {
        Err(ElfError::Unreadable(kind, why)) => Err(io::Error::new(kind, why)),
        fact => Ok(fact),
    }
}

/// Returns whether the object imports the functions that it would need to load NumPy's C API.
pub fn may_use_numpy(object: &Object) -> bool {
    ["PyCapsule_GetPointer", "PyImport_ImportModule"].iter().all(|it| object.symbols.has_import(it))
}

/// Detects the NumPy API from the name of the NumPy module that the file imports.
pub fn numpy_api(blob: &Blob) -> Result<Option<NumpyApi>, ElfError> {
    let strings = string_constants(blob, 4 << 20)?;
    let (mut names_umath, mut names_multiarray) = (false, false);
    for chunk in chunks(blob, strings.clone()) {
        let chunk = chunk?;
        for name in memmem::find_iter(&chunk, b"numpy.").map(|at| &chunk[at..]) {
            if name.starts_with(b"numpy._core") {
                return Ok(Some(NumpyApi::Numpy2));
            }
            names_umath |= name.starts_with(b"numpy.core._multiarray_umath");
            names_multiarray |= name.starts_with(b"numpy.core.multiarray");
        }
    }
    // Old pybind11 also names `numpy.core.multiarray`, but imports it only when given an array.
    let checks_abi =
        |chunk: Vec<u8>| memmem::find(&chunk, b"compiled against ABI version").is_some();
    let is_for_numpy_1 = names_umath
        || names_multiarray
            && chunks(blob, strings).process_results(|mut it| it.any(checks_abi))?;
    Ok(is_for_numpy_1.then_some(NumpyApi::Numpy1))
}

/// Returns the versioned CUDA library names in a file's strings, such as `libcublas.so.12`.
pub fn named_libraries(blob: &Blob) -> Result<BTreeSet<String>, ElfError> {
    let section = string_constants(blob, 8 << 20)?;
    let strings = blob.read(section.start, section.end - section.start)?;
    let name_at = |start: usize| {
        let bytes = &strings[start..strings.len().min(start + 64)];
        let name = CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()?;
        let version = paths::library_version(name)?;
        let is_numeric = version.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let is_cuda = is_numeric && !name.ends_with('.') && libraries::cuda_library(name).is_some();
        is_cuda.then(|| name.to_owned())
    };
    Ok(memmem::find_iter(&strings, b"libcu").filter_map(name_at).collect())
}

/// Returns at most the first `limit` bytes of `.rodata`. Compilers put strings before large tables.
fn string_constants(blob: &Blob, limit: u64) -> Result<Range<u64>, ElfError> {
    let section = sections::find(blob, ".rodata")?.unwrap_or_default();
    Ok(section.start..section.end.min(section.start.saturating_add(limit)))
}

/// Reads `range` in chunks that fit the CPU cache. They overlap, so no short string is missed.
fn chunks(blob: &Blob, range: Range<u64>) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    const CHUNK: u64 = 64 << 10;
    let read = move |offset| blob.read(offset, (range.end - offset).min(CHUNK + 64));
    (range.start..range.end).step_by(CHUNK as usize).map(read)
}

/// Returns the toolkit version in the `--version` text of nvcc or ptxas. A wrapper script has none.
pub fn cuda_release(blob: &Blob) -> io::Result<Option<Version>> {
    const PREFIX: &[u8] = b"Cuda compilation tools, release ";
    let strings =
        split_io_error(sections::find(blob, ".rodata"))?.ok().flatten().unwrap_or_default();
    for chunk in chunks(blob, strings.start..strings.end.min(blob.len())) {
        let chunk = chunk?;
        let text = memmem::find(&chunk, PREFIX).and_then(|at| chunk[at + PREFIX.len()..].get(..8));
        if let Some(release) =
            text.and_then(|text| Version::parse_prefix(str::from_utf8(text).ok()?))
        {
            return Ok(Some(release));
        }
    }
    Ok(None)
}

/// Returns whether the file is truncated, going by the section headers at its end. The size alone
/// would not tell, because a stripped file is smaller too.
pub fn is_truncated(blob: &Blob) -> io::Result<bool> {
    let found = split_io_error(sections::find(blob, ".text"))?;
    Ok(matches!(found, Err(ElfError::Truncated | ElfError::Empty | ElfError::NotElf)))
}

/// Returns the file's SHA-256 in URL-safe Base64, the encoding that `RECORD` uses.
pub fn sha256(blob: &Blob) -> io::Result<String> {
    Ok(match blob.known_sha256() {
        Some(known) => URL_SAFE_NO_PAD.encode(known),
        None => URL_SAFE_NO_PAD.encode(Sha256::of_file(blob)?.0),
    })
}
