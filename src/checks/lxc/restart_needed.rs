//! `lxc-restart-needed`: `--write` changed a configuration, which takes effect at the next start.

use serde::Serialize;

use super::fixes::then_restart;
use crate::checks::{Code, Finding};
use crate::machine::lxc::Config;

#[derive(Serialize)]
struct Evidence<'a> {
    backup: &'a str,
}

pub fn after_write(config: &Config, backup: &str) -> Finding {
    let message = format!("wrote {}, and kept the old file as {backup}", config.path.display());
    let summary = "stop and start the container, for the change to take effect";
    let finding = Finding::note(Code::LxcRestartNeeded, message).evidence(Evidence { backup });
    finding.at(&config.path, None).fix(then_restart(config, summary, []))
}
