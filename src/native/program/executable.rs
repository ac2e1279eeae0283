//! Classifies a file as the kernel does when asked to execute it.

use std::path::Path;
use std::sync::Arc;

use crate::native::ObjectReader;
use crate::native::elf::{CpuArch, ElfError, Object};
use crate::source::HEAD_LEN;

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

#[derive(Debug)]
pub enum Executable {
    /// A program that asks for a dynamic loader.
    Dynamic(Arc<Object>),
    Static(CpuArch),
    /// A script, whose `#!` line names an interpreter and at most one argument.
    Script {
        interpreter: String,
        argument: Option<String>,
    },
    /// Text with no `#!` line. The kernel refuses it, and a shell then runs it as a script.
    Text,
    Damaged(ExecutableError),
    /// A file that could not be read or has an unsupported format, with the reason.
    Unknown(String),
}

/// Why a file cannot be executed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ExecutableError {
    #[error("it is a Git LFS pointer, in place of the real file")]
    LfsPointer,
    #[error("{0}")]
    Elf(ElfError),
}

impl Executable {
    pub fn read(reader: &dyn ObjectReader, path: &Path) -> Self {
        let head = match reader.system().source.open(path).and_then(|it| it.prefix(HEAD_LEN)) {
            Ok(head) => head,
            Err(error) => return Self::Unknown(error.to_string()),
        };
        if head.starts_with(LFS_POINTER) {
            return Self::Damaged(ExecutableError::LfsPointer);
        }
        let first_line = head.split(|&byte| byte == b'\n').next().unwrap_or_default();
        if let Some(shebang) = first_line.strip_prefix(b"#!") {
            return Self::from_shebang(&String::from_utf8_lossy(shebang));
        }
        match reader.object(path) {
            Ok((_, object)) if object.interpreter.is_some() => Self::Dynamic(object),
            Ok(_) | Err(ElfError::NotDynamic) => Self::Static(CpuArch::from_header(&head)),
            Err(ElfError::NotElf) if !first_line.contains(&0) => Self::Text,
            Err(error @ (ElfError::UnsupportedClass | ElfError::Unreadable(..))) => {
                Self::Unknown(error.to_string())
            }
            Err(error) => Self::Damaged(ExecutableError::Elf(error)),
        }
    }

    /// Parses a `#!` line. Like the kernel, splits it once and keeps a trailing carriage return.
    fn from_shebang(line: &str) -> Self {
        const BLANKS: [char; 2] = [' ', '\t'];
        let mut args = line.trim_matches(BLANKS).splitn(2, BLANKS);
        match args.next().filter(|interpreter| !interpreter.is_empty()) {
            Some(interpreter) => Self::Script {
                interpreter: interpreter.to_owned(),
                argument: args.next().map(|rest| rest.trim_matches(BLANKS).to_owned()),
            },
            None => Self::Text,
        }
    }
}
