//! `lxc` beside hooks. Every `Server` has those of Proxmox and LXCFS.

use crate::lxc::{fix, with_line, without};
use crate::server::{BUSES, Server};
use crate::support::{Report, Run, assert_mentions, first_fix};

const RECIPE: &str = include_str!("../../recipes/proxmox-hook");
const HOOKSCRIPT: &str = "hookscript: local:snippets/hook";
const SNIPPET: &str = "/var/lib/vz/snippets/hook";
const NVIDIA_HOOK: &str = "arch: amd64\nunprivileged: 1\n\
    lxc.hook.mount: /usr/share/lxc/hooks/nvidia\n\
    lxc.environment: NVIDIA_VISIBLE_DEVICES=all\n\
    lxc.environment: NVIDIA_DRIVER_CAPABILITIES=compute,utility\n";

fn check(server: &Server, config: &str) -> Report {
    server.configure(config);
    server.command(&["lxc", "101"]).report()
}

/// The severity and confidence of four faults beside a hook, without which the container is clean.
fn verdicts(hook: &str, files: &[(&str, &str)]) -> [String; 4] {
    let server = Server::before_upgrade();
    files.iter().for_each(|(path, text)| _ = server.0.write(path, text));
    let config = with_line(hook);
    check(&server, &config).assert_clean();
    let verdict = |config: &str, code: &str| {
        let report = check(&server, config);
        let mut findings = report.0["findings"].as_array().unwrap().iter();
        let found = findings.find(|it| it["code"] == code).unwrap_or_else(|| panic!("no {code}"));
        format!("{} {}", found["confidence"], found["severity"]).replace('"', "")
    };
    let missing =
        verdict(&format!("unprivileged: 1\n{}", without("uvm none", &config)), "lxc-mount-missing");
    let blocked = verdict(&without("c 504", &config), "lxc-device-blocked");
    server.0.write("/dev/null", "");
    let no_node = verdict(&config, "device-node-missing");
    server.boot("6.17.2-1-pve", "507 nvidia-caps");
    [missing, blocked, no_node, verdict(&config, "uvm-not-loaded")]
}

const SURE: &str = "certain error";
const LIKELY: &str = "likely error";
const MENDED: &str = "likely warning";

#[test]
fn known_hooks_and_those_that_run_too_late_change_nothing() {
    let hooks = [
        "",
        "lxc.hook.mount: /usr/share/lxcfs/lxc.mount.hook --skip-cgroup-mounts",
        "lxc.hook.pre-start: /usr/share/lxc/hooks/squid-deb-proxy-client",
        "lxc.hook.mount: /usr/share/lxc/hooks/nvidia",
        "lxc.hook.post-stop: /root/mine",
        "lxc.hook.autodev: /root/mine\nlxc.hook.autodev:",
        "lxc.hook.autodev: /root/mine\nlxc.hook:",
    ];
    for hook in hooks {
        assert_eq!(verdicts(hook, &[]), [SURE; 4], "{hook}");
    }
}

#[test]
fn our_own_recipe_is_known_by_its_text_on_any_storage() {
    assert_eq!(verdicts(HOOKSCRIPT, &[(SNIPPET, RECIPE)]), [SURE; 4]);

    let storages =
        "dir: local\n\tpath /var/lib/vz\n\ndir: tank\n\tcontent snippets\n\tpath /tank\n";
    let moved = RECIPE.replace("/usr/local/bin/", "/opt/bin/");
    let files = [("/etc/pve/storage.cfg", storages), ("/tank/snippets/check", &moved)];
    assert_eq!(verdicts("hookscript: tank:snippets/check", &files), [SURE; 4]);

    let extended = RECIPE.replace("exec ", "/root/mine\nexec ");
    assert_eq!(verdicts(HOOKSCRIPT, &[(SNIPPET, &extended)]), [LIKELY; 4]);
}

#[test]
fn an_unknown_hook_casts_doubt_only_on_what_it_could_fix() {
    let rows = [
        (HOOKSCRIPT, [LIKELY; 4]),
        ("lxc.hook.pre-start: /root/mine", [SURE, SURE, LIKELY, LIKELY]),
        ("lxc.hook.autodev: /root/mine", [LIKELY, LIKELY, SURE, SURE]),
        (
            "lxc.hook.mount: /usr/share/lxcfs/lxc.mount.hook; /root/mine",
            [LIKELY, LIKELY, SURE, SURE],
        ),
        ("lxc.hook.pre-start: sh -c 'nvidia-modprobe -c0 -u'", [SURE, SURE, MENDED, MENDED]),
        ("lxc.hook.autodev: /root/nodes", [MENDED, LIKELY, SURE, SURE]),
        ("hookscript: local:snippets/load", [LIKELY, LIKELY, MENDED, MENDED]),
    ];
    let files = [
        ("/root/mine", "# Once ran nvidia-modprobe and mknod.\ntrue\n"),
        ("/root/nodes", "mknod \"$LXC_ROOTFS_MOUNT/dev/nvidia-uvm\" c 504 0\n"),
        ("/var/lib/vz/snippets/load", "nvidia-modprobe -c0 -u\n"),
    ];
    for (hook, expected) in rows {
        assert_eq!(verdicts(hook, &files), expected, "{hook}");
    }
}

#[test]
fn no_hook_runs_before_proxmox_looks_for_a_devn_entrys_node() {
    let server = Server::before_upgrade();
    let config = "arch: amd64\ndev0: /dev/nvidia0\ndev1: /dev/nvidiactl\ndev2: /dev/nvidia-uvm\n\
                  lxc.hook.pre-start: /usr/bin/nvidia-modprobe -c0 -u\n";
    check(&server, config).assert_clean();
    server.boot("6.17.2-1-pve", "507 nvidia-caps");
    assert_eq!(check(&server, config).only("error", "uvm-not-loaded")["confidence"], "certain");
}

#[test]
fn write_adds_no_mount_and_removes_no_gpu_beside_an_unknown_hook() {
    let server = Server::before_upgrade();
    let left_alone = |config: &str, code| {
        server.configure(config);
        let finding =
            server.command(&["lxc", "101", "--write"]).report().only("error", code).clone();
        assert_eq!(server.config(), config);
        assert_eq!(finding["evidence"]["unknown_hooks"][0], "local:snippets/hook");
        finding
    };
    let finding = left_alone(&without("uvm", &with_line(HOOKSCRIPT)), "lxc-mount-missing");
    assert_mentions(first_fix(&finding), &["pct set 101 --dev0 /dev/nvidia-uvm,mode=0666 --dev1"]);
    server.give_to_vfio(&BUSES[7..]);
    left_alone(&with_line(HOOKSCRIPT), "lxc-gpu-gone");

    server.0.write(SNIPPET, RECIPE);
    fix(&server, &["101"], "error", "lxc-gpu-gone");
}

#[test]
fn a_stale_rule_is_removed_beside_the_stock_hooks_and_only_reported_beside_others() {
    let server = Server::before_upgrade();
    server.boot("6.17.2-1-pve", "504 nvidia-uvm\n507 kfd");
    server.configure(with_line(HOOKSCRIPT));
    server.command(&["lxc", "101", "--write"]).report().only("warning", "lxc-stale-rule");
    assert_eq!(server.config(), with_line(HOOKSCRIPT));

    server.0.write(SNIPPET, RECIPE);
    fix(&server, &["101"], "warning", "lxc-stale-rule");
}

#[test]
fn nvidias_hook_gives_what_its_variables_ask_for() {
    let server = Server::after_upgrade();
    let summary = |config: &str| {
        let report = check(&server, config);
        report.assert_clean();
        report.0["facts"]["containers"][0]["summary"].clone()
    };
    let rows = [
        ("all", "8 GPUs"),
        ("0,7", "2 GPUs"),
        ("GPU-00000061-0000-0000-0000-000000000000", "1 GPU"),
        ("00000000:E1:00.0", "1 GPU"),
        ("void", "0 GPUs"),
    ];
    for (names, gpus) in rows {
        assert_mentions(summary(&NVIDIA_HOOK.replace("=all", &format!("={names}"))), &[gpus]);
    }
    let asking = |names| check(&server, &NVIDIA_HOOK.replace("=all", names));
    assert_mentions(asking("=0,8").only("error", "lxc-gpu-gone"), &["GPU 8", "does not start"]);
    asking("=GPU-ffffffff").only("error", "lxc-gpu-gone");
    asking("=none").only("warning", "lxc-mount-missing");
    assert_mentions(asking("=MIG-1234").skipped("gpu-count").unwrap(), &["GPU MIG-1234"]);

    server.configure(NVIDIA_HOOK);
    fix(&server, &["101", "--numa-node", "1"], "error", "lxc-gpu-on-other-node");
    assert_mentions(summary(&server.config()), &["4 GPUs"]);
}

#[test]
fn nvidias_hook_gives_uvm_only_for_compute_and_does_not_load_it() {
    let server = Server::after_upgrade();
    for config in [NVIDIA_HOOK.replace("compute,", ""), without("CAPABILITIES", NVIDIA_HOOK)] {
        server.configure(config);
        fix(&server, &["101"], "error", "lxc-mount-missing");
        assert_eq!(server.config(), NVIDIA_HOOK);
    }
    server.boot("6.17.2-1-pve", "237 nvidia-caps");
    check(&server, NVIDIA_HOOK).only("error", "uvm-not-loaded");
}

#[test]
fn nvidias_hook_needs_a_user_namespace_and_its_program() {
    let server = Server::after_upgrade();
    let privileged = check(&server, &without("unprivileged", NVIDIA_HOOK));
    assert_mentions(privileged.only("error", "lxc-hook-fails"), &["privileged"]);
    server.0.write("/usr/bin/env", "");
    assert_mentions(
        check(&server, NVIDIA_HOOK).only("error", "lxc-hook-fails"),
        &["container-cli"],
    );
    server.0.write("/usr/bin/nvidia-container-cli", "");
    check(&server, NVIDIA_HOOK).assert_clean();
}
