//! Runs a command once, and holds both forms of its report against one snapshot.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::panic::Location;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::support::{BINARY, Run, Scratch};

/// An array or object that is no longer than this goes on one line.
const WIDEST: usize = 160;
const NOBODY: u32 = 65534;
const HOST: &str = r#"    "host": {"#;
const LIBRARIES: &str = r#"      "libraries": {"#;
static SYSTEM_INSTALL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(apt-get update && apt-get|dnf) install -y [^"\n]+"#).unwrap());
/// The compiler decides it.
static SIZE_OF_A_LOST_FILE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\d+(,\s+"size": null)"#).unwrap());

pub struct Scenario<'a> {
    folder: &'a Scratch,
    line: String,
    /// The line that opens a JSON object whose contents are left out.
    hidden: Option<&'static str>,
    is_unprivileged: bool,
    shows_replaced_report: bool,
}

/// `line` is run in `folder`. Its words are stackcheck's arguments, and variables as `NAME=value`.
pub fn scenario<'a>(folder: &'a Scratch, line: &str) -> Scenario<'a> {
    let line = line.split_whitespace().join(" ");
    Scenario {
        folder,
        line,
        hidden: Some(HOST),
        is_unprivileged: false,
        shows_replaced_report: false,
    }
}

impl Scenario<'_> {
    /// Keeps `facts.host`, which is long and only repeats the input.
    pub fn showing_host(self) -> Self {
        Self { hidden: None, ..self }
    }

    /// Without an ELF interpreter or `--root`, the inventory lists the system's own C library.
    pub fn hiding_libraries(self) -> Self {
        Self { hidden: Some(LIBRARIES), ..self }
    }

    /// Root may read anything, so it runs the command as another user.
    pub fn unprivileged(self) -> Self {
        Self { is_unprivileged: true, ..self }
    }

    /// Keeps what a run with status 2 leaves in the JSON report's file.
    pub fn showing_replaced_report(self) -> Self {
        Self { shows_replaced_report: true, ..self }
    }

    /// The snapshot is named after the caller's file and `name`.
    #[track_caller]
    pub fn pin(self, name: &str) {
        let family = Path::new(Location::caller().file()).file_stem().unwrap().display();
        let snapshot = self.without_this_machine(&self.transcript());
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(format!("{family}__{name}"), snapshot);
        });
    }

    fn transcript(&self) -> String {
        let outputs = Scratch::new();
        let json_file = outputs.write("report.json", "");
        fs::set_permissions(&json_file, Permissions::from_mode(0o666)).unwrap();

        let (variables, arguments): (Vec<_>, Vec<_>) =
            self.line.split(' ').partition(|word| word.contains('='));
        let mut command = self.program(&outputs);
        command.current_dir(self.folder.root()).env_clear().env("PATH", "/usr/bin:/bin");
        command.envs(variables.iter().filter_map(|variable| variable.split_once('=')));
        command.args(&arguments).args(["--verbose", "--format", "text", "--output", "-"]);
        let outcome = command.args(["--format", "json", "--output"]).arg(&json_file).run();
        let shown = [variables, vec!["stackcheck"], arguments].concat().join(" ");
        if outcome.status == 2 {
            let json = fs::read_to_string(&json_file).unwrap().replace(&outputs.text(""), "");
            let json = if self.shows_replaced_report { self.compact(&json) } else { String::new() };
            return format!("$ {shown}\nexit status 2\n\n{}{json}", outcome.stderr);
        }
        // The real loader complains of a preload that is only in the root folder.
        let is_quiet = outcome.stderr.lines().all(|line| line.contains("from LD_PRELOAD"));
        assert!(is_quiet, "{}: {outcome:?}", self.line);

        let json = fs::read_to_string(json_file).unwrap();
        serde_json::from_str::<serde_json::Value>(&json).unwrap();
        let (status, text, json) = (outcome.status, outcome.stdout, self.compact(&json));
        format!("$ {shown}\nexit status {status}\n\n{text}\n{json}")
    }

    fn program(&self, outputs: &Scratch) -> Command {
        if !self.is_unprivileged || !rustix::process::geteuid().is_root() {
            return Command::new(BINARY);
        }
        // The build folder may be closed to other users.
        let copy = outputs.path("stackcheck");
        install_program(Path::new(BINARY), &copy);
        let mut command = Command::new(copy);
        command.uid(NOBODY).gid(NOBODY);
        command
    }

    /// Works on the printed lines, since parsing would lose the order of the keys.
    fn compact(&self, json: &str) -> String {
        let (mut lines, mut openings) = (Vec::new(), Vec::new());
        for line in json.lines() {
            lines.push(line.to_owned());
            if line.ends_with(['{', '[']) {
                openings.push(lines.len() - 1);
            } else if line.trim_start().starts_with(['}', ']']) {
                let start = openings.pop().unwrap();
                let opening = &lines[start];
                let joined = if self.hidden == Some(opening) {
                    format!("{opening} [left out] {}", line.trim_start())
                } else {
                    let rest = lines[start + 1..].iter().map(|inner| inner.trim_start()).join(" ");
                    format!("{opening} {rest}")
                };
                // What is folded must not depend on the length of a path or on the user.
                if self.without_this_machine(&joined).len() <= WIDEST {
                    lines.truncate(start);
                    lines.push(joined);
                }
            }
        }
        lines.join("\n")
    }

    fn without_this_machine(&self, text: &str) -> String {
        let folder = self.folder.root();
        let version = |number| format!(r#""stackcheck_version": "{number}""#);
        let text = SIZE_OF_A_LOST_FILE.replace_all(text, "[size]$1").replace("sudo ", "");
        // A recorded host's fixes are spelt for the system that reads it. Their steps name both.
        let text = match self.line.starts_with("host --target") {
            true => SYSTEM_INSTALL.replace_all(&text, "[system install]"),
            false => text.into(),
        };
        text.replace(folder.canonicalize().unwrap().to_str().unwrap(), "[scratch]")
            .replace(folder.to_str().unwrap(), "[scratch]")
            .replace(&version(env!("CARGO_PKG_VERSION")), &version("[version]"))
            // Recorded hosts name x86_64 on every processor.
            .replace("x86_64", "[arch]")
            .replace(std::env::consts::ARCH, "[arch]")
    }
}

/// Copies in a child process. A file that this process wrote may still be open in another thread's
/// fork, and then cannot be executed.
pub fn install_program(from: &Path, to: &Path) {
    assert_eq!(Command::new("install").args(["-m", "755"]).args([from, to]).run().status, 0);
}
