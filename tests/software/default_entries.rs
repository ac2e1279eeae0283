//! With no `--entry`, the modules and console scripts of the requested packages are evaluated.

use crate::fixture::*;
use crate::support::{Run, assert_mentions};

const BROKEN: &str = "from hub import removed\n";

/// An environment in which only `app` was asked for. It has these files and console scripts.
fn with_app(files: &[(&str, &str)], scripts: &str) -> Env {
    let env = Env::new();
    env.package("hub", "2.0").text("hub/__init__.py", "kept = 1\n").install();
    let app = env.package("app", "1.0").requires("hub").text("app/__init__.py", "import hub\n");
    files.iter().fold(app, |app, (name, code)| app.text(name, code)).install();
    env.write(
        format!("{SITE}/app-1.0.dist-info/entry_points.txt"),
        format!("[console_scripts]\n{scripts}\n"),
    );
    env
}

#[test]
fn a_requested_package_that_does_not_import_fails() {
    with_app(&[("app/__init__.py", "from hub import kept\n")], "").check().assert_clean();
    let report = with_app(&[("app/__init__.py", BROKEN)], "").check();
    assert_mentions(report.only("error", "missing-name"), &["app 1.0", "hub 2.0", "import app"]);
}

#[test]
fn a_dependency_counts_only_if_it_is_imported() {
    for (code, errors) in [("import hub", &[][..]), ("import unused", &["missing-name"])] {
        let env = with_app(&[], "");
        env.package("unused", "1").text("unused.py", BROKEN).install();
        env.package("top", "1").requires("unused").requires("app").text("top.py", code).install();
        assert_eq!(env.check().codes("error"), errors);
    }
}

#[test]
fn only_what_a_package_is_used_by_fails_the_run() {
    let rows = [
        (("app/cli.py", BROKEN), "app = app.cli:main", "error", "missing-name"),
        (("app/cli.py", "import click\n"), "app = app.cli:main", "warning", "missing-module"),
        (("app/cli.py", BROKEN), "app-convert = app.cli:main", "warning", "missing-name"),
        (("app/cli.py", "import click\n"), "app-convert = app.cli:main", "note", "missing-module"),
        (("vendored.py", BROKEN), "", "warning", "missing-name"),
    ];
    for (file, scripts, severity, code) in rows {
        let report = with_app(&[file], scripts).check();
        assert_eq!(report.codes(severity), [code]);
        assert_eq!(report.0["findings"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn private_modules_stray_ones_and_scripts_for_extras_are_left_out() {
    let files = [("_private.py", BROKEN), ("tests/__init__.py", BROKEN), ("app/web.py", BROKEN)];
    with_app(&files, "app = app.web:main [web]").check().assert_clean();
}

#[test]
fn a_package_in_a_namespace_is_found_by_its_name() {
    let env = with_app(&[], "");
    env.package("cloud-store", "1").text("cloud/store/__init__.py", BROKEN).install();
    assert_mentions(env.check().only("error", "missing-name"), &["import cloud.store"]);
}

#[test]
fn a_named_entry_replaces_the_defaults() {
    let env = with_app(&[("app/__init__.py", BROKEN)], "");
    env.command(&["--entry", "hub"]).report().assert_clean();
}

#[test]
fn one_package_does_not_decide_for_another() {
    let env = with_app(&[("app/__init__.py", "import os\nos.environ['BACKEND'] = 'gpu'\n")], "");
    let code = "import os\nif os.environ.get('BACKEND') == 'gpu': import absent\n";
    env.package("later", "1").text("later.py", code).install();
    env.check().assert_clean();
    env.command(&[]).env("BACKEND", "gpu").report().only("error", "missing-module");
}

#[test]
fn a_further_script_that_cannot_load_its_module_is_a_warning() {
    let env = with_app(&[], "");
    env.package("tool", "1")
        .text("tool/__init__.py", "from . import fine")
        .text("tool/cli.py", "from . import fast")
        .object("tool/fine.abi3.so", module("fine"))
        .object("tool/fast.abi3.so", module("fast").needs("libabsent.so"))
        .install();
    env.check().assert_clean();
    env.write(
        format!("{SITE}/tool-1.dist-info/entry_points.txt"),
        "[console_scripts]\nx = tool.cli:f",
    );
    env.check().only("warning", "missing-library");
}
