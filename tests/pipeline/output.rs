//! Where a report is written, and what a failed write leaves.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{BINARY, Outcome, Run, Scratch, assert_mentions};

fn shell(folder: &Scratch, script: &str) -> Outcome {
    let script = script.replace("explain", &format!("'{BINARY}' explain"));
    Command::new("sh").args(["-c", &script]).current_dir(folder.root()).run()
}

#[test]
fn a_failed_write_leaves_the_earlier_report() {
    let folder = Scratch::new();
    let report = folder.write("report", "earlier");
    assert_eq!(shell(&folder, "trap '' XFSZ; ulimit -f 0; explain 999 -o report").status, 2);
    assert_eq!(fs::read_to_string(&report).unwrap(), "earlier");
    assert_eq!(fs::read_dir(folder.root()).unwrap().count(), 1);
}

#[test]
fn a_report_keeps_its_link_and_its_mode() {
    let folder = Scratch::new();
    let (report, link) = (folder.write("report", "earlier"), folder.link("link", "report"));
    assert_eq!(shell(&folder, "chmod 600 report; explain 999 -o link").status, 0);
    assert_mentions(fs::read_to_string(&report).unwrap(), &["999"]);
    assert!(link.is_symlink());
    assert_eq!(report.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_descriptor_is_written_in_place() {
    let folder = Scratch::new();
    assert_mentions(shell(&folder, "explain 999 -o /dev/stdout").stdout, &["999"]);
    shell(&folder, "{ explain 999 -o /dev/stdout; echo after; } >>log");
    assert_mentions(fs::read_to_string(folder.path("log")).unwrap(), &["999", "after"]);
}

#[test]
fn one_file_under_two_names_is_refused() {
    let folder = Scratch::new();
    folder.link("link", "report");
    for (other, status) in [("./report", 2), ("link", 2), ("another", 0)] {
        let script = format!("explain 999 --format json -o report --format text -o {other}");
        assert_eq!(shell(&folder, &script).status, status, "{other}");
    }
}

#[test]
fn a_full_standard_error_does_not_change_the_status() {
    assert_eq!(shell(&Scratch::new(), "explain 999 -o absent/report 2>/dev/full").status, 2);
}

#[test]
fn after_status_2_no_earlier_report_says_that_the_check_passed() {
    let root = crate::fixture::root();
    let formats = ["prometheus", "json", "junit", "sarif", "markdown", "text"];
    let outputs = formats.map(|format| format!("--format {format} -o {format}")).join(" ");
    let run =
        |line: &str| crate::fixture::command(&root, &format!("{line} {outputs}")).run().status;
    let read = |format: &str| fs::read_to_string(root.path(format)).unwrap();
    let passed = || {
        read("prometheus")
            .lines()
            .find(|it| it.starts_with("stackcheck_passed"))
            .unwrap()
            .ends_with(" 1")
    };

    assert_eq!(run("env absent"), 2);
    assert!(!passed() && !root.path("json").exists());
    for failing in ["env absent", "env opt/venv --driver", "env opt/venv --misspelt"] {
        assert_eq!(run("env opt/venv --no-host"), 0);
        assert!(passed());
        assert_eq!(run(failing), 2);
        assert!(!passed(), "{failing}");
        formats.iter().for_each(|format| {
            assert_mentions(read(format).replace('\\', ""), &["could-not-check"])
        });
    }
}

#[test]
fn a_refused_command_line_leaves_a_file_that_is_no_report() {
    let folder = Scratch::new();
    let policy = folder.write("stackcheck.toml", "mine");
    for line in ["gate --init -o stackcheck.toml", "snapshot --format json -o stackcheck.toml"] {
        assert_eq!(crate::fixture::command(&folder, line).run().status, 2);
        assert_eq!(fs::read_to_string(&policy).unwrap(), "mine");
    }
}
