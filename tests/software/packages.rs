//! Integrity, declared requirements and platform faults.

use std::fs;

use crate::fixture::*;
use crate::support::{Run, assert_mentions, first_fix, stackcheck};

const NCCL: &str = "nvidia/nccl/lib/libnccl.so.2";

/// The two files have one size, so only their hashes tell them apart.
fn nccl(env: &Env, major: u32) {
    env.package(&format!("nvidia-nccl-cu{major}"), "2.0")
        .object(NCCL, object().defines(&format!("ncclV{major}")))
        .install();
}

#[test]
fn a_shared_file_is_an_error_only_if_the_wrong_package_won() {
    let env = Env::new();
    let deps =
        object().needs("libnccl.so.2").uses("ncclV13").rpath("$ORIGIN/../../nvidia/nccl/lib");
    env.torch("2.11.0+cu130", NEW).object("torch/lib/libtorch_global_deps.so", deps).install();
    nccl(&env, 12);
    nccl(&env, 13);
    env.check().assert_clean();

    nccl(&env, 12);
    let report = env.check();
    let finding = report.only("error", "file-overwritten");
    assert_mentions(finding, &["now loads CUDA 12's NCCL", "lacks ncclV13"]);
    assert_eq!(
        commands(finding, 0),
        [
            "pip uninstall --yes nvidia-nccl-cu12",
            "pip install --force-reinstall --no-deps nvidia-nccl-cu13==2.0"
        ]
    );
}

#[test]
fn a_later_release_for_an_earlier_cuda_stands_in_while_all_binds() {
    let env = Env::new();
    let deps =
        object().needs("libnccl.so.2").uses("ncclV13").rpath("$ORIGIN/../../nvidia/nccl/lib");
    env.torch("2.11.0+cu130", NEW).object("torch/lib/libtorch_global_deps.so", deps).install();
    nccl(&env, 13);
    let later = |library| env.package("nvidia-nccl-cu12", "2.1").object(NCCL, library).install();
    later(object().defines("ncclV13").defines("ncclLater"));
    env.check().only("warning", "file-overwritten");
    later(object().defines("ncclLater"));
    env.check().only("error", "file-overwritten");
}

#[test]
fn files_that_are_gone_or_cut_short_but_not_stripped_ones() {
    let env = Env::new();
    let install = || {
        env.package("p", "1")
            .with_module(module("ops").needs("libp.so").rpath("$ORIGIN"))
            .object("p/libp.so", object().flag("-g"))
            .install()
    };
    let library = env.in_site("p/libp.so");
    install();
    object().flag("-s").build(&env, &format!("{SITE}/p/libp.so"));
    env.check().assert_clean();

    fs::write(&library, &fs::read(&library).unwrap()[..2000]).unwrap();
    assert_mentions(env.check().only("error", "file-missing"), &["cut short", "2000 of"]);
    fs::remove_file(&library).unwrap();
    assert_eq!(
        commands(env.check().only("error", "file-missing"), 0),
        ["pip install --force-reinstall --no-deps p==1"]
    );
}

#[test]
fn declared_requirements_follow_pep_440() {
    let env = Env::new();
    env.torch("2.9.1+cu130", OLD).local("cu130").install();
    let requiring = |line| {
        env.package("p", "1")
            .with_module(module("ops"))
            .requires(line)
            .requires("broken (>=2.0.*")
            .install()
    };
    requiring("torch==2.9.1");
    env.check().assert_clean();
    requiring("torch==2.8.0; python_version < '3.9'");
    env.check().assert_clean();
    requiring("torch (==2.9.0)");
    assert_mentions(env.check().only("warning", "requirement-unmet"), &["p requires torch==2.9.0"]);
    assert_eq!(env.command(&["--fail-on", "warning"]).run().status, 1);
}

#[test]
fn companions_must_match() {
    let env = Env::new();
    env.package("flashinfer-python", "0.6.3").install();
    env.package("flashinfer-jit-cache", "0.6.3+cu128").install();
    env.check().assert_clean();
    env.package("flashinfer-cubin", "0.5.0").install();
    assert_eq!(
        commands(env.check().only("error", "companion-mismatch"), 0),
        ["pip install flashinfer-cubin==0.6.3"]
    );
}

#[test]
fn numpy_1_modules_under_numpy_2() {
    let built_for = |names: &str| {
        module("ops")
            .uses("PyCapsule_GetPointer")
            .uses("PyImport_ImportModule")
            .code(&format!("const char *s = \"{names}\";"))
    };
    let env = Env::new();
    env.package("numpy", "2.2.6").install();
    env.package("p", "1")
        .with_module(built_for("numpy._core._multiarray_umath numpy.core._multiarray_umath"))
        .install();
    env.check().assert_clean();
    env.package("p", "1").with_module(built_for("numpy.core.multiarray _ARRAY_API")).install();
    env.check().assert_clean();
    env.package("p", "1").with_module(built_for("numpy.core._multiarray_umath")).install();
    assert_eq!(commands(env.check().only("error", "numpy-abi"), 0), ["pip install 'numpy<2'"]);
    env.package("q", "1").requires("numpy>=2").install();
    assert_eq!(commands(env.check().only("error", "numpy-abi"), 0), ["pip install 'p>1'"]);

    // A dependency may move along, where a package that the user chose may not.
    env.package("app", "1").requires("q").requires("p<2").install();
    let report = env.check();
    let finding = report.only("error", "numpy-abi");
    assert_eq!(commands(finding, 0), ["pip install 'numpy<2' q"]);
    assert_mentions(&finding["fixes"][1]["commands"], &["stackcheck fix"]);
    assert_eq!(finding["fixes"].as_array().unwrap().len(), 2, "{finding:#}");
}

#[test]
fn torch_is_never_upgraded_without_a_look_at_its_extensions() {
    let for_numpy_1 = module("ops")
        .uses("PyCapsule_GetPointer")
        .uses("PyImport_ImportModule")
        .code("const char *s = \"numpy.core._multiarray_umath\";");
    let env = Env::new();
    env.package("numpy", "2.2.6").install();
    env.package("torch", "2.0.1")
        .text("torch/version.py", "__version__ = '2.0.1+cu117'\ncuda = '11.7'\n")
        .with_module(for_numpy_1)
        .install();
    let report = env.check();
    let finding = report.only("error", "numpy-abi");
    assert_eq!(commands(finding, 0), ["pip install 'numpy<2'"]);
    assert!(!finding["fixes"].to_string().contains("torch>"), "{finding:#}");
}

#[test]
fn condas_old_libstdcxx() {
    let env = Env::new();
    let script = |version: &str| {
        format!(
            "-Wl,--version-script,{}",
            env.write("map", format!("{version} {{ f; }};")).display()
        )
    };
    let new =
        object().defines("f").flag(&script("GLIBCXX_3.4.30")).build(&env, "new/libstdc++.so.6");
    env.package("p", "1")
        .with_module(module("ops").uses("f").flag(new.to_str().unwrap()))
        .install();
    object().defines("f").flag(&script("GLIBCXX_3.4.29")).build(&env, "env/lib/libstdc++.so.6");
    fs::remove_file(env.path("env/pyvenv.cfg")).unwrap();
    env.interpreter("env/bin/python", &["-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib"]);
    env.link("env/lib/python3.1", "python3.11");
    env.write(
        "env/conda-meta/s.json",
        r#"{"name": "libstdcxx-ng", "version": "11.2.0", "files": ["lib/libstdc++.so.6"]}"#,
    );
    let report = env.command(&[]).env("LD_LIBRARY_PATH", env.path("new")).report();
    let finding = report.only("error", "missing-symbol-version");
    assert_mentions(
        finding,
        &["needs GLIBCXX_3.4.30", "up to GLIBCXX_3.4.29", "DT_RPATH of python"],
    );
    assert_mentions(first_fix(finding), &["conda install", "'libstdcxx-ng>11.2.0'"]);
}

/// Builds `name` twice, and returns the newer copy, to link against. The older is in `old/`.
fn in_two_versions(env: &Env, name: &str) -> String {
    let build = |folder: &str, version: &str| {
        let map = env.write("map", format!("{version} {{ f; }};"));
        let library =
            object().defines("f").flag(&format!("-Wl,--version-script,{}", map.display()));
        library.build(env, &format!("{folder}/{name}")).display().to_string()
    };
    build("old", "V_1");
    build("new", "V_2")
}

#[test]
fn an_interpreter_that_lacks_a_version_cannot_start() {
    let env = Env::new();
    env.package("plain", "1").install();
    let uses = env.write("uses.c", "int f(); void *use_f = f;").display().to_string();
    env.interpreter("base/bin/python3.11", &[&uses, &in_two_versions(&env, "libf.so")]);
    let with = |mut command: std::process::Command, folder| {
        command.env("LD_LIBRARY_PATH", env.path(folder));
        command
    };
    let python = || std::process::Command::new(env.path("env/bin/python"));
    assert!(with(python(), "new").output().unwrap().status.success());
    assert!(!with(python(), "old").output().unwrap().status.success());
    with(env.command(&[]), "new").report().assert_clean();
    assert_mentions(
        with(env.command(&[]), "old").report().only("error", "missing-symbol-version"),
        &["the interpreter needs V_2", "goes up to V_1"],
    );
}

#[test]
fn a_part_that_is_opened_by_name_may_lack_a_version() {
    let env = Env::new();
    let deps = object().needs("libnvrtc.so.12");
    env.torch("2.9.1+cu128", OLD).object("torch/lib/libtorch_global_deps.so", deps).install();
    object().defines("nvrtcVersion").build(&env, "toolkit/libnvrtc.so.12");
    fs::rename(env.path("toolkit/libnvrtc.so.12"), env.path("toolkit/libnvrtc.so.12.8.93"))
        .unwrap();
    env.link("toolkit/libnvrtc.so.12", "libnvrtc.so.12.8.93");
    let builtins = object().uses("f").flag(&in_two_versions(&env, "libf.so"));
    builtins.build(&env, "toolkit/libnvrtc-builtins.so.12.8");
    let check = |folder| {
        let path = format!("{}:{}", env.text("toolkit"), env.text(folder));
        env.command(&[]).env("LD_LIBRARY_PATH", path).report()
    };
    check("new").assert_clean();
    assert_mentions(
        check("old").only("error", "missing-symbol-version"),
        &["needs V_2", "libnvrtc-builtins.so.12.8"],
    );
}

#[test]
fn an_executable_stack_fails_from_glibc_2_41() {
    let env = Env::new();
    env.package("p", "1")
        .with_module(object().defines("PyInit_ops").flag("-nostdlib").flag("-Wl,-z,execstack"))
        .install();
    let check = |glibc: &str| {
        for loader in ["lib64/ld-linux-x86-64.so.2", "lib/ld-linux-aarch64.so.1"] {
            env.write(loader, format!("stable release version {glibc}.\n"));
        }
        fs::remove_file(env.path("env/bin/python")).ok();
        stackcheck(&["env", SITE, "--no-host", "--root", &env.text("")]).report()
    };
    check("2.40").assert_clean();
    assert_mentions(
        first_fix(check("2.41").only("error", "executable-stack")),
        &["patchelf --clear-execstack"],
    );
}
