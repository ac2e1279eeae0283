//! `lxc-not-checked`: a container could not be listed or read, or was checked only in part.

use std::path::Path;

use super::Passthrough;
use crate::checks::host::shared::ConfigPath;
use crate::checks::{Code, Finding, Fix, Step};
use crate::error::Error;
use crate::machine::lxc::incus::ProfileExpansion;
use crate::source::paths;
use crate::text::list;

const CHECK_OUTPUT: &str = "save this command's output, and check that file";

pub fn unlisted(error: &Error) -> Finding {
    let again = Fix::new("run it as root", [Step::run_as_root(["stackcheck", "lxc"])]);
    Finding::error(Code::LxcNotChecked, error.to_string()).fix(again)
}

/// `print_config` is the command that prints a configuration that has no file to read. Any stopped
/// container may lack the file, with nothing wrong.
pub fn unreadable(path: &Path, error: &Error, print_config: Option<Step>) -> Finding {
    let again = Step::run_as_root(["stackcheck".as_ref(), "lxc".as_ref(), path.as_os_str()]);
    let finding = match print_config {
        Some(print) => Finding::warning(Code::LxcNotChecked, error.to_string())
            .fix(Fix::new(CHECK_OUTPUT, [print])),
        None => Finding::error(Code::LxcNotChecked, error.to_string())
            .fix(Fix::new("remove that cause, and check it again", [again])),
    };
    finding.at(path, None).evidence(ConfigPath { config: paths::text(path) })
}

pub(super) fn missing_profiles(passthrough: &Passthrough) -> Option<Finding> {
    let client = passthrough.client()?;
    let ProfileExpansion::Incomplete { sign } = client.0.expansion else { return None };
    let message =
        "the file lacks what the container's profiles add, so it was checked only in part";
    let profiles = &client.0.profiles;
    let finding = Finding::error(Code::LxcNotChecked, message)
        .detail("why", sign)
        .details("profiles", (!profiles.is_empty()).then(|| list(profiles)))
        .fix(Fix::new(CHECK_OUTPUT, [client.show()]));
    Some(passthrough.locate(finding, "at", &[]))
}
