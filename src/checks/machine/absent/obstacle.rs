//! What stands between one kernel and a loaded `nvidia` module.

use crate::machine::host::{
    ConfigLine, Enforcement, FailedBuild, Host, Installation, Kernel, ModuleFile,
};
use crate::matrix::kernel_messages;

pub struct Obstacle<'a> {
    pub(super) host: &'a Host,
    pub(super) installation: &'a Installation,
    pub(super) kernel: &'a Kernel,
    pub(super) kind: Kind<'a>,
}

pub(super) enum Kind<'a> {
    NotInstalled,
    /// The module was never built or installed for this kernel, and nothing shows why.
    NotForThisKernel,
    HeadersMissing,
    BuildFailed(&'a FailedBuild),
    Blacklisted(&'a [ConfigLine]),
    Unsigned(&'a Enforcement),
    KeyNotEnrolled(&'a Enforcement),
}

impl<'a> Obstacle<'a> {
    /// The first one, in the order in which a module is built, chosen and admitted.
    pub fn to(host: &'a Host, kernel: &'a Kernel) -> Option<Self> {
        let installation = host.installation.as_ref()?;
        let kind = match &kernel.module {
            None => why_there_is_none(installation, kernel),
            Some(module) => blacklisted(host, installation).or_else(|| rejected(host, module))?,
        };
        Some(Self { host, installation, kernel, kind })
    }

    pub(super) fn is_running(&self) -> bool {
        self.host.setting.kernel.as_ref() == Some(&self.kernel.release)
    }

    /// Whether the fault is with the kernel that runs now, as opposed to after a reboot.
    pub(super) fn stops_driver_now(&self) -> bool {
        self.is_running() && self.host.module.is_none()
    }
}

fn why_there_is_none<'a>(installation: &'a Installation, kernel: &Kernel) -> Kind<'a> {
    let compiles = installation.builder.is_some() || installation.is_from_run_file;
    let mut failures = installation.failed_builds.iter();
    if !compiles && installation.kernels_with_module().next().is_none() {
        Kind::NotInstalled
    } else if !kernel.is_bootable && installation.next().is_some() {
        // Its files went with its package, so nothing can be built for it any more.
        Kind::NotForThisKernel
    } else if compiles && !kernel.has_headers {
        Kind::HeadersMissing
    } else if let Some(failure) = failures.find(|failure| failure.kernel == kernel.release) {
        Kind::BuildFailed(failure)
    } else {
        Kind::NotForThisKernel
    }
}

/// A plain `blacklist` is also how people have the module loaded late, on demand. On a machine
/// that works, it is taken for that.
fn blacklisted<'a>(host: &Host, installation: &'a Installation) -> Option<Kind<'a>> {
    let lines = &installation.modprobe.blacklistings;
    let matters = |line: &ConfigLine| line.is_absolute || host.module.is_none();
    lines.iter().any(matters).then_some(Kind::Blacklisted(lines))
}

fn rejected<'a>(host: &'a Host, module: &ModuleFile) -> Option<Kind<'a>> {
    let installation = host.installation.as_ref()?;
    let enforcement = installation.enforcement.as_ref()?;
    if module.is_signed == Some(false) {
        return Some(Kind::Unsigned(enforcement));
    }
    // A ready-built module bears its distribution's key, and a loaded one proves the local key.
    let local_key = enforcement.key.as_ref().filter(|_| installation.builder.is_some());
    let is_refused = match local_key.and_then(|key| key.is_enrolled) {
        Some(is_enrolled) => !is_enrolled,
        None => host.logged().iter().any(|line| kernel_messages::refuses_signature(line)),
    };
    (host.module.is_none() && is_refused).then_some(Kind::KeyNotEnrolled(enforcement))
}
