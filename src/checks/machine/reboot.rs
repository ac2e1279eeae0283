//! Whether a machine that works now will still work after its next boot.

use super::absent::Obstacle;
use super::driver::card_line;
use super::evidence::Evidence;
use super::packages;
use super::remedies::{self, DISABLE_HMM};
use crate::checks::{Check, Code, Finding, Fix, Layer, Step};
use crate::machine::host::{
    Builder, Card, Devices, Host, Installation, Kernel, Modprobe, Platform, disables_hmm,
};
use crate::report::Report;
use crate::text::{count, list, some};

pub(super) fn check(host: &Host, report: &mut Report) {
    if host.setting.platform != Platform::Linux || host.setting.container.is_some() {
        return;
    }
    let Some(installation) = &host.installation else {
        return report.skip(Check::NextBoot, "no installed kernel was seen in /lib/modules");
    };
    match installation.next() {
        Some(next) => {
            let module = next.module.as_ref();
            let version =
                module.and_then(|module| module.version).map(|it| format!(", driver {it}"));
            report.layer(
                Layer::Reboot,
                format!("kernel {}{}", next.release, version.unwrap_or_default()),
            );
            report.findings.extend(
                without_driver(host, installation, next).or_else(|| other_release(host, next)),
            );
            if let Some(module) = module.filter(|module| module.version.is_none()) {
                let why =
                    module.error.clone().unwrap_or_else(|| format!("{} gives none", module.path));
                report.skip(
                    Check::NextBoot,
                    format!("the version of the module on disk is unknown: {why}"),
                );
            }
        }
        None => report.skip(Check::NextBoot, "no kernel was seen in /boot"),
    }
    report.findings.extend(taken_by_vfio(host, installation));
    report.findings.extend(unsaved_setting(host, installation));
    uvm_for_containers(host, installation, report);
}

fn without_driver(host: &Host, installation: &Installation, next: &Kernel) -> Option<Finding> {
    let obstacle = Obstacle::to(host, next)?;
    let finding =
        Finding::warning(Code::NoDriverAfterReboot, "after a reboot there will be no driver: ");
    // Whatever loaded this module, such as a driver container, did not take it from /lib/modules.
    let comes_from_elsewhere = installation.kernels_with_module().next().is_none()
        && installation.builder.is_none()
        && host.running_kernel().is_some_and(|kernel| kernel.is_bootable);
    let finding = obstacle.as_cause(finding);
    Some(match installation.builder {
        _ if comes_from_elsewhere => {
            finding.likely().detail("unless", "whatever loaded it this time does so again")
        }
        Some(Builder::Akmods { .. }) if next.module.is_none() => {
            finding.likely().detail("unless", "akmods succeeds when it tries again at boot")
        }
        _ => finding,
    })
}

fn other_release(host: &Host, next: &Kernel) -> Option<Finding> {
    let (module, library) = (next.module.as_ref()?, host.libcuda().filter(|it| !it.is_compat)?);
    let (on_disk, libcuda) = (module.version?, library.version?);
    let message = format!("after a reboot the module will be {on_disk}, but libcuda is {libcuda}");
    (on_disk != libcuda).then(|| {
        Finding::warning(Code::MismatchAfterReboot, message)
            .detail("module", &module.path)
            .detail("libcuda", &library.path)
            .detail("so", "cuInit will return 803 or 804")
            .evidence(Evidence::Library {
                library: &library.path,
                library_version: library.version,
            })
            .evidence(Evidence::OnDisk { kernel: &next.release, module_on_disk: on_disk })
            .fix(packages::align_releases(host, next))
    })
}

fn taken_by_vfio(host: &Host, installation: &Installation) -> Option<Finding> {
    let Modprobe { vfio_devices, vfio_first_by, .. } = &installation.modprobe;
    let is_taken = |card: &&Card| card.device_id.is_some_and(|id| vfio_devices.contains(&id));
    let cards: Vec<_> = host.pci.bound().filter(is_taken).collect();
    let file = vfio_first_by.as_ref().filter(|_| !cards.is_empty())?;
    let message = format!("after a reboot vfio-pci will take {}", count(cards.len(), "GPU"));
    let find = Step::run(["grep", "-rs", "vfio", "/etc/modprobe.d", "/etc/default", "/etc/kernel"]);
    let finding = Finding::warning(Code::NoDriverAfterReboot, message)
        .likely()
        .at(file.as_ref(), None)
        .details("bus", cards.iter().copied().map(card_line))
        .detail("unless", "something hands them back to nvidia at each boot")
        .evidence(Evidence::Cards { cards });
    Some(finding.fix(Fix::new("if they are not for virtual machines, remove their ids", [find])))
}

/// Nobody turns HMM off by hand unless CUDA fails with it.
fn unsaved_setting(host: &Host, installation: &Installation) -> Option<Finding> {
    let module = host.module.as_ref()?;
    let is_set_by_hand = module.hmm_is_disabled() && module.has_hmm_by_default();
    (is_set_by_hand && !disables_hmm(&installation.modprobe.uvm_options)).then(|| {
        let steps = [remedies::save_uvm_option(DISABLE_HMM), packages::rebuild_initramfs(host)];
        Finding::warning(
            Code::SettingNotSaved,
            "nvidia_uvm runs with uvm_disable_hmm=1, which a reboot will undo",
        )
        .likely()
        .detail("saved", "in no file of modprobe.d, nor on the kernel's command line")
        .detail("so", "if it was set because cuInit returned 3, that will come back")
        .evidence(Evidence::Hmm { uvm_disable_hmm: module.uvm_parameters.get("uvm_disable_hmm") })
        .fix(Fix::new("save it", steps))
    })
}

fn uvm_for_containers(host: &Host, installation: &Installation, report: &mut Report) {
    let boot = &installation.uvm_at_boot;
    if boot.containers.is_empty() || boot.made_by.is_some() {
        return;
    }
    let message = match &boot.listed_in {
        Some(_) => "at boot, nothing will make /dev/nvidia-uvm before the containers start",
        None => "at boot, nothing will load nvidia_uvm before the containers start",
    };
    let loaded =
        boot.listed_in.as_ref().map(|list| format!("{list} loads the module, which makes no node"));
    let finding = Finding::warning(Code::UvmNotReadyAtBoot, message)
        .likely()
        .detail("needed by", some(&boot.containers, 4))
        .details("but", loaded)
        .detail(
            "looked in",
            "udev's rules, enabled units, @reboot jobs, rc.local and pre-start hooks",
        )
        .details("not read", (!boot.unread.is_empty()).then(|| list(&boot.unread)))
        .evidence(Evidence::Paths { paths: boot.containers.clone() });
    report.add(finding.fix(start_up_unit(host)));
}

fn start_up_unit(host: &Host) -> Fix {
    const UNIT: &str = "nvidia-uvm-nodes.service";
    // nvidia-smi is for the GPUs' own nodes. A unit spells a shell's `$` twice.
    let make_nodes = match host.setting.has_nvidia_modprobe {
        true => "ExecStart=nvidia-modprobe -u -c 0".into(),
        false => {
            format!("ExecStart=sh -c '{}'", remedies::mknod_script(Devices::UVM).replace('$', "$$"))
        }
    };
    let lines = [
        "[Unit]",
        "Before=pve-guests.service lxc.service incus.service docker.service podman-restart.service",
        "[Service]",
        "Type=oneshot",
        "ExecStart=-nvidia-smi -L",
        &make_nodes,
        "[Install]",
        "WantedBy=multi-user.target",
    ];
    let write = format!(r#"printf "%s\n" "$@" >/etc/systemd/system/{UNIT}"#);
    let steps = [
        Step::run_as_root(["sh", "-c", &write, "sh"].into_iter().chain(lines)),
        Step::run_as_root(["systemctl", "enable", UNIT]),
    ];
    Fix::new("make the nodes at each boot, before any container", steps)
}
