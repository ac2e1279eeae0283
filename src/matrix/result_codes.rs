//! Looks up the result codes of CUDA and NVML.

use super::{RESULT_CODES, ResultCode};

pub fn all_cuda() -> &'static [ResultCode] {
    &RESULT_CODES.cuda
}

pub fn all_nvml() -> &'static [ResultCode] {
    &RESULT_CODES.nvml
}

pub fn cuda(code: i32) -> Option<&'static ResultCode> {
    all_cuda().iter().find(|known| known.code == code)
}

pub fn nvml(code: i32) -> Option<&'static ResultCode> {
    all_nvml().iter().find(|known| known.code == code)
}

/// Formats a code with its name, such as `999 (CUDA_ERROR_UNKNOWN)`.
pub fn cuda_label(code: i32) -> String {
    label(code, cuda(code))
}

pub fn nvml_label(code: i32) -> String {
    label(code, nvml(code))
}

fn label(code: i32, known: Option<&ResultCode>) -> String {
    format!("{code} ({})", known.map_or("a code that stackcheck does not know", |it| &it.name))
}
