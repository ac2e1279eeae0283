//! Reads the programs that a distribution declares in `entry_points.txt`.

use ini::Ini;
use serde::{Deserialize, Serialize};

/// A program in the environment's `bin`, and the module that it imports.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsoleScript {
    pub name: String,
    pub module: String,
}

impl ConsoleScript {
    /// Leaves out a script that names an extra, since it need not work without that.
    pub fn parse_all(entry_points: &[u8]) -> Result<Vec<Self>, ini::ParseError> {
        let file = Ini::load_from_str_noescape(&String::from_utf8_lossy(entry_points))?;
        let scripts = file.section(Some("console_scripts")).into_iter().flat_map(|it| it.iter());
        let script = |(name, target): (&str, &str)| {
            let module = target.split(':').next().filter(|_| !target.contains('['))?;
            Some(Self { name: name.into(), module: module.trim().into() })
        };
        Ok(scripts.filter_map(script).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_only_console_scripts_that_need_no_extra() {
        let text =
            "[console_scripts]\r\na = a.cli:main\r\nb=b:f [web]\r\n\r\n[other]\r\nc = c:f\r\n";
        let expected = ConsoleScript { name: "a".into(), module: "a.cli".into() };
        assert_eq!(ConsoleScript::parse_all(text.as_bytes()).unwrap(), [expected]);
    }
}
