//! Finds what keeps a kernel from loading the `nvidia` module, at present or after a reboot.

mod fixes;

use itertools::Itertools;
use serde::Serialize;

use crate::checks::{Code, Finding, Severity};
use crate::machine::host::{
    BlacklistEntry, FailedBuild, Host, ModuleBuilder, SignatureEnforcement,
};
use crate::machine::host::{DriverInstallation, Kernel, ModuleFile};
use crate::matrix::kernel_messages::is_signature_error;
use crate::text::list;

pub struct LoadBlocker<'a> {
    host: &'a Host,
    installation: &'a DriverInstallation,
    kernel: &'a Kernel,
    kind: Kind<'a>,
}

enum Kind<'a> {
    NotInstalled,
    /// The module was never built or installed for this kernel, and nothing shows why.
    NotForThisKernel,
    HeadersMissing,
    BuildFailed(&'a FailedBuild),
    Blacklisted(&'a [BlacklistEntry]),
    Unsigned(&'a SignatureEnforcement),
    KeyNotEnrolled(&'a SignatureEnforcement),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Evidence<'a> {
    Blocker { cause: &'a str, kernel: &'a str, kernels_with_module: Vec<&'a str> },
    Build { log: &'a str, errors: &'a [String] },
}

impl<'a> LoadBlocker<'a> {
    /// Returns the first blocker, in the order in which a module is built, chosen and verified.
    pub fn find(host: &'a Host, kernel: &'a Kernel) -> Option<Self> {
        let installation = host.installation.as_ref()?;
        let blacklistings = &installation.modprobe.blacklistings;
        // People also use a plain `blacklist` to have the module loaded late, on demand. On a
        // machine that works, the line is taken for that.
        let blocks = |line: &BlacklistEntry| line.is_absolute || host.module.is_none();
        let kind = match &kernel.module {
            None => why_module_is_missing(installation, kernel),
            Some(_) if blacklistings.iter().any(blocks) => Kind::Blacklisted(blacklistings),
            Some(module) => check_signature(host, installation, module)?,
        };
        Some(Self { host, installation, kernel, kind })
    }

    /// Builds a finding whose message starts with `prefix`.
    pub fn to_finding(&self, severity: Severity, code: Code, prefix: &str) -> Finding {
        let kernel = self.kernel.release.as_str();
        let others = self.installation.kernels_with_module().map(|other| other.release.as_str());
        let others = others.filter(|release| *release != kernel).collect_vec();
        let (cause, message) = self.cause_and_message(&others);
        let is_only_for_others = self.kernel.module.is_none() && !others.is_empty();
        self.with_details(Finding::new(severity, code, format!("{prefix}{message}")))
            .details("built for", is_only_for_others.then(|| list(&others)))
            .evidence(Evidence::Blocker { cause, kernel, kernels_with_module: others })
            .fixes(self.fixes())
    }

    /// Returns the `cause` of the JSON report, and the message.
    fn cause_and_message(&self, other_kernels: &[&str]) -> (&'static str, String) {
        let kernel = &self.kernel.release;
        let module = |state: String| format!("the nvidia module {state}");
        let rejected = |enforcement: &SignatureEnforcement, why| {
            let enforcer = if enforcement.is_secure_boot { "Secure Boot" } else { "the kernel" };
            format!("{enforcer} rejects the nvidia module, {why}")
        };
        match self.kind {
            Kind::NotInstalled => {
                ("not-installed", "the NVIDIA driver's kernel module is not installed".into())
            }
            Kind::NotForThisKernel => {
                let state = match other_kernels.last() {
                    Some(other) => format!("exists for kernel {other}, not for {kernel}"),
                    None => format!("has not been built for kernel {kernel}"),
                };
                ("not-for-this-kernel", module(state))
            }
            Kind::HeadersMissing => {
                let state = format!("cannot be built for kernel {kernel} without its headers");
                ("headers-missing", module(state))
            }
            Kind::BuildFailed(_) => {
                let is_akmods =
                    matches!(self.installation.builder, Some(ModuleBuilder::Akmods { .. }));
                let builder = if is_akmods { "akmods" } else { "DKMS" };
                let what = format!("the nvidia module for kernel {kernel}");
                ("build-failed", format!("{builder} failed to build {what}"))
            }
            Kind::Blacklisted(_) => ("blacklisted", module("is blacklisted".into())),
            Kind::Unsigned(by) => ("unsigned", rejected(by, "which is not signed")),
            Kind::KeyNotEnrolled(by) => {
                ("key-not-enrolled", rejected(by, "whose key is not enrolled"))
            }
        }
    }

    fn with_details(&self, finding: Finding) -> Finding {
        let Kernel { release, module, .. } = self.kernel;
        match self.kind {
            Kind::NotInstalled => finding.detail("module", "no installed kernel has one"),
            Kind::NotForThisKernel if was_removed(self.installation, self.kernel) => {
                let why = format!("{release} still runs, but an upgrade has removed its files");
                finding.detail("why", why)
            }
            Kind::NotForThisKernel => finding,
            Kind::HeadersMissing => {
                finding.detail("headers", format!("/lib/modules/{release}/build leads to none"))
            }
            Kind::BuildFailed(FailedBuild { log, cause: errors, .. }) => {
                let finding = finding.at(log.as_ref(), None).detail("log", log);
                finding.details("says", errors.clone()).evidence(Evidence::Build { log, errors })
            }
            Kind::Blacklisted(lines) => {
                let quote = |BlacklistEntry { path, line, text, .. }: &BlacklistEntry| match line {
                    Some(number) => format!("{path}:{number}: {text}"),
                    None => format!("the kernel's command line: {text}"),
                };
                let finding = finding.at(lines[0].path.as_ref(), lines[0].line);
                finding.details("by", lines.iter().map(quote))
            }
            Kind::Unsigned(enforcement) | Kind::KeyNotEnrolled(enforcement) => {
                let refusal =
                    self.host.kernel_log_lines().iter().find(|line| is_signature_error(line));
                finding
                    .details("module", module.as_ref().map(|module| module.path.clone()))
                    .details("key", enforcement.key.as_ref().map(|key| key.certificate.clone()))
                    .details("log", refusal.cloned())
            }
        }
    }

    /// Returns whether the driver is down at present, as opposed to after a reboot.
    fn stops_driver_now(&self) -> bool {
        self.host.module.is_none()
            && self.host.context.kernel.as_ref() == Some(&self.kernel.release)
    }
}

/// Returns whether the kernel's files went with its package, so that nothing can be built for it.
fn was_removed(installation: &DriverInstallation, kernel: &Kernel) -> bool {
    !kernel.is_bootable && installation.next_boot_kernel().is_some()
}

fn why_module_is_missing<'a>(installation: &'a DriverInstallation, kernel: &Kernel) -> Kind<'a> {
    let is_built_locally = installation.builder.is_some() || installation.is_from_run_file;
    if !is_built_locally && installation.kernels_with_module().next().is_none() {
        Kind::NotInstalled
    } else if was_removed(installation, kernel) {
        Kind::NotForThisKernel
    } else if is_built_locally && !kernel.has_headers {
        Kind::HeadersMissing
    } else {
        let failure = installation.failed_builds.iter().find(|it| it.kernel == kernel.release);
        failure.map_or(Kind::NotForThisKernel, Kind::BuildFailed)
    }
}

fn check_signature<'a>(
    host: &Host,
    installation: &'a DriverInstallation,
    module: &ModuleFile,
) -> Option<Kind<'a>> {
    let enforcement = installation.enforcement.as_ref()?;
    if module.is_signed == Some(false) {
        return Some(Kind::Unsigned(enforcement));
    }
    // A prebuilt module has its distribution's key, and a loaded module proves the local key.
    let local_key = enforcement.key.as_ref().filter(|_| installation.builder.is_some());
    let is_refused = match local_key.and_then(|key| key.is_enrolled) {
        Some(is_enrolled) => !is_enrolled,
        None => host.kernel_log_lines().iter().any(|line| is_signature_error(line)),
    };
    (host.module.is_none() && is_refused).then_some(Kind::KeyNotEnrolled(enforcement))
}
