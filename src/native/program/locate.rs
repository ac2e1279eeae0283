//! Resolves a path that the user gave to the executables to check.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::executable::{Executable, ExecutableError};
use crate::error::{AtPath, Error, Result};
use crate::native::ObjectReader;
use crate::native::elf::ElfError;
use crate::source::{FileKind, Source, paths};

#[derive(Debug)]
pub enum FoundPrograms {
    One(PathBuf),
    InFolder(Vec<PathBuf>, Vec<UnusableProgram>),
    /// The programs named like a wrapper script, which probably starts one of them.
    BehindScript(Vec<PathBuf>),
}

/// A file that appears to be a program, but cannot be checked.
#[derive(Debug)]
pub struct UnusableProgram {
    pub path: PathBuf,
    pub reason: UnusableReason,
}

#[derive(Debug, thiserror::Error)]
pub enum UnusableReason {
    #[error("{0}")]
    Damaged(ExecutableError),
    /// The file may be valid, but could not be read for this reason.
    #[error("{0}")]
    Unreadable(String),
}

/// Returns the real paths for `argument`: an executable, a folder of them, or a name on `PATH`.
pub fn find(reader: &dyn ObjectReader, argument: &Path) -> Result<FoundPrograms> {
    let (system, source) = (reader.system(), &reader.system().source);
    let located = system.locate(argument);
    let name = argument.to_str().filter(|name| !name.contains('/') && !source.exists(&located));
    let on_path = name.and_then(|name| system.which(name));
    let path = source.canonicalize(&on_path.unwrap_or(located)).at(argument)?;
    let filter_programs = |files: Vec<PathBuf>| {
        real_files(source, &files).filter(|file| is_program(reader, file)).collect_vec()
    };
    let refuse = |reason: &str| Err(Error::invalid(argument, reason));

    if source.metadata(&path).at(argument)?.kind == FileKind::Directory {
        let files = [source.children(&path), source.glob(&path, "bin/*")].concat();
        let (unusable, found) = (find_unusable(reader, &files), filter_programs(files));
        return match (&found[..], &unusable[..]) {
            ([], []) => {
                refuse("no dynamically linked program was found in this folder or its `bin`")
            }
            ([], [UnusableProgram { path, reason: flaw }, ..]) => Err(Error::invalid(path, flaw)),
            _ => Ok(FoundPrograms::InFolder(found, unusable)),
        };
    }
    if source.open(&path).and_then(|file| file.prefix(2)).at(argument)? == b"#!" {
        let (prefix, name) =
            (install_prefix(reader, &path), glob::Pattern::escape(&paths::file_name(&path)));
        let patterns = [
            format!("bin*/{name}"),
            format!("bin/{name}[.-]*"),
            format!("lib*/{name}/{name}"),
            format!("libexec/{name}"),
        ];
        let files = patterns.iter().flat_map(|pattern| source.glob(&prefix, pattern));
        let found = filter_programs(files.collect());
        return match found.is_empty() {
            true => refuse(
                "a script; name the program that it starts or, for Python, pass its environment \
                 to `stackcheck env`",
            ),
            false => Ok(FoundPrograms::BehindScript(found)),
        };
    }
    match reader.object(&path) {
        Ok(_) if is_program(reader, &path) => Ok(FoundPrograms::One(path)),
        Ok((_, object)) if !object.is_program => {
            refuse("a library, not a program; `stackcheck abi` checks libraries")
        }
        Ok(_) | Err(ElfError::NotDynamic) => {
            refuse("statically linked, so it has no libraries to check")
        }
        Err(error) => Err(Error::invalid(argument, error)),
    }
}

/// Returns the `files` that look like programs but are damaged or unreadable. The folder may also
/// hold data, so a non-ELF file counts only if it has no extension and is either executable or a
/// Git LFS pointer.
pub fn find_unusable(reader: &dyn ObjectReader, files: &[PathBuf]) -> Vec<UnusableProgram> {
    let source = &reader.system().source;
    let find_problem = |path: &Path| {
        let name = paths::file_name(path);
        let extension = name.rsplit_once('.').map(|(_, extension)| extension);
        let has_extension = extension.is_some_and(|it| it.starts_with(char::is_alphabetic));
        // A file of debugging symbols has a program's headers without its segments.
        if paths::is_shared_object(name.as_bytes()) || matches!(extension, Some("debug" | "dbg")) {
            return None;
        }
        let looks_like_program = !has_extension && source.is_executable(path);
        match Executable::read(reader, path) {
            Executable::Damaged(damage) => match damage {
                ExecutableError::LfsPointer => !has_extension,
                ExecutableError::Elf(ElfError::Empty | ElfError::NotElf) => looks_like_program,
                ExecutableError::Elf(_) => !has_extension || source.is_executable(path),
            }
            .then_some(UnusableReason::Damaged(damage)),
            Executable::Unknown(why) => {
                source.is_executable(path).then_some(UnusableReason::Unreadable(why))
            }
            _ => None,
        }
    };
    let unusable = |path: PathBuf| Some(UnusableProgram { reason: find_problem(&path)?, path });
    real_files(source, files).filter_map(unusable).collect()
}

/// Resolves symlinks, and returns each regular file once.
fn real_files(source: &Source, files: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let resolved = files.iter().filter_map(|file| source.canonicalize(file).ok());
    resolved.unique().filter(|file| source.is_file(file))
}

/// Returns the installation prefix: the conda prefix, the parent of `bin`, or the file's folder.
pub fn install_prefix(reader: &dyn ObjectReader, executable: &Path) -> PathBuf {
    let folder = paths::parent(executable);
    let conda_prefix =
        folder.ancestors().take(4).find(|it| reader.system().source.exists(it.join("conda-meta")));
    let is_bin = ["bin", "sbin", "libexec"].iter().any(|name| folder.ends_with(name));
    conda_prefix.unwrap_or(if is_bin { paths::parent(folder) } else { folder }).to_owned()
}

/// Returns whether a file is a dynamically linked program. This goes by `PT_INTERP`, because older
/// linkers do not mark position-independent executables.
pub fn is_program(reader: &dyn ObjectReader, path: &Path) -> bool {
    !paths::is_shared_object(paths::file_name(path).as_bytes())
        && reader.object(path).is_ok_and(|(_, object)| object.interpreter.is_some())
}
