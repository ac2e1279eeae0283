//! What the manual says of commands and of its own pages.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use regex::Regex;

use crate::support::{Run, stackcheck};
use crate::transcript::blocks;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

pub fn pages() -> Vec<String> {
    let docs = glob::glob(&format!("{}/docs/**/*.md", glob::Pattern::escape(PROJECT))).unwrap();
    let docs = docs.map(|path| path.unwrap().strip_prefix(PROJECT).unwrap().display().to_string());
    docs.chain(["README.md".into()]).collect()
}

fn help(command: &str) -> String {
    let words = command.split_whitespace().chain(["--help"]).collect_vec();
    let outcome = stackcheck(&words).env("COLUMNS", "100").run();
    assert_eq!(outcome.status, 0, "there is no command `{command}`");
    outcome.stdout.lines().map(str::trim_end).join("\n")
}

fn subcommands(help: &str) -> Vec<String> {
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let entries = list.map_while(|line| line.strip_prefix("  ")).filter(|it| !it.starts_with(' '));
    let names = entries.filter_map(|entry| entry.split(' ').next());
    names.filter(|name| *name != "help").map(str::to_owned).collect()
}

fn section(command: &str) -> String {
    let help = help(command);
    let inner = subcommands(&help).into_iter().map(|name| section(&format!("{command} {name}")));
    format!("\n## `stackcheck{command}`\n\n```\n{help}\n```\n{}", inner.collect::<String>())
}

#[test]
fn the_page_of_commands_is_current() {
    let path = Path::new(PROJECT).join("docs/commands.md");
    let page = format!("# Commands\n\nThis page is generated from `--help`.\n{}", section(""));
    if std::env::var_os("STACKCHECK_BLESS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "stale: run with STACKCHECK_BLESS=1");
}

/// These lines need a machine or files of the reader's, so they cannot be run.
#[test]
fn every_line_of_shell_uses_commands_and_options_that_exist() {
    let call = Regex::new(
        r"(?m)(?:^|\| |sudo )stackcheck (\w+(?: export| import| dir| clean)?)([^|#\n]*)",
    )
    .unwrap();
    for page in pages() {
        for (_, text) in blocks(&page).iter().filter(|(language, _)| language == "sh") {
            for (_, [command, arguments]) in call.captures_iter(text).map(|it| it.extract()) {
                let help = help(command);
                for option in arguments.split([' ', '=']).filter(|it| it.starts_with("--")) {
                    assert!(
                        help.split([' ', '\n', '[', '.']).contains(&option),
                        "{page}: {command} {option}"
                    );
                }
            }
        }
    }
}

#[test]
fn every_link_leads_somewhere() {
    let link = Regex::new(r"\]\(([\w./-]*)#?([\w-]*)\)").unwrap();
    let anchor = |title: &str| {
        let title = title.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for page in pages().iter().map(|page| Path::new(PROJECT).join(page)) {
        let text = fs::read_to_string(&page).unwrap();
        for (whole, [file, heading]) in link.captures_iter(&text).map(|it| it.extract()) {
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                |text: String| text.lines().any(|it| it.starts_with('#') && anchor(it) == heading);
            let exists = target.exists()
                && (heading.is_empty() || fs::read_to_string(&target).is_ok_and(has_heading));
            assert!(exists, "{}: {whole}", page.display());
        }
    }
}
