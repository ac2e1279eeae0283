//! `gate`, policies and waivers. The gate takes no `--root`, so nothing here is sought in the
//! system's folders.

use std::fs;

use crate::host::failing;
use crate::image::pack;
use crate::packing::{layer, saved};
use crate::pin::scenario;
use crate::root::*;
use crate::software::wheel;

/// `old` has a consumer GPU, for which no compatibility library of the system's is offered.
const TARGETS: &str = r#"
targets.new = { driver = "580.95.05", gpu = "h100" }
targets.old = { driver = "470.256.02", gpu = "rtx3090" }
"#;
const WHEEL: &str = "kernels-1.0-py3-none-any.whl";

/// One package for CUDA 12, the H100 and torch 2.9: installed, in an image and as a wheel.
fn project(torch: &str, symbol: &str) -> Root {
    let root = Root::new();
    root.torch(torch, symbol).install();
    let kernels = extension("ops", OLD).needs("libcudart.so.12").rpath("$ORIGIN");
    root.package("kernels", "1.0")
        .with_module(kernels.gpu_code(&["sm_90"]))
        .object("kernels/libcudart.so.12", library())
        .install();
    let names =
        ["kernels/ops.abi3.so", "kernels/libcudart.so.12", "kernels-1.0.dist-info/METADATA"];
    let contents = names.map(|name| fs::read(root.in_site(name)).unwrap());
    let members: Vec<_> = names.into_iter().zip(contents.iter().map(Vec::as_slice)).collect();
    wheel(&root, WHEEL, &members);
    pack(&root, &[]);
    // Outside an image, the interpreter's loader has to be where this machine would look for it.
    root.python("base/bin/python3.11", &[&format!("-Wl,-I,{}", root.text("ld.so"))]);
    root.write("env/pyvenv.cfg", format!("home = {}\nversion = 3.11.7\n", root.text("base/bin")));
    root
}

fn pin(root: &Root, name: &str, policy: &str) {
    root.write("stackcheck.toml", policy);
    scenario(root, "gate").pin(name);
}

fn every_subject() -> String {
    let wheels = format!("wheels = ['{WHEEL}', {{ path = '{WHEEL}', environment = 'env' }}]");
    format!("environments = ['env']\nimages = ['app.tar']\n{wheels}\n")
}

#[test]
fn each_kind_of_subject_on_two_targets() {
    let root = project("2.9.1+cu128", OLD);
    pin(&root, "environment", &format!("environments = ['env']{TARGETS}"));
    pin(&root, "image", &format!("images = ['app.tar']{TARGETS}"));
    pin(&root, "wheel", &format!("wheels = ['{WHEEL}']{TARGETS}"));
    let bound = format!("wheels = [{{ path = '{WHEEL}', environment = 'env' }}]{TARGETS}");
    pin(&root, "wheel_with_environment", &bound);
}

#[test]
fn another_torch_and_no_target() {
    pin(&project("2.10.0+cu128", NEW), "no_target", &every_subject());
}

#[test]
fn checks_that_are_required_or_made_on_only_some_targets() {
    let root = project("2.9.1+cu128", OLD);
    let require = "require = ['gpu-code', 'symbols', 'driver-symbols', 'cuda-init', 'gpu-count']";
    let subjects = format!("environments = ['env']\nwheels = ['{WHEEL}']");
    pin(&root, "required", &format!("{subjects}\n{require}"));
    let partial = "targets.driver.driver = '580.95.05'\ntargets.gpu.gpu = 'h100'";
    pin(&root, "partial_targets", &format!("{}{partial}", every_subject()));
    failing(802).save(&root, "node");
    pin(&root, "broken_target", &format!("{subjects}\ntargets.node.snapshot = 'node.json'"));
}

#[test]
fn an_image_without_python() {
    let root = Root::new();
    root.write("app.tar", saved(&[layer(&root, &["lib"])], &[]));
    pin(&root, "image_without_python", "images = ['app.tar']");
}

#[test]
fn waivers() {
    let root = project("2.9.1+cu128", OLD);
    let waivers = r#"
[[waivers]]
code = "driver-too-old"
targets = ["old"]
reason = "Being retired"

[[waivers]]
code = "no-gpu-code"
package = "kernels"
expires = 2020-01-01
reason = "Until the next build"

[[waivers]]
code = "numpy-abi"
reason = "Long fixed"
"#;
    pin(&root, "waivers", &format!("environments = ['env']{TARGETS}{waivers}"));
    let line =
        "env env --driver 470.256.02 --gpu rtx3090 --ignore no-gpu-code:kernels,stub-library";
    scenario(&root, line).pin("waivers_in_env");
}

#[test]
fn an_earlier_report_gives_way_to_a_run_that_could_not_check() {
    let root = Root::new();
    root.write("stackcheck.toml", "environments = ['absent']");
    scenario(&root, "gate").showing_replaced_report().pin("could_not_check");
}
