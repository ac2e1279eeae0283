//! The manual's examples are run, its links are followed, and its reference is held to the code.

// The other test programs' fixtures, of which this one uses a part.
#[allow(dead_code)]
#[path = "../locks/index.rs"]
mod index;
#[allow(dead_code)]
#[path = "../machine/installed.rs"]
mod installed;
#[path = "../locks/project.rs"]
mod project;
#[allow(dead_code)]
#[path = "../machine/recorded.rs"]
mod recorded;
#[allow(dead_code)]
#[path = "../locks/service.rs"]
mod service;
#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code)]
#[path = "../machine/server.rs"]
mod server;
#[path = "../locks/web.rs"]
mod web;

mod examples;
mod reference;
mod transcript;
