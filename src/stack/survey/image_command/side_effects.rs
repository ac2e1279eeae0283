//! Tracks what earlier commands may have done to the image's files. A script may create the program
//! that it then starts, so a file that may have changed is not reported as an error.

use std::path::{Path, PathBuf};

use super::state::{ProcessState, Value};

/// The programs that write to the paths in their arguments.
const WRITERS: [&str; 8] = ["cp", "dd", "install", "ln", "mv", "rsync", "sed", "tee"];
/// The programs that may create files which their arguments do not name.
const CREATORS: [&str; 20] = [
    "7z", "aws", "c++", "cc", "clang", "cmake", "curl", "g++", "gcc", "git", "gsutil", "gunzip",
    "gzip", "make", "mount", "ninja", "nvcc", "tar", "unzip", "wget",
];
/// The subcommands with which other tools create such files.
const CREATING_SUBCOMMANDS: [&str; 5] = ["build", "create", "download", "venv", "--install"];
/// The subcommands with which package managers add programs and libraries.
const INSTALLING_SUBCOMMANDS: [&str; 3] = ["add", "install", "sync"];

/// The folders that the runtime provides, or where volumes are usually mounted.
const MOUNT_POINTS: [&str; 7] = ["/dev", "/mnt", "/proc", "/run", "/sys", "/var/run", "/vault"];

#[derive(Debug, Default)]
pub struct SideEffects {
    /// The folders over which the runtime mounts a volume.
    pub volumes: Vec<PathBuf>,
    written: Vec<PathBuf>,
    made_folders: Vec<PathBuf>,
    permission_changes: Vec<PathBuf>,
    pub may_have_created_anything: bool,
    may_have_changed_any_access: bool,
    pub has_installed_packages: bool,
    pub has_run_ldconfig: bool,
}

impl SideEffects {
    pub fn record_program(&mut self, name: &str, args: &[Value], process: &ProcessState) {
        let has_any = |words: &[&str]| args.iter().any(|arg| words.contains(&&*arg.text));
        self.has_run_ldconfig |= name.starts_with("ldconfig");
        self.has_installed_packages |= has_any(&INSTALLING_SUBCOMMANDS);
        self.may_have_created_anything |= self.has_installed_packages
            || CREATORS.contains(&name)
            || has_any(&CREATING_SUBCOMMANDS);
        for operand in args.iter().filter(|arg| !arg.text.starts_with('-')) {
            let path = operand.get().and_then(|text| process.resolve(text));
            match name {
                "mkdir" => self.made_folders.extend(path),
                "chmod" | "chown" | "chgrp" => {
                    self.may_have_changed_any_access |= path.is_none();
                    self.permission_changes.extend(path);
                }
                _ if WRITERS.contains(&name) || CREATORS.contains(&name) => {
                    self.may_have_created_anything |= path.is_none();
                    self.written.extend(path);
                }
                _ => {}
            }
        }
    }

    /// Records an output redirection. A target whose name is unknown is assumed to be a log.
    pub fn record_output(&mut self, file: &Value, process: &ProcessState) {
        self.written.extend(file.get().and_then(|text| process.resolve(text)));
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

    pub fn may_have_changed_access(&self, path: &Path) -> bool {
        self.may_have_changed_any_access
            || self.may_have_written(path)
            || self.permission_changes.iter().any(|opened| path.starts_with(opened))
    }

    pub fn may_have_added_library(&self, name: &str) -> bool {
        self.has_installed_packages || self.written.iter().any(|written| written.ends_with(name))
    }
}
