//! What a reboot would break on a machine that works.

use std::fs;

use crate::installed::*;
use crate::server::Server;
use crate::support::{Run, assert_mentions};

const HMM: &str = "/sys/module/nvidia_uvm/parameters/uvm_disable_hmm";
const CONTAINER: &str = "onboot: 1\ndev0: /dev/nvidia-uvm,mode=0666\n";

#[test]
fn the_newest_kernel_needs_its_module() {
    for setup in ALL {
        let (machine, [_, new]) = (Installed::upgraded(setup), setup.kernels);
        let (finding, fix) = machine.only("warning", "no-driver-after-reboot");
        assert_mentions(&finding["message"], &[new]);
        assert!(!fix.is_empty() && !fix.contains("modprobe") && !fix.contains("reboot"), "{fix}");
        machine.add_module(new, USUAL).check().assert_clean();
    }
}

#[test]
fn a_kernel_that_will_not_be_started_does_not_count() {
    let pinned = Installed::upgraded(PROXMOX);
    pinned.write("/etc/kernel/proxmox-boot-pin", "6.14.11-4-pve\n").check().assert_clean();

    let removed = Installed::upgraded(UBUNTU);
    fs::remove_file(removed.server.0.path("/boot/vmlinuz-6.8.0-100-generic")).unwrap();
    removed.check().assert_clean();

    Installed::working(ARCH).add_kernel("6.18.2-1-lts").check().assert_clean();
}

#[test]
fn the_module_on_disk_must_be_of_libcudas_release() {
    let (machine, [_, new]) = (Installed::upgraded(DEBIAN), DEBIAN.kernels);
    machine.add_libcuda(RELEASE).add_module(new, Build { release: "570.144", ..USUAL });
    let (finding, fix) = machine.only("warning", "mismatch-after-reboot");
    assert_mentions(&finding["message"], &["570.144", RELEASE]);
    assert_mentions(fix, &["dkms install --force nvidia-current-open/580.95.05 -k 6.12.57"]);
    machine.add_module(new, USUAL).check().assert_clean();
}

#[test]
fn a_module_that_cannot_be_read_is_not_taken_for_sound() {
    let machine = Installed::working(UBUNTU);
    machine.write("/usr/lib/modules/6.8.0-94-generic/updates/dkms/nvidia-modeset.ko.zst", "cut");
    assert_mentions(machine.check().skipped("next-boot").unwrap(), &["nvidia-modeset.ko.zst"]);
    assert!(Server::after_upgrade().command(&["host"]).report().skipped("next-boot").is_some());
}

#[test]
fn a_blacklisting_counts_if_it_would_stop_the_module_for_good() {
    let machine = Installed::working(DEBIAN);
    machine.write("/etc/modprobe.d/late.conf", "blacklist nvidia\n").check().assert_clean();
    machine
        .write("/etc/modprobe.d/late.conf", "alias nvidia off\n")
        .only("warning", "no-driver-after-reboot");
}

#[test]
fn hmm_that_was_turned_off_by_hand_must_be_saved() {
    let saved = [
        ("/etc/modprobe.d/uvm.conf", "options nvidia-current-open-uvm uvm_disable_hmm=Y\r\n"),
        ("/proc/cmdline", "ro nvidia_uvm.uvm_disable_hmm=1\n"),
    ];
    for (path, text) in saved {
        let machine = Installed::working(DEBIAN);
        machine
            .write(HMM, "Y\n")
            .write("/etc/modprobe.d/old.conf", "#options nvidia_uvm uvm_disable_hmm=1");
        let (_, fix) = machine.only("warning", "setting-not-saved");
        assert_mentions(fix, &["options nvidia_uvm uvm_disable_hmm=1"]);
        machine.write(path, text).check().assert_clean();
    }
}

#[test]
fn hmm_that_is_off_by_default_needs_no_saving() {
    let banner =
        format!("NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  {RELEASE}  Release");
    Installed::working(UBUNTU)
        .write(HMM, "Y\n")
        .write("/proc/driver/nvidia/version", banner)
        .check()
        .assert_clean();
}

#[test]
fn containers_need_something_that_makes_the_uvm_node_at_boot() {
    let makers: [&[(&str, &str)]; 6] = [
        &[(
            "/etc/udev/rules.d/70-nvidia.rules",
            r#"KERNEL=="nvidia_uvm", RUN+="/usr/bin/nvidia-modprobe -c0 -u""#,
        )],
        &[(
            "/usr/lib/udev/rules.d/71-nvidia.rules",
            r#"DEVPATH=="/module/nvidia_uvm", RUN+="/sbin/ub-device-create""#,
        )],
        &[("/var/spool/cron/crontabs/root", "@reboot /usr/bin/nvidia-smi >/dev/null\n")],
        &[
            (
                "/etc/systemd/system/multi-user.target.wants/gpu.service",
                "[Service]\nExecStart=-/root/gpu\n",
            ),
            ("/root/gpu", "#!/bin/sh\nmknod -m 666 /dev/nvidia-uvm c $major 0\n"),
        ],
        &[
            ("/etc/pve/lxc/101.conf", "hookscript: local:snippets/gpu.sh\ndev0: /dev/nvidia-uvm\n"),
            ("/var/lib/vz/snippets/gpu.sh", "nvidia-modprobe -u -c 0\n"),
        ],
        &[
            ("/etc/pve/lxc/101.conf", "hookscript: tank:snippets/gpu.sh\ndev0: /dev/nvidia-uvm\n"),
            ("/etc/pve/storage.cfg", "dir: tank\n\tpath /tank/pve\n"),
            ("/tank/pve/snippets/gpu.sh", "nvidia-modprobe -u -c 0\n"),
        ],
    ];
    for files in makers {
        let machine = Installed::working(PROXMOX);
        machine.write("/etc/pve/lxc/101.conf", CONTAINER);
        // None of these runs in time and makes the node.
        let late = "After=network.target pve-guests.service\nExecStart=nvidia-smi -pl 300\n";
        machine.write("/etc/systemd/system/multi-user.target.wants/power.service", late);
        machine.write("/etc/cron.d/watch", "*/5 * * * * root nvidia-smi\n");
        machine
            .write("/etc/systemd/system/disabled.service", "ExecStart=nvidia-modprobe -u -c 0\n");
        machine.write("/etc/rc.local", "# nvidia-modprobe -u -c 0\nnvidia-modprobe\n");
        let (finding, fix) = machine.only("warning", "uvm-not-ready-at-boot");
        assert_mentions(finding, &["nothing will load nvidia_uvm", "/etc/pve/lxc/101.conf"]);
        assert_mentions(fix, &["Before=pve-guests.service", "systemctl enable"]);
        files
            .iter()
            .fold(&machine, |machine, (path, text)| machine.write(path, text))
            .check()
            .assert_clean();
    }
}

#[test]
fn loading_the_uvm_module_makes_no_node() {
    let machine = Installed::working(PROXMOX);
    machine.write("/etc/modules-load.d/nvidia.conf", "nvidia\nnvidia-uvm\n");
    machine
        .write("/etc/pve/lxc/101.conf", format!("arch: amd64\n[old]\n{CONTAINER}"))
        .check()
        .assert_clean();
    let (finding, _) =
        machine.write("/etc/pve/lxc/101.conf", CONTAINER).only("warning", "uvm-not-ready-at-boot");
    assert_mentions(finding, &["nothing will make /dev/nvidia-uvm", "modules-load.d/nvidia.conf"]);
}

#[test]
fn the_unit_that_the_fix_writes_fixes_it() {
    for has_helper in [true, false] {
        let machine = Installed::working(PROXMOX);
        let files = &machine.server.0;
        machine.write("/etc/pve/lxc/101.conf", CONTAINER);
        if !has_helper {
            files.vacant("/usr/bin/nvidia-modprobe");
        }
        let (_, fix) = machine.only("warning", "uvm-not-ready-at-boot");
        assert_eq!(fix.contains("nvidia-modprobe"), has_helper);
        let enabled = files.vacant("/etc/systemd/system/multi-user.target.wants/unit");
        let write = fix
            .lines()
            .next()
            .unwrap()
            .replace("/etc/systemd/system", enabled.parent().unwrap().to_str().unwrap());
        assert_eq!(std::process::Command::new("sh").args(["-c", &write]).run().status, 0);
        machine.check().assert_clean();
    }
}

#[test]
fn a_template_needs_no_node() {
    let template = format!("template: 1\n{CONTAINER}");
    Installed::working(PROXMOX).write("/etc/pve/lxc/101.conf", template).check().assert_clean();
}

#[test]
fn kernels_are_ordered_as_rpm_orders_them() {
    let machine = Installed::working(RHEL);
    machine.add_kernel("5.14.0-570.el9_6.x86_64").check().assert_clean();

    let (first, update) = ("5.14.0-611.el9_7.x86_64", "5.14.0-611.5.1.el9_7.x86_64");
    machine.add_kernel(first).add_module(first, USUAL).check().assert_clean();
    let (finding, _) = machine.add_kernel(update).only("warning", "no-driver-after-reboot");
    assert_mentions(&finding["message"], &[update]);
}

#[test]
fn vfio_takes_the_cards_that_it_is_given_first() {
    let machine = Installed::working(PROXMOX);
    let give = |ids| {
        let lines = format!("options vfio-pci ids={ids}\nsoftdep nvidia pre: vfio-pci\n");
        machine.set_cards("0x2bb5").write("/etc/modprobe.d/vfio.conf", lines)
    };
    give("10de:2684,8086:2bb5").check().assert_clean();
    let (finding, _) = give("10de:22e8,10DE:2BB5").only("warning", "no-driver-after-reboot");
    assert_eq!(finding["message"], "after a reboot vfio-pci will take 8 GPUs");
}
