//! `env`, `program`, `process`, `abi`, `lib`, `explain` and `index`, end to end, on libraries that the tests compile.

mod abi;
mod agreement;
mod bad_input;
mod compiling;
mod damage;
mod default_entries;
mod discovery;
mod entry_points;
mod explain;
mod fixture;
mod gpu;
mod import;
mod layout;
mod library;
mod load_outcomes;
mod module_cache;
mod nvidia;
mod packages;
mod process;
mod program;
mod python_code;
mod relevance;
mod stacks;
#[path = "../support/mod.rs"]
mod support;
mod torch;
mod waivers;
