//! A shared object that does not load is weighed by what its package's import makes of the error.

use crate::fixture::*;
use crate::support::Report;

const CDLL: &str =
    "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), '_fast.abi3.so'))";

/// Checks a package with this code. It is a dependency that `app` imports only in a function, so no
/// entry point runs the code.
fn check(code: &str, module_path: &str, is_broken: bool) -> Report {
    let env = Env::new();
    let fast = if is_broken { module("_fast").needs("libabsent.so") } else { module("_fast") };
    let package =
        env.package("p", "1").text("p/__init__.py", &format!("from . import _other\n{code}\n"));
    package.object(module_path, fast).object("p/_other.abi3.so", module("_other")).install();
    env.package("app", "1").requires("p").text("app.py", "def main():\n    import p\n").install();
    env.check()
}

fn assert_weighed(forms: &[&str], severity: &str, code: &str, rule: &str) {
    for form in forms {
        check(form, "p/_fast.abi3.so", false).assert_clean();
        let report = check(form, "p/_fast.abi3.so", true);
        assert_eq!(report.codes(severity), [code], "{form}");
        assert_eq!(report.only(severity, code)["rule"], rule, "{form}");
    }
}

#[test]
fn an_error_that_escapes_fails_the_run() {
    let forms = [
        "import sys\nif sys.platform == 'linux':\n    from . import _fast",
        "import sys\nif sys.platform == 'win32': pass\nelif sys.platform == 'darwin': pass\nelse: from . import _fast",
        "import sys\nif sys.version_info >= (3, 8): from . import _fast",
        "if __package__ or '.' in __name__:\n    from . import _fast\nelse:\n    import _fast",
        "def _load():\n    from . import _fast\n_load()",
        "import importlib\nfor name in ('_other', '_fast'): importlib.import_module('p.' + name)",
        CDLL,
        "import ctypes, os, other\nctypes.CDLL(os.path.join(other.root(), 'lib/_fast.abi3.so'))",
        "try: from . import _fast\nexcept ImportError as e: raise RuntimeError(e)",
        "try: from . import _fast\nexcept ModuleNotFoundError: pass",
        "try: from . import _fast\nexcept ImportError: _fast = None\nfrom . import _other\nimport p._fast",
        "import threading\nlock = threading.Lock()\nwith lock: from . import _fast",
        "import contextlib\n@contextlib.contextmanager\ndef flags():\n    try: yield\n    finally: pass\nwith flags(): from . import _fast",
    ];
    assert_weighed(&forms, "error", "missing-library", "ends-import");
}

#[test]
fn an_error_that_may_escape_is_a_warning() {
    let forms = [
        "import other\nif other.wants_speed(): from . import _fast",
        "import other\nwith other.manager(): from . import _fast",
        "import other\ntry: from . import _fast\nexcept ImportError:\n    if other.is_strict(): raise",
        "import other\ntry:\n    if other.wants_speed(): from . import _fast\nexcept ValueError: pass",
        "import other, sys\ntry:\n    if other.wants_speed(): from . import _fast\nexcept ImportError: sys.exit(1)",
        "import ctypes\ntry: from . import _fast\nexcept ImportError:\n    ctypes.CDLL('/opt/libx.so')\n    from . import _fast",
        "from . import _fast\nprint 'this does not parse'",
    ];
    assert_weighed(&forms, "warning", "missing-library", "may-end-import");
}

#[test]
fn an_error_that_is_caught_or_never_met_is_a_note() {
    let caught_cdll = format!("try:\n    {}\nexcept OSError: pass", CDLL.replace('\n', "\n    "));
    let forms = [
        "import contextlib, warnings\nwith warnings.catch_warnings(), contextlib.suppress(ImportError):\n    from . import _fast",
        "ERRORS = (OSError, ImportError)\ntry: from . import _fast\nexcept ERRORS: pass",
        "import other\ntry:\n    if other.wants_speed(): from . import _fast\nexcept ImportError: pass",
        &caught_cdll,
        "def load():\n    try: from . import _fast\n    finally: return\nload()",
        "import sys\nif sys.platform == 'win32': from . import _fast",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING: from . import _fast",
    ];
    for form in forms {
        check(form, "p/_fast.abi3.so", true).assert_clean();
    }
}

#[test]
fn a_folder_for_tests_excuses_only_a_module_that_is_not_imported() {
    check("", "p/tests/_fast.abi3.so", true).assert_clean();
    check("import p.tests._fast", "p/tests/_fast.abi3.so", true).only("error", "missing-library");
}

#[test]
fn a_package_that_goes_on_without_its_only_library_is_a_warning() {
    let load = "ctypes.CDLL(os.path.join(other.root(), 'libk.so'))";
    for (code, severity) in
        [(load.into(), "error"), (format!("try: {load}\nexcept OSError: pass"), "warning")]
    {
        let env = Env::new();
        env.package("other", "1").text("other.py", "root = eval('str')").install();
        env.package("p", "1")
            .text("p/__init__.py", &format!("import ctypes, os, other\n{code}\n"))
            .object("p/libk.so", object().needs("libabsent.so"))
            .install();
        env.check().only(severity, "missing-library");
    }
}

#[test]
fn a_fallback_to_an_absent_module_is_blamed_on_the_load() {
    let env = Env::new();
    env.package("p", "1")
        .text("p/__init__.py", "try: from . import _C\nexcept ImportError: import _C\n")
        .object("p/_C.abi3.so", module("_C").needs("libabsent.so"))
        .install();
    assert_eq!(env.check().only("error", "missing-library")["rule"], "ends-entry");
}

#[test]
fn a_lost_library_that_load_library_opens_is_an_error() {
    let code = "import ctypes, os\ndef load_library():\n    \
                if os.path.isfile(path := os.path.join(os.path.dirname(__file__), 'liba.so')):\n        \
                ctypes.CDLL(path)\n";
    for (lost, severity) in [("liba.so", "error"), ("libb.so", "warning")] {
        let env = Env::new();
        let package = env.package("libx", "1").text("libx/__init__.py", code);
        package.object("libx/liba.so", object()).object("libx/libb.so", object()).install();
        env.check().assert_clean();
        std::fs::remove_file(env.in_site(&format!("libx/{lost}"))).unwrap();
        env.check().only(severity, "file-missing");
    }
}
