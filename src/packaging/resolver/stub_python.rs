//! Creates the stub Python that uv is given when it only has to resolve.
//!
//! uv runs an interpreter to ask for its version, and a real environment's interpreter would run
//! the `.pth` files of its packages. The stub is an empty venv. It reports the requested version,
//! so the machine does not need that version. It also reports an executable that cannot exist, so
//! uv cannot build anything with it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::{AtPath, Error, Result};
use crate::python::PythonInstall;
use crate::source::{Source, System};
use crate::version::Version;

/// The stub's `sys.executable`. It appears in uv's error whenever uv tried to build a package.
pub const NO_EXECUTABLE: &str = "/dev/null/stackcheck-builds-nothing";

/// The oldest Python that uv can query.
const MIN_PYTHON: Version = Version::new(3, 8);

/// Creates the venv at `prefix` and returns its interpreter. `version` is `major.minor.patch`.
pub fn create(prefix: &Path, version: &str, is_free_threaded: bool) -> Result<PathBuf> {
    let base = base_python()?;
    let (Some(executable), Some(library)) = (base.executable(), base.versioned_name()) else {
        unreachable!("`base_python` takes only a Python whose executable and version are known");
    };
    // Python runs a line of a `.pth` file that starts with `import`. The marker variables that uv
    // reads are defined, in PEP 508, by these functions of `platform`.
    let startup = format!(
        "import platform, sys, sysconfig; \
         platform.python_version = lambda: '{version}'; \
         platform.python_version_tuple = lambda: tuple('{version}'.split('.')); \
         sysconfig.get_config_vars()['Py_GIL_DISABLED'] = {}; \
         sys.executable = sys._base_executable = '{NO_EXECUTABLE}'; \
         sys.modules['sitecustomize'] = sys\n",
        u8::from(is_free_threaded)
    );
    let python = prefix.join("bin/python");
    let write = || -> io::Result<()> {
        let site = prefix.join("lib").join(library).join("site-packages");
        fs::create_dir_all(&site)?;
        fs::create_dir_all(prefix.join("bin"))?;
        symlink(executable, &python)?;
        let home = base.base_prefix.join("bin");
        let settings = format!("home = {}\ninclude-system-site-packages = false\n", home.display());
        fs::write(prefix.join("pyvenv.cfg"), settings)?;
        fs::write(site.join("stub.pth"), startup)
    };
    write().at(prefix)?;
    Ok(python)
}

/// Finds a Python for the stub, preferring the system's, as `PATH` may lead to the checked one.
fn base_python() -> Result<PythonInstall> {
    let system = System::open(None)?;
    let env_path = |name, rest| system.variables.path(name).map(|folder| folder.join(rest));
    let uv_managed = env_path("UV_PYTHON_INSTALL_DIR", "")
        .or(env_path("XDG_DATA_HOME", "uv/python"))
        .or(env_path("HOME", ".local/share/uv/python"))
        .into_iter()
        .flat_map(|folder| Source::Live.glob(folder, "cpython-*/bin"));
    let folders = ["/usr/bin", "/usr/local/bin"].map(PathBuf::from).into_iter();
    let folders = folders.chain(uv_managed).chain(system.variables.paths("PATH"));
    let programs = folders.flat_map(|folder| {
        let versioned = Source::Live.glob(&folder, "python3.[0-9]*");
        [folder.join("python3")].into_iter().chain(versioned)
    });
    let mut pythons = programs.filter_map(|it| PythonInstall::find(&system, Some(&it)).ok());
    let python = pythons.find(|it| it.executable().is_some() && it.version >= Some(MIN_PYTHON));
    let message = format!("uv needs Python {MIN_PYTHON} or later; run `uv python install`");
    python.ok_or_else(|| Error::usage(message))
}
