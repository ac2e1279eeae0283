//! The summaries of wheels that are not installed. Each wheel is read once: its summary is kept
//! under its hash, in a [`Cache`] of single files and in bundles that hold many.

pub mod bundle;
mod cache;
mod encoding;
mod fetch;
mod place;
mod preview;
mod stock;

pub use self::cache::{Cache, Shelf};
pub use self::fetch::{Network, WheelFile, summarise_all};
pub use self::place::Place;
pub use self::preview::preview;
pub use self::stock::{Stocked, stock};
