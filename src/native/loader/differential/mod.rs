//! Compares the loader model with the real `dlopen`. Each case compiles small libraries and opens
//! them from a real program. The model must give the same outcomes and load order.

mod generated;
mod rules;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use itertools::Itertools;

use super::{Loader, SimulatedProcess, SymbolScope};
use crate::python::inspect::Inspector;
use crate::source::{Source, System, paths};

/// A C program that calls `dlopen` for each argument: `l:NAME` with `RTLD_LOCAL`, `g:NAME` with
/// `RTLD_GLOBAL`, and `v:NAME` from within the library that was opened last.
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

/// A test's temporary folder and variables. In paths and flags, `@` stands for the folder.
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

    fn prepare_path(&self, name: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(paths::parent(&path)).unwrap();
        let _ = fs::remove_file(&path);
        path
    }

    fn compile(&self, name: &str, source: &str, flags: &[&str]) -> &Self {
        let mut command = Command::new("cc");
        command.args(["-w", "-xc", "-", "-xnone", "-Wl,--no-as-needed,--allow-shlib-undefined"]);
        command
            .args(flags.iter().map(|flag| self.expand(flag)))
            .arg("-o")
            .arg(self.prepare_path(name));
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
        fs::write(self.prepare_path(name), contents).unwrap();
        self
    }

    fn link(&self, name: &str, target: &str) -> &Self {
        std::os::unix::fs::symlink(self.expand(target), self.prepare_path(name)).unwrap();
        self
    }

    fn set(&mut self, name: &'static str, value: &str) -> &mut Self {
        self.variables.retain(|(other, _)| *other != name);
        self.variables.push((name, self.expand(value)));
        self
    }

    /// Asserts that the model and glibc agree, and returns the outcomes and the case's loaded
    /// files.
    #[track_caller]
    fn run(&self, steps: &[&str]) -> String {
        let steps = steps.iter().map(|step| self.expand(step)).collect_vec();
        let root = self.folder.path();
        let mut opener = Command::new(root.join("opener"));
        opener.args(&steps).current_dir(root).env_clear().envs(self.variables.clone());
        let real = String::from_utf8(opener.output().unwrap().stdout).unwrap();
        let (outcomes, files) = (real.lines().take(steps.len()), real.lines().skip(steps.len()));
        let real = self.summarise(outcomes.collect(), files.map(|file| root.join(file)));
        let model = self.model(&steps);
        assert_eq!(model, real, "the model, then glibc, on {steps:?} with {:?}", self.variables);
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
        let (mut process, _) = SimulatedProcess::start(&loader, Some(&program));
        let (mut outcomes, mut last) = (Vec::new(), None);
        for step in steps {
            let mut trial = process.clone();
            let scope =
                if step.starts_with('g') { SymbolScope::Global } else { SymbolScope::Local };
            let load =
                trial.dlopen(&step[2..], last.as_deref().filter(|_| step.starts_with('v')), scope);
            outcomes.push(if load.errors.is_empty() { "ok" } else { "failed" });
            if load.errors.is_empty() {
                (process, last) = (trial, load.group.into_iter().next());
            }
        }
        self.summarise(outcomes, process.libraries().map(|library| library.path.clone()))
    }

    fn summarise(&self, outcomes: Vec<&str>, files: impl Iterator<Item = PathBuf>) -> String {
        let root = self.folder.path();
        let files = files.filter(|file| file.is_file() && !file.ends_with("opener"));
        let (local, system): (Vec<_>, Vec<_>) =
            files.map(|file| paths::normalise(&file)).partition(|file| file.starts_with(root));
        assert!(system.iter().any(|file| file.ends_with("libc.so.6")), "{system:?}");
        let local = local.iter().map(|file| paths::text(file.strip_prefix(root).unwrap()));
        outcomes.into_iter().map(str::to_owned).chain(local).join(" ")
    }
}

fn rpath(path: &str) -> String {
    format!("-Wl,--disable-new-dtags,-rpath,{path}")
}

fn runpath(path: &str) -> String {
    format!("-Wl,--enable-new-dtags,-rpath,{path}")
}
