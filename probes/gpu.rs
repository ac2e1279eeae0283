//! Describes a GPU and runs a kernel on it, through cudarc, once `cuInit` has succeeded.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fmt;
use std::ops::Range;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute::*};
use serde::{Deserialize, Serialize};

use crate::cuda::Capability;

const KERNEL: &str = concat!(include_str!("squares.ptx"), "\0");
const THREADS: u32 = 128;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    /// The PCI address in sysfs format, such as `0000:81:00.0`.
    pub address: String,
    pub capability: Capability,
    pub memory_mib: usize,
    pub launch: Option<Launch>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "kebab-case")]
pub enum Launch {
    /// The kernel gave the right result. `peers` are the GPUs whose memory this GPU can access.
    Passed { peers: Vec<usize> },
    /// The kernel ran, but its output was wrong.
    WrongResult,
    /// A driver call returned an error.
    Failed(FailedCall),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FailedCall {
    pub call: String,
    pub code: i32,
}

pub(super) fn describe(ordinal: c_int) -> Result<Device, FailedCall> {
    let device = result::device::get(ordinal).map_err(failed("cuDeviceGet"))?;
    let attribute = |which| {
        // SAFETY: `device` came from cuDeviceGet.
        let value = unsafe { result::device::get_attribute(device, which) };
        value.map(|value| value as u32).map_err(failed("cuDeviceGetAttribute"))
    };
    // SAFETY: `device` came from cuDeviceGet.
    let memory = unsafe { result::device::total_mem(device) };
    Ok(Device {
        name: result::device::get_name(device).map_err(failed("cuDeviceGetName"))?,
        address: format!(
            "{:04x}:{:02x}:{:02x}.0",
            attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
            attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
            attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
        ),
        capability: Capability {
            major: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            minor: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        },
        memory_mib: memory.map_err(failed("cuDeviceTotalMem"))? >> 20,
        launch: None,
    })
}

pub(super) fn launch(ordinal: c_int, ordinals: Range<c_int>) -> Launch {
    let attempt = || {
        let device = result::device::get(ordinal).map_err(failed("cuDeviceGet"))?;
        if !compute_squares(device)?.into_iter().eq((1..=THREADS).map(|number| number * number)) {
            return Ok(Launch::WrongResult);
        }
        let peers = ordinals.filter(|&other| other != ordinal && can_access_peer(device, other));
        Ok(Launch::Passed { peers: peers.map(|peer| peer as usize).collect() })
    };
    attempt().unwrap_or_else(Launch::Failed)
}

fn compute_squares(device: CUdevice) -> Result<Vec<u32>, FailedCall> {
    // SAFETY: `device` came from cuDeviceGet. The context is current while the kernel runs, and
    // releasing it frees the module and the memory.
    unsafe {
        let context = result::primary_ctx::retain(device);
        let context = context.map_err(failed("cuDevicePrimaryCtxRetain"))?;
        let current = result::ctx::set_current(context).map_err(failed("cuCtxSetCurrent"));
        let squares = current.and_then(|()| run_kernel());
        let released = result::primary_ctx::release(device);
        squares.and_then(|it| released.map(|()| it).map_err(failed("cuDevicePrimaryCtxRelease")))
    }
}

fn run_kernel() -> Result<Vec<u32>, FailedCall> {
    let mut squares = vec![0; THREADS as usize];
    // SAFETY: KERNEL ends in a NUL. Its one parameter points at device memory of the size of
    // `squares`, in which each of THREADS threads writes one element.
    unsafe {
        let module = result::module::load_data(KERNEL.as_ptr().cast());
        let module = module.map_err(failed("cuModuleLoadData"))?;
        let kernel = result::module::get_function(module, c"squares".into());
        let kernel = kernel.map_err(failed("cuModuleGetFunction"))?;
        let mut memory =
            result::malloc_sync(size_of_val(&squares[..])).map_err(failed("cuMemAlloc"))?;
        let parameters = &mut [(&raw mut memory).cast()];
        let stream = result::stream::null();
        result::launch_kernel(kernel, (1, 1, 1), (THREADS, 1, 1), 0, stream, parameters)
            .map_err(failed("cuLaunchKernel"))?;
        result::ctx::synchronize().map_err(failed("cuCtxSynchronize"))?;
        result::memcpy_dtoh_sync(&mut squares, memory).map_err(failed("cuMemcpyDtoH"))?;
    }
    Ok(squares)
}

fn can_access_peer(device: CUdevice, other: c_int) -> bool {
    let mut flag = 0;
    // SAFETY: both devices came from cuDeviceGet, and `flag` outlives the call.
    let query = |peer| unsafe { sys::cuDeviceCanAccessPeer(&raw mut flag, device, peer) }.result();
    result::device::get(other).and_then(query).is_ok() && flag != 0
}

/// Returns an error mapper that keeps only the code. Formatting a `DriverError` calls the driver.
fn failed(call: &str) -> impl Fn(DriverError) -> FailedCall {
    move |error| FailedCall { call: call.to_owned(), code: error.0 as i32 }
}

impl fmt::Display for FailedCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} returned {}", self.call, crate::matrix::result_codes::cuda_label(self.code))
    }
}
