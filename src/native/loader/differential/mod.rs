//! The model against the real `dlopen`. Each case compiles small libraries, has a real program open
//! them, and requires the same outcomes and the same files, in the same order, from the model.

mod generated;
mod picked;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use itertools::Itertools;

use super::{Loader, Process, Scope};
use crate::python::inspect::Inspector;
use crate::source::{Source, System, paths};

/// Arguments are `l:NAME`, `g:NAME`, or `v:NAME` to have the library opened last call `dlopen`.
const OPENER: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
int exported_by_program;
static int show(struct dl_phdr_info *info, size_t size, void *data) { return puts(info->dlpi_name) < 0; }
int main(int count, char **steps) {
    void *last = 0;
    for (int i = 1; i < count; i++) {
        void *(*open)(const char *, int) = steps[i][0] == 'v' ? dlsym(last, "open_for") : dlopen;
        void *handle = open(steps[i] + 2, RTLD_NOW | (steps[i][0] == 'g' ? RTLD_GLOBAL : 0));
        puts(handle ? "ok" : "failed");
        if (handle) last = handle;
    }
    return dl_iterate_phdr(show, 0);
}"#;
const RPATH: &str = "-Wl,--disable-new-dtags,-rpath,";
const RUNPATH: &str = "-Wl,--enable-new-dtags,-rpath,";

/// In paths and flags, `@` stands for the case's folder.
struct Case {
    folder: tempfile::TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Case {
    fn new() -> Self {
        Self::with_program_flags(&[])
    }

    fn with_program_flags(flags: &[&str]) -> Self {
        let case = Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new() };
        case.compile("opener", OPENER, &[&["-rdynamic", "-ldl"], flags].concat());
        case
    }

    fn expand(&self, text: &str) -> String {
        text.replace('@', self.folder.path().to_str().unwrap())
    }

    fn vacant(&self, name: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(paths::folder_of(&path)).unwrap();
        let _ = fs::remove_file(&path);
        path
    }

    fn compile(&self, name: &str, source: &str, flags: &[&str]) -> &Self {
        let mut command = Command::new("cc");
        command.args(["-w", "-xc", "-", "-xnone", "-Wl,--no-as-needed,--allow-shlib-undefined"]);
        command.args(flags.iter().map(|flag| self.expand(flag))).arg("-o").arg(self.vacant(name));
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{name}: {}", output.stderr.escape_ascii());
        self
    }

    fn library(&self, name: &str, source: &str, flags: &[&str]) -> &Self {
        let soname = format!("-Wl,-soname,{}", paths::file_name(Path::new(name)));
        self.compile(name, source, &[&["-shared", "-fPIC", &soname], flags].concat())
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.vacant(name), contents).unwrap();
        self
    }

    fn link(&self, name: &str, target: &str) -> &Self {
        std::os::unix::fs::symlink(self.expand(target), self.vacant(name)).unwrap();
        self
    }

    fn set(&mut self, name: &'static str, value: &str) -> &mut Self {
        self.variables.retain(|(other, _)| *other != name);
        self.variables.push((name, self.expand(value)));
        self
    }

    /// Gives the outcomes and the case's own files that ended up loaded, once both sides agree.
    #[track_caller]
    fn run(&self, steps: &[&str]) -> String {
        let steps = steps.iter().map(|step| self.expand(step)).collect_vec();
        let root = self.folder.path();
        let mut opener = Command::new(root.join("opener"));
        let output = opener
            .args(&steps)
            .current_dir(root)
            .env_clear()
            .envs(self.variables.clone())
            .output()
            .unwrap();
        let real = String::from_utf8(output.stdout).unwrap();
        let (outcomes, files) = (real.lines().take(steps.len()), real.lines().skip(steps.len()));
        let real = self.summarise(outcomes.collect(), files.map(|file| root.join(file)));
        assert_eq!(
            self.model(&steps),
            real,
            "the model, then glibc, on {steps:?} with {:?}",
            self.variables
        );
        real
    }

    fn model(&self, steps: &[String]) -> String {
        let root = self.folder.path();
        let system = System {
            source: Source::Live,
            variables: self.variables.iter().cloned().collect(),
            working_dir: root.into(),
        };
        let program = root.join("opener");
        let inspector = Inspector::new(system);
        let loader = Loader::new(&inspector, Some(&program));
        let (mut process, _) = Process::start(&loader, Some(&program));
        let (mut outcomes, mut last) = (Vec::new(), None);
        for step in steps {
            let mut trial = process.clone();
            let scope = if step.starts_with('g') { Scope::Global } else { Scope::Local };
            let load =
                trial.open(&step[2..], last.as_deref().filter(|_| step.starts_with('v')), scope);
            outcomes.push(if load.errors.is_empty() { "ok" } else { "failed" });
            if load.errors.is_empty() {
                (process, last) = (trial, load.group.into_iter().next());
            }
        }
        self.summarise(outcomes, process.libraries().map(|library| library.path.clone()))
    }

    fn summarise(&self, outcomes: Vec<&str>, files: impl Iterator<Item = PathBuf>) -> String {
        let files = files
            .filter(|file| file.is_file() && !file.ends_with("opener"))
            .map(|file| paths::tidy(&file));
        let (own, system): (Vec<_>, Vec<_>) =
            files.partition(|file| file.starts_with(self.folder.path()));
        assert!(system.iter().any(|file| file.ends_with("libc.so.6")), "{system:?}");
        let own =
            own.iter().map(|file| paths::text(file.strip_prefix(self.folder.path()).unwrap()));
        outcomes.into_iter().map(str::to_owned).chain(own).join(" ")
    }
}

fn with(flag: &str, path: &str) -> String {
    format!("{flag}{path}")
}
