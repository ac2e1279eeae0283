//! From a path that the user gave to the executables that it stands for.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::executable::{Damage, Executable};
use crate::error::{AtPath, Error, Result};
use crate::native::ObjectReader;
use crate::native::elf::ElfError;
use crate::source::{Kind, paths};

#[derive(Debug)]
pub enum Found {
    One(PathBuf),
    InFolder(Vec<PathBuf>, Vec<Unusable>),
    /// The programs of a script's own name, one of which it is likely to start.
    BehindScript(Vec<PathBuf>),
}

/// A file in a folder that is meant to be a program, and cannot be checked as one.
#[derive(Debug)]
pub struct Unusable {
    pub path: PathBuf,
    pub flaw: Flaw,
}

#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("{0}")]
    Damaged(Damage),
    /// It may be sound, and could not be read for this reason.
    #[error("{0}")]
    Unread(String),
}

/// `argument` is an executable, a folder of them, or a name on `PATH`. The paths have no links in them.
pub fn find(reader: &dyn ObjectReader, argument: &Path) -> Result<Found> {
    let (system, source) = (reader.system(), &reader.system().source);
    let located = system.locate(argument);
    let on_path = argument
        .to_str()
        .filter(|name| !name.contains('/') && !source.exists(&located))
        .and_then(|name| system.which(name));
    let path = source.canonicalize(&on_path.unwrap_or(located)).at(argument)?;
    let programs_among = |files: Vec<PathBuf>| {
        let real = files
            .iter()
            .filter_map(|file| source.canonicalize(file).ok())
            .filter(|file| source.is_file(file));
        real.unique().filter(|file| is_program(reader, file)).collect_vec()
    };
    let refuse = |reason: &str| Err(Error::invalid(argument, reason));

    if source.metadata(&path).at(argument)?.kind == Kind::Directory {
        let files = [source.children(&path), source.glob(&path, "bin/*")].concat();
        let (unusable, found) = (unusable_among(reader, &files), programs_among(files));
        return match (&found[..], &unusable[..]) {
            ([], []) => refuse("neither it nor its bin has a dynamically linked program"),
            ([], [Unusable { path, flaw }, ..]) => Err(Error::invalid(path, flaw)),
            _ => Ok(Found::InFolder(found, unusable)),
        };
    }
    if source.open(&path).and_then(|file| file.prefix(2)).at(argument)? == b"#!" {
        let (prefix, name) =
            (prefix_of(reader, &path), glob::Pattern::escape(&paths::file_name(&path)));
        let patterns = [
            format!("bin*/{name}"),
            format!("bin/{name}[.-]*"),
            format!("lib*/{name}/{name}"),
            format!("libexec/{name}"),
        ];
        let found = programs_among(
            patterns.iter().flat_map(|pattern| source.glob(&prefix, pattern)).collect(),
        );
        return match found.is_empty() {
            true => refuse(
                "a script; name the program that it starts or, for Python, pass its environment to `stackcheck env`",
            ),
            false => Ok(Found::BehindScript(found)),
        };
    }
    match reader.object(&path) {
        Ok(_) if is_program(reader, &path) => Ok(Found::One(path)),
        Ok((_, object)) if !object.is_program => {
            refuse("a library, not a program; `stackcheck abi` checks libraries")
        }
        Ok(_) | Err(ElfError::NotDynamic) => {
            refuse("statically linked, so it has no libraries to check")
        }
        Err(error) => Err(Error::invalid(argument, error)),
    }
}

/// A folder of programs also holds data, so a file that is no ELF file counts only if it has no
/// extension and, unless it is a Git LFS pointer, may be executed.
pub fn unusable_among(reader: &dyn ObjectReader, files: &[PathBuf]) -> Vec<Unusable> {
    let source = &reader.system().source;
    let flaw_of = |path: &Path| {
        let name = paths::file_name(path);
        let extension = name.rsplit_once('.').map(|(_, extension)| extension);
        let has_extension = extension.is_some_and(|it| it.starts_with(char::is_alphabetic));
        // A file of debugging symbols has a program's headers without its segments.
        if paths::is_shared_object(name.as_bytes()) || matches!(extension, Some("debug" | "dbg")) {
            return None;
        }
        let looks_like_program = !has_extension && source.may_run(path);
        match Executable::read(reader, path) {
            Executable::Damaged(damage) => match damage {
                Damage::LfsPointer => !has_extension,
                Damage::Elf(ElfError::Empty | ElfError::NotElf) => looks_like_program,
                Damage::Elf(_) => !has_extension || source.may_run(path),
            }
            .then_some(Flaw::Damaged(damage)),
            Executable::Unknown(why) => source.may_run(path).then_some(Flaw::Unread(why)),
            _ => None,
        }
    };
    let real = files.iter().filter_map(|file| source.canonicalize(file).ok()).unique();
    let unusable = |path: PathBuf| Some(Unusable { flaw: flaw_of(&path)?, path });
    real.filter(|file| source.is_file(file)).filter_map(unusable).collect()
}

/// The folder above its `bin`, or else its own.
pub fn prefix_of(reader: &dyn ObjectReader, executable: &Path) -> PathBuf {
    let folder = paths::folder_of(executable);
    let of_conda =
        folder.ancestors().take(4).find(|it| reader.system().source.exists(it.join("conda-meta")));
    let is_bin = ["bin", "sbin", "libexec"].iter().any(|name| folder.ends_with(name));
    of_conda.unwrap_or(if is_bin { paths::folder_of(folder) } else { folder }).to_owned()
}

/// Older linkers do not mark a position-independent program as one.
pub fn is_program(reader: &dyn ObjectReader, path: &Path) -> bool {
    !paths::is_shared_object(paths::file_name(path).as_bytes())
        && reader.object(path).is_ok_and(|(_, object)| object.interpreter.is_some())
}
