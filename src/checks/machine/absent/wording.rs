//! An obstacle as a finding.

use itertools::Itertools;

use super::obstacle::{Kind, Obstacle};
use crate::checks::Finding;
use crate::checks::machine::evidence::Evidence;
use crate::machine::host::{Builder, ConfigLine, Enforcement};
use crate::matrix::kernel_messages;
use crate::text::list;

impl Obstacle<'_> {
    /// Gives a finding this obstacle's words, evidence and fixes. Its message is their start.
    pub fn as_cause(&self, finding: Finding) -> Finding {
        let others = self.installation.kernels_with_module().map(|kernel| kernel.release.as_str());
        let others = others.filter(|release| *release != self.kernel.release).collect_vec();
        let message = format!("{}{}", finding.message, self.words(&others));
        let is_about_files = self.kernel.module.is_none() && !others.is_empty();
        self.with_details(finding.message(message))
            .details("built for", is_about_files.then(|| list(&others)))
            .evidence(Evidence::Obstacle {
                cause: self.key(),
                kernel: &self.kernel.release,
                kernels_with_module: others,
            })
            .fixes(self.fixes())
    }

    /// The `cause` in JSON.
    fn key(&self) -> &'static str {
        match self.kind {
            Kind::NotInstalled => "not-installed",
            Kind::NotForThisKernel => "not-for-this-kernel",
            Kind::HeadersMissing => "headers-missing",
            Kind::BuildFailed(_) => "build-failed",
            Kind::Blacklisted(_) => "blacklisted",
            Kind::Unsigned(_) => "unsigned",
            Kind::KeyNotEnrolled(_) => "key-not-enrolled",
        }
    }

    fn words(&self, others: &[&str]) -> String {
        let kernel = &self.kernel.release;
        let enforcer = |enforcement: &Enforcement| match enforcement.is_secure_boot {
            true => "Secure Boot",
            false => "the kernel",
        };
        match self.kind {
            Kind::NotInstalled => "the NVIDIA driver's kernel module is not installed".into(),
            Kind::NotForThisKernel => match others.last() {
                Some(other) => {
                    format!("the nvidia module exists for kernel {other}, not for {kernel}")
                }
                None => format!("the nvidia module has not been built for kernel {kernel}"),
            },
            Kind::HeadersMissing => {
                format!("the nvidia module cannot be built for kernel {kernel} without its headers")
            }
            Kind::BuildFailed(_) => {
                let builder = match self.installation.builder {
                    Some(Builder::Akmods { .. }) => "akmods",
                    _ => "DKMS",
                };
                format!("{builder} failed to build the nvidia module for kernel {kernel}")
            }
            Kind::Blacklisted(_) => "the nvidia module is blacklisted".into(),
            Kind::Unsigned(enforcement) => {
                format!("{} rejects the nvidia module, which is not signed", enforcer(enforcement))
            }
            Kind::KeyNotEnrolled(enforcement) => {
                format!(
                    "{} rejects the nvidia module, whose key is not enrolled",
                    enforcer(enforcement)
                )
            }
        }
    }

    fn with_details(&self, finding: Finding) -> Finding {
        let kernel = &self.kernel.release;
        match self.kind {
            Kind::NotInstalled => finding.detail("module", "no installed kernel has one"),
            Kind::NotForThisKernel
                if !self.kernel.is_bootable && self.installation.next().is_some() =>
            {
                finding.detail(
                    "why",
                    format!("{kernel} still runs, but an upgrade has removed its files"),
                )
            }
            Kind::NotForThisKernel => finding,
            Kind::HeadersMissing => {
                finding.detail("headers", format!("/lib/modules/{kernel}/build leads to none"))
            }
            Kind::BuildFailed(failure) => finding
                .at(failure.log.as_ref(), None)
                .detail("log", &failure.log)
                .details("says", failure.cause.clone())
                .evidence(Evidence::Build { log: &failure.log, errors: &failure.cause }),
            Kind::Blacklisted(lines) => {
                let quote = |ConfigLine { path, line, text, .. }: &ConfigLine| match line {
                    Some(number) => format!("{path}:{number}: {text}"),
                    None => format!("the kernel's command line: {text}"),
                };
                finding
                    .at(lines[0].path.as_ref(), lines[0].line)
                    .details("by", lines.iter().map(quote))
            }
            Kind::Unsigned(enforcement) | Kind::KeyNotEnrolled(enforcement) => {
                let logged = self.host.logged().iter();
                let logged = logged.filter(|line| kernel_messages::refuses_signature(line));
                finding
                    .details(
                        "module",
                        self.kernel.module.as_ref().map(|module| module.path.clone()),
                    )
                    .details("key", enforcement.key.as_ref().map(|key| key.certificate.clone()))
                    .details("log", logged.take(1).cloned())
            }
        }
    }
}
