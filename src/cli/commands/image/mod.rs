//! `stackcheck image`: checks a container image without running it.

mod access;
mod contents;
mod package_folders;
mod programs;
mod run;

pub use self::run::{Options, UnpackedImage, open_image, run};
