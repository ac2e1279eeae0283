//! The majors that CDI specs have recorded. A container engine trusts them without looking.

use std::path::Path;

use itertools::Itertools;
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use crate::source::{Source, paths};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CdiNode {
    pub spec: String,
    pub path: String,
    pub major: u32,
}

pub(super) fn read(source: &Source) -> Vec<CdiNode> {
    let places = ["/etc/cdi", "/var/run/cdi"].into_iter().cartesian_product(["*.yaml", "*.json"]);
    let specs = places.flat_map(|(folder, pattern)| source.glob(folder, pattern));
    specs.flat_map(|spec| parse(&spec, &source.read_text(&spec).unwrap_or_default())).collect()
}

/// A device node is a flat mapping in a list, so in JSON and YAML alike its keys lie between two
/// braces or dashes.
fn parse(spec: &Path, text: &str) -> Vec<CdiNode> {
    let [boundary, path, major] =
        [r"(?m)[{}]|^\s*- ", r#"\bpath"?:\s*["']?(/dev/nvidia[\w/-]*)"#, r#"\bmajor"?:\s*(\d+)"#]
            .map(|pattern| Regex::new(pattern).expect("the pattern is valid"));
    let node = |item| {
        // The engine looks up a major of 0 afresh.
        let major = major.captures(item)?[1].parse().ok().filter(|major| *major != 0)?;
        Some(CdiNode { spec: paths::text(spec), path: path.captures(item)?[1].into(), major })
    };
    boundary.split(text).filter_map(node).unique().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_syntaxes_give_the_same_nodes() {
        let yaml = "deviceNodes:\n  - path: /dev/nvidiactl\n  - major: 510\n    path: /dev/nvidia-uvm\n\
                    \x20 - path: /dev/dri/card1\n    major: 226\n";
        let json =
            r#"{"deviceNodes":[{"path":"/dev/nvidiactl"},{"path":"/dev/nvidia-uvm","major":510}]}"#;
        let expected = [CdiNode { spec: "a".into(), path: "/dev/nvidia-uvm".into(), major: 510 }];
        assert_eq!(parse(Path::new("a"), yaml), expected);
        assert_eq!(parse(Path::new("a"), json), expected);
    }
}
