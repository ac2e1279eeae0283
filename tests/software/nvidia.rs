//! NVIDIA's libraries: too old, shadowed, mixed, and opened at run time.

use crate::fixture::*;
use crate::support::{Run, assert_mentions, first_fix};

const CUDNN_PARTS: [&str; 7] =
    ["graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"];

/// A torch that loads this library from `nvidia/x/lib`.
fn torch_with<'a>(env: &'a Env, library: &str, symbol: &str) -> Package<'a> {
    let deps = object().needs(library).uses(symbol).rpath("$ORIGIN/../../nvidia/x/lib");
    env.torch("2.9.1+cu128", OLD).object("torch/lib/libtorch_global_deps.so", deps)
}

fn cudnn(env: &Env, version: &str) {
    let package = env
        .package("nvidia-cudnn-cu12", version)
        .object("nvidia/x/lib/libcudnn.so.9", object().defines("cudnnCreate").runpath("$ORIGIN"));
    CUDNN_PARTS
        .iter()
        .fold(package, |it, part| {
            it.object(&format!("nvidia/x/lib/libcudnn_{part}.so.9"), object())
        })
        .install();
    torch_with(env, "libcudnn.so.9", "cudnnCreate")
        .requires("nvidia-cudnn-cu12==9.10.2.21")
        .install();
}

#[test]
fn an_old_wheel_is_named_with_the_pin_that_fixes_it() {
    let env = Env::new();
    torch_with(&env, "libnccl.so.2", "ncclCommRegister")
        .requires("nvidia-nccl-cu12==2.21.5")
        .install();
    env.package("nvidia-nccl-cu12", "2.18.1")
        .object("nvidia/x/lib/libnccl.so.2", object())
        .install();
    assert_eq!(
        commands(env.check().only("error", "library-too-old"), 0),
        ["pip install nvidia-nccl-cu12==2.21.5"]
    );
}

#[test]
fn a_library_is_not_blamed_for_the_symbols_of_its_missing_add_on() {
    let env = Env::new();
    let deps = object().needs("libnccl.so.2").needs("libnccl_extra.so.0").uses("ncclExtraSend");
    env.torch("2.9.1+cu128", OLD)
        .object("torch/lib/libtorch_global_deps.so", deps.rpath("$ORIGIN/../../nvidia/x/lib"))
        .install();
    env.package("nvidia-nccl-cu12", "2.27.5")
        .object("nvidia/x/lib/libnccl.so.2", object())
        .install();
    assert_mentions(env.check().only("error", "missing-library"), &["libnccl_extra.so.0"]);
}

#[test]
fn a_shadowing_copy_is_an_error_only_if_it_does_harm() {
    let env = Env::new();
    torch_with(&env, "libcusparse.so.12", "cusparseCreate").install();
    let cusparse = object()
        .defines("cusparseCreate")
        .needs("libnvJitLink.so.12")
        .uses("nvJitLinkNew")
        .runpath("$ORIGIN");
    env.package("nvidia-cusparse-cu12", "12.3")
        .object("nvidia/x/lib/libcusparse.so.12", cusparse)
        .install();
    env.package("nvidia-nvjitlink-cu12", "12.4")
        .object("nvidia/x/lib/libnvJitLink.so.12", object().defines("nvJitLinkNew"))
        .install();
    let check = |copy: Object| {
        copy.build(&env, "toolkit/libnvJitLink.so.12");
        env.command(&[]).env("LD_LIBRARY_PATH", format!("/kept:{}/", env.text("toolkit"))).report()
    };
    assert_eq!(check(object().defines("nvJitLinkNew")).codes("note"), ["library-shadowed"]);
    let report = check(object());
    let finding = report.only("error", "library-shadowed");
    assert_mentions(
        &finding["message"],
        &["LD_LIBRARY_PATH", "nvidia-nvjitlink-cu12 12.4", "nvJitLinkNew"],
    );
    assert_eq!(first_fix(finding), "export LD_LIBRARY_PATH=/kept");
}

#[test]
fn cublas_and_cublaslt_from_two_origins() {
    let env = Env::new();
    torch_with(&env, "libcublas.so.12", "cublasCreate").install();
    let cublas = object().defines("cublasCreate").needs("libcublasLt.so.12").runpath("$ORIGIN");
    env.package("nvidia-cublas-cu12", "12.8.4.1")
        .object("nvidia/x/lib/libcublas.so.12", cublas)
        .object("nvidia/x/lib/libcublasLt.so.12", object())
        .install();
    let check = |version: &str| {
        let copy = object()
            .flag("-Wl,-soname,libcublasLt.so.12")
            .build(&env, &format!("toolkit/libcublasLt.so.{version}"));
        env.link("toolkit/libcublasLt.so.12", copy);
        env.command(&[]).env("LD_LIBRARY_PATH", env.path("toolkit")).report()
    };
    check("12.8.4.1").assert_clean();
    assert_eq!(
        first_fix(check("12.1.3.1").only("error", "mixed-libraries")),
        "unset LD_LIBRARY_PATH"
    );
}

#[test]
fn cudnn_must_be_new_enough_whole_and_of_one_version() {
    let env = Env::new();
    cudnn(&env, "9.1.0.70");
    assert_mentions(
        env.check().only("error", "library-too-old"),
        &["cuDNN 9.1,", "built with 9.10"],
    );

    let env = Env::new();
    cudnn(&env, "9.10.2.21");
    env.check().assert_clean();
    object().build(&env, "toolkit/libcudnn_ops.so.9");
    assert_mentions(
        env.command(&[])
            .env("LD_LIBRARY_PATH", env.path("toolkit"))
            .report()
            .only("error", "mixed-libraries"),
        &["cuDNN"],
    );
    std::fs::remove_file(env.in_site("nvidia/x/lib/libcudnn_cnn.so.9")).unwrap();
    assert_mentions(env.check().only("error", "file-missing"), &["will fail at run time"]);
}

#[test]
fn nvrtc_needs_its_builtins_on_the_path() {
    let env = Env::new();
    let deps = object().needs("libnvrtc.so.12").runpath("$ORIGIN/../../nvidia/x/lib");
    env.torch("2.9.1+cu128", OLD).object("torch/lib/libtorch_global_deps.so", deps).install();
    let nvrtc = env
        .package("nvidia-cuda-nvrtc-cu12", "12.8.93")
        .object("nvidia/x/lib/libnvrtc.so.12", object().defines("nvrtcVersion"));
    nvrtc.object("nvidia/x/lib/libnvrtc-builtins.so.12.8", object()).install();
    assert_mentions(
        env.check().only("error", "runtime-library-missing"),
        &["libnvrtc-builtins.so.12.8"],
    );
    env.command(&[]).env("LD_LIBRARY_PATH", env.in_site("nvidia/x/lib")).report().assert_clean();
}

#[test]
fn what_a_package_opens_by_name() {
    let env = Env::new();
    env.package("ctranslate2", "4.7.0")
        .text("ctranslate2/x.py", "x")
        .object("ctranslate2.libs/libctranslate2-1a.so.4", object().flag("-Wl,-z,nodefaultlib"))
        .install();
    env.check().assert_clean();
    env.package("nvidia-cublas-cu12", "12.8")
        .object("nvidia/cublas/lib/libcublas.so.12", object())
        .install();
    let report = env.command(&["--gpu", "h100"]).report();
    assert_mentions(
        first_fix(report.only("error", "runtime-library-missing")),
        &["LD_LIBRARY_PATH=", "nvidia/cublas/lib"],
    );
}

#[test]
fn a_library_that_a_package_can_do_without_is_a_warning_even_on_a_gpu() {
    let env = Env::new();
    env.package("comfy-kitchen", "0.2.10").text("comfy_kitchen/__init__.py", "x = 1").install();
    let on_gpu = || env.command(&["--gpu", "h100"]).report();
    on_gpu().only("warning", "runtime-library-missing");
    env.package("nvidia-cublas", "13.0")
        .object("nvidia/cu13/lib/libcublasLt.so.13", object())
        .install();
    on_gpu().assert_clean();
}

#[test]
fn onnx_runtimes_cuda_provider_is_a_feature() {
    let env = Env::new();
    let package = env.package("onnxruntime-gpu", "1.23").with_module(module("ops"));
    package
        .object(
            "onnxruntime/capi/libonnxruntime_providers_cuda.so",
            object().needs("libcublasLt.so.99").needs("libcudnn.so.99"),
        )
        .install();
    assert_eq!(env.check().findings("warning").len(), 1);
}
