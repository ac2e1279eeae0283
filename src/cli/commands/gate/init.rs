//! `stackcheck gate --init`: creates an initial policy file.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use super::Options;
use crate::cli::policy;
use crate::error::{AtPath, Error, Result};
use crate::source::paths;

const TEMPLATE: &str = include_str!("starting-policy.toml");

/// Writes the template unless the file exists, and returns a message that says what to do next.
pub fn init(options: &Options) -> Result<String> {
    let path = options.policy.as_deref().unwrap_or(Path::new(policy::FILE_NAME));
    if path.ends_with(policy::PYPROJECT) {
        let reason =
            "--init writes a file of its own, whose keys also work under [tool.stackcheck]";
        return Err(Error::invalid(path, reason));
    }
    let is_venv = |name: &&str| paths::parent(path).join(name).join("pyvenv.cfg").exists();
    let environment = [".venv", "venv", "env"].into_iter().find(is_venv).unwrap_or(".venv");
    let mut file = match File::create_new(path) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            return Err(Error::invalid(path, "it exists already, and was left as it is"));
        }
        file => file.at(path)?,
    };
    file.write_all(TEMPLATE.replace(".venv", environment).as_bytes()).at(path)?;
    let path = path.display();
    Ok(format!("Wrote {path}. Describe your machines in it, then run `stackcheck gate`.\n"))
}
