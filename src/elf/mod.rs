//! What the dynamic loader would read from an ELF file, as an owned summary. Like the loader, it
//! goes by program headers; section headers serve only to find GPU code and data.

pub mod demangle;
pub mod driver_note;
mod dynamic;
pub mod fatbin;
mod hash;
pub mod near_miss;
mod relocations;
pub mod sections;
mod strings;
mod symbols;
mod versions;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::dynamic::*;
use goblin::elf::{Elf, Header, ProgramHeader, header, program_header};

use self::dynamic::Image;
pub use self::relocations::relocated_symbols;
pub use self::symbols::{Import, Symbols};
use crate::source::Blob;

/// CUDA runs only on 64-bit little-endian machines.
const CONTEXT: Ctx = Ctx { container: Container::Big, le: Endian::Little };

/// The largest table that is read. The largest real ones hold about 30 MiB.
const TABLE_LIMIT: u64 = 1 << 30;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ElfError {
    #[error("the file is empty")]
    Empty,
    #[error("not an ELF file")]
    NotElf,
    #[error("a 32-bit or big-endian ELF file")]
    ForeignClass,
    #[error("not a shared library")]
    NotDynamic,
    #[error("the file is cut short")]
    CutShort,
    #[error("a damaged ELF file: {0}")]
    Malformed(&'static str),
    #[error("{1}")]
    Unreadable(io::ErrorKind, String),
}

impl From<io::Error> for ElfError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::CutShort,
            kind => Self::Unreadable(kind, error.to_string()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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

#[derive(Debug)]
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
    pub symbols: Symbols,
}

impl Object {
    pub fn read(blob: &Blob) -> Result<Self, ElfError> {
        blob.expect_scattered_reads();
        let image = Image::read(blob)?;
        let machine = Machine(image.header.e_machine);
        let symbols = Symbols::read(&image)?;
        let string = |tag| symbols.os_strings(image.values(tag).take(1)).map(|mut it| it.pop());
        let runpath = string(DT_RUNPATH)?;
        let flags = image.value(DT_FLAGS_1).unwrap_or(0);
        let stack = image.segment(program_header::PT_GNU_STACK);
        Ok(Self {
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
            symbols,
        })
    }

    pub fn needed_names(&self) -> impl Iterator<Item = &str> {
        self.needed.iter().filter_map(|name| name.to_str())
    }
}

fn read_header(blob: &Blob) -> Result<Header, ElfError> {
    let bytes = blob.read_up_to(0, header::header64::SIZEOF_EHDR as u64)?;
    if bytes.is_empty() {
        return Err(ElfError::Empty);
    }
    if !bytes.starts_with(header::ELFMAG) {
        return Err(ElfError::NotElf);
    }
    let header = Elf::parse_header(&bytes).map_err(|_| match bytes.len() {
        header::header64::SIZEOF_EHDR => ElfError::Malformed("bad header"),
        _ => ElfError::CutShort,
    })?;
    match (header.e_ident[header::EI_CLASS], header.e_ident[header::EI_DATA]) {
        (header::ELFCLASS64, header::ELFDATA2LSB) => Ok(header),
        _ => Err(ElfError::ForeignClass),
    }
}

fn table(blob: &Blob, offset: u64, len: u64) -> Result<Blob, ElfError> {
    if len > TABLE_LIMIT {
        return Err(ElfError::Malformed("a table is larger than the limit of 1 GiB"));
    }
    Ok(blob.slice(offset, len)?)
}

/// The bytes from `offset` to the next NUL; none if `offset` lies outside the table.
fn string_at(table: &[u8], offset: usize) -> &[u8] {
    let rest = table.get(offset..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}
