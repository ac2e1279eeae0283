//! Each page with a transcript, in the world that it describes.
//!
//! The packages are small stand-ins on a loopback index. With `STACKCHECK_REAL_WHEELS=1`, they are the
//! real ones from uv's own index, which takes about 15 GB.

use std::process::Command;

use crate::index::{NEW, OLD, SINCE_2_9, User, extension, extension_of};
use crate::installed::{Installed, PROXMOX};
use crate::project::Wheel;
use crate::recorded::Recorded;
use crate::server::{self, Server};
use crate::support::{BINARY, Run, Scratch, skip};
use crate::transcript::{blocks, replay};

const ON_PACKAGES: [&str; 6] = [
    "README.md",
    "docs/fix.md",
    "docs/guides/before-installing.md",
    "docs/guides/import-fails.md",
    "docs/guides/in-ci.md",
    "docs/guides/old-repository.md",
];
const AFTER_AN_UPGRADE: &str = "docs/guides/after-an-upgrade.md";
const ON_A_CLUSTER: &str = "docs/guides/on-a-cluster.md";

/// A script in which `stackcheck` is the program under test, with `options` after its own.
fn script(line: &str, options: &str) -> String {
    format!("exec 2>&1; stackcheck() {{ '{BINARY}' \"$@\" {options}; }}; {line} || true")
}

fn shell(folder: &Scratch, script: &str) -> String {
    Command::new("bash").args(["-c", script]).current_dir(folder.root()).run().stdout
}

#[test]
fn the_pages_on_packages() {
    let since = format!("extern int {SINCE_2_9}; void *also = &{SINCE_2_9};");
    let openai = |version, module| {
        Wheel::new(
            "openai",
            version,
            "",
            &[("openai/__init__.py", b"x = 1"), (&format!("openai/{module}.py"), b"")],
        )
    };
    let uploads = vec![
        ("2026-01-15", extension_of("sgl_kernel", "0.3.21", OLD, "", &since)),
        ("2025-12-04", extension_of("xformers", "0.0.33.post2", OLD, "", &since)),
        ("2026-01-23", extension("xformers", "0.0.34", NEW, "Requires-Dist: torch==2.10.0")),
        ("2025-12-20", Wheel::pure("numpy")),
        ("2023-09-26", openai("0.28.1", "openai_object")),
        ("2023-11-06", openai("1.0.0", "types")),
        ("2026-12-20", openai("3.77.0", "types")),
    ];
    for page in ON_PACKAGES {
        let Some(user) = User::of(uploads.clone()) else { return };
        if user.run("uv python find 3.11").is_err() {
            return skip("the manual's examples use Python 3.11, which is not installed");
        }
        let folder = &user.project.0;
        replay(page, folder.root(), |line| match std::env::var_os("STACKCHECK_REAL_WHEELS") {
            Some(_) => shell(folder, &script(line, "")),
            None => user.run(&script(line, "")).unwrap(),
        });
    }
}

#[test]
fn after_an_upgrade() {
    let waiting = Installed::upgraded(PROXMOX);
    let error = "nv-mm.h:41:5: error: too few arguments to function 'get_user_pages'";
    waiting.add_headers(PROXMOX.kernels[1]).fail_build(PROXMOX.kernels[1], error);
    let rebooted = Server::after_upgrade();
    rebooted.configure(server::PROXMOX);
    replay(AFTER_AN_UPGRADE, Scratch::new().root(), |line| {
        let root = if line.contains("lxc") { &rebooted.0 } else { &waiting.server.0 };
        shell(root, &script(line, "--root ."))
    });
}

#[test]
fn on_a_cluster() {
    let (folder, nodes) = (Scratch::new(), Scratch::new());
    folder.link("nodes", nodes.root());
    for number in 1..=4 {
        let node = match number {
            3 => Recorded::failing(999).without_nodes("/dev/nvidia-uvm"),
            _ => Recorded::healthy(),
        };
        node.each("/pci/cards", "uuid", format!("GPU-{number}"))
            .save(&nodes, &format!("gpu-0{number}"));
    }
    replay(ON_A_CLUSTER, folder.root(), |line| shell(&folder, &script(line, "")));
}

#[test]
fn no_transcript_goes_unreplayed() {
    for page in crate::reference::pages() {
        let has_transcript = blocks(&page).iter().any(|(language, _)| language == "console");
        let is_replayed =
            ON_PACKAGES.iter().chain(&[AFTER_AN_UPGRADE, ON_A_CLUSTER]).any(|it| *it == page);
        assert_eq!(has_transcript, is_replayed, "{page}");
    }
}
