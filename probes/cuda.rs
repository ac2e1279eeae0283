//! Loads one particular libcuda and initialises it.
//!
//! The first calls use libloading and return plain integers. cudarc cannot load a given path, and
//! its result type is a closed enum that cannot hold a newer driver's codes.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::{c_int, c_uint};
use std::path::Path;
use std::time::Duration;
use std::{env, io};

use cudarc::driver::sys;
use libloading::Library;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::gpu::{self, Device};
use super::parent::{self, Probed};
use super::progress::Progress;
use crate::version::Version;

type Init = unsafe extern "C" fn(flags: c_uint) -> c_int;
type Getter = unsafe extern "C" fn(value: *mut c_int) -> c_int;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub load_error: Option<String>,
    /// The newest CUDA that the library supports.
    pub version: Option<Version>,
    /// The result of `cuInit`.
    pub init: Option<i32>,
    pub device_count: Option<usize>,
    /// The devices, in CUDA's order.
    pub devices: Vec<Device>,
    /// The reason why the devices were not queried, although `cuInit` succeeded.
    pub devices_skipped: Option<String>,
}

pub fn ask(library: &Path, launch: bool, timeout: Duration) -> Probed<Answer> {
    let mut command = parent::command("cuda", [library]);
    command.args(launch.then_some("--launch"));
    // If no folder is writable, the child checks whether cudarc loaded the same file anyway.
    let link_folder = create_link_folder(library).ok();
    if let Some(folder) = &link_folder {
        let mut search_path = folder.path().as_os_str().to_owned();
        if let Some(inherited) = env::var_os("LD_LIBRARY_PATH").filter(|it| !it.is_empty()) {
            search_path.extend([":".as_ref(), inherited.as_os_str()]);
        }
        command.env("LD_LIBRARY_PATH", search_path);
    }
    parent::ask(command, timeout)
}

/// Creates a folder in which `libcuda.so`, the first name that cudarc tries, links to `library`.
fn create_link_folder(library: &Path) -> io::Result<TempDir> {
    let folder = tempfile::tempdir()?;
    std::os::unix::fs::symlink(library, folder.path().join("libcuda.so"))?;
    Ok(folder)
}

pub(super) fn serve(path: &Path, launch: bool, progress: &mut Progress<Answer>) {
    let (library, init) = match progress.call("dlopen", || load(path)) {
        Ok(loaded) => loaded,
        Err(error) => {
            let reason = error.source().unwrap_or(&error).to_string();
            return progress.record(|answer| answer.load_error = Some(reason));
        }
    };
    let version = get_int(library, "cuDriverGetVersion", progress);
    let version = version.map(|number| Version::new(number / 1000, number % 1000 / 10));
    progress.record(|answer| answer.version = version);

    // SAFETY: `Init` is cuInit's signature, and 0 its only valid argument.
    let code = progress.call("cuInit", || unsafe { init(0) });
    progress.record(|answer| answer.init = Some(code));
    if code == 0
        && let Err(reason) = query_devices(library, init, launch, progress)
    {
        progress.record(|answer| answer.devices_skipped = Some(reason));
    }
}

fn load(path: &Path) -> Result<(&'static Library, Init), libloading::Error> {
    // SAFETY: the library's initialisers may do anything, and this process exists to contain that.
    // The library is leaked because libcuda's threads would keep running after it was unloaded.
    let library: &Library = Box::leak(Box::new(unsafe { Library::new(path) }?));
    // SAFETY: `Init` is cuInit's signature.
    Ok((library, *unsafe { library.get::<Init>("cuInit") }?))
}

fn get_int(library: &Library, name: &str, progress: &mut Progress<Answer>) -> Option<u32> {
    // SAFETY: both callers name a function that writes one `int` through its only argument.
    let getter = unsafe { library.get::<Getter>(name) }.ok()?;
    let mut value = 0;
    // SAFETY: as above, and `value` outlives the call.
    let code = progress.call(name, || unsafe { getter(&raw mut value) });
    u32::try_from(value).ok().filter(|_| code == 0)
}

fn query_devices(
    library: &Library,
    init: Init,
    launch: bool,
    progress: &mut Progress<Answer>,
) -> Result<(), String> {
    let count = get_int(library, "cuDeviceGetCount", progress).ok_or("cuDeviceGetCount failed")?;
    progress.record(|answer| answer.device_count = Some(count as usize));
    if !progress.call("dlopen", || cudarc_uses_same_library(init)) {
        let reason = "another libcuda.so comes first on the search path, and overriding it needs \
                      a writable TMPDIR";
        return Err(reason.into());
    }
    let ordinals = 0..count as c_int;
    let describe = || ordinals.clone().map(gpu::describe).collect::<Result<Vec<_>, _>>();
    let devices = progress.call("CUDA's device queries", describe);
    let devices = devices.map_err(|failure| failure.to_string())?;
    progress.record(|answer| answer.devices = devices);
    for ordinal in ordinals.clone().filter(|_| launch) {
        let name = format!("the launch on GPU {ordinal}");
        let outcome = progress.call(&name, || gpu::launch(ordinal, ordinals.clone()));
        progress.record(|answer| answer.devices[ordinal as usize].launch = Some(outcome));
    }
    Ok(())
}

/// Returns whether cudarc's own search finds the library that `init` came from.
fn cudarc_uses_same_library(init: Init) -> bool {
    // SAFETY: these load a libcuda, as `load` did, and the symbol is compared without being called.
    unsafe {
        sys::is_culib_present()
            && sys::culib().get::<Init>("cuInit").is_ok_and(|it| std::ptr::fn_addr_eq(*it, init))
    }
}
