//! Typed access to the built-in tables in `matrix/`. Each table is parsed when it is first used.

mod codes;
pub mod gpu_names;
pub mod gpus;
pub mod kernel_messages;
pub mod libraries;
pub mod modules;
pub mod result_codes;
mod schema;
pub mod toolkits;
pub mod torch_names;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use self::codes::Code;
pub use self::schema::*;

macro_rules! embedded {
    ($name:literal) => {
        LazyLock::new(|| {
            serde_json::from_str(include_str!(concat!(env!("OUT_DIR"), "/", $name, ".json")))
                .expect("build.rs has validated this table")
        })
    };
}

static TOOLKITS: LazyLock<Toolkits> = embedded!("toolkits");
static GPUS: LazyLock<Gpus> = embedded!("gpus");
static GPU_MODELS: LazyLock<GpuModels> = embedded!("gpu-models");
static RESULT_CODES: LazyLock<ResultCodes> = embedded!("result-codes");
static KERNEL_MESSAGES: LazyLock<KernelMessages> = embedded!("kernel-messages");
/// The known errors, keyed by ID.
pub static KNOWN_ERRORS: LazyLock<BTreeMap<String, KnownError>> = embedded!("errors");
pub static LIBRARIES: LazyLock<Libraries> = embedded!("libraries");
pub static PACKAGES: LazyLock<Packages> = embedded!("packages");

/// Returns whether `text` matches a glob pattern from a table.
pub fn matches(pattern: &str, text: &str) -> bool {
    glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(text))
}
