//! Which failures to load matter.

use crate::fixture::*;
use crate::support::{Run, assert_mentions, first_fix, stackcheck};

fn broken(name: &str) -> Object {
    module(name).needs("libabsent.so.1")
}

#[test]
fn how_a_module_is_imported_decides_its_weight() {
    let rows = [
        ("from .sub import ops", "from . import ops", "error"),
        ("try:\n  from .sub import ops\nexcept ImportError:\n  raise", "", "error"),
        ("", "from . import ops", "warning"),
        ("try:\n  from .sub import ops\nexcept ImportError:\n  ops = None", "", "note"),
    ];
    for (top, sub, severity) in rows {
        let env = Env::new();
        let package = env
            .package("p", "1")
            .text("p/__init__.py", top)
            .text("p/sub/__init__.py", sub)
            .text("p/x.py", "x");
        package.object("p/core.so", module("core")).object("p/sub/ops.so", broken("ops")).install();
        let report = env.check();
        assert_eq!(report.0["findings"].as_array().unwrap().len(), 1, "{top}");
        assert_eq!(report.0["findings"][0]["severity"], severity, "{top}");
    }
}

#[test]
fn a_system_library_is_traced_to_its_package() {
    let env = Env::new();
    env.package("p", "1")
        .text("p/__init__.py", "CDLL('lib_p.so')")
        .object("p/lib_p.so", object().needs("libmpi.so.40"))
        .install();
    // In a root of its own, this machine's MPI is out of reach.
    env.link("env/bin/python", "../../base/bin/python3.11");
    env.interpreter(
        "base/bin/python3.11",
        &["-nostdlib", "-fPIE", "-pie", "-Wl,-e,main,-I,/ld.so"],
    );
    object().flag("-nostdlib").build(&env, "ld.so");
    object().flag("-nostdlib").build(&env, "usr/lib/libc.so.6");
    let report = stackcheck(&["env", "/env", "--no-host", "--root", &env.text("")]).report();
    let finding = report.only("error", "missing-library");
    assert_mentions(finding, &["libmpi.so.40", "p/lib_p.so"]);
    assert_mentions(first_fix(finding), &["openmpi"]);
}

#[test]
fn vendored_libraries_are_judged_in_the_load_that_brings_them() {
    let env = Env::new();
    let package = env
        .package("p", "1")
        .with_module(module("ops").needs("liba.so").rpath("$ORIGIN/../p.libs"));
    package
        .object("p.libs/liba.so", object().needs("libb.so").uses("b"))
        .object("p.libs/libb.so", object().defines("b"))
        .install();
    assert!(env.check().0["findings"].as_array().unwrap().is_empty());
}

#[test]
fn siblings_and_declared_dependencies_count_as_loadable() {
    let env = Env::new();
    env.package("base", "1").text("base/x.py", "x").object("base/libbase.so", object()).install();
    let package = || {
        env.package("p", "1")
            .with_module(module("ops").needs("libp.so").needs("libbase.so").uses("late"))
    };
    let with_siblings = || {
        package()
            .text(
                "p/__init__.py",
                "import ctypes\nctypes.CDLL(find_libraries())\nfrom . import ops",
            )
            .object("p/lib/libp.so", object())
            .object("p/lib/libglobal.so", object().defines("late"))
    };
    with_siblings().install();
    env.check().only("error", "library-off-path");
    with_siblings().requires("base").install();
    env.check().assert_clean();
}

#[test]
fn one_fitting_variant_is_enough() {
    let env = Env::new();
    env.torch("2.10.0+cu128", NEW).install();
    let variant = |symbol| object().needs("libc10.so").uses(symbol);
    let package =
        || env.package("p", "1").text("p/x.py", "x").object("p/libp_torch29.so", variant(OLD));
    package().install();
    env.check().only("error", "abi-mismatch");
    package().object("p/libp_torch210.so", variant(NEW)).install();
    env.check().assert_clean();
}

#[test]
fn plug_ins_of_a_library_wheel_are_notes() {
    let env = Env::new();
    env.package("nvidia-x", "1")
        .object("nvidia/x/lib/transport.so.3", object().needs("libabsent.so.1"))
        .install();
    let report = env.check();
    report.assert_clean();
    assert_eq!(report.codes("note"), ["optional-object"]);
}

#[test]
fn a_module_for_another_python_matters_only_if_it_is_missed() {
    let env = Env::new();
    let package = || {
        env.package("p", "1")
            .text("p/__init__.py", "from . import ops")
            .object("p/ops.cpython-310-x86_64-linux-gnu.so", module("ops"))
    };
    package().install();
    assert_mentions(env.check().only("error", "wrong-platform"), &["cpython-310", "cpython-311"]);
    package()
        .object("p/ops.abi3.so", module("ops"))
        .object("stray.cpython-39-x86_64-linux-gnu.so", module("stray"))
        .install();
    env.check().assert_clean();
}

#[test]
fn a_module_for_another_processor() {
    let env = Env::new();
    env.package("p", "1").with_module(module("ops")).install();
    let mut bytes = std::fs::read(env.in_site("p/ops.abi3.so")).unwrap();
    bytes[18] = 21;
    std::fs::write(env.in_site("p/ops.abi3.so"), bytes).unwrap();
    assert_mentions(env.check().only("error", "wrong-platform"), &["powerpc64le"]);
}

#[test]
fn a_symbol_that_nothing_defines() {
    let env = Env::new();
    env.package("p", "1").with_module(module("ops").uses("PyNewerFunction")).install();
    assert_mentions(env.check().only("error", "missing-symbol"), &["PyNewerFunction"]);
}

#[test]
fn a_torch_extension_that_lacks_a_library_matters_if_it_is_always_loaded() {
    let env = Env::new();
    env.torch("2.10.0+cu128", NEW).install();
    let install = |init: &str| {
        let package = env
            .package("p", "1")
            .text("p/__init__.py", init)
            .object("p/core.so", extension("core", NEW));
        package.object("p/sox.so", extension("sox", NEW).needs("libabsent.so")).install();
    };
    install("def later():\n    load('sox')\n");
    env.check().assert_clean();
    install("ops = load('sox')\n");
    env.check().only("error", "missing-library");
}

#[test]
fn a_wrong_torch_does_not_make_optional_libraries_matter() {
    let env = Env::new();
    env.torch("2.10.0+cu128", NEW).object("functorch/_C.so", extension("_C", NEW)).install();
    let package =
        env.package("p", "1").text("p/x.py", "x").object("p/core.so", extension("core", OLD));
    package.object("p/sox.so", extension("sox", OLD).needs("libabsent.so")).install();
    assert_eq!(
        commands(env.check().only("error", "abi-mismatch"), 0),
        ["pip install torch==2.9.1"]
    );
}

#[test]
fn a_family_with_no_fitting_member_is_one_warning() {
    let env = Env::new();
    let package = env.package("mpi", "1").text("mpi/__init__.py", "x");
    package
        .object("mpi/MPI.a.so", module("MPI").needs("liba.so"))
        .object("mpi/MPI.b.so", module("MPI").needs("libb.so"))
        .install();
    env.check().only("warning", "missing-library");

    let env = Env::new();
    let package = env
        .package("p", "1")
        .with_module(module("ops"))
        .text("p/__init__.py", "def f(n): load(f'libcodec{n}')");
    package
        .object("p/libcodec4.so", object().needs("libav.so.4"))
        .object("p/libcodec5.so", object().needs("libav.so.5"))
        .install();
    assert_mentions(&env.check().only("warning", "missing-library")["message"], &["libav.so.5 is"]);
}

#[test]
fn torchs_own_optional_modules_may_get_their_symbols_later() {
    let env = Env::new();
    env.torch("2.16.0+cu132", NEW)
        .object("torch/_ep.so", extension("_ep", "ncclEpDispatch"))
        .install();
    env.check().assert_clean();
}

#[test]
fn a_vendored_library_does_not_make_a_package_work() {
    let env = Env::new();
    let package = env
        .package("cv2", "1")
        .text("cv2/__init__.py", "bootstrap()")
        .object("cv.libs/libpng.so", object());
    package.object("cv2/cv2.cpython-310-x86_64-linux-gnu.so", module("cv2")).install();
    env.check().only("error", "wrong-platform");
}

const CTYPES: &str = "base/lib/python3.11/lib-dynload/_ctypes.cpython-311-x86_64-linux-gnu.so";

#[test]
fn a_package_that_always_imports_ctypes_needs_it_to_bind() {
    let env = Env::new();
    let install = |code| env.package("p", "1").text("p/__init__.py", code).install();
    module("_ctypes").build(&env, CTYPES);
    install("from ctypes import CDLL");
    env.check().assert_clean();

    module("_ctypes").uses("ffi_prep_cif").build(&env, CTYPES);
    let words = ["the interpreter needs 1 symbol", "ffi_prep_cif", "reinstall Python"];
    assert_mentions(env.check().only("error", "missing-symbol"), &words);
    install("try:\n  import ctypes\nexcept ImportError:\n  pass");
    env.check().assert_clean();
}

#[test]
fn add_ons_for_other_releases_of_torch_are_spare_where_their_package_is_listed() {
    for (name, is_listed) in [("torch_c_dlpack_ext", true), ("unlisted", false)] {
        let env = Env::new();
        env.torch("2.10.0+cu128", NEW).install();
        env.package(name, "1")
            .text(&format!("{name}/__init__.py"), "import torch")
            .object(&format!("{name}/libaddon_torch29-cuda.so"), extension("addon", OLD))
            .install();
        match is_listed {
            true => env.check().assert_clean(),
            false => drop(env.check().only("error", "abi-mismatch")),
        }
    }
}

#[test]
fn torch_needs_the_interpreters_ctypes() {
    let env = Env::new();
    broken("_ctypes").build(&env, CTYPES);
    env.package("plain", "1").install();
    env.check().assert_clean();
    env.torch("2.10.0+cu128", NEW).install();
    assert_mentions(env.check().only("error", "missing-library"), &["the interpreter"]);
}
