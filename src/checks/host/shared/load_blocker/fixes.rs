//! The commands that let the module load, for the way in which the driver was installed.

use itertools::Itertools;

use super::{Kind, LoadBlocker};
use crate::checks::host::fixes::packages;
use crate::checks::{Fix, Step};
use crate::machine::host::{
    BlacklistEntry, Distribution, DriverInstallation, FailedBuild, Kernel, ModuleBuilder,
    SignatureEnforcement,
};

impl LoadBlocker<'_> {
    pub fn fixes(&self) -> Vec<Fix> {
        match self.kind {
            Kind::NotInstalled => vec![packages::install_driver(self.host, "install it")],
            Kind::NotForThisKernel => self.with_other_kernels(self.supply_module()),
            Kind::HeadersMissing => self.with_other_kernels(self.supply_headers()),
            Kind::BuildFailed(failure) => self.with_other_kernels(self.fix_build(failure)),
            Kind::Blacklisted(lines) => vec![self.lift_blacklisting(lines)],
            Kind::Unsigned(enforcement) => self.fix_signature(enforcement, true),
            Kind::KeyNotEnrolled(enforcement) => self.fix_signature(enforcement, false),
        }
    }

    /// Puts a reboot first if the next kernel has the module, or else offers an older kernel too.
    fn with_other_kernels(&self, fix: Fix) -> Vec<Fix> {
        let reboot = Step::run_as_root(["reboot"]);
        let is_ready = |kernel: &&Kernel| kernel.is_bootable && kernel.module.is_some();
        if let Some(next) = self.installation.next_boot_kernel().filter(is_ready) {
            let reboot = Fix::new(format!("reboot into {}, which has it", next.release), [reboot]);
            return [reboot].into_iter().chain(self.kernel.is_bootable.then_some(fix)).collect();
        }
        let older = self.installation.kernels.iter().rfind(is_ready);
        let stay = older.map(|Kernel { release, .. }| {
            if self.installation.distribution != Distribution::Proxmox {
                return Fix::advice(format!("until then, choose {release} in the boot menu"));
            }
            let pin = Step::run_as_root(["proxmox-boot-tool", "kernel", "pin", release]);
            let steps = [pin].into_iter().chain(self.stops_driver_now().then_some(reboot));
            Fix::new(format!("until then, stay on {release}"), steps)
        });
        [fix].into_iter().chain(stay).collect()
    }

    fn supply_module(&self) -> Fix {
        let Self { host, installation, kernel, .. } = *self;
        if let Some(build) = self.build() {
            return Fix::new("build it", self.then_load([build]));
        }
        let other_module = installation.kernels.iter().rev().find_map(|it| it.module.as_ref());
        let install = packages::install_prebuilt_module(host, installation, kernel, other_module);
        if install.is_empty() {
            let summary = "install a driver that is built for each kernel";
            return packages::install_driver(host, summary);
        }
        Fix::new("install the ready-built module for this kernel", self.then_load(install))
    }

    fn supply_headers(&self) -> Fix {
        let install = packages::install_headers(self.installation, self.kernel);
        let summary = match install.is_empty() {
            true => format!("install the headers of kernel {}, then build it", self.kernel.release),
            false => {
                "install the headers, of this kernel and of those to come, and build it".into()
            }
        };
        Fix::new(summary, self.then_load(install.into_iter().chain(self.build())))
    }

    fn fix_build(&self, failure: &FailedBuild) -> Fix {
        let log_has =
            |signs: &[&str]| signs.iter().any(|sign| failure.cause.concat().contains(sign));
        let build = self.build();
        if log_has(&["No space left"]) {
            let show = Step::run(["df", "-h", "/var", "/tmp", "/lib/modules"]);
            let steps = self.then_load([show].into_iter().chain(build));
            return Fix::new("make room on the disk that is full, then build it again", steps);
        }
        if log_has(&["Killed signal"]) {
            let summary = "the compiler was killed, most likely for lack of memory: free some, \
                           then build it again";
            return Fix::new(summary, self.then_load(build));
        }
        if log_has(&["not found", "unrecognized command", "Failed CC"]) {
            let install = packages::install_compiler(self.installation, failure);
            let summary = "install the compiler that the kernel was built with, and build it again";
            return Fix::new(summary, self.then_load(install.into_iter().chain(build)));
        }
        let summary =
            "this release does not compile for this kernel: upgrade the driver, then reboot";
        let driver = match &self.installation.builder {
            _ if self.installation.is_from_run_file => {
                return packages::install_with_run_file(self.host, summary);
            }
            Some(ModuleBuilder::Dkms { name, version }) => format!("/usr/src/{name}-{version}"),
            Some(ModuleBuilder::Akmods { name }) => format!("/usr/src/akmods/{name}-kmod.latest"),
            None => return Fix::advice(summary),
        };
        // An upgrade of the package builds the new release itself.
        Fix::new(summary, packages::upgrade_owner_of(self.installation, &driver))
    }

    fn lift_blacklisting(&self, lines: &[BlacklistEntry]) -> Fix {
        // A line without a number is on the kernel's command line.
        if let Some(BlacklistEntry { text, .. }) = lines.iter().find(|it| it.line.is_none()) {
            let summary =
                format!("take nvidia out of `{text}` in the boot loader's settings, then reboot");
            let find = ["grep", "-rsF", "-e", text, "/etc/default", "/etc/kernel", "/boot/loader"];
            return Fix::new(summary, [Step::run_as_root(find)]);
        }
        let is_prime =
            |it: &BlacklistEntry| it.path.ends_with("lib/modprobe.d/blacklist-nvidia.conf");
        if self.installation.distribution == Distribution::Ubuntu && lines.iter().all(is_prime) {
            let steps = self.then_load([Step::run_as_root(["prime-select", "on-demand"])]);
            return Fix::new("prime-select turned the GPU off: turn it on", steps);
        }
        let by_file = lines.chunk_by(|a, b| a.path == b.path).map(|lines| {
            let script =
                lines.iter().flat_map(|it| it.line).map(|it| format!("{it}s/^/#/")).join(";");
            Step::run_as_root(["sed", "-i", "--follow-symlinks", &script, &lines[0].path])
        });
        let steps = by_file.chain([packages::rebuild_initramfs(self.host)]);
        Fix::new("comment that out, in the initramfs too", self.then_load(steps))
    }

    /// Loading the module again would fail again. Enrolling a key takes a reboot, at the console.
    fn fix_signature(&self, enforcement: &SignatureEnforcement, must_sign: bool) -> Vec<Fix> {
        let DriverInstallation { builder, distribution, is_from_run_file, .. } = self.installation;
        let turn_off = Fix::advice(match enforcement.is_secure_boot {
            true => "turn Secure Boot off, in the firmware's or the virtual machine's settings",
            false => "boot without `module.sig_enforce=1` and `lockdown=`",
        });
        let (make_key, certificate) = match (builder, distribution) {
            (None, _) if *is_from_run_file => {
                let summary =
                    "install it again with DKMS, which signs it; then run stackcheck again";
                return vec![packages::install_with_run_file(self.host, summary), turn_off];
            }
            (None, _) => {
                let summary = "install a driver that is signed here; then run stackcheck again";
                return vec![packages::install_driver(self.host, summary), turn_off];
            }
            (Some(ModuleBuilder::Akmods { .. }), _) => {
                (Some(["kmodgenca", "-a"]), "/etc/pki/akmods/certs/public_key.der")
            }
            (_, Distribution::Ubuntu) => (
                Some(["update-secureboot-policy", "--new-key"]),
                "/var/lib/shim-signed/mok/MOK.der",
            ),
            // DKMS makes the key during its first build.
            _ => (None, "/var/lib/dkms/mok.pub"),
        };
        let key = enforcement.key.as_ref();
        let mut steps = Vec::from_iter(make_key.filter(|_| key.is_none()).map(Step::run_as_root));
        if must_sign || key.is_none() {
            steps.extend(self.rebuild());
        }
        if key.is_some_and(|key| key.is_enrolled == Some(true)) {
            let rebuild = Fix::new("build it again, which signs it", self.then_load(steps));
            return vec![rebuild, turn_off];
        }
        let certificate = key.map_or(certificate, |key| &key.certificate);
        steps.push(Step::run_as_root(["mokutil", "--import", certificate]));
        let summary = "enrol this machine's key; then reboot, and choose Enroll MOK at the console";
        vec![Fix::new(summary, steps), turn_off]
    }

    /// Returns `None` if the module comes prebuilt.
    fn build(&self) -> Option<Step> {
        let kernel = self.kernel.release.as_str();
        Some(match &self.installation.builder {
            Some(ModuleBuilder::Dkms { name, version }) => {
                Step::run_as_root(["dkms", "install", &format!("{name}/{version}"), "-k", kernel])
            }
            Some(ModuleBuilder::Akmods { .. }) => {
                Step::run_as_root(["akmods", "--force", "--kernels", kernel])
            }
            None if self.installation.is_from_run_file => {
                packages::rerun_installer(self.host, kernel)
            }
            None => return None,
        })
    }

    fn rebuild(&self) -> Vec<Step> {
        let kernel = self.kernel.release.as_str();
        match &self.installation.builder {
            Some(ModuleBuilder::Dkms { name, version }) => {
                let module = format!("{name}/{version}");
                let again =
                    |verb| Step::run_as_root(["dkms", verb, "--force", &module, "-k", kernel]);
                ["build", "install"].map(again).into()
            }
            Some(ModuleBuilder::Akmods { .. }) => {
                vec![Step::run_as_root(["akmods", "--force", "--rebuild", "--kernels", kernel])]
            }
            None => Vec::new(),
        }
    }

    /// Appends the step that loads the module. While nouveau has a card, only a reboot frees it.
    fn then_load(&self, steps: impl IntoIterator<Item = Step>) -> Vec<Step> {
        let load = match self.host.pci.cards.iter().any(|card| card.is_bound_to_nouveau()) {
            true => Step::run_as_root(["reboot"]),
            false => Step::run_as_root(["modprobe", "nvidia"]),
        };
        // With every card given to another driver, the module refuses to load.
        let mut cards = self.host.pci.cards.iter();
        let has_card = cards.any(|card| card.driver.is_none() || card.is_bound_to_nouveau());
        steps.into_iter().chain((self.stops_driver_now() && has_card).then_some(load)).collect()
    }
}
