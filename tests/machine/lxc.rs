//! `lxc`: what it finds, and that `--write` clears it.

use serde_json::Value;

use crate::server::{BUSES, PLAIN, PROXMOX, Server};
use crate::support::{Run, assert_mentions, first_fix};

pub const PLAIN_PATH: &str = "/var/lib/lxc/llm/config";

/// The one fault in a container, which `--write` must clear at once and for good.
#[track_caller]
pub fn fix(server: &Server, arguments: &[&str], severity: &str, code: &str) -> Value {
    let lxc = |flags: &[&str]| server.command(&["lxc"]).args(arguments).args(flags).report();
    let finding = lxc(&[]).only(severity, code).clone();
    lxc(&["--write"]).assert_clean();
    let again = lxc(&["--write"]);
    again.assert_clean();
    assert_eq!(again.0["facts"]["containers"][0]["diff"], Value::Null);
    finding
}

pub fn with_line(line: &str) -> String {
    PROXMOX.replace("\n\n[before", &format!("\n{line}\n\n[before"))
}

pub fn without(word: &str, config: &str) -> String {
    config.split_inclusive('\n').filter(|line| !line.contains(word)).collect()
}

#[test]
fn a_kernel_upgrade_blocks_uvm() {
    Server::before_upgrade().command(&["lxc", "101"]).report().assert_clean();

    let server = Server::after_upgrade();
    let finding = fix(&server, &["101"], "error", "lxc-device-blocked");
    assert_eq!(finding["location"]["line"], 12);
    assert_mentions(
        first_fix(&finding),
        &["stackcheck lxc 101", "--write\npct stop 101\npct start 101"],
    );
    assert_mentions(&finding["fixes"][1], &["pct set 101 --dev0 /dev/nvidia-uvm,mode=0666"]);
    let allow = |majors: &[u32]| -> String {
        majors.iter().map(|major| format!("lxc.cgroup2.devices.allow: c {major}:* rwm\n")).collect()
    };
    assert_eq!(server.config(), PROXMOX.replace(&allow(&[504, 507]), &allow(&[509, 237, 238])));
}

#[test]
fn gpus_that_went_to_vfio_are_unmounted() {
    let server = Server::before_upgrade();
    server.give_to_vfio(&BUSES[4..]);
    let finding = fix(&server, &["101"], "error", "lxc-gpu-gone");
    assert_mentions(
        finding,
        &["/dev/nvidia4", "/dev/nvidia7", "0000:91:00.0 on NUMA node 1", "vfio-pci"],
    );
    let mounts = (4..8).map(|n| {
        format!("lxc.mount.entry: /dev/nvidia{n} dev/nvidia{n} none bind,optional,create=file\n")
    });
    assert_eq!(server.config(), PROXMOX.replace(&mounts.collect::<String>(), ""));
}

#[test]
fn one_numa_node_is_kept_and_the_wildcard_narrowed() {
    let server = Server::before_upgrade();
    let refused = server.command(&["lxc", "101", "--numa-node", "2", "--write"]).run();
    assert_mentions(refused.stderr, &["no GPU would be left on NUMA node 2", "on 0 and 1"]);
    assert_eq!(server.config(), PROXMOX);

    fix(&server, &["101", "--numa-node", "1"], "error", "lxc-gpu-on-other-node");
    let config = server.config();
    assert_mentions(&config, &["c 195:4 rwm", "c 195:255 rwm", "/dev/nvidia4 ", "c 226:* rwm"]);
    assert!(!["c 195:* ", "c 195:3 ", "/dev/nvidia3 "].iter().any(|gone| config.contains(gone)));
}

#[test]
fn stale_numbers_do_not_matter_where_the_major_is_not_needed() {
    let server = Server::after_upgrade();
    let configs = [
        with_line("unprivileged: 1"),
        with_line("lxc.idmap: u 0 100000 65536"),
        with_line("lxc.cgroup2.devices.allow: a"),
        with_line("lxc.cgroup2.devices.allow: /dev/nvidia-uvm rwm"),
        with_line("dev0: /dev/nvidia-uvm,mode=0666\ndev1: mode=0666,path=/dev/nvidia-uvm-tools"),
        "arch: amd64\nlxc.cgroup2.devices.allow: c 504:* rwm\n".into(),
    ];
    for config in configs.map(|it| {
        it.replace("uvm rwm", "uvm rwm\nlxc.cgroup2.devices.allow: /dev/nvidia-uvm-tools rw")
    }) {
        server.configure(config);
        server.command(&["lxc", "101"]).report().assert_clean();
    }
}

#[test]
fn a_rule_that_is_not_in_force_does_not_help() {
    let rule = "lxc.cgroup2.devices.allow: c 509:* rwm";
    let configs = [
        format!("{PROXMOX}{rule}\n"),
        with_line(&format!("#{rule}")),
        with_line(&rule.replace("cgroup2", "cgroup")),
        with_line(&format!(
            "{rule}\nlxc.cgroup2.devices.deny: a\nlxc.cgroup2.devices.allow: c 1:3 rwm"
        )),
        with_line(&format!(
            "{rule}\nlxc.cgroup2.devices.allow:\nlxc.cgroup2.devices.allow: c 1:3 rwm"
        )),
        with_line("unprivileged: 1\nlxc.cgroup2.devices.deny: c 509:* rwm"),
        with_line(
            "unprivileged: 1\nlxc.cgroup2.devices.deny: c 509:* rwm\nlxc.cgroup2.devices.deny: c 509:0 rw",
        ),
    ];
    for config in configs {
        let server = Server::after_upgrade();
        server.configure(config);
        fix(&server, &["101"], "error", "lxc-device-blocked");
    }
}

#[test]
fn a_rule_that_lxc_cannot_read_is_dropped_on_v2_and_stops_the_start_on_v1() {
    let server = Server::before_upgrade();
    let config = PROXMOX.replacen("c 504:* rwm", "c 504:*", 1);
    server.configure(&config);
    let evidence = &fix(&server, &["101"], "error", "lxc-syntax")["evidence"];
    assert_eq!(evidence["blocked_as_written"][0], "/dev/nvidia-uvm");
    assert_eq!(evidence["stops_start"], Value::Null);

    server.0.write("/sys/fs/cgroup/devices/devices.list", "a *:* rwm\n");
    server.configure(config.replace("cgroup2", "cgroup"));
    assert_eq!(fix(&server, &["101"], "error", "lxc-syntax")["evidence"]["stops_start"], true);
}

#[test]
fn a_rule_for_everything_must_be_a_bare_a_where_it_counts() {
    let server = Server::after_upgrade();
    let rule = "lxc.cgroup2.devices.allow: a *:* rwm";
    server.configure(with_line(&format!("unprivileged: 1\n{rule}")));
    server.command(&["lxc", "101"]).report().assert_clean();

    server.configure(with_line(rule));
    assert_eq!(fix(&server, &["101"], "error", "lxc-syntax")["evidence"]["stops_start"], true);
    assert_eq!(server.config(), with_line("lxc.cgroup2.devices.allow: a"));
}

#[test]
fn a_misspelled_allow_denies() {
    let server = Server::after_upgrade();
    server.configure(with_line("unprivileged: 1\nlxc.cgroup2.devices.allowed: c 509:* rwm"));
    let finding = fix(&server, &["101"], "error", "lxc-syntax");
    assert_eq!(finding["evidence"]["blocked_as_written"][0], "/dev/nvidia-uvm");
}

#[test]
fn a_missing_folder_may_be_included_and_a_lone_denial_closes_the_filter() {
    let server = Server::after_upgrade();
    std::fs::remove_dir_all(server.0.path("/usr/share/lxc/config/userns.conf.d")).unwrap();
    let userns = "lxc.include = /usr/share/lxc/config/userns.conf\nlxc.idmap = u 0 100000 65536\n";
    server.0.write(PLAIN_PATH, format!("{PLAIN}{userns}"));
    server.command(&["lxc", "llm"]).report().assert_clean();

    server.0.write(PLAIN_PATH, format!("{PLAIN}lxc.cgroup2 =\n"));
    server.command(&["lxc", "llm"]).report().assert_clean();

    server.0.write(PLAIN_PATH, format!("{PLAIN}{userns}lxc.cgroup2.devices.deny = c 5:1 rwm\n"));
    fix(&server, &["llm"], "error", "lxc-device-blocked");
}

#[test]
fn a_v1_host_reads_the_other_keys() {
    let server = Server::before_upgrade();
    server.0.write("/sys/fs/cgroup/devices/devices.list", "a *:* rwm\n");
    assert_mentions(
        fix(&server, &["101"], "error", "lxc-device-blocked"),
        &["the host has cgroup v1"],
    );
    assert_mentions(server.config(), &["lxc.cgroup.devices.allow: c 504:* rwm"]);
}

#[test]
fn a_stale_rule_that_opens_another_driver_goes_unless_that_device_is_mounted() {
    let server = Server::before_upgrade();
    server.boot("6.17.2-1-pve", "504 nvidia-uvm\n507 kfd");
    server.configure(with_line("lxc.mount.entry: /dev/kfd dev/kfd none bind,create=file"));
    server.command(&["lxc", "101"]).report().assert_clean();

    server.configure(PROXMOX);
    assert_mentions(
        fix(&server, &["101"], "warning", "lxc-stale-rule"),
        &["507 now belongs to kfd"],
    );
}

#[test]
fn a_missing_mount_is_added_in_the_files_own_style() {
    let server = Server::before_upgrade();
    server.configure(without("uvm", PROXMOX));
    fix(&server, &["101"], "error", "lxc-mount-missing");
    assert_eq!(server.config(), PROXMOX);

    server.configure("arch: amd64\ndev0: /dev/nvidia0\ndev2: /dev/nvidiactl\nunprivileged: 1");
    fix(&server, &["101"], "error", "lxc-mount-missing");
    assert_mentions(
        server.config(),
        &["1\ndev1: /dev/nvidia-uvm,mode=0666\ndev3: /dev/nvidia-uvm-tools"],
    );
}

#[test]
fn a_host_that_is_not_ready_is_blamed_and_nothing_is_written() {
    let server = Server::before_upgrade();
    let write = || server.command(&["lxc", "101", "--write"]).report();
    server.boot("6.17.2-1-pve", "237 nvidia-caps");
    write().only("error", "uvm-not-loaded");
    server.give_to_vfio(&BUSES);
    write().only("error", "gpu-not-bound");
    assert_eq!(server.config(), PROXMOX);
}

#[test]
fn a_node_that_the_host_lacks_cannot_be_mounted() {
    let server = Server::before_upgrade();
    for name in ["0", "1", "2", "3", "4", "5", "6", "7", "ctl"] {
        server.0.write(format!("/dev/nvidia{name}"), "");
    }
    let report = server.command(&["lxc", "101"]).report();
    assert_mentions(
        first_fix(report.only("error", "device-node-missing")),
        &["nvidia-modprobe -u -c 0"],
    );
}

#[test]
fn plain_lxc_follows_its_includes() {
    let server = Server::after_upgrade();
    server.0.write(PLAIN_PATH, PLAIN);
    let extra = "/usr/share/lxc/config/common.conf.d/gpu.conf";
    server.0.write(extra, "lxc.cgroup2.devices.allow = c 509:* rwm\n");
    server.command(&["lxc", "llm"]).report().assert_clean();

    server.0.write(extra, "");
    let finding = fix(&server, &["llm"], "error", "lxc-device-blocked");
    assert_mentions(first_fix(&finding), &["lxc-stop -n llm\nlxc-start -n llm"]);

    for (include, reason) in [("/absent", "No such file"), (PLAIN_PATH, "probably a loop")] {
        server.0.write(extra, format!("lxc.include = {include}\n"));
        assert_mentions(
            server.command(&["lxc", "llm"]).report().only("error", "lxc-syntax"),
            &[reason],
        );
    }
}

#[test]
fn harmless_ways_of_saving_change_nothing() {
    let variants: [fn(&str) -> String; 5] = [
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', " \t\n\n"),
        |text| text.replace("allow: ", "allow = ").replace("entry: ", "entry="),
        |text| format!("\u{feff}{text}"),
        |text| text.trim_end().into(),
    ];
    for variant in variants {
        let server = Server::after_upgrade();
        server.configure(variant(PROXMOX));
        let finding = fix(&server, &["101"], "error", "lxc-device-blocked");
        assert_eq!(finding["evidence"]["stale_majors"], serde_json::json!([504, 507]));
        let config = server.config();
        assert!([0, config.matches('\n').count()].contains(&config.matches("\r\n").count()));
    }
}

#[test]
fn a_line_that_would_be_misread_is_named_and_corrected() {
    let rule = "lxc.cgroup2.devices.allow: c 504:* rwm";
    let rows = [
        (format!("  {rule}"), "Proxmox ignores line 12: it is indented"),
        (rule.replace("devices", "device"), "LXC refuses line 12: its key is misspelled"),
        (rule.replace("cgroup2", "cgroups2"), "line 12 does not work: its key is misspelled"),
        (rule.replace(" rwm", ""), "line 12 does not work: a rule is"),
        (
            rule.replace("c 504", "c 0504"),
            "line 12 does not work: LXC reads a number with a leading zero",
        ),
        (
            rule.replace("c 504", "c\u{a0}504"),
            "line 12 does not work: it holds a non-breaking space",
        ),
    ];
    for (line, message) in rows {
        let server = Server::before_upgrade();
        server.configure(PROXMOX.replacen(rule, &line, 1));
        assert_mentions(&fix(&server, &["101"], "error", "lxc-syntax")["message"], &[message]);
        assert_eq!(server.config(), PROXMOX);
    }
    let server = Server::before_upgrade();
    server.0.write(PLAIN_PATH, PLAIN.replace("allow = c 504", "allow: c 504"));
    assert_mentions(fix(&server, &["llm"], "error", "lxc-syntax"), &["only Proxmox takes `:`"]);
}

#[test]
fn a_mount_that_would_not_give_the_node_is_named_and_corrected() {
    let mount = "entry: /dev/nvidia-uvm dev/nvidia-uvm none bind,optional,create=file";
    let rows = [
        (mount.replace(" dev/", " /dev/"), "drop the slash"),
        (mount.replace("uvm none", "uvm-tools none"), "another name"),
        (mount.replace(",create=file", ""), "without `create=`"),
        (mount.replace("=file", "=dir"), "makes a folder"),
        (mount.replace("bind,", ""), "has no `bind`"),
        (mount.replace(" bind,optional,create=file", ""), "has no `bind`"),
        (mount.replace("entry", "entries"), "its key is misspelled"),
    ];
    let server = Server::before_upgrade();
    for (line, message) in rows {
        server.configure(PROXMOX.replace(mount, &line));
        assert_mentions(&fix(&server, &["101"], "error", "lxc-syntax")["message"], &[message]);
        assert_eq!(server.config(), PROXMOX);
    }
    let harmless = [
        PROXMOX.replace(" dev/", " /var/lib/lxc/101/rootfs/dev/"),
        with_line("lxc.autodev: 0").replace(",create=file", ""),
        with_line("lxc.mount.entry: /dev/nvidia-modeset dev/nvidia-modeset none bind,optional"),
    ];
    for config in harmless {
        server.configure(config);
        server.command(&["lxc", "101"]).report().assert_clean();
    }
}

#[test]
fn a_rule_that_may_be_another_devices_stays() {
    let server = Server::before_upgrade();
    server.boot("6.17.2-1-pve", "237 nvidia-caps\n241 hidraw\n507 kfd\n509 nvidia-uvm");
    server.configure(with_line("lxc.hook.autodev: /usr/local/bin/make-kfd"));
    let report = server.command(&["lxc", "101", "--write"]).report();
    assert_mentions(report.only("warning", "lxc-stale-rule"), &["make-kfd", "by hand"]);
    assert_mentions(server.config(), &["c 507:* rwm", "c 509:* rwm"]);

    server.configure(with_line("lxc.mount.entry: /dev/hidraw0 dev/hidraw0 none bind,create=file"));
    let report = server.command(&["lxc", "101", "--write"]).report();
    assert_mentions(report.only("warning", "lxc-stale-rule"), &["by hand"]);
    assert_mentions(server.config(), &["c 504:* rwm\nlxc.cgroup2.devices.allow: c 507:* rwm"]);
    assert!(!server.config().contains("c 237"));
}

#[test]
fn one_numa_node_is_kept_where_every_device_is_allowed() {
    let server = Server::before_upgrade();
    server.configure(with_line("lxc.cgroup2.devices.allow: a"));
    fix(&server, &["101", "--numa-node", "1"], "error", "lxc-gpu-on-other-node");
    assert_mentions(server.config(), &["deny: c 195:0 rwm", "deny: c 195:3 rwm"]);
}

#[test]
fn the_lasting_cure_is_offered_only_where_it_is_enough() {
    let server = Server::after_upgrade();
    server.configure(PROXMOX.replace("c 195:*", "c 1:3"));
    assert!(!fix(&server, &["101"], "error", "lxc-device-blocked").to_string().contains("pct set"));
}

#[test]
fn lines_that_were_added_below_a_snapshot_are_pointed_out() {
    let server = Server::before_upgrade();
    server.configure("arch: amd64\n\n[old]\narch: amd64\ndev0: /dev/nvidia0\n");
    let report = server.command(&["lxc", "101"]).report();
    assert_mentions(&report.0["layers"], &["0 GPUs (line 5 belongs to a snapshot)"]);
}

#[test]
fn the_usual_rules_are_assumed_where_lxcs_files_are_absent() {
    let server = Server::after_upgrade();
    assert_eq!(server.command(&["lxc", "101"]).report().skipped("files"), None);
    std::fs::remove_dir_all(server.0.path("/usr/share/lxc")).unwrap();
    let report = server.command(&["lxc", "101"]).report();
    report.only("error", "lxc-device-blocked");
    assert_mentions(report.skipped("files").unwrap(), &["its usual rules were assumed"]);
}

#[test]
fn every_container_is_checked_past_one_that_cannot_be() {
    let server = Server::after_upgrade();
    server.0.write("/etc/pve/lxc/100.conf", b"\xff\xfea\0r\0");
    server.0.write("/etc/pve/lxc/102.conf", "arch: amd64\n");
    server.0.write("/etc/pve/lxc/101.conf.bak-1", PROXMOX);
    let report = server.command(&["lxc"]).report();
    assert_eq!(report.codes("error"), ["lxc-not-checked", "lxc-device-blocked"]);
    assert_eq!(report.0["facts"]["containers"][1]["summary"], "Proxmox, privileged, 0 GPUs");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let server = Server::after_upgrade();
    server.0.write("/big.conf", "#".repeat(2 << 20));
    server.0.write("/empty.conf", "");
    server.0.write("/wide.conf", b"\xff\xfel\0x\0c\0");
    let rows = [
        ("999", "tried /etc/pve/lxc/999.conf"),
        ("/etc", "a folder"),
        ("/big.conf", "limit of 1 MiB"),
        ("/empty.conf", "not an LXC or Proxmox"),
        ("/wide.conf", "UTF-16"),
    ];
    for (config, cause) in rows {
        let outcome = server.command(&["lxc", config]).run();
        assert_eq!(outcome.status, 2, "{outcome:?}");
        assert_mentions(outcome.stderr, &[config, cause]);
    }
}
