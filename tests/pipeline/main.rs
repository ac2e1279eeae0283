//! `image`, `gate`, waivers and the report formats, end to end.

mod fixture;
mod formats;
mod gate;
mod image;
mod image_command;
mod image_contents;
mod image_storage;
mod output;
mod registry;
#[allow(dead_code)]
#[path = "../software/fixture.rs"]
mod software;
#[path = "../support/mod.rs"]
mod support;
#[path = "../locks/web.rs"]
mod web;
mod wheels;
