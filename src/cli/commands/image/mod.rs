//! `stackcheck image`.

mod access;
mod contents;
mod marks;
mod programs;
mod run;

pub use self::run::{Options, UnpackedImage, reading, run};
