//! Each rule that decides how much a failed load matters. A package is named after its rule.

use crate::root::*;
use crate::software::Object;

/// Most of these lack a symbol rather than a library, since that finding gives the rule's reason.
fn broken(object: Object) -> Object {
    object.uses("absent")
}

#[test]
fn failures_that_do_not_matter() {
    let root = Root::new();
    root.glibc("2.41");
    root.package("onnxruntime-gpu", "1.23")
        .with_module(module("ops"))
        .object("onnxruntime/capi/libonnxruntime_providers_tensorrt.so", broken(library()))
        .install();
    root.package("no-code", "1.0")
        .object("no_code/plugin.so.3", library().needs("liba.so").needs("libb.so"))
        .install();
    root.with_code("tested", "pass")
        .object("tested/tests/t.so", broken(module("t")))
        .text("tested/stubs/libs.so", "INPUT(libs.so.1)")
        .install();
    root.with_code("variants", "from . import ops")
        .object("variants/ops.abi3.so", module("ops"))
        .object("variants/ops.cpython-310-x86_64-linux-gnu.so", module("ops"))
        .object("variants/libv_cpu.so", library())
        .object("variants/libv_cuda118.so", broken(library()))
        .object("stray.cpython-39-x86_64-linux-gnu.so", module("stray"))
        .install();
    root.versioned("usr/lib/libf.so", "V_1");
    root.with_code("guarded", "try:\n  from . import ops\nexcept ImportError:\n  ops = None")
        .object("guarded/core.so", module("core"))
        .object("guarded/ops.so", module("ops").uses("f").flag(&root.versioned("libf.so", "V_2")))
        .object("guarded/stack.so", module("stack").flag("-Wl,-z,execstack"))
        .install();
    root.env("").pin("optional");
}

#[test]
fn failures_that_cost_a_feature() {
    let root = Root::new();
    root.package("onnxruntime-gpu", "1.23")
        .with_module(module("ops"))
        .object("onnxruntime/capi/libonnxruntime_providers_cuda.so", broken(library()))
        .install();
    root.with_code("subpackage", "pass")
        .text("subpackage/sub/__init__.py", "from . import ops")
        .object("subpackage/core.so", module("core"))
        .object("subpackage/sub/ops.so", broken(module("ops")))
        .install();
    root.with_code("lone", "pass")
        .object("lone/MPI.a.so", broken(module("MPI")))
        .object("lone/MPI.b.so", broken(module("MPI")))
        .install();
    root.with_code("unfitting", "def open(n): load(f'libcodec{n}')")
        .object("unfitting/core.so", module("core"))
        .object("unfitting/libcodec4.so", broken(library()))
        .object("unfitting/libcodec5.so", broken(library()))
        .install();
    root.env("").pin("feature");
}

#[test]
fn failures_that_stop_a_package() {
    let root = Root::new();
    root.install("imported", broken(module("ops")));
    root.with_code("chosen", "from . import ops_cuda")
        .object("chosen/ops_cpu.so", module("ops_cpu"))
        .object("chosen/ops_cuda.so", broken(module("ops_cuda")))
        .install();
    root.with_code("named", "CDLL('lib_n.so')")
        .object("named/lib_n.so", broken(library()))
        .install();
    root.with_code("vendoring", "bootstrap()")
        .object("vendoring.libs/libpng.so", library())
        .object("vendoring/vendoring.so", broken(module("vendoring")))
        .install();
    root.with_code("wants_torch", "import torch")
        .object("wants_torch/core.so", module("core"))
        .object("wants_torch/ops.so", extension("ops", OLD))
        .install();
    root.env("").pin("required");
}

#[test]
fn failures_beside_torch() {
    let root = Root::new();
    root.torch("2.10.0+cu128", NEW)
        .object("torch/lib/libplugin.so", library().needs("libc10.so").needs("libfor_plugin.so"))
        .object("torch/lib/liblinalg.so", library().needs("libc10.so").needs("libcusolver.so.11"))
        .object("torch/_ep.so", extension("_ep", "ncclEpDispatch"))
        .install();
    let beside_core = |name: &str, code: &str, file: &str, object| {
        let package = root.with_code(name, code).object(&format!("{name}/core.so"), module("core"));
        package.object(&format!("{name}/{file}.so"), object).install();
    };
    let sox = |symbol| extension("sox", symbol);
    beside_core("other_runtime", "pass", "sox", sox(NEW).needs("libcudart.so.13"));
    beside_core("unbound", "pass", "sox", sox(OLD).needs("libonly_for_sox.so"));
    beside_core("lacks_cuda", "pass", "sox", sox(NEW).needs("libcufft.so.11"));
    beside_core("names_it", "ops = load('sox')", "sox", broken(sox(NEW)));
    beside_core("names_it_later", "def later():\n    load('sox')", "sox", broken(sox(NEW)));
    root.install("imports_other_runtime", module("ops").needs("libcudart.so.13"));
    root.env("").pin("beside_torch");
}

#[test]
fn torch_itself_and_a_package_that_guards_against_it() {
    let root = Root::new();
    root.versioned("usr/lib/libf.so", "V_1");
    let plug_in = library().needs("libc10.so").needs("libcusolver.so.11").uses("f");
    root.torch_with_core("2.10.0+cu128", NEW, broken(module("_C")))
        .object("torch/lib/liblinalg.so", plug_in.flag(&root.versioned("libf.so", "V_2")))
        .install();
    root.with_code("torchao", "try: from . import ops\nexcept Exception: pass")
        .object("torchao/ops.abi3.so", extension("ops", OLD))
        .install();
    root.env("").pin("torch_itself");
}

#[test]
fn an_extension_that_lacks_a_cuda_library_other_than_the_runtime() {
    let root = Root::new();
    root.torch("2.10.0+cu128", NEW).install();
    root.with_code("lazy", "pass")
        .object("lazy/ops.so", extension("ops", NEW).needs("libcublas.so.13"))
        .install();
    root.env("").pin("lacks_a_cuda_library");
}
