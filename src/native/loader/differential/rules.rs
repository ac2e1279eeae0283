//! One case for each of the loader's rules.

use super::*;

const CALLER: &str = "void *dlopen(const char *, int); \
                      void *open_for(const char *n, int f) { return dlopen(n, f); }";
const DEFINES_F: &str = "int f() { return 1; }";
const USES_F: &str = "int f(); int g() { return f(); }";

/// Returns a case with a `libf.so` in each of the folders `a`, `b` and `c`.
fn three_copies() -> Case {
    let case = Case::new();
    for file in ["a/libf.so", "b/libf.so", "c/libf.so"] {
        case.library(file, DEFINES_F, &[]);
    }
    case
}

#[test]
fn searches_rpath_then_library_path_then_runpath() {
    let mut case = three_copies();
    case.library("r.so", USES_F, &["@/a/libf.so", &rpath("@/a")]);
    case.library("n.so", USES_F, &["@/a/libf.so", &runpath("$ORIGIN/c")]);
    assert_eq!(case.run(&["l:@/n.so"]), "ok n.so c/libf.so");
    case.set("LD_LIBRARY_PATH", "@/b");
    assert_eq!(case.run(&["l:@/r.so"]), "ok r.so a/libf.so");
    assert_eq!(case.run(&["l:@/n.so"]), "ok n.so b/libf.so");
}

#[test]
fn rpath_is_inherited_unless_the_requester_has_a_runpath() {
    let case = three_copies();
    case.library("a/libm1.so", USES_F, &["@/a/libf.so"]);
    case.library("a/libm2.so", USES_F, &["@/a/libf.so", &runpath("@/none")]);
    case.library("1.so", "", &["@/a/libm1.so", &rpath("@/a")]);
    case.library("2.so", "", &["@/a/libm2.so", &rpath("@/a")]);
    case.library("3.so", "", &["@/a/libm1.so", &runpath("@/a")]);
    let result = case.run(&["l:@/2.so", "l:@/3.so", "l:@/1.so"]);
    assert_eq!(result, "failed failed ok 1.so a/libm1.so a/libf.so");
}

#[test]
fn uses_rpath_and_exports_of_program() {
    let case = Case::with_program_flags(&[&rpath("$ORIGIN/b")]);
    case.library("b/libf.so", DEFINES_F, &[]);
    let source = "extern int exported_by_program; int g() { return exported_by_program; }";
    case.library("x.so", source, &["@/b/libf.so"]);
    assert_eq!(case.run(&["l:@/x.so"]), "ok x.so b/libf.so");
}

#[test]
fn rpath_does_not_cross_a_dlopen() {
    let case = three_copies();
    case.library("a/libuser.so", USES_F, &["@/a/libf.so"]);
    case.library("caller.so", CALLER, &[&rpath("@/a")]);
    let result = case.run(&["l:@/caller.so", "v:libuser.so", "v:libf.so"]);
    assert_eq!(result, "ok failed ok caller.so a/libf.so");
}

#[test]
fn skips_search_for_loaded_soname() {
    let case = three_copies();
    case.library("x.so", USES_F, &["@/a/libf.so", &rpath("@/a")]);
    assert_eq!(case.run(&["l:@/c/libf.so", "l:@/x.so"]), "ok ok c/libf.so x.so");
    case.compile("d/libf.so", DEFINES_F, &["-shared", "-fPIC"]);
    assert_eq!(case.run(&["l:@/d/libf.so", "l:@/x.so"]), "ok ok d/libf.so x.so a/libf.so");
}

#[test]
fn hard_links_are_one_object() {
    let case = three_copies();
    fs::hard_link(case.expand("@/a/libf.so"), case.prepare_path("d/twin.so")).unwrap();
    let result = case.run(&["l:@/a/libf.so", "l:@/d/twin.so", "l:@/b/libf.so"]);
    assert_eq!(result, "ok ok ok a/libf.so b/libf.so");
}

#[test]
fn expands_origin_without_resolving_symlinks() {
    let case = three_copies();
    case.library("a/x.so", USES_F, &["@/a/libf.so", &runpath("${ORIGIN}")])
        .link("b/x.so", "@/a/x.so");
    assert_eq!(case.run(&["l:@/b/x.so"]), "ok b/x.so b/libf.so");
}

#[test]
fn splits_library_path_with_empty_entries_and_semicolons() {
    let mut case = three_copies();
    case.library("libf.so", DEFINES_F, &[]);
    assert_eq!(case.set("LD_LIBRARY_PATH", "").run(&["l:libf.so"]), "failed");
    assert_eq!(case.set("LD_LIBRARY_PATH", ":@/a").run(&["l:libf.so"]), "ok libf.so");
    assert_eq!(case.set("LD_LIBRARY_PATH", "@/none;b").run(&["l:libf.so"]), "ok b/libf.so");
}

#[test]
fn skips_foreign_files_and_stops_at_invalid_files() {
    let mut case = three_copies();
    let valid = fs::read(case.expand("@/a/libf.so")).unwrap();
    let patched = |offset: usize, byte| [&valid[..offset], &[byte], &valid[offset + 1..]].concat();
    case.write("class/libf.so", patched(4, 1))
        .write("machine/libf.so", patched(18, 2))
        .link("dangling/libf.so", "gone");
    case.write("empty/libf.so", "")
        .write("text/libf.so", "x".repeat(100))
        .write("folder/libf.so/x", "");
    case.set("LD_LIBRARY_PATH", "class:machine:dangling:a");
    assert_eq!(case.run(&["l:libf.so"]), "ok a/libf.so");
    for fatal in ["empty", "text", "folder"] {
        case.set("LD_LIBRARY_PATH", &format!("{fatal}:a"));
        assert_eq!(case.run(&["l:libf.so"]), "failed");
    }
}

#[test]
fn matches_glibc_on_hwcaps_subfolders_and_tokens() {
    let mut case = three_copies();
    let copy = fs::read(case.expand("@/a/libf.so")).unwrap();
    case.set("LD_LIBRARY_PATH", "@/a");
    let legacy =
        ["x86_64", "avx512_1", "haswell", "haswell/x86_64", "tls", "tls/x86_64", "aarch64"];
    let hwcaps = ["glibc-hwcaps/x86-64-v2", "glibc-hwcaps/x86-64-v4", "glibc-hwcaps/x86-64-v9"];
    for folder in legacy.into_iter().chain(hwcaps) {
        case.write(&format!("a/{folder}/libf.so"), &copy);
        assert!(case.run(&["l:libf.so"]).starts_with("ok"));
    }
    let lib_values = ["lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"];
    for folder in lib_values.into_iter().chain(["x86_64", "haswell", "aarch64"]) {
        case.write(&format!("t/{folder}/libf.so"), &copy);
    }
    for token in ["$LIB", "${PLATFORM}"] {
        case.set("LD_LIBRARY_PATH", &format!("@/t/{token}"));
        assert!(case.run(&["l:libf.so"]).starts_with("ok t/"));
    }
}

#[test]
fn nodeflib_skips_the_cache_and_the_default_folders() {
    let case = Case::new();
    case.library("plain.so", "", &["-lm"]);
    case.library("strict.so", "", &["-lm", "-Wl,-z,nodefaultlib"]);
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
fn handles_scopes_promotion_and_unloading() {
    let case = three_copies();
    case.library("x.so", USES_F, &[]);
    case.library("group.so", "", &["@/x.so", "@/a/libf.so", &rpath("@:@/a")]);
    let uses_undefined = "int h(); int g() { return h(); }";
    case.library("doomed.so", uses_undefined, &["@/a/libf.so", &rpath("@/a")]);
    let result = case.run(&["l:@/a/libf.so", "l:@/x.so", "g:libf.so", "l:@/x.so"]);
    assert_eq!(result, "ok failed ok ok a/libf.so x.so");
    assert_eq!(case.run(&["g:@/doomed.so", "l:libf.so", "l:@/x.so"]), "failed failed failed");
    assert_eq!(case.run(&["l:@/group.so"]), "ok group.so x.so a/libf.so");
}

#[test]
fn weak_and_unused_symbols_need_not_bind() {
    let case = Case::new();
    case.library("weak.so", "int f() __attribute__((weak)); int g() { return f(); }", &[]);
    case.library("unused.so", "int g() { return 1; }", &["-Wl,-u,f"]);
    case.library("silent.so", "int f(); static void *p __attribute__((used)) = f;", &[]);
    let result = case.run(&["l:@/weak.so", "l:@/unused.so", "l:@/silent.so"]);
    assert_eq!(result, "ok ok failed weak.so unused.so");
}

#[test]
fn matches_symbol_versions() {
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
        case.write("map", script);
        case.library(&format!("{name}/libf.so"), source, &["-Wl,--version-script,@/map"]);
        if name == "same" {
            case.library("versioned.so", USES_F, &["@/same/libf.so"]);
            case.library("unversioned.so", USES_F, &[]);
        }
        case.set("LD_LIBRARY_PATH", name);
        assert!(case.run(&["l:@/versioned.so"]).starts_with(outcome), "{name}");
        let unversioned = if name == "hidden" { "ok failed" } else { "ok ok" };
        assert!(case.run(&["g:libf.so", "l:@/unversioned.so"]).starts_with(unversioned), "{name}");
    }
    case.library("none/libf.so", "int puts(); int f() { return puts(\"\"); }", &[]);
    case.set("LD_LIBRARY_PATH", "none");
    assert_eq!(case.run(&["l:@/versioned.so"]), "ok versioned.so none/libf.so");
}

#[test]
fn section_headers_and_the_hash_style_do_not_matter() {
    let case = Case::new();
    case.library("libf.so", DEFINES_F, &["-Wl,--hash-style=sysv"]);
    case.library("x.so", USES_F, &["@/libf.so", &rpath("@")]);
    for name in ["libf.so", "x.so"] {
        let mut bytes = fs::read(case.folder.path().join(name)).unwrap();
        bytes[40..48].fill(0);
        bytes[60..64].fill(0);
        case.write(name, bytes);
    }
    assert_eq!(case.run(&["l:@/x.so"]), "ok x.so libf.so");
}

#[test]
fn matches_glibc_on_executable_stacks() {
    let case = Case::new();
    case.library("x.so", "", &["-Wl,-z,execstack"]).library("y.so", "", &[]);
    assert!(case.run(&["l:@/x.so", "l:@/y.so"]).ends_with("y.so"));
}

#[test]
fn static_tls_runs_out_unless_it_is_preloaded_or_enlarged() {
    let block = |size, model| {
        let attribute = format!("__attribute__((tls_model(\"{model}\")))");
        format!("__thread char a[{size}] {attribute}; char *f() {{ return a; }}")
    };
    let uses_errno = "extern __thread int errno __attribute__((tls_model(\"initial-exec\"))); \
                      int g() { return errno; }";
    let mut case = Case::new();
    case.library("small.so", &block(1200, "initial-exec"), &[])
        .library("large.so", &block(1800, "initial-exec"), &[])
        .library("dynamic.so", &(block(9000, "global-dynamic") + uses_errno), &[]);
    let result = case.run(&["l:@/large.so", "l:@/dynamic.so", "l:@/small.so"]);
    assert_eq!(result, "failed ok ok dynamic.so small.so");
    case.set("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=0x1000");
    assert_eq!(case.run(&["l:@/large.so"]), "ok large.so");
    case.set("GLIBC_TUNABLES", "").set("LD_PRELOAD", "@/large.so");
    assert_eq!(case.run(&["l:@/large.so"]), "ok large.so");
}
