//! `image`, `gate`, waivers and the report formats, end to end.

mod fixture;
mod formats;
mod gate;
mod image;
#[path = "../support/mod.rs"]
mod support;
