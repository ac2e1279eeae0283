//! The commands that clear an obstacle, for the way in which the driver was installed.

use itertools::Itertools;

use super::obstacle::{Kind, Obstacle};
use crate::checks::machine::packages;
use crate::checks::{Fix, Step};
use crate::machine::host::{Builder, ConfigLine, Distribution, Enforcement, FailedBuild, Kernel};

impl Obstacle<'_> {
    pub fn fixes(&self) -> Vec<Fix> {
        match self.kind {
            Kind::NotInstalled => vec![packages::install_driver(self.host, "install it")],
            Kind::NotForThisKernel => self.with_other_kernels(self.supply_module()),
            Kind::HeadersMissing => self.with_other_kernels(self.supply_headers()),
            Kind::BuildFailed(failure) => self.with_other_kernels(self.fix_build(failure)),
            Kind::Blacklisted(lines) => vec![self.lift_blacklisting(lines)],
            Kind::Unsigned(enforcement) => self.gain_trust(enforcement, true),
            Kind::KeyNotEnrolled(enforcement) => self.gain_trust(enforcement, false),
        }
    }

    /// If the next boot has the module, a reboot is all that is needed. An older kernel is a stopgap.
    fn with_other_kernels(&self, fix: Fix) -> Vec<Fix> {
        let reboot = Step::run_as_root(["reboot"]);
        let is_ready = |kernel: &&Kernel| kernel.is_bootable && kernel.module.is_some();
        if let Some(next) = self.installation.next().filter(is_ready) {
            let reboot = Fix::new(format!("reboot into {}, which has it", next.release), [reboot]);
            return [reboot].into_iter().chain(self.kernel.is_bootable.then_some(fix)).collect();
        }
        let stay =
            self.installation.kernels.iter().rfind(is_ready).map(|Kernel { release, .. }| {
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
        if let Some(build) = self.build() {
            return Fix::new("build it", self.then_load(build));
        }
        let mut modules = self.installation.kernels.iter().rev().flat_map(|kernel| &kernel.module);
        let install =
            packages::ready_built(self.host, self.installation, self.kernel, modules.next());
        match install.is_empty() {
            true => packages::install_driver(
                self.host,
                "install a driver that is built for each kernel",
            ),
            false => {
                Fix::new("install the ready-built module for this kernel", self.then_load(install))
            }
        }
    }

    fn supply_headers(&self) -> Fix {
        let install = packages::headers(self.installation, self.kernel);
        let summary = match install.is_empty() {
            true => format!("install the headers of kernel {}, then build it", self.kernel.release),
            false => {
                "install the headers, of this kernel and of those to come, and build it".into()
            }
        };
        Fix::new(
            summary,
            self.then_load(install.into_iter().chain(self.build().into_iter().flatten())),
        )
    }

    fn fix_build(&self, failure: &FailedBuild) -> Fix {
        let says = |signs: &[&str]| signs.iter().any(|sign| failure.cause.concat().contains(sign));
        let build = self.build().into_iter().flatten();
        if says(&["No space left"]) {
            let show = Step::run(["df", "-h", "/var", "/tmp", "/lib/modules"]);
            let steps = self.then_load([show].into_iter().chain(build));
            return Fix::new("make room on the disk that is full, then build it again", steps);
        }
        if says(&["Killed signal"]) {
            let summary = "the compiler was killed, most likely for want of memory: free some, then build it again";
            return Fix::new(summary, self.then_load(build));
        }
        if says(&["not found", "unrecognized command", "Failed CC"]) {
            let install = packages::compiler(self.installation, failure);
            let steps = self.then_load(install.into_iter().chain(build));
            return Fix::new(
                "install the compiler that the kernel was built with, and build it again",
                steps,
            );
        }
        let summary =
            "this release does not compile for this kernel: upgrade the driver, then reboot";
        let driver = match &self.installation.builder {
            _ if self.installation.is_from_run_file => {
                return packages::run_file(self.host, summary);
            }
            Some(Builder::Dkms { name, version }) => format!("/usr/src/{name}-{version}"),
            Some(Builder::Akmods { name }) => format!("/usr/src/akmods/{name}-kmod.latest"),
            None => return Fix::advice(summary),
        };
        let upgrade = packages::upgrade_owner_of(self.installation, &driver);
        // An upgrade of the package builds the new release itself.
        Fix::new(summary, upgrade)
    }

    fn lift_blacklisting(&self, lines: &[ConfigLine]) -> Fix {
        let (in_files, on_command_line): (Vec<_>, Vec<_>) =
            lines.iter().partition(|it| it.line.is_some());
        if let Some(word) = on_command_line.first() {
            let summary = format!(
                "take nvidia out of `{}` in the boot loader's settings, then reboot",
                word.text
            );
            let places = ["/etc/default", "/etc/kernel", "/boot/loader"];
            let find =
                Step::run_as_root(["grep", "-rsF", "-e", &word.text].into_iter().chain(places));
            return Fix::new(summary, [find]);
        }
        let is_primes =
            |line: &&ConfigLine| line.path.ends_with("lib/modprobe.d/blacklist-nvidia.conf");
        if self.installation.distribution == Distribution::Ubuntu && in_files.iter().all(is_primes)
        {
            let select = Step::run_as_root(["prime-select", "on-demand"]);
            return Fix::new(
                "prime-select turned the GPU off: turn it on",
                self.then_load([select]),
            );
        }
        let by_file = in_files.chunk_by(|a, b| a.path == b.path).map(|lines| {
            let script = lines
                .iter()
                .flat_map(|it| it.line)
                .map(|number| format!("{number}s/^/#/"))
                .join(";");
            Step::run_as_root(["sed", "-i", "--follow-symlinks", &script, &lines[0].path])
        });
        let steps = by_file.chain([packages::rebuild_initramfs(self.host)]);
        Fix::new("comment that out, in the initramfs too", self.then_load(steps))
    }

    /// Loading it again would fail again. A key is enrolled by a reboot, at the console.
    fn gain_trust(&self, enforcement: &Enforcement, must_sign: bool) -> Vec<Fix> {
        let turn_off = match enforcement.is_secure_boot {
            true => Fix::advice(
                "turn Secure Boot off, in the firmware's or the virtual machine's settings",
            ),
            false => Fix::advice("boot without `module.sig_enforce=1` and `lockdown=`"),
        };
        let known = enforcement.key.as_ref();
        let (make_key, certificate) =
            match (&self.installation.builder, self.installation.distribution) {
                (None, _) if self.installation.is_from_run_file => {
                    let summary =
                        "install it again with DKMS, which signs it; then run stackcheck again";
                    return vec![packages::run_file(self.host, summary), turn_off];
                }
                (None, _) => {
                    let summary = "install a driver that is signed here; then run stackcheck again";
                    return vec![packages::install_driver(self.host, summary), turn_off];
                }
                (Some(Builder::Akmods { .. }), _) => {
                    (&["kmodgenca", "-a"][..], "/etc/pki/akmods/certs/public_key.der")
                }
                (_, Distribution::Ubuntu) => (
                    &["update-secureboot-policy", "--new-key"][..],
                    "/var/lib/shim-signed/mok/MOK.der",
                ),
                // Its first build makes the key.
                _ => (&[][..], "/var/lib/dkms/mok.pub"),
            };
        let mut steps = Vec::new();
        steps
            .extend((known.is_none() && !make_key.is_empty()).then(|| Step::run_as_root(make_key)));
        steps.extend(
            self.build_again().filter(|_| must_sign || known.is_none()).into_iter().flatten(),
        );
        if known.is_some_and(|key| key.is_enrolled == Some(true)) {
            return vec![
                Fix::new("build it again, which signs it", self.then_load(steps)),
                turn_off,
            ];
        }
        let certificate = known.map_or(certificate, |key| &key.certificate);
        steps.push(Step::run_as_root(["mokutil", "--import", certificate]));
        let summary = "enrol this machine's key; then reboot, and choose Enroll MOK at the console";
        vec![Fix::new(summary, steps), turn_off]
    }

    /// `None` where the module comes ready-built.
    fn build(&self) -> Option<Vec<Step>> {
        let kernel = self.kernel.release.as_str();
        Some(vec![match &self.installation.builder {
            Some(Builder::Dkms { name, version }) => {
                Step::run_as_root(["dkms", "install", &format!("{name}/{version}"), "-k", kernel])
            }
            Some(Builder::Akmods { .. }) => {
                Step::run_as_root(["akmods", "--force", "--kernels", kernel])
            }
            None if self.installation.is_from_run_file => {
                packages::run_installer(self.host, kernel)
            }
            None => return None,
        }])
    }

    fn build_again(&self) -> Option<Vec<Step>> {
        let kernel = self.kernel.release.as_str();
        Some(match self.installation.builder.as_ref()? {
            Builder::Dkms { name, version } => {
                let module = format!("{name}/{version}");
                let again =
                    |verb| Step::run_as_root(["dkms", verb, "--force", &module, "-k", kernel]);
                ["build", "install"].map(again).into()
            }
            Builder::Akmods { .. } => {
                vec![Step::run_as_root(["akmods", "--force", "--rebuild", "--kernels", kernel])]
            }
        })
    }

    /// While nouveau has the card, only a reboot frees it.
    fn then_load(&self, steps: impl IntoIterator<Item = Step>) -> Vec<Step> {
        let load = match self.host.pci.cards.iter().any(|card| card.is_held_by_nouveau()) {
            true => Step::run_as_root(["reboot"]),
            false => Step::run_as_root(["modprobe", "nvidia"]),
        };
        // With every card given to another driver, the module refuses to load.
        let mut cards = self.host.pci.cards.iter();
        let has_card = cards.any(|card| card.driver.is_none() || card.is_held_by_nouveau());
        steps.into_iter().chain((self.stops_driver_now() && has_card).then_some(load)).collect()
    }
}
