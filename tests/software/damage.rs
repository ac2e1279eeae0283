//! Interpreters, packages and programs that are damaged, each beside a sound one.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::fixture::{Env, NEW, OLD, extension, module, object};
use crate::support::{Run, Scratch, assert_mentions, skip, stackcheck};

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\n";

fn executable(folder: &Scratch, name: &str, contents: &[u8]) {
    fs::set_permissions(folder.write(name, contents), Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn an_interpreter_that_cannot_be_executed_is_broken() {
    let (env, python) = (Env::new(), "base/bin/python3.11");
    env.package("kernels", "1.0").with_module(module("ops")).install();
    env.check().assert_clean();
    let whole = fs::read(env.path(python)).unwrap();
    let assert_broken = |cause| {
        assert_mentions(env.check().only("error", "broken-interpreter"), &[cause]);
        assert!(!Command::new(env.path(python)).output().is_ok_and(|it| it.status.success()));
    };
    env.interpreter(python, &["-Wl,-I,/lib/absent.so"]);
    assert_broken("/lib/absent.so");
    executable(&env, python, &whole[..3000]);
    assert_broken("cut short");
    env.write(python, &whole);
    assert_broken("may not be executed");
}

#[test]
fn a_real_python_needs_its_standard_library() {
    let Ok(real) = fs::canonicalize("/usr/bin/python3") else {
        return skip("there is no /usr/bin/python3");
    };
    let env = Env::new();
    env.link("env/bin/python", real);
    env.write("env/pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = false\n");
    for (home, starts) in [("/usr".to_owned(), true), (env.text("base"), false)] {
        let mut python = Command::new(env.path("env/bin/python"));
        assert_eq!(python.env("PYTHONHOME", &home).args(["-c", ""]).run().status == 0, starts);
        let report = env.command(&[]).env("PYTHONHOME", &home).report();
        assert_eq!(report.codes("error").contains(&"broken-interpreter"), !starts);
    }
}

#[test]
fn cpython_looks_for_its_standard_library_above_its_executable() {
    let env = Env::new();
    env.package("kernels", "1.0").with_module(module("ops")).install();
    let main = env.write("main.c", "int Py_BytesMain;");
    env.interpreter("base/bin/python3.11", &[main.to_str().unwrap()]);
    // This machine's own Python may be the one that it falls back on.
    let report = env.check();
    assert!(
        report.codes("error") == ["broken-interpreter"] || report.skipped("interpreter").is_some()
    );
    env.write("base/lib/python3.11/os.py", "");
    env.check().assert_clean();
    assert_eq!(env.check().skipped("interpreter"), None);
}

#[test]
fn a_torch_without_its_version_file_is_still_torch() {
    let env = Env::new();
    env.torch("2.10.0+cu128", NEW).local("cu128").install();
    env.check().assert_clean();
    env.write(format!("{}/torch/version.py", crate::fixture::SITE), "");
    assert_mentions(env.check().only("error", "file-missing"), &["version.py", "damaged"]);
    fs::remove_file(env.in_site("torch/version.py")).unwrap();
    assert_mentions(env.check().only("error", "file-missing"), &["version.py", "gone"]);

    env.package("kernels", "1.0").with_module(extension("ops", OLD)).install();
    assert_eq!(env.check().codes("error"), ["abi-mismatch", "file-missing"]);
}

#[test]
fn a_zero_filled_module_fails_in_a_package_without_python_code() {
    for name in ["fast.abi3.so", "fast.so", "libfast.abi3.so", "fast/ops.abi3.so"] {
        let env = Env::new();
        let stem = name.rsplit('/').next().unwrap().split('.').next().unwrap();
        let package = env.package("fast", "1.0").object(name, module(stem));
        package
            .object("other.abi3.so", module("other"))
            .object("fast.libs/libspare.so.1", object())
            .install();
        let zero_fill = |name| {
            let len = env.in_site(name).metadata().unwrap().len();
            fs::write(env.in_site(name), vec![0; len as usize]).unwrap();
        };
        zero_fill("fast.libs/libspare.so.1");
        env.check().assert_clean();
        zero_fill(name);
        assert_mentions(env.check().only("error", "unusable-library"), &[name]);
    }
}

#[test]
fn a_damaged_program_in_a_folder_fails() {
    let env = Env::new();
    env.interpreter("tools/bin/sound", &[]);
    let whole = fs::read(env.path("tools/bin/sound")).unwrap();
    executable(&env, "tools/bin/script", b"#!/bin/sh\n");
    executable(&env, "tools/model.gguf", LFS_POINTER);
    executable(&env, "tools/LICENSE", b"Text");
    env.write("tools/empty", "");
    let mut check = stackcheck(&["program", &env.text("tools"), "--no-host", "--format", "json"]);
    assert_eq!(check.run().status, 0);

    let rows: [(&[u8], _); 4] = [
        (&whole[..3000], "cut short"),
        (LFS_POINTER, "Git LFS"),
        (&[0; 4096], "not an ELF"),
        (b"", "empty"),
    ];
    for (contents, cause) in rows {
        executable(&env, "tools/bin/server", contents);
        let outcome = check.run();
        assert_eq!(outcome.status, 1);
        assert_mentions(outcome.stdout, &["bin/server cannot be run", cause]);
    }
}
