//! Marks a fix that has to be run outside the container.

use crate::checks::{Fix, Step};
use crate::machine::host::Host;

/// Builds a fix that needs the kernel, which a container does not control.
pub fn on_host(host: &Host, summary: &str, steps: impl IntoIterator<Item = Step>) -> Fix {
    let prefix = if host.context.container.is_some() { "on the container's host, " } else { "" };
    Fix::new(format!("{prefix}{summary}"), steps)
}
