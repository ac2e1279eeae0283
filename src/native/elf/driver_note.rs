//! The note in which a newer libcuda lists the kernel modules that it can run on.

use serde::Deserialize;

use super::sections;
use crate::source::Blob;

#[derive(Deserialize)]
struct Note {
    driver: Vec<u32>,
}

/// The branches in `{"driver":[535,570,580],...}`.
pub fn branches(file: &Blob) -> Option<Vec<u32>> {
    let note = sections::read(file, ".note.cuda.fwd_compatibility").ok()?;
    // The twelve bytes of the header are lengths, any of which could be a brace.
    let body = note.get(12..)?;
    let json = &body[memchr::memchr(b'{', body)?..];
    Some(serde_json::Deserializer::from_slice(json).into_iter::<Note>().next()?.ok()?.driver)
}
