//! The Python that uv is given when it only has to resolve.
//!
//! uv starts an interpreter to ask for its version, and a real environment's would run the `.pth`
//! files of its packages. The stub is an empty venv. It claims the version that is wanted, so the
//! machine need not have that one, and it claims an executable that cannot exist, so uv can build
//! nothing with it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::{AtPath, Error, Result};
use crate::python::Installation;
use crate::source::{Source, System};
use crate::version::Version;

/// uv's message names it whenever uv would have built something.
pub(super) const NO_EXECUTABLE: &str = "/dev/null/stackcheck-builds-nothing";

/// The oldest Python that uv can ask.
const OLDEST_PYTHON: Version = Version::new(3, 8);

/// Makes the venv at `prefix`, and gives its interpreter. `version` has three numbers.
pub(super) fn create(prefix: &Path, version: &str, is_free_threaded: bool) -> Result<PathBuf> {
    let base = base_python()?;
    let (Some(executable), Some(library)) = (base.executable(), base.library_name()) else {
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

/// The system's own is preferred, since the first on `PATH` may be the one that is being checked.
fn base_python() -> Result<Installation> {
    let system = System::open(None)?;
    let under = |name, rest| system.variables.path(name).map(|folder| folder.join(rest));
    let of_uv = under("UV_PYTHON_INSTALL_DIR", "")
        .or(under("XDG_DATA_HOME", "uv/python"))
        .or(under("HOME", ".local/share/uv/python"))
        .into_iter()
        .flat_map(|folder| Source::Live.glob(folder, "cpython-*/bin"));
    let folders = ["/usr/bin", "/usr/local/bin"].map(PathBuf::from).into_iter();
    let folders = folders.chain(of_uv).chain(system.variables.paths("PATH"));
    let programs = folders.flat_map(|folder| {
        let versioned = Source::Live.glob(&folder, "python3.[0-9]*");
        [folder.join("python3")].into_iter().chain(versioned)
    });
    programs
        .filter_map(|program| Installation::find(&system, Some(&program)).ok())
        .find(|it| it.executable().is_some() && it.version >= Some(OLDEST_PYTHON))
        .ok_or_else(|| {
            Error::usage(format!(
                "uv needs a Python, {OLDEST_PYTHON} or later, to resolve; `uv python install` gets one"
            ))
        })
}
