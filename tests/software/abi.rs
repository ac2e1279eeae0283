//! `abi`.

use std::fs;

use serde_json::json;

use crate::fixture::*;
use crate::support::{Run, Scratch, assert_mentions, first_fix, stackcheck};

fn kernels(env: &Env) -> Vec<u8> {
    let object = extension("ops", OLD)
        .needs("libcudart.so.12")
        .uses("cudaFree")
        .uses("puts")
        .gpu_code(&["sm_90a"]);
    fs::read(object.build(env, "ops.abi3.so")).unwrap()
}

#[test]
fn every_kind_of_argument_gives_the_same_verdict() {
    for (symbol, passes) in [(OLD, true), (NEW, false)] {
        let env = Env::new();
        env.torch("2.10.0+cu128", symbol).install();
        let consumer = wheel(&env, "k-1-py3-none-any.whl", &[("k/ops.abi3.so", &kernels(&env))]);
        let provider = wheel(
            &env,
            "torch-2-py3-none-any.whl",
            &[("torch/lib/libc10.so", &fs::read(env.in_site("torch/lib/libc10.so")).unwrap())],
        );
        let providers = [
            provider,
            env.text("env"),
            env.text(&format!("{SITE}/torch/lib")),
            env.text(&format!("{SITE}/torch/lib/libc10.so")),
        ];
        for (consumer, provider) in [consumer, env.text("ops.abi3.so")]
            .iter()
            .flat_map(|it| providers.iter().map(move |other| (it, other)))
        {
            let report = stackcheck(&["abi", consumer, provider]).report();
            assert_mentions(
                report.skipped("symbols").unwrap(),
                &["1 of Python", "1 of the CUDA runtime", "libc.so.6"],
            );
            if passes {
                report.assert_clean();
            } else {
                assert_mentions(first_fix(report.only("error", "abi-mismatch")), &["torch==2.9.1"]);
            }
        }
    }
}

#[test]
fn the_string_abi_is_named_in_both_directions_on_real_cxx() {
    let scratch = Scratch::new();
    let build = |name: &str, source: &str, abi: u8, extra: &[&str]| {
        let define = format!("-D_GLIBCXX_USE_CXX11_ABI={abi}");
        let source =
            format!("#include <string>\nnamespace n {{ void f(std::string const &); }}\n{source}");
        scratch.library(name, &source, &[&["-xc++", &define], extra].concat()).display().to_string()
    };
    for abi in [0, 1] {
        let provider = build("libn.so", "void n::f(std::string const &) {}", 1 - abi, &[]);
        let consumer = build("user.so", "void g() { n::f(\"\"); }", abi, &[&provider]);
        let report = stackcheck(&["abi", &consumer, &provider]).report();
        assert_mentions(
            report.only("error", "abi-mismatch"),
            &[&format!("needs _GLIBCXX_USE_CXX11_ABI={abi}")],
        );
    }
}

#[test]
fn a_symbol_that_is_gone_is_an_error_only_if_its_library_was_given() {
    let env = Env::new();
    env.torch("2.10.0+cu128", NEW).install();
    let check = |object: Object| {
        let consumer = object.uses(NEW).uses("_ZN2at4goneEv").build(&env, "ops.so");
        stackcheck(&[
            "abi".as_ref(),
            consumer.as_os_str(),
            env.in_site("torch/lib/libc10.so").as_os_str(),
        ])
        .report()
    };
    assert_mentions(
        check(object().needs("libc10.so")).only("error", "abi-mismatch"),
        &["at::gone()"],
    );
    check(object().needs("libc10.so").needs("libtorch_cpu.so")).assert_clean();
}

#[test]
fn a_cpu_only_provider() {
    let env = Env::new();
    env.torch("2.9.1+cpu", "other").object("torch/lib/libtorch_cpu.so", object()).install();
    let consumer = extension("ops", OLD).needs("libc10_cuda.so").build(&env, "ops.so");
    stackcheck(&["abi".as_ref(), consumer.as_os_str(), env.in_site("torch/lib").as_os_str()])
        .report()
        .only("error", "cpu-only-torch");
}

#[test]
fn swapped_arguments_do_not_read_as_a_pass() {
    let env = Env::new();
    kernels(&env);
    let library = object().defines(OLD).build(&env, "libc10.so");
    stackcheck(&["abi", library.to_str().unwrap(), &env.text("ops.abi3.so")])
        .report()
        .only("warning", "nothing-linked");
}

#[test]
fn with_no_provider_it_says_what_is_needed() {
    let env = Env::new();
    let consumer =
        wheel(&env, "k-1-py3-none-any.whl", &[("k-1.data/platlib/k/ops.abi3.so", &kernels(&env))]);
    let needs = stackcheck(&["abi", &consumer]).report().0["facts"]["needs"].clone();
    assert_eq!(needs["torch_releases"].as_array().unwrap().last().unwrap(), "2.9.1");
    assert_eq!(
        [&needs["cuda_majors"], &needs["least_driver"], &needs["gpu_code"]],
        [&json!([12]), &json!("525.60.13"), &json!(["sm_90a"])]
    );
    assert!(needs["glibc"].is_string());
}

#[test]
fn a_module_with_python_in_its_name_is_no_interpreter() {
    let env = Env::new();
    env.torch("2.10.0+cu128", NEW).install();
    let consumer = extension("ops", OLD).build(&env, "ops.cpython-311-x86_64-linux-gnu.so");
    stackcheck(&["abi", consumer.to_str().unwrap(), &env.text("env")])
        .report()
        .only("error", "abi-mismatch");
}

#[test]
fn the_c_librarys_symbols_are_not_expected_of_a_provider() {
    let env = Env::new();
    env.torch("2.10.0+cu128", NEW).install();
    let consumer =
        extension("ops", NEW).uses("nextafter").flag("-fno-builtin").build(&env, "ops.so");
    stackcheck(&["abi", consumer.to_str().unwrap(), &env.text("env")]).report().assert_clean();
}
