//! The model against the real `dlopen`. Each case compiles small libraries, has a real program open
//! them, and requires the same outcomes and the same files, in the same order, from the model.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use itertools::Itertools;

use super::{Loader, Process, Scope};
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
const CALLER: &str = "void *dlopen(const char *, int); void *open_for(const char *n, int f) { return dlopen(n, f); }";
const DEFINES_F: &str = "int f() { return 1; }";
const USES_F: &str = "int f(); int g() { return f(); }";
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
        let loader = Loader::for_program(&system, Some(&program));
        let (mut process, _) = Process::start(&loader, Some(&program));
        let (mut outcomes, mut last) = (Vec::new(), None);
        for step in steps {
            let mut trial = process.clone();
            let scope = if step.starts_with('g') { Scope::Global } else { Scope::Local };
            let load =
                trial.open(&step[2..], last.as_deref().filter(|_| step.starts_with('v')), scope);
            outcomes.push(if load.problems.is_empty() { "ok" } else { "failed" });
            if load.problems.is_empty() {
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

/// `libf.so` in the folders `a`, `b` and `c`.
fn three_copies() -> Case {
    let case = Case::new();
    case.library("a/libf.so", DEFINES_F, &[]).library("b/libf.so", DEFINES_F, &[]).library(
        "c/libf.so",
        DEFINES_F,
        &[],
    );
    case
}

#[test]
fn rpath_beats_the_variable_which_beats_runpath() {
    let mut case = three_copies();
    case.library("r.so", USES_F, &["@/a/libf.so", &with(RPATH, "@/a")]);
    case.library("n.so", USES_F, &["@/a/libf.so", &with(RUNPATH, "$ORIGIN/c")]);
    assert_eq!(case.run(&["l:@/n.so"]), "ok n.so c/libf.so");
    case.set("LD_LIBRARY_PATH", "@/b");
    assert_eq!(case.run(&["l:@/r.so"]), "ok r.so a/libf.so");
    assert_eq!(case.run(&["l:@/n.so"]), "ok n.so b/libf.so");
}

#[test]
fn rpath_is_inherited_unless_the_requester_has_a_runpath() {
    let case = three_copies();
    case.library("a/libm1.so", USES_F, &["@/a/libf.so"]).library(
        "a/libm2.so",
        USES_F,
        &["@/a/libf.so", &with(RUNPATH, "@/none")],
    );
    case.library("1.so", "", &["@/a/libm1.so", &with(RPATH, "@/a")]).library(
        "2.so",
        "",
        &["@/a/libm2.so", &with(RPATH, "@/a")],
    );
    case.library("3.so", "", &["@/a/libm1.so", &with(RUNPATH, "@/a")]);
    assert_eq!(
        case.run(&["l:@/2.so", "l:@/3.so", "l:@/1.so"]),
        "failed failed ok 1.so a/libm1.so a/libf.so"
    );
}

#[test]
fn the_program_lends_its_rpath_and_its_exports() {
    let case = Case::with_program_flags(&[&with(RPATH, "$ORIGIN/b")]);
    case.library("b/libf.so", DEFINES_F, &[]);
    case.library(
        "x.so",
        "extern int exported_by_program; int g() { return exported_by_program; }",
        &["@/b/libf.so"],
    );
    assert_eq!(case.run(&["l:@/x.so"]), "ok x.so b/libf.so");
}

#[test]
fn rpath_does_not_cross_a_dlopen() {
    let case = three_copies();
    case.library("a/libuser.so", USES_F, &["@/a/libf.so"]).library(
        "caller.so",
        CALLER,
        &[&with(RPATH, "@/a")],
    );
    assert_eq!(
        case.run(&["l:@/caller.so", "v:libuser.so", "v:libf.so"]),
        "ok failed ok caller.so a/libf.so"
    );
}

#[test]
fn a_loaded_name_is_never_searched_for() {
    let case = three_copies();
    case.library("x.so", USES_F, &["@/a/libf.so", &with(RPATH, "@/a")]);
    assert_eq!(case.run(&["l:@/c/libf.so", "l:@/x.so"]), "ok ok c/libf.so x.so");
    case.compile("d/libf.so", DEFINES_F, &["-shared", "-fPIC"]);
    assert_eq!(case.run(&["l:@/d/libf.so", "l:@/x.so"]), "ok ok d/libf.so x.so a/libf.so");
}

#[test]
fn hard_links_are_one_object() {
    let case = three_copies();
    fs::hard_link(case.expand("@/a/libf.so"), case.vacant("d/twin.so")).unwrap();
    assert_eq!(
        case.run(&["l:@/a/libf.so", "l:@/d/twin.so", "l:@/b/libf.so"]),
        "ok ok ok a/libf.so b/libf.so"
    );
}

#[test]
fn origin_is_the_folder_of_the_link() {
    let case = three_copies();
    case.library("a/x.so", USES_F, &["@/a/libf.so", &with(RUNPATH, "${ORIGIN}")])
        .link("b/x.so", "@/a/x.so");
    assert_eq!(case.run(&["l:@/b/x.so"]), "ok b/x.so b/libf.so");
}

#[test]
fn empty_entries_and_semicolons() {
    let mut case = three_copies();
    case.library("libf.so", DEFINES_F, &[]);
    assert_eq!(case.set("LD_LIBRARY_PATH", "").run(&["l:libf.so"]), "failed");
    assert_eq!(case.set("LD_LIBRARY_PATH", ":@/a").run(&["l:libf.so"]), "ok libf.so");
    assert_eq!(case.set("LD_LIBRARY_PATH", "@/none;b").run(&["l:libf.so"]), "ok b/libf.so");
}

#[test]
fn some_files_are_passed_over_and_others_end_the_search() {
    let mut case = three_copies();
    let sound = fs::read(case.expand("@/a/libf.so")).unwrap();
    let patched = |offset: usize, byte| [&sound[..offset], &[byte], &sound[offset + 1..]].concat();
    case.write("class/libf.so", patched(4, 1))
        .write("machine/libf.so", patched(18, 2))
        .link("dangling/libf.so", "gone");
    case.write("empty/libf.so", "")
        .write("text/libf.so", "x".repeat(100))
        .write("folder/libf.so/x", "");
    assert_eq!(
        case.set("LD_LIBRARY_PATH", "class:machine:dangling:a").run(&["l:libf.so"]),
        "ok a/libf.so"
    );
    for fatal in ["empty", "text", "folder"] {
        assert_eq!(
            case.set("LD_LIBRARY_PATH", &format!("{fatal}:a")).run(&["l:libf.so"]),
            "failed"
        );
    }
}

#[test]
fn processor_subfolders_and_tokens_follow_this_glibc() {
    let mut case = three_copies();
    let copy = fs::read(case.expand("@/a/libf.so")).unwrap();
    case.set("LD_LIBRARY_PATH", "@/a");
    let legacy =
        ["x86_64", "avx512_1", "haswell", "haswell/x86_64", "tls", "tls/x86_64", "aarch64"];
    for folder in legacy.into_iter().chain([
        "glibc-hwcaps/x86-64-v2",
        "glibc-hwcaps/x86-64-v4",
        "glibc-hwcaps/x86-64-v9",
    ]) {
        assert!(
            case.write(&format!("a/{folder}/libf.so"), &copy).run(&["l:libf.so"]).starts_with("ok")
        );
    }
    for folder in [
        "lib",
        "lib64",
        "lib/x86_64-linux-gnu",
        "lib/aarch64-linux-gnu",
        "x86_64",
        "haswell",
        "aarch64",
    ] {
        case.write(&format!("t/{folder}/libf.so"), &copy);
    }
    for token in ["$LIB", "${PLATFORM}"] {
        assert!(
            case.set("LD_LIBRARY_PATH", &format!("@/t/{token}"))
                .run(&["l:libf.so"])
                .starts_with("ok t/")
        );
    }
}

#[test]
fn nodeflib_skips_the_cache_and_the_default_folders() {
    let case = Case::new();
    case.library("plain.so", "", &["-lm"]).library(
        "strict.so",
        "",
        &["-lm", "-Wl,-z,nodefaultlib"],
    );
    assert_eq!(case.run(&["l:@/strict.so", "l:@/plain.so"]), "failed ok plain.so");
}

#[test]
fn preloads_are_global_and_may_be_missing() {
    let mut case = three_copies();
    case.library("x.so", USES_F, &[]);
    case.set("LD_PRELOAD", "@/none.so @/b/libf.so");
    assert_eq!(case.run(&["l:@/x.so"]), "ok b/libf.so x.so");
}

#[test]
fn scopes_promotion_and_unloading() {
    let case = three_copies();
    case.library("x.so", USES_F, &[]).library(
        "group.so",
        "",
        &["@/x.so", "@/a/libf.so", &with(RPATH, "@:@/a")],
    );
    case.library(
        "doomed.so",
        "int h(); int g() { return h(); }",
        &["@/a/libf.so", &with(RPATH, "@/a")],
    );
    assert_eq!(
        case.run(&["l:@/a/libf.so", "l:@/x.so", "g:libf.so", "l:@/x.so"]),
        "ok failed ok ok a/libf.so x.so"
    );
    assert_eq!(case.run(&["g:@/doomed.so", "l:libf.so", "l:@/x.so"]), "failed failed failed");
    assert_eq!(case.run(&["l:@/group.so"]), "ok group.so x.so a/libf.so");
}

#[test]
fn weak_and_unused_symbols_need_not_bind() {
    let case = Case::new();
    case.library("weak.so", "int f() __attribute__((weak)); int g() { return f(); }", &[]);
    case.library("unused.so", "int g() { return 1; }", &["-Wl,-u,f"]);
    case.library("silent.so", "int f(); static void *p __attribute__((used)) = f;", &[]);
    assert_eq!(
        case.run(&["l:@/weak.so", "l:@/unused.so", "l:@/silent.so"]),
        "ok ok failed weak.so unused.so"
    );
}

#[test]
fn symbol_versions() {
    let mut case = Case::new();
    let hidden = r#"int e() { return 0; } int old() { return 1; } __asm__(".symver old,f\x40V2");"#;
    let providers = [
        ("same", DEFINES_F, "V1 {}; V2 { f; };", "ok"),
        ("older", DEFINES_F, "V1 { f; };", "failed"),
        ("moved", DEFINES_F, "V2 {}; V3 { f; };", "failed"),
        ("bare", DEFINES_F, "V2 {};", "ok"),
        ("hidden", hidden, "V1 { e; }; V2 {};", "ok"),
    ];
    for (name, source, script, outcome) in providers {
        case.write("map", script).library(
            &format!("{name}/libf.so"),
            source,
            &["-Wl,--version-script,@/map"],
        );
        if name == "same" {
            case.library("versioned.so", USES_F, &["@/same/libf.so"]).library(
                "unversioned.so",
                USES_F,
                &[],
            );
        }
        assert!(
            case.set("LD_LIBRARY_PATH", name).run(&["l:@/versioned.so"]).starts_with(outcome),
            "{name}"
        );
        let plain = if name == "hidden" { "ok failed" } else { "ok ok" };
        assert!(case.run(&["g:libf.so", "l:@/unversioned.so"]).starts_with(plain), "{name}");
    }
    case.library("none/libf.so", "int puts(); int f() { return puts(\"\"); }", &[]);
    assert_eq!(
        case.set("LD_LIBRARY_PATH", "none").run(&["l:@/versioned.so"]),
        "ok versioned.so none/libf.so"
    );
}

#[test]
fn section_headers_and_the_hash_style_do_not_matter() {
    let case = Case::new();
    case.library("libf.so", DEFINES_F, &["-Wl,--hash-style=sysv"]).library(
        "x.so",
        USES_F,
        &["@/libf.so", &with(RPATH, "@")],
    );
    for name in ["libf.so", "x.so"] {
        let mut bytes = fs::read(case.folder.path().join(name)).unwrap();
        bytes[40..48].fill(0);
        bytes[60..64].fill(0);
        case.write(name, bytes);
    }
    assert_eq!(case.run(&["l:@/x.so"]), "ok x.so libf.so");
}

#[test]
fn executable_stacks_follow_this_glibc() {
    let case = Case::new();
    case.library("x.so", "", &["-Wl,-z,execstack"]).library("y.so", "", &[]);
    assert!(case.run(&["l:@/x.so", "l:@/y.so"]).ends_with("y.so"));
}

/// `STACKCHECK_GRAPHS` sets how many graphs are tried.
#[test]
fn generated_graphs() {
    const LIBRARIES: usize = 5;
    let graphs = std::env::var("STACKCHECK_GRAPHS").map_or(12, |count| count.parse().unwrap());
    let mut outcomes = String::new();
    for seed in 0..graphs {
        let mut random = fastrand::Rng::with_seed(seed);
        let folders = |random: &mut fastrand::Rng, base: &str| {
            (0..random.usize(1..3)).map(|_| format!("{base}/d{}", random.usize(..3))).join(":")
        };
        let mut case = Case::with_program_flags(&[&with(
            [RPATH, RUNPATH][random.usize(..2)],
            &folders(&mut random, "@"),
        )]);
        // Linking against stand-ins lets the graph have cycles.
        (0..LIBRARIES)
            .for_each(|n| _ = case.library(&format!("stand-in/lib{n}.so"), "", &["-nostdlib"]));
        let mut files = Vec::new();
        for (n, folder) in
            (0..LIBRARIES).cartesian_product(0..3).filter(|_| random.f32() < 0.6).collect_vec()
        {
            let needed =
                (0..LIBRARIES).filter(|&other| other != n && random.f32() < 0.25).collect_vec();
            let used = (0..LIBRARIES)
                .filter(|it| random.f32() < if needed.contains(it) { 0.8 } else { 0.06 });
            let mut source =
                used.map(|it| format!("int f{it}(); void *p{n}_{it} = f{it};")).join("");
            source.extend((random.f32() < 0.9).then(|| format!("int f{n}() {{ return 0; }}")));
            let mut flags =
                needed.iter().map(|other| format!("@/stand-in/lib{other}.so")).collect_vec();
            flags.extend(
                [RPATH, RUNPATH]
                    .get(random.usize(..3))
                    .map(|kind| with(kind, &folders(&mut random, "$ORIGIN/.."))),
            );
            files.push(format!("d{folder}/lib{n}.so"));
            case.library(
                &files[files.len() - 1],
                &source,
                &flags.iter().map(String::as_str).chain(["-nostdlib"]).collect_vec(),
            );
        }
        for _ in 0..20 {
            case.set(
                "LD_LIBRARY_PATH",
                &if random.bool() { folders(&mut random, "@") } else { String::new() },
            );
            let step = |_| match (
                ["l", "g"][random.usize(..2)],
                random.choice(&files).filter(|_| random.bool()),
            ) {
                (mode, Some(file)) => format!("{mode}:@/{file}"),
                (mode, None) => format!("{mode}:lib{}.so", random.usize(..LIBRARIES)),
            };
            outcomes +=
                &case.run(&(0..4).map(step).collect_vec().iter().map(String::as_str).collect_vec());
        }
    }
    assert!(outcomes.matches("ok").count() > 50 && outcomes.matches("failed").count() > 50);
}
