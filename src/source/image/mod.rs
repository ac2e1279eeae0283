//! Reads a container image as the system that a container would see. Nothing is unpacked: the tree
//! is held in memory, and its files are read from a layer, a [`pack`] or a squashfs.

mod accounts;
mod budget;
mod change;
mod digest;
mod documents;
mod exports;
mod filter;
mod frames;
mod layer;
mod manifest;
mod opening;
mod pack;
mod platform;
mod squashfs;
mod stacking;
mod store;
mod stream;
mod temp_file;

pub use self::manifest::ImageSelection;
pub use self::opening::{Image, ImageRuntime, ReadOptions, is_reference};
pub use self::stacking::PackOptions;
#[cfg(any(test, fuzzing))]
pub use self::{
    exports::run as run_exports,
    opening::{from_archive, from_layers, from_squashfs},
};
