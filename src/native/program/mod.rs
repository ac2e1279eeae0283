//! Locates programs other than Python, and the files that they load code from.

mod code_files;
mod executable;
mod locate;

pub use self::code_files::{CodeFile, find_code_files};
pub use self::executable::{Executable, ExecutableError};
pub use self::locate::{
    FoundPrograms, UnusableProgram, UnusableReason, find, find_unusable, install_prefix, is_program,
};
