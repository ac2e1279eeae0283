//! Reads the ELF note in which a recent libcuda lists the kernel module branches that it supports.

use serde::Deserialize;

use super::sections;
use crate::source::Blob;

#[derive(Deserialize)]
struct Note {
    driver: Vec<u32>,
}

/// Returns the driver branches from the note's JSON, such as `{"driver":[535,570,580],...}`.
pub fn read_branches(file: &Blob) -> Option<Vec<u32>> {
    let note = sections::read(file, ".note.cuda.fwd_compatibility").ok()?;
    // Skip the 12-byte header, whose binary fields could contain the byte `{`.
    let body = note.get(12..)?;
    let json = &body[memchr::memchr(b'{', body)?..];
    Some(serde_json::Deserializer::from_slice(json).into_iter::<Note>().next()?.ok()?.driver)
}
