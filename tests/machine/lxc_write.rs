//! `lxc --fix` and `--write`: nothing is lost, whatever happens.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use crate::server::{CONFIG, PROXMOX, Server};
use crate::support::{BINARY, Run, assert_mentions, has_program, skip};

fn fixed() -> String {
    let server = Server::after_upgrade();
    server.command(&["lxc", "101", "--write"]).report().assert_clean();
    server.config()
}

/// `--write` under strace, which tampers with system calls as `injection` says.
fn write_with(server: &Server, injection: &str) -> Output {
    let mut command = Command::new("strace");
    command.args(["-o", "/dev/null", "-e", &format!("inject={injection}"), BINARY]);
    command.args(["lxc", "101", "--write", "--root"]).arg(server.0.root()).output().unwrap()
}

#[test]
fn fix_writes_nothing_and_its_diff_applies() {
    let server = Server::after_upgrade();
    let outcome = server.command(&["lxc", "101", "--fix"]).run();
    assert_eq!((outcome.status, server.config().as_str()), (1, PROXMOX));
    if !has_program("patch") {
        return skip("patch is not installed");
    }
    let report = server.0.write("report", outcome.stdout);
    assert_eq!(Command::new("patch").arg(server.0.path(CONFIG)).arg(report).run().status, 0);
    assert_eq!(server.config(), fixed());
}

#[test]
fn write_keeps_a_backup_the_mode_and_bytes_that_are_not_text() {
    let server = Server::after_upgrade();
    let with_comment = |text: &str| [b"#caf\xe9\n", text.as_bytes()].concat();
    let path = server.configure(with_comment(PROXMOX));
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    let earlier = server.0.write(format!("{CONFIG}.bak-1"), "an earlier backup");

    let outcome = server.command(&["lxc", "101", "--write"]).run();
    assert_mentions(outcome.stdout, &["101.conf.bak-2", "pct stop 101\n  pct start 101"]);
    assert_eq!(fs::read(&path).unwrap(), with_comment(&fixed()));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::read(server.0.path(format!("{CONFIG}.bak-2"))).unwrap(), with_comment(PROXMOX));
    assert_eq!(fs::read_to_string(earlier).unwrap(), "an earlier backup");

    server.command(&["lxc", "101", "--write"]).report().assert_clean();
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 3);
}

#[test]
fn write_waits_its_turn_behind_proxmox() {
    let server = Server::after_upgrade();
    let lock = File::open(server.0.write("/run/lock/lxc/pve-config-101.lock", "")).unwrap();
    lock.lock().unwrap();
    let outcome = server.command(&["lxc", "101", "--write"]).run();
    assert_mentions(outcome.stderr, &["Proxmox is changing this container"]);
    assert_eq!((outcome.status, server.config().as_str()), (2, PROXMOX));
}

#[test]
fn killed_at_any_call_that_changes_a_file_it_leaves_the_old_or_the_new() {
    if !has_program("strace") {
        return skip("strace is not installed");
    }
    let (server, new) = (Server::after_upgrade(), fixed());
    let mut left = Vec::new();
    for call in ["fchown", "fchmod", "write", "fsync", "/^rename"] {
        for nth in 1.. {
            server.configure(PROXMOX);
            let output = write_with(&server, &format!("{call}:signal=KILL:when={nth}"));
            if output.status.code().is_some() {
                assert!(output.status.success() && nth > 1, "{call}: {output:?}");
                break;
            }
            left.push(server.config());
        }
    }
    assert!(left.iter().all(|config| config == PROXMOX || *config == new), "{left:#?}");
    assert!(left.contains(&new) && left.contains(&PROXMOX.into()));
}

#[test]
fn write_needs_nothing_that_etc_pve_refuses_and_survives_a_full_disk() {
    if !has_program("strace") {
        return skip("strace is not installed");
    }
    let server = Server::after_upgrade();
    let output = write_with(&server, "write:error=ENOSPC:when=2");
    assert_mentions(String::from_utf8_lossy(&output.stderr), &["left as it was"]);
    assert_eq!(server.config(), PROXMOX);
    assert_eq!(fs::read_dir(server.0.path("/etc/pve/lxc")).unwrap().count(), 1);

    assert!(write_with(&server, "/chmod|chown|^link|^symlink|xattr:error=EPERM").status.success());
    assert_eq!(server.config(), fixed());
}
