//! An environment in a root folder of its own. Nothing in it links to the C library, so its reports
//! are the same whichever system and compiler built it.

use std::fs;
use std::ops::Deref;

use crate::pin::{Scenario, scenario};
use crate::software::{self, Env, Object, Package};
pub use crate::software::{NEW, OLD, SITE};

/// The one that the interpreter names, and those that are assumed without an interpreter.
const LOADERS: [&str; 3] = ["ld.so", "lib64/ld-linux-x86-64.so.2", "lib/ld-linux-aarch64.so.1"];

pub struct Root(Env);

pub fn library() -> Object {
    software::object().flag("-nostdlib")
}

pub fn module(name: &str) -> Object {
    software::module(name).flag("-nostdlib")
}

pub fn extension(name: &str, symbol: &str) -> Object {
    software::extension(name, symbol).flag("-nostdlib")
}

impl Root {
    pub fn new() -> Self {
        let root = Self(Env::new());
        root.python("base/bin/python3.11", &[]);
        root.link("env/bin/python", "../../base/bin/python3.11");
        root.write(
            "env/pyvenv.cfg",
            "home = /base/bin\ninclude-system-site-packages = false\nversion = 3.11.7\n",
        );
        root.glibc("2.39");
        root
    }

    /// A conda prefix, whose package `owner` has installed `file`.
    pub fn conda(owner: &str, file: &str) -> Self {
        let root = Self::new();
        fs::remove_file(root.path("env/pyvenv.cfg")).unwrap();
        root.python("env/bin/python", &["-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib"]);
        let record = serde_json::json!({ "name": owner, "version": "11.2.0", "files": [file] });
        root.write(format!("env/conda-meta/{owner}.json"), record.to_string());
        root
    }

    pub fn python(&self, path: &str, flags: &[&str]) {
        let bare = ["-nostdlib", "-fPIE", "-pie", "-Wl,-e,main,--no-as-needed,-I,/ld.so"];
        self.interpreter(path, &[&bare, flags].concat());
    }

    /// With one default folder, which keeps each search short.
    pub fn glibc(&self, version: &str) {
        for loader in LOADERS {
            self.write(loader, format!("stable release version {version}.\0/usr/lib/\0"));
        }
    }

    /// A torch such as `2.10.0+cu128` that exports `symbol`.
    pub fn torch(&self, build: &str, symbol: &str) -> Package<'_> {
        self.torch_with_core(build, symbol, module("_C"))
    }

    pub fn torch_with_core(&self, build: &str, symbol: &str, core: Object) -> Package<'_> {
        let (release, variant) = build.split_once('+').unwrap();
        let dotted = |digits: &str| format!("'{}.{}'", &digits[..2], &digits[2..]);
        let cuda = variant.strip_prefix("cu").map_or("None".into(), dotted);
        self.package("torch", release)
            .text("torch/version.py", &format!("__version__ = '{build}'\ncuda = {cuda}\n"))
            .text("torch/__init__.py", crate::support::TORCH_INIT)
            .object("torch/lib/libc10.so", library().defines(symbol))
            .object("torch/_C.abi3.so", core.needs("libc10.so").rpath("$ORIGIN/lib"))
    }

    /// A package at version 1.0 that always imports this module.
    pub fn install(&self, name: &str, module: Object) {
        self.package(name, "1.0").with_module(module).install();
    }

    /// A package at version 1.0 whose `__init__.py` holds `code`.
    pub fn with_code(&self, name: &str, code: &str) -> Package<'_> {
        self.package(name, "1.0").text(&format!("{name}/__init__.py"), &format!("{code}\n"))
    }

    /// Builds a library that defines `f` in this symbol version, and gives its path to link to.
    pub fn versioned(&self, path: &str, version: &str) -> String {
        let script = self.write("versions.map", format!("{version} {{ f; }};"));
        let flag = format!("-Wl,--version-script,{}", script.display());
        library().defines("f").flag(&flag).build(self, path).display().to_string()
    }

    /// Builds `STEM.so.VERSION` with a link to it, under the name that the loader asks for.
    pub fn released(&self, stem: &str, major: u32, version: &str, object: Object) {
        let name = stem.rsplit('/').next().unwrap();
        let named = object.flag(&format!("-Wl,-soname,{name}.so.{major}"));
        named.build(self, &format!("{stem}.so.{version}"));
        self.link(format!("{stem}.so.{major}"), format!("{name}.so.{version}"));
    }

    /// A library of the driver's. One that needs no other library is taken for a stub.
    pub fn driver_library(&self, stem: &str, version: &str) {
        library().build(self, "usr/lib/libneeded.so");
        self.released(stem, 1, version, library().needs("libneeded.so"));
    }

    /// Overwrites one byte of a file's ELF header.
    pub fn patch(&self, path: &str, offset: usize, byte: u8) {
        let mut bytes = fs::read(self.path(path)).unwrap();
        bytes[offset] = byte;
        self.write(path, bytes);
    }

    pub fn build_for_powerpc(&self, path: &str) {
        self.patch(path, 18, 21);
    }

    /// `env`, on the files alone.
    pub fn env(&self, options: &str) -> Scenario<'_> {
        scenario(self, &format!("env /env --root . --no-host {options}"))
    }
}

impl Deref for Root {
    type Target = Env;

    fn deref(&self) -> &Env {
        &self.0
    }
}
