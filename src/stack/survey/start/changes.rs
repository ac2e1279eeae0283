//! What earlier commands may have done to the image's files. A script may well create the program
//! that it then starts, so a file that may have changed is not held against the image.

use std::path::{Path, PathBuf};

use super::state::{Process, Value};

/// They write to the paths among their arguments.
const WRITERS: [&str; 8] = ["cp", "dd", "install", "ln", "mv", "rsync", "sed", "tee"];
/// They create files that their arguments need not name.
const CREATORS: [&str; 20] = [
    "7z", "aws", "c++", "cc", "clang", "cmake", "curl", "g++", "gcc", "git", "gsutil", "gunzip",
    "gzip", "make", "mount", "ninja", "nvcc", "tar", "unzip", "wget",
];
/// The subcommands with which other tools do that.
const CREATING_SUBCOMMANDS: [&str; 5] = ["build", "create", "download", "venv", "--install"];
/// The subcommands with which package managers add programs and libraries.
const INSTALLING_SUBCOMMANDS: [&str; 3] = ["add", "install", "sync"];

/// What lies there comes from the runtime, or is mounted by custom.
const MOUNT_POINTS: [&str; 7] = ["/dev", "/mnt", "/proc", "/run", "/sys", "/var/run", "/vault"];

#[derive(Debug, Default)]
pub struct Changes {
    /// The folders over which the runtime mounts a volume.
    pub volumes: Vec<PathBuf>,
    written: Vec<PathBuf>,
    made_folders: Vec<PathBuf>,
    opened_up: Vec<PathBuf>,
    pub may_have_created_anything: bool,
    may_have_opened_anything: bool,
    pub has_installed: bool,
    pub has_run_ldconfig: bool,
}

impl Changes {
    pub fn note_program(&mut self, name: &str, arguments: &[Value], process: &Process) {
        let has_any = |words: &[&str]| arguments.iter().any(|it| words.contains(&&*it.text));
        self.has_run_ldconfig |= name.starts_with("ldconfig");
        self.has_installed |= has_any(&INSTALLING_SUBCOMMANDS);
        self.may_have_created_anything |=
            self.has_installed || CREATORS.contains(&name) || has_any(&CREATING_SUBCOMMANDS);
        for operand in arguments.iter().filter(|it| !it.text.starts_with('-')) {
            let path = operand.get().and_then(|text| process.locate(text));
            match name {
                "mkdir" => self.made_folders.extend(path),
                "chmod" | "chown" | "chgrp" => {
                    self.may_have_opened_anything |= path.is_none();
                    self.opened_up.extend(path);
                }
                _ if WRITERS.contains(&name) || CREATORS.contains(&name) => {
                    self.may_have_created_anything |= path.is_none();
                    self.written.extend(path);
                }
                _ => {}
            }
        }
    }

    /// An unknown file that output is sent to is taken for a log.
    pub fn note_output(&mut self, file: &Value, process: &Process) {
        self.written.extend(file.get().and_then(|text| process.locate(text)));
    }

    pub fn may_have_written(&self, path: &Path) -> bool {
        self.written.iter().any(|written| path.starts_with(written))
    }

    pub fn may_have_created(&self, path: &Path) -> bool {
        self.may_have_created_anything
            || self.may_have_written(path)
            || self.volumes.iter().any(|volume| path.starts_with(volume))
            || MOUNT_POINTS.iter().any(|folder| path.starts_with(folder))
            || self.made_folders.iter().any(|folder| folder.starts_with(path))
    }

    pub fn may_have_opened(&self, path: &Path) -> bool {
        self.may_have_opened_anything
            || self.may_have_written(path)
            || self.opened_up.iter().any(|opened| path.starts_with(opened))
    }

    pub fn may_have_added_library(&self, name: &str) -> bool {
        self.has_installed || self.written.iter().any(|written| written.ends_with(name))
    }
}
