//! A fault counts in full only if what the user runs reaches it.

use crate::fixture::*;
use crate::support::{Run, assert_mentions};

/// `server` requires `codec`, which cannot be imported.
fn with_server(code: &[(&str, &str)]) -> Env {
    let env = Env::new();
    env.package("codec", "1").with_module(module("ops").needs("libabsent.so")).install();
    env.package("helper", "1")
        .text("helper/__init__.py", "def decode():\n    import codec")
        .text("helper/eager.py", "if x:\n    import codec")
        .install();
    let server = env
        .package("server", "1")
        .requires("codec")
        .requires("helper")
        .text("server/__init__.py", "import helper");
    code.iter().fold(server, |package, (file, text)| package.text(file, text)).install();
    env
}

#[test]
fn a_requirement_that_is_never_imported_is_a_warning() {
    let report = with_server(&[]).check();
    assert_eq!(report.only("warning", "missing-library")["rule"], "no-entry-reaches");
}

#[test]
fn any_import_in_an_entry_package_reaches() {
    for code in [
        "def f():\n    import codec",
        "from helper import eager",
        "import_module('codec.ops')",
        "if __name__ == '__main__':\n    import codec",
        "if x: import os; import codec",
    ] {
        with_server(&[("server/rare.py", code)]).check().only("error", "missing-library");
    }
}

#[test]
fn compiled_code_may_import_all_that_its_package_requires() {
    let env = with_server(&[]);
    env.package("server", "1").with_module(module("ops")).requires("codec").install();
    env.check().only("error", "missing-library");
}

#[test]
fn packages_that_require_only_each_other_are_entries() {
    let env = Env::new();
    env.package("first", "1").with_module(module("ops")).requires("second").install();
    env.package("second", "1")
        .with_module(module("ops").needs("libabsent.so"))
        .requires("first")
        .install();
    env.check().only("error", "missing-library");
}

#[test]
fn named_entries_replace_the_guess() {
    let env = with_server(&[]);
    env.command(&["--entry", "codec"]).report().only("error", "missing-library");
    env.package("other", "1").with_module(module("ops").needs("libgone.so")).install();
    assert_eq!(env.check().codes("error"), ["missing-library"]);
    assert_eq!(env.command(&["--entry", "server"]).report().0["verdict"], "pass");

    let misspelt = env.command(&["--entry", "sever"]).run();
    assert_eq!(misspelt.status, 2);
    assert_mentions(misspelt.stderr, &["no module sever"]);
}

#[test]
fn a_named_entry_makes_what_it_imports_required() {
    let env = Env::new();
    let package = env
        .package("p", "1")
        .with_module(module("ops"))
        .text("p/extra/__init__.py", "from . import fast");
    package.object("p/extra/fast.abi3.so", module("fast").needs("libabsent.so")).install();
    env.check().only("warning", "missing-library");
    env.command(&["--entry", "p.extra"]).report().only("error", "missing-library");
}

#[test]
fn a_projects_own_dependencies_are_its_entries() {
    let env = with_server(&[]);
    std::fs::rename(env.path("env"), env.path(".venv")).unwrap();
    let check = |dependencies: &str| {
        env.write(
            "pyproject.toml",
            format!("[project]\nname = 'app'\ndependencies = [{dependencies}]"),
        );
        crate::support::stackcheck(&["env", "--no-host"]).current_dir(env.path("base")).report()
    };
    check("'server>=1'").only("warning", "missing-library");
    check("'server', 'Codec==1'").only("error", "missing-library");
    let metadata = env.path(".venv/lib/python3.11/site-packages/server-1.dist-info/METADATA");
    std::fs::write(metadata, "Name: server\nVersion: 1\nRequires-Dist: codec; extra == 'video'")
        .unwrap();
    check("'server'").only("warning", "missing-library");
    check("'server[video]'").only("error", "missing-library");
}

#[test]
fn a_package_that_is_reached_may_import_its_own_requirement_late() {
    let env = with_server(&[]);
    env.package("helper", "1")
        .text("helper/__init__.py", "x")
        .text("helper/lazy.py", "def f():\n    import codec")
        .requires("codec")
        .install();
    env.check().only("error", "missing-library");
}

#[test]
fn an_editable_entry_reaches_what_it_requires() {
    let env = with_server(&[]);
    env.write("checkout/app/__init__.py", "");
    env.package("app", "1").text("_app.pth", &env.text("checkout")).requires("codec").install();
    env.command(&["--entry", "app"]).report().only("error", "missing-library");
}

#[test]
fn an_entry_may_be_an_extension_module() {
    let env = with_server(&[]);
    env.package("ffi", "1")
        .text("ffi/__init__.py", "x")
        .object("_ffi.abi3.so", module("_ffi").needs("libgone.so"))
        .install();
    let report = env.command(&["--entry", "_ffi"]).report();
    assert_eq!(report.findings("error")[0]["package"], "ffi");
}

#[test]
fn a_policy_names_entries_too() {
    let env = with_server(&[]);
    let verdict = |entries| {
        env.write("stackcheck.toml", format!("environments = ['env']\nentries = [{entries}]"));
        crate::support::stackcheck(&["gate"]).current_dir(env.root()).report().0["verdict"].clone()
    };
    assert_eq!([verdict(""), verdict("'codec'")], ["pass", "fail"]);
}

#[test]
fn an_entry_may_lie_behind_a_hook_that_runs_code() {
    let env = with_server(&[]);
    let package = env
        .package("dsl", "1")
        .text("dsl.pth", "import dsl_paths")
        .text("dsl/inner/kernels/__init__.py", "x");
    package.requires("codec").install();
    env.command(&["--entry", "kernels"]).report().only("error", "missing-library");
}
