//! A policy's wheels, which are held to more than a package that someone else has published.

use crate::fixture::command;
use crate::software::{Env, Object, module, object, wheel};
use crate::support::{Report, Run, assert_mentions};

const NAME: &str = "p-1-cp311-cp311-manylinux_2_28_x86_64.manylinux_2_28_aarch64.whl";

fn compiled(env: &Env, object: Object) -> Vec<u8> {
    std::fs::read(object.build(env, "built.so")).unwrap()
}

fn gate(env: &Env, name: &str, files: &[(&str, &[u8])]) -> Report {
    let metadata: (&str, &[u8]) = ("p-1.dist-info/METADATA", b"Name: p\nVersion: 1\n");
    let _ = std::fs::remove_dir_all(env.path("dist"));
    wheel(
        env,
        &format!("dist/a/b/{name}"),
        &[&[metadata, ("p/__init__.py", b"x")], files].concat(),
    );
    let policy =
        "wheels = [{ path = 'dist/**/*.whl', environment = 'env' }]\n[targets.a]\ngpu = 'h100'";
    env.write("stackcheck.toml", policy);
    command(env, "gate").report()
}

#[test]
fn its_tags_must_suit_the_environment() {
    let env = Env::new();
    for name in [NAME, "p-1-py3-none-any.whl", &NAME.replace("cp311-cp311", "cp39-abi3")] {
        gate(&env, name, &[]).assert_clean();
    }
    for (fitting, tag) in [
        ("cp311-cp311", "cp310-cp310"),
        ("cp311-cp311", "cp312-abi3"),
        ("cp311-cp311", "py312-none"),
        ("manylinux_2_28", "manylinux_2_99"),
        ("manylinux_2_28", "musllinux_1_2"),
    ] {
        assert_mentions(
            gate(&env, &NAME.replace(fitting, tag), &[]).only("error", "wrong-platform"),
            &[tag],
        );
    }
}

#[test]
fn a_pointer_of_git_lfs_is_no_library() {
    let env = Env::new();
    let ops = compiled(&env, module("ops"));
    let with =
        |library: &[u8]| gate(&env, NAME, &[("p/ops.abi3.so", &ops), ("p/libkernels.so", library)]);
    with(&compiled(&env, object())).assert_clean();
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 9\n",
        "0".repeat(64)
    );
    with(pointer.as_bytes()).only("error", "unusable-library");
    let variants = [("p/libk_cuda11.so", &ops[..]), ("p/libk_cuda12.so", pointer.as_bytes())];
    gate(&env, NAME, &variants).only("error", "unusable-library");
}

#[test]
fn one_librarys_kernels_do_not_excuse_anothers() {
    let env = Env::new();
    let wide = compiled(&env, object().gpu_code(&["sm_75", "sm_80", "sm_90"]));
    let with = |code| {
        gate(
            &env,
            NAME,
            &[
                ("p/libwide.so", &wide),
                ("p/libother.so", &compiled(&env, object().gpu_code(&[code]))),
            ],
        )
    };
    with("sm_90").assert_clean();
    with("sm_100a").assert_clean();
    assert_mentions(with("sm_80").only("error", "no-gpu-code"), &["libother.so"]);
}

#[test]
fn a_bundled_library_is_found_whatever_its_version_looks_like() {
    for library in ["libssl-1a2b.so.1.0.2k", "libssl-1a2b.so.1.dev"] {
        let env = Env::new();
        let read = |path| std::fs::read(path).unwrap();
        let ops = read(module("ops").needs(library).rpath("$ORIGIN").build(&env, "ops.abi3.so"));
        let (name, bundled) = (format!("a/{library}"), read(object().build(&env, library)));
        let members: [(&str, &[u8]); 5] = [
            ("a-1.dist-info/METADATA", b"Name: a\nVersion: 1\n"),
            ("a/__init__.py", b"from . import ops\n"),
            ("a/ops.abi3.so", &ops),
            (&format!("{name}.hmac"), b"0a1b"),
            (&name, &bundled),
        ];
        env.write("stackcheck.toml", "wheels = [{ path = '*.whl', environment = 'env' }]");
        wheel(&env, "a-1-py3-none-any.whl", &members);
        command(&env, "gate").report().assert_clean();
        wheel(&env, "a-1-py3-none-any.whl", &members[..4]);
        command(&env, "gate").report().only("error", "missing-library");
    }
}
