//! Finding environments and their packages.

use std::fs;
use std::process::Command;

use crate::fixture::*;
use crate::support::{Report, Run, assert_mentions, stackcheck};

fn objects(report: &Report) -> Vec<(String, String)> {
    let all = report.0["facts"]["objects"].as_array().unwrap().iter();
    all.map(|it| {
        (
            it["path"].as_str().unwrap().rsplit('/').next().unwrap().into(),
            it["package"].as_str().unwrap_or("").into(),
        )
    })
    .collect()
}

fn bare(arguments: &[&str]) -> Command {
    let mut command = stackcheck(&["env", "--no-host"]);
    command.args(arguments);
    command
}

#[test]
fn every_way_of_naming_an_environment_finds_the_same() {
    let env = Env::new();
    env.package("p", "1").with_module(module("ops")).install();
    let expected = env.check().0["facts"].clone();
    assert_eq!(expected["environment"]["python"], "3.11.7");
    for path in ["env/", "env/bin/python", SITE] {
        assert_eq!(bare(&[path]).current_dir(env.root()).report().0["facts"], expected, "{path}");
    }
    assert_eq!(bare(&[]).env("VIRTUAL_ENV", env.path("env")).report().0["facts"], expected);
    env.link("env/bin/python3", "python");
    assert_eq!(bare(&[]).env("PATH", env.path("env/bin")).report().0["facts"], expected);
}

#[test]
fn a_pyenv_shim_is_seen_through() {
    let env = Env::new();
    env.write("pyenv/shims/python3", "#!/bin/sh\n");
    env.write("project/.python-version", "3.12\n");
    env.interpreter("pyenv/versions/3.12.4/bin/python3", &[]);
    env.package("p", "1")
        .site("pyenv/versions/3.12.4/lib/python3.12/site-packages")
        .with_module(module("ops"))
        .install();
    let report =
        bare(&[]).env("PATH", env.path("pyenv/shims")).current_dir(env.path("project")).report();
    assert_eq!(objects(&report), [("ops.abi3.so".into(), "p".into())]);
}

#[test]
fn editable_installs_are_followed_and_the_rest_of_their_checkout_is_not() {
    let env = Env::new();
    for name in ["a", "b"] {
        env.write(format!("src-{name}/mod{name}/__init__.py"), "");
        module(name).build(&env, &format!("src-{name}/mod{name}/{name}.so"));
        object().needs("libabsent.so").build(&env, &format!("src-{name}/build/junk.so"));
    }
    env.package("dist-a", "1")
        .text("a.pth", &format!("# note\r\nimport os\r\n{}\r\n", env.text("src-a")))
        .install();
    let finder = format!("MAPPING: dict[str, str] = {{'modb': '{}'}}\n", env.text("src-b/modb"));
    env.package("dist-b", "1").text("__editable___b_finder.py", &finder).install();
    assert_eq!(
        objects(&env.check()),
        [("a.so".into(), "dist-a".into()), ("b.so".into(), "dist-b".into())]
    );
}

#[test]
fn the_users_copy_hides_the_systems_unless_the_venv_is_isolated() {
    let env = Env::new();
    env.package("p", "1")
        .site("base/lib/python3.11/site-packages")
        .with_module(module("ops").uses("absent"))
        .install();
    env.package("p", "2")
        .site("home/.local/lib/python3.11/site-packages")
        .with_module(module("ops"))
        .install();
    let check = |path: &str| bare(&[&env.text(path)]).env("HOME", env.path("home")).report();
    assert!(objects(&check("env")).is_empty());
    assert_mentions(check("base").only("warning", "duplicate-package"), &["p 2 in", "version 1"]);
    env.write(
        "env/pyvenv.cfg",
        format!("home = {}\ninclude-system-site-packages = true\n", env.text("base/bin")),
    );
    assert_eq!(objects(&check("env")).len(), 1);
    bare(&[&env.text("base")])
        .env("HOME", env.path("home"))
        .env("PYTHONNOUSERSITE", "1")
        .report()
        .only("error", "missing-symbol");
}

#[test]
fn an_interpreter_that_is_gone_is_the_one_finding() {
    let env = Env::new();
    env.package("p", "1").with_module(module("ops")).install();
    fs::remove_dir_all(env.path("base")).unwrap();
    let report = env.check();
    assert_mentions(report.only("error", "broken-interpreter"), &["venv --clear"]);
    assert!(report.skipped("interpreter").is_some());
}

#[test]
fn only_a_virtual_environment_is_ever_cleared() {
    let env = Env::new();
    env.link("home/bin/python", "gone");
    let report = stackcheck(&["env", &env.text("home/bin/python"), "--no-host"]).report();
    assert!(!report.only("error", "broken-interpreter").to_string().contains("--clear"));
}

#[test]
fn a_torch_on_pythonpath_is_the_cause_of_what_follows() {
    let env = Env::new();
    env.torch("2.9.1+cu128", OLD).install();
    fs::rename(env.path(SITE), env.path("elsewhere")).unwrap();
    env.torch("2.10.0+cu128", NEW).install();
    env.package("kernels", "1").with_module(extension("ops", NEW)).install();
    let report = env.command(&[]).env("PYTHONPATH", env.path("elsewhere")).report();
    assert_eq!(commands(report.only("error", "duplicate-package"), 0), ["unset PYTHONPATH"]);
}
