//! One shared object or program, as the loader sees it.

use std::ffi::OsString;
use std::path::PathBuf;

use goblin::elf::dynamic::*;
use goblin::elf::{ProgramHeader, header, program_header};
use scroll::Pread;
use serde::{Deserialize, Serialize};

use super::dynamic::Image;
use super::{ElfError, Symbols, relocations};
use crate::source::Blob;

/// A processor architecture: the header's `e_machine`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Machine(u16);

impl Machine {
    pub const X86_64: Self = Self(header::EM_X86_64);
    pub const AARCH64: Self = Self(header::EM_AARCH64);
    pub const PPC64: Self = Self(header::EM_PPC64);

    pub fn of_this_program() -> Self {
        let known = [Self::AARCH64, Self::PPC64];
        let this = known.into_iter().find(|known| known.name().starts_with(std::env::consts::ARCH));
        this.unwrap_or(Self::X86_64)
    }

    /// From the first bytes of a 64-bit little-endian ELF file.
    pub fn in_header(head: &[u8]) -> Self {
        const OFFSET: usize = 18;
        Self(head.pread_with(OFFSET, scroll::LE).unwrap_or(header::EM_NONE))
    }

    /// For a platform such as `linux/amd64`, if CUDA runs on it.
    pub fn of_image_platform(platform: &str) -> Option<Self> {
        match platform.split('/').nth(1)? {
            "amd64" => Some(Self::X86_64),
            "arm64" => Some(Self::AARCH64),
            "ppc64le" => Some(Self::PPC64),
            _ => None,
        }
    }

    /// The name in a GNU triplet.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::AARCH64 => "aarch64",
            Self::PPC64 => "powerpc64le",
            Self(other) => header::machine_to_str(other),
        }
    }
}

/// The dynamic tables of an ELF file.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub machine: Machine,
    pub soname: Option<OsString>,
    pub needed: Vec<OsString>,
    /// `None` when there is also a `DT_RUNPATH`, which makes the loader ignore it.
    pub rpath: Option<OsString>,
    pub runpath: Option<OsString>,
    /// The dynamic loader that a program asks for.
    pub interpreter: Option<PathBuf>,
    pub is_program: bool,
    pub skips_default_folders: bool,
    pub needs_executable_stack: bool,
    /// The size of its thread-local variables, if they must lie in the static block.
    pub static_tls: u64,
    pub symbols: Symbols,
}

impl Object {
    pub fn read(blob: &Blob) -> Result<Self, ElfError> {
        blob.expect_scattered_reads();
        let image = Image::read(blob)?;
        let machine = Machine(image.header.e_machine);
        let symbols = Symbols::read(&image)?;
        let string =
            |tag| symbols.os_strings(image.values(tag).take(1)).map(|mut strings| strings.pop());
        let runpath = string(DT_RUNPATH)?;
        let flags = image.value(DT_FLAGS_1).unwrap_or(0);
        let stack = image.segment(program_header::PT_GNU_STACK);
        let object = Self {
            machine,
            soname: string(DT_SONAME)?,
            needed: symbols.os_strings(image.values(DT_NEEDED))?,
            rpath: string(DT_RPATH)?.filter(|_| runpath.is_none()),
            runpath,
            interpreter: image.interpreter()?,
            is_program: image.header.e_type == header::ET_EXEC || flags & DF_1_PIE != 0,
            skips_default_folders: flags & DF_1_NODEFLIB != 0,
            // Without the header the platform's default holds, which is executable on x86-64 only.
            needs_executable_stack: stack
                .map_or(machine == Machine::X86_64, ProgramHeader::is_executable),
            static_tls: static_tls(&image, &symbols)?,
            symbols,
        };
        object.symbols.read_failure().cloned().map_or(Ok(object), Err)
    }

    /// Leaves nothing to be read later, so that the value outlives its file.
    pub fn read_whole(blob: &Blob) -> Result<Self, ElfError> {
        let object = Self::read(blob)?;
        Ok(Self { symbols: object.symbols.with_every_name()?, ..object })
    }

    pub fn needed_names(&self) -> impl Iterator<Item = &str> {
        self.needed.iter().filter_map(|name| name.to_str())
    }
}

/// The flag is also set for the use of another object's variables, such as `errno`. Only the
/// relocations tell, and they are not worth reading for a block that always fits.
fn static_tls(image: &Image, symbols: &Symbols) -> Result<u64, ElfError> {
    const ALWAYS_FITS: u64 = 256;
    let size = image.segment(program_header::PT_TLS).map_or(0, |segment| segment.p_memsz);
    if size <= ALWAYS_FITS || image.value(DT_FLAGS).unwrap_or(0) & DF_STATIC_TLS == 0 {
        return Ok(0);
    }
    let is_own = |index: &u32| symbols.imports().all(|import| import.index != *index);
    Ok(if relocations::of_static_tls(image)?.iter().any(is_own) { size } else { 0 })
}
