//! Fetches files over HTTP. No other part of stackcheck opens a network connection.

mod client;
mod credentials;
mod download;
mod page;
mod proxy;
mod ranges;
mod reference;
pub mod registry;
mod registry_auth;
mod response;
mod retry;

pub use self::client::{Client, certificate_bundle};
pub use self::credentials::{Authorization, Credentials};
pub use self::page::Page;
pub use self::ranges::RemoteFile;
#[cfg(any(test, fuzzing))]
pub use self::reference::Reference;
