//! What is asked of one ELF file, beyond the tables that the loader reads.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::source::Sha256;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use itertools::Itertools;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::matrix::libraries;
use crate::native::elf::fatbin::{self, GpuCode};
use crate::native::elf::{self, ElfError, Object, sections};
use crate::source::{Blob, paths};
use crate::version::Version;

/// All that is asked of one shared object. An error here is damage in the file.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ObjectFacts {
    pub tables: Result<Arc<Object>, ElfError>,
    /// The indices of the imports that have to bind.
    pub relocated_imports: Result<BTreeSet<u32>, ElfError>,
    pub gpu_code: Result<GpuCode, ElfError>,
    pub cuda_major: Result<Option<u32>, ElfError>,
    /// Read only for a file with GPU code.
    pub named_libraries: Result<BTreeSet<String>, ElfError>,
    pub numpy_api: Result<Option<NumpyApi>, ElfError>,
    /// From `RECORD`, in URL-safe Base64.
    pub sha256: Option<String>,
}

/// The C API of NumPy against which a module was built.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum NumpyApi {
    Numpy1,
    /// Such a module works with NumPy 1 too.
    Numpy2,
}

impl ObjectFacts {
    /// Fails only if the file cannot be read.
    pub fn read(blob: &Blob, sha256: Option<String>) -> io::Result<Self> {
        let tables = once_read(Object::read_whole(blob))?.map(Arc::new);
        let imports = tables.iter().flat_map(|object| object.symbols.imports());
        let imports: BTreeSet<_> = imports.map(|import| import.index).collect();
        let uses_numpy = tables.as_deref().is_ok_and(may_use_numpy);
        let cuda_major = once_read(fatbin::cuda_major(blob))?;
        Ok(Self {
            named_libraries: match cuda_major {
                Ok(Some(_)) => once_read(named_libraries(blob))?,
                _ => Ok(BTreeSet::new()),
            },
            cuda_major,
            relocated_imports: once_read(elf::relocated_symbols(blob))?
                .map(|used| &used & &imports),
            gpu_code: once_read(fatbin::read(blob))?,
            numpy_api: if uses_numpy { once_read(numpy_api(blob))? } else { Ok(None) },
            tables,
            sha256,
        })
    }
}

/// Makes every read that a check could make of this file, so that an image need keep no other part.
/// `FORMAT` in `source/image/stacking.rs` has to rise when this comes to read more.
///
/// Only what is read of `kept` counts. A link may give the file any other name, so its contents
/// decide too, and those are searched through `probe`.
pub fn read_all_facts(name: &str, kept: &Blob, probe: &Blob) {
    let tables = ObjectFacts::read(kept, None).ok().and_then(|facts| facts.tables.ok());
    let _ = (is_cut_short(kept), elf::driver_note::branches(kept));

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
        // The loader's strings tell glibc's version and its default folders.
        let _ = kept.prefix(4 << 20);
    }
}

/// Tells a failure to read from what is wrong with the file.
fn once_read<T>(fact: Result<T, ElfError>) -> io::Result<Result<T, ElfError>> {
    match fact {
        Err(ElfError::Unreadable(kind, why)) => Err(io::Error::new(kind, why)),
        fact => Ok(fact),
    }
}

/// The API arrives in a capsule from an import, so a file without these calls cannot use it.
pub fn may_use_numpy(object: &Object) -> bool {
    ["PyCapsule_GetPointer", "PyImport_ImportModule"].iter().all(|it| object.symbols.refers_to(it))
}

/// Goes by the name under which a module imports the API.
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
    // Old pybind11 names `numpy.core.multiarray` too, and touches it only when given an array.
    let checks_abi =
        |chunk: Vec<u8>| memmem::find(&chunk, b"compiled against ABI version").is_some();
    let is_for_numpy_1 = names_umath
        || names_multiarray
            && chunks(blob, strings).process_results(|mut it| it.any(checks_abi))?;
    Ok(is_for_numpy_1.then_some(NumpyApi::Numpy1))
}

/// The versioned names of CUDA libraries among a file's strings, such as `libcublas.so.12`.
pub fn named_libraries(blob: &Blob) -> Result<BTreeSet<String>, ElfError> {
    let section = string_constants(blob, 8 << 20)?;
    let strings = blob.read(section.start, section.end - section.start)?;
    let name_at = |start: usize| {
        let name = CStr::from_bytes_until_nul(&strings[start..strings.len().min(start + 64)])
            .ok()?
            .to_str()
            .ok()?;
        let is_whole =
            paths::library_version(name)?.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        (is_whole && !name.ends_with('.') && libraries::cuda_library(name).is_some())
            .then(|| name.to_owned())
    };
    Ok(memmem::find_iter(&strings, b"libcu").filter_map(name_at).collect())
}

/// Compilers put strings before the tables that make the section large.
fn string_constants(blob: &Blob, limit: u64) -> Result<Range<u64>, ElfError> {
    let section = sections::find(blob, ".rodata")?.unwrap_or_default();
    Ok(section.start..section.end.min(section.start.saturating_add(limit)))
}

/// Pieces that are small enough for the processor's cache. They overlap, so that a short text is
/// whole in one of them.
fn chunks(blob: &Blob, range: Range<u64>) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    const CHUNK: u64 = 64 << 10;
    let read = move |offset| blob.read(offset, (range.end - offset).min(CHUNK + 64));
    (range.start..range.end).step_by(CHUNK as usize).map(read)
}

/// The toolkit of nvcc or ptxas, from the text that it prints for `--version`. A script that wraps
/// one tells none.
pub fn cuda_release(blob: &Blob) -> io::Result<Option<Version>> {
    const MARK: &[u8] = b"Cuda compilation tools, release ";
    let strings = once_read(sections::find(blob, ".rodata"))?.ok().flatten().unwrap_or_default();
    for chunk in chunks(blob, strings.start..strings.end.min(blob.len())) {
        let chunk = chunk?;
        let text = memmem::find(&chunk, MARK).and_then(|at| chunk[at + MARK.len()..].get(..8));
        if let Some(release) = text.and_then(|text| Version::leading(str::from_utf8(text).ok()?)) {
            return Ok(Some(release));
        }
    }
    Ok(None)
}

/// A file that was stripped is smaller too, and whole: its section headers, which come last, are there.
pub fn is_cut_short(blob: &Blob) -> io::Result<bool> {
    let found = once_read(sections::find(blob, ".text"))?;
    Ok(matches!(found, Err(ElfError::CutShort | ElfError::Empty | ElfError::NotElf)))
}

/// As `RECORD` writes it.
pub fn sha256(blob: &Blob) -> io::Result<String> {
    Ok(match blob.known_sha256() {
        Some(known) => URL_SAFE_NO_PAD.encode(known),
        None => URL_SAFE_NO_PAD.encode(Sha256::of_file(blob)?.0),
    })
}
