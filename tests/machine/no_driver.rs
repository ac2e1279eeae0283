//! Why the module is not loaded. Each machine's healthy twin is `Installed::working`.

use std::fs;

use crate::installed::*;
use crate::server::{BUSES, Server};
use crate::support::assert_mentions;

const SECURE_BOOT: &str =
    "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
const OWNERS_KEYS: &str = "/sys/firmware/efi/mok-variables/MokListRT";
const API_CHANGED: &str =
    "nv-timer.h:58:5: error: implicit declaration of function 'del_timer_sync'";

#[track_caller]
fn assert_cause(machine: &Installed, cause: &str, commands: &[&str]) -> serde_json::Value {
    let (finding, fix) = machine.only("error", "no-driver");
    assert_eq!(finding["evidence"]["cause"], cause, "{:?}: {finding:#}", machine.setup);
    assert_mentions(fix, commands);
    finding
}

fn with_secure_boot(machine: &Installed) -> &Installed {
    machine.write(SECURE_BOOT, [6, 0, 0, 0, 1]).write(OWNERS_KEYS, "the distribution's key")
}

#[test]
fn every_way_of_installing_passes_while_it_works() {
    for setup in ALL {
        let report = Installed::working(setup).add_libcuda(RELEASE).check();
        report.assert_clean();
        assert_eq!(
            report.0["layers"]["reboot"],
            format!("kernel {}, driver {RELEASE}", setup.kernels[0])
        );
        assert_eq!(report.skipped("next-boot").or(report.skipped("kernel-log")), None);
    }
}

#[test]
fn a_module_for_another_kernel_names_both() {
    let rows = [
        (
            DEBIAN,
            "dkms install nvidia-current-open/580.95.05 -k 6.12.57+deb13-amd64\nmodprobe nvidia",
        ),
        (
            UBUNTU_READY_BUILT,
            "apt-get install -y linux-modules-nvidia-580-server-open-6.8.0-100-generic",
        ),
        (FEDORA, "akmods --force --kernels 6.17.4-200.fc42.x86_64"),
        (ARCH, "pacman -Syu --needed nvidia-open\n"),
        (RUN_FILE, "--kernel-modules-only"),
    ];
    for (setup, command) in rows {
        let (machine, [_, new]) = (Installed::upgraded(setup), setup.kernels);
        machine.add_headers(new).boot_without_driver(new);
        let finding = assert_cause(&machine, "not-for-this-kernel", &[command]);
        assert_mentions(&finding["message"], &setup.kernels);
    }
}

#[test]
fn a_running_kernel_whose_files_an_upgrade_took_needs_only_a_reboot() {
    let (machine, [old, new]) = (Installed::upgraded(ARCH), ARCH.kernels);
    machine.add_module(new, USUAL).boot_without_driver(old);
    fs::remove_dir_all(machine.server.0.path(format!("/usr/lib/modules/{old}"))).unwrap();
    assert_eq!(machine.only("error", "no-driver").1, "reboot");
}

#[test]
fn missing_headers_are_named_as_each_distribution_names_them() {
    let rows = [
        (DEBIAN, "apt-get install -y linux-headers-6.12.57+deb13-amd64 linux-headers-amd64\ndkms"),
        (UBUNTU, "apt-get install -y linux-headers-6.8.0-100-generic linux-headers-generic\ndkms"),
        (PROXMOX, "apt-get install -y proxmox-headers-6.17.2-1-pve proxmox-headers-6.17\ndkms"),
        (RUN_FILE, "proxmox-headers-6.17\nsh -c 'sh NVIDIA-Linux-"),
        (FEDORA, "dnf install -y kernel-devel-6.17.4-200.fc42.x86_64\nakmods"),
        (RHEL, "dnf install -y kernel-devel-5.14.0-611.5.1.el9_7.x86_64\ndkms"),
    ];
    for (setup, command) in rows {
        let machine = Installed::upgraded(setup);
        assert_cause(machine.boot_without_driver(setup.kernels[1]), "headers-missing", &[command]);
    }
}

#[test]
fn a_failed_build_quotes_its_cause_and_is_fixed_for_it() {
    let rows = [
        (PROXMOX, API_CHANGED, "--only-upgrade"),
        (FEDORA, API_CHANGED, "dnf upgrade"),
        (DEBIAN, "cc: fatal error: Killed signal terminated program cc1", "dkms install"),
        (UBUNTU, "/bin/sh: 1: gcc-12: not found", "apt-get install -y gcc-12 make\ndkms install"),
        (
            RHEL,
            "nv.c:9:1: fatal error: error writing to /tmp/cc.s: No space left on device",
            "df -h",
        ),
    ];
    for (setup, error, command) in rows {
        let (machine, [_, new]) = (Installed::upgraded(setup), setup.kernels);
        machine.add_headers(new).fail_build(new, error).boot_without_driver(new);
        let finding = assert_cause(&machine, "build-failed", &[command]);
        assert_eq!(finding["evidence"]["errors"], serde_json::json!([error]));
    }
}

#[test]
fn the_log_of_a_failure_on_another_kernel_is_not_blamed() {
    let (machine, [_, new]) = (Installed::upgraded(DEBIAN), DEBIAN.kernels);
    machine.add_headers(new).fail_build("6.1.0-40-amd64", API_CHANGED).boot_without_driver(new);
    assert_cause(&machine, "not-for-this-kernel", &["dkms install"]);
}

#[test]
fn under_secure_boot_the_fix_is_the_key_and_not_another_modprobe() {
    let rows = [
        (PROXMOX, "/var/lib/dkms/mok.pub"),
        (UBUNTU, "/var/lib/shim-signed/mok/MOK.der"),
        (FEDORA, "/etc/pki/akmods/certs/public_key.der"),
    ];
    for (setup, certificate) in rows {
        let machine = Installed::working(setup);
        with_secure_boot(&machine).write(certificate, "this machine's key").check().assert_clean();
        machine.boot_without_driver(setup.kernels[0]);
        assert_cause(&machine, "key-not-enrolled", &[]);
        assert_eq!(machine.only("error", "no-driver").1, format!("mokutil --import {certificate}"));

        machine.write(OWNERS_KEYS, "the distribution's key, this machine's key");
        assert_eq!(machine.only("error", "no-driver").1, "modprobe nvidia");
    }
}

#[test]
fn where_the_enrolled_keys_are_closed_the_log_shows_the_refusal() {
    let machine = Installed::working(DEBIAN);
    with_secure_boot(machine.boot_without_driver(DEBIAN.kernels[0]));
    machine.write("/var/lib/dkms/mok.pub", "a key").write(OWNERS_KEYS, "");
    machine.log(&["Loading of module with unavailable key is rejected"]);
    assert_cause(&machine, "key-not-enrolled", &["mokutil --import"]);
}

#[test]
fn an_unsigned_module_matters_only_to_a_kernel_that_insists() {
    let unsigned = |setup: Setup| {
        let machine = Installed::working(setup);
        machine.add_module(setup.kernels[0], Build { is_signed: false, ..USUAL });
        with_secure_boot(machine.boot_without_driver(setup.kernels[0]));
        machine
    };
    assert_cause(
        &unsigned(FEDORA),
        "unsigned",
        &["kmodgenca -a\nakmods --force --rebuild", "mokutil"],
    );
    assert_cause(&unsigned(RUN_FILE), "unsigned", &["--dkms"]);
    assert_eq!(unsigned(ARCH).only("error", "no-driver").1, "modprobe nvidia");
    let lenient = unsigned(DEBIAN);
    lenient.write("/sys/kernel/security/lockdown", "[none] integrity confidentiality\n");
    assert_eq!(lenient.only("error", "no-driver").1, "modprobe nvidia");
}

#[test]
fn a_blacklisting_is_pointed_at() {
    let prime = "# Do not modify\nblacklist nvidia\nalias nvidia off\n";
    let rows = [
        (
            PROXMOX,
            "/etc/modprobe.d/pve.conf",
            "\nblacklist nvidia\n",
            "'2s/^/#/' /etc/modprobe.d/pve.conf\nupdate-initramfs",
        ),
        (RHEL, "/etc/modprobe.d/off.conf", "install nvidia /bin/false", "dracut --force"),
        (UBUNTU, "/usr/lib/modprobe.d/blacklist-nvidia.conf", prime, "prime-select on-demand"),
        (ARCH, "/proc/cmdline", "ro module_blacklist=nvidia quiet\n", "module_blacklist=nvidia"),
    ];
    for (setup, path, text, command) in rows {
        let machine = Installed::working(setup);
        machine.boot_without_driver(setup.kernels[0]).write(path, text);
        assert_cause(&machine, "blacklisted", &[command]);
    }
}

#[test]
fn a_file_in_etc_masks_a_packages_blacklist() {
    let machine = Installed::working(DEBIAN);
    machine.boot_without_driver(DEBIAN.kernels[0]);
    machine
        .write("/usr/lib/modprobe.d/off.conf", "blacklist nvidia")
        .write("/etc/modprobe.d/off.conf", "");
    assert_eq!(machine.only("error", "no-driver").1, "modprobe nvidia");
}

#[test]
fn nouveau_is_the_cause_only_if_the_module_could_have_loaded() {
    let on_nouveau = |kernel| {
        let machine = Installed::upgraded(FEDORA);
        machine.boot_without_driver(kernel);
        for bus in BUSES {
            machine.server.0.link(Server::pci(bus, "driver"), "../../../bus/pci/drivers/nouveau");
        }
        machine
    };
    let (_, fix) = on_nouveau(FEDORA.kernels[0]).only("error", "gpu-not-bound");
    assert_mentions(fix, &["blacklist nouveau", "dracut --force"]);
    assert_cause(&on_nouveau(FEDORA.kernels[1]), "headers-missing", &["kernel-devel", "\nreboot"]);
}

#[test]
fn a_driver_that_was_never_installed_is_chosen_for_the_card() {
    let rows = [
        (DEBIAN, "0x2bb5", "nvidia-open-kernel-dkms"),
        (DEBIAN, "0x1db4", " nvidia-kernel-dkms"),
        (UBUNTU, "0x2bb5", "ubuntu-drivers install"),
        (UBUNTU, "0x1db4", "nvidia-driver-580"),
        (FEDORA, "0x2bb5", "akmod-nvidia "),
        (RHEL, "0x2bb5", "nvidia-open"),
        (ARCH, "0x2bb5", "linux-headers nvidia-open-dkms"),
    ];
    for (setup, card, command) in rows {
        let (machine, kernel) = (Installed::working(setup), setup.kernels[0]);
        machine.boot_without_driver(kernel).add_kernel(kernel).set_cards(card);
        for folder in ["/usr/src/akmods", "/var/lib/dkms"] {
            let _ = fs::remove_dir_all(machine.server.0.path(folder));
        }
        assert_cause(&machine, "not-installed", &[command]);
    }
}

#[test]
fn volta_and_pascal_are_known_by_their_ids_when_the_module_refuses_them() {
    for (card, name) in [("0x1db4", "V100"), ("0x1b38", "P40")] {
        let (machine, kernel) = (Installed::working(UBUNTU), UBUNTU.kernels[0]);
        machine.boot_without_driver(kernel).set_cards(card);
        let (finding, fix) = machine.only("error", "wrong-kernel-module");
        assert_mentions(&finding["message"], &[name, "needs the proprietary"]);
        assert_mentions(fix, &["install -y nvidia-driver-580"]);

        machine.add_module(kernel, Build { release: "590.48.01", ..USUAL });
        machine.only("error", "driver-dropped-gpu");
        machine.add_module(kernel, Build { license: "NVIDIA", ..USUAL });
        assert_eq!(machine.only("error", "no-driver").1, "modprobe nvidia");
    }
}

#[test]
fn a_module_that_gave_up_is_explained_by_the_log() {
    let machine = Installed::working(DEBIAN);
    machine.boot_without_driver(DEBIAN.kernels[0]).log(&[
        "NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:\nNVRM: BAR1 is 0M @ 0x0 (PCI:0000:01:00.0)",
        "NVRM: The NVIDIA probe routine failed for 1 device(s).",
    ]);
    let (finding, fix) = machine.only("error", "no-driver");
    assert_mentions(finding, &["is invalid: BAR1 is 0M", "Above 4G Decoding"]);
    assert!(!fix.contains("modprobe"), "{fix}");
}

#[test]
fn a_newer_driver_on_disk_needs_a_reboot_and_a_half_upgrade_does_not() {
    let (machine, kernel) = (Installed::working(UBUNTU), UBUNTU.kernels[0]);
    machine.add_libcuda("580.105.08");
    assert_mentions(machine.only("error", "driver-mismatch").1, &["--only-upgrade"]);
    machine.add_libcuda("590.48.01");
    assert_eq!(machine.only("error", "driver-mismatch").1, "ubuntu-drivers install");
    machine.add_libcuda("580.105.08");

    machine.add_module(kernel, Build { release: "580.105.08", ..USUAL });
    let (finding, fix) = machine.only("error", "driver-mismatch");
    let message = "driver 580.105.08 is installed, but the module of 580.95.05 is still loaded";
    assert_eq!((finding["message"].as_str(), fix.as_str()), (Some(message), "reboot"));
}

#[test]
fn the_compiler_that_built_the_kernel_replaces_one_that_is_too_old() {
    let (machine, [_, new]) = (Installed::upgraded(UBUNTU), UBUNTU.kernels);
    let log = "  The kernel was built by: x86_64-linux-gnu-gcc-12 (Ubuntu 12.3.0) 12.3.0\n\
               cc: error: unrecognized command-line option '-ftrivial-auto-var-init=zero'";
    machine.add_headers(new).fail_build(new, log).boot_without_driver(new);
    assert_cause(&machine, "build-failed", &["-y gcc-12 make", "/usr/bin/cc cc /usr/bin/gcc-12"]);
}

#[test]
fn ubuntus_fixes_follow_the_series_of_kernels_that_is_installed() {
    let rows = [
        (UBUNTU, "headers-missing", "linux-headers-generic-hwe-22.04"),
        (UBUNTU_READY_BUILT, "not-for-this-kernel", "-580-server-open-generic-hwe-22.04"),
    ];
    for (setup, cause, package) in rows {
        let machine = Installed::upgraded(setup);
        for series in ["generic", "generic-hwe-22.04", "unsigned-6.8.0-94-generic"] {
            machine.write(&format!("/var/lib/dpkg/info/linux-image-{series}.list"), "");
        }
        assert_cause(machine.boot_without_driver(setup.kernels[1]), cause, &[package]);
    }
}

#[test]
fn the_driver_that_a_fix_installs_can_drive_the_card() {
    let (pascal, new) = (Installed::upgraded(ARCH), ARCH.kernels[1]);
    pascal.set_cards("0x1b06").boot_without_driver(new);
    let (finding, fix) = pascal.only("error", "no-driver");
    assert_mentions(finding, &["nvidia-580xx-dkms"]);
    assert!(!fix.contains("nvidia-open"), "{fix}");

    for (card, is_blackwell) in [("0x2bb5", true), ("0x20b0", false)] {
        let (machine, kernel) = (Installed::working(RUN_FILE), RUN_FILE.kernels[0]);
        machine.set_cards(card).add_libcuda("550.144.03");
        machine.add_module(kernel, USUAL);
        let (finding, fix) = machine.only("error", "driver-mismatch");
        assert_mentions(&fix, &["ls -v NVIDIA-Linux-*.run | tail -1"]);
        assert_eq!(fix.contains("--kernel-module-type=open"), is_blackwell, "{fix}");
        assert_eq!(finding.to_string().contains("branch 570 or later"), is_blackwell);
    }
}

#[test]
fn cards_are_taken_from_vfio_only_once_there_is_a_module_for_them() {
    let on_vfio = |kernel| {
        let machine = Installed::upgraded(PROXMOX);
        machine.boot_without_driver(kernel);
        for bus in BUSES {
            machine.server.0.link(Server::pci(bus, "driver"), "../../../bus/pci/drivers/vfio-pci");
        }
        machine
    };
    assert_mentions(on_vfio(PROXMOX.kernels[0]).only("error", "gpu-not-bound").1, &["unbind"]);
    let (_, fix) = on_vfio(PROXMOX.kernels[1]).only("error", "no-driver");
    assert!(fix.contains("dkms install") && !fix.contains("modprobe"), "{fix}");
}
