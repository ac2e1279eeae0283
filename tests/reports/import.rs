//! `env --import`. A script answers in the interpreter's place, since tracebacks and the list of
//! loaded files differ from one Python to the next.

use serde_json::{Value, json};

use crate::pin::{install_program, scenario};
use crate::root::*;
use crate::server::fake_driver;

/// Speaks as `probes/import_modules.py` does, from the files in `answers`.
const INTERPRETER: &str = r#"#!/bin/sh
exec >>"/proc/self/fd/$STACKCHECK_ANSWER_FD"
gpus=$4
shift 4
for module; do
    echo "{\"event\": \"starting\", \"module\": \"$module\"}"
    cat "answers/$module" 2>/dev/null || { echo "last words" >&2; kill -KILL $$; }
done
[ "$gpus" = no-gpus ] || cat answers/gpus
cat answers/loaded
"#;

fn scripted() -> Root {
    let root = Root::new();
    install_program(&root.write("script", INTERPRETER), &root.vacant("base/bin/python3.11"));
    root.write("env/pyvenv.cfg", format!("home = {}\nversion = 3.11.7\n", root.text("base/bin")));
    answer(&root, "loaded", json!({ "event": "loaded", "paths": ["/site/loads/ops.abi3.so"] }));
    root
}

fn with_torch() -> Root {
    let root = scripted();
    root.torch("2.10.0+cpu", NEW).install();
    answer(&root, "torch", json!({ "event": "imported", "module": "torch", "version": "2.10.0" }));
    root
}

fn answer(root: &Root, step: &str, event: Value) {
    root.write(format!("answers/{step}"), format!("{event}\n"));
}

fn imports(root: &Root, module: &str) {
    answer(root, module, json!({ "event": "imported", "module": module }));
}

fn fails(root: &Root, module: &str, error: &str) {
    let traceback = format!("Traceback (most recent call last):\n{error}\n");
    let event =
        json!({ "event": "failed", "module": module, "error": error, "traceback": traceback });
    answer(root, module, event);
}

fn pin(root: &Root, line: &str, name: &str) {
    scenario(root, line).hiding_libraries().pin(name);
}

#[test]
fn nothing_to_import() {
    let root = scripted();
    root.with_code("_private", "").install();
    pin(&root, "env env --no-host --import", "nothing");
}

#[test]
fn failures_that_the_files_did_not_show() {
    let root = scripted();
    fails(&root, "raises", "RuntimeError: first line\n\n  second line\nthird line");
    fails(&root, "misspelt", "ModuleNotFoundError: No module named 'misspelt'");
    fails(&root, "on_gpu", "ImportError: libcuda.so.1: cannot open shared object file");
    pin(&root, "env env --no-host --import raises,misspelt,on_gpu,crashes", "unpredicted");
    install_program(
        &root.write("script", "#!/bin/sh\nexit 3\n"),
        &root.path("base/bin/python3.11"),
    );
    pin(&root, "env env --no-host --import raises", "interpreter_exits");
}

#[test]
fn failures_that_were_predicted() {
    let root = with_torch();
    root.install("kernels", extension("ops", OLD));
    fails(&root, "kernels", &format!("ImportError: undefined symbol: {OLD}"));
    for name in ["fails", "hides", "loads"] {
        root.install(name, module("ops").uses("absent"));
        imports(&root, name);
    }
    fails(&root, "fails", "ImportError: undefined symbol: absent");
    pin(&root, "env env --no-host --import", "predicted");
}

#[test]
fn a_bundled_module_that_fails() {
    let root = with_torch();
    root.package("kernels", "1.0")
        .with_module(extension("ops", NEW))
        .object("extra/ops.abi3.so", extension("ops", NEW))
        .install();
    imports(&root, "kernels");
    fails(&root, "extra", "AssertionError: no compiler");
    pin(&root, "env env --no-host --import", "extra");
    pin(&root, "env env --no-host --import kernels,extra", "extra_by_name");
}

#[test]
fn the_gpus_that_torch_sees() {
    let root = with_torch();
    // Without `--no-host` the driver is probed, and it must not be a real one.
    let driver = fake_driver();
    root.link("driver", driver.root());
    let line = format!("LD_LIBRARY_PATH={} env env --import", root.text("driver"));
    answer(&root, "gpus", json!({ "event": "gpus", "names": ["H100", "H100", "L4"] }));
    pin(&root, &line, "gpus");
    answer(
        &root,
        "gpus",
        json!({ "event": "gpus", "names": [], "error": "not compiled with CUDA" }),
    );
    pin(&root, &line, "no_gpus");
}
