//! Detects whether the kernel requires signed modules, and whether it trusts the local signing key.

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::distribution::Distribution;
use crate::source::Source;

const EFI_VARIABLES: &str = "/sys/firmware/efi/efivars";

/// The signing certificates of Ubuntu's DKMS, other distributions' DKMS, and akmods.
const CERTIFICATES: [&str; 3] = [
    "/var/lib/shim-signed/mok/MOK.der",
    "/var/lib/dkms/mok.pub",
    "/etc/pki/akmods/certs/public_key.der",
];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SignatureEnforcement {
    /// Whether Secure Boot is on. If not, a build or boot option makes the kernel need signatures.
    pub is_secure_boot: bool,
    pub key: Option<SigningKey>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SigningKey {
    pub certificate: String,
    /// `None` if the certificate or the list of enrolled keys cannot be read.
    pub is_enrolled: Option<bool>,
}

impl SignatureEnforcement {
    pub(super) fn read(source: &Source, distribution: Distribution) -> Option<Self> {
        // Four bytes of attributes come before a variable's value.
        let is_set = |name| efi_variables(source, name).iter().any(|it| it.get(4) == Some(&1));
        // `mokutil --disable-validation` sets `MokSBStateRT` and leaves `SecureBoot` on.
        let is_secure_boot = is_set("SecureBoot") && !is_set("MokSBStateRT");
        let is_locked_down = match source.read_value("/sys/kernel/security/lockdown") {
            Some(modes) => !modes.contains("[none]"),
            // Secure Boot enables lockdown through a kernel patch that Arch does not carry.
            None => is_secure_boot && distribution != Distribution::Arch,
        };
        let sig_enforce = source.read_value("/sys/module/module/parameters/sig_enforce");
        (is_locked_down || sig_enforce.as_deref() == Some("Y"))
            .then(|| Self { is_secure_boot, key: SigningKey::read(source) })
    }
}

impl SigningKey {
    fn read(source: &Source) -> Option<Self> {
        let path = CERTIFICATES.into_iter().find(|path| source.exists(path))?;
        // The machine owner key (MOK) list and the firmware's `db` contain whole certificates. For
        // users other than root, this copy of the MOK list reads as empty.
        let mok_list = source.read("/sys/firmware/efi/mok-variables/MokListRT").ok();
        let mut lists = efi_variables(source, "MokListRT*");
        lists.extend(mok_list.filter(|list| !list.is_empty()));
        let certificate = source.read(path).ok().filter(|_| !lists.is_empty());
        let is_listed = |certificate: Vec<u8>| {
            lists.extend(efi_variables(source, "db"));
            lists.iter().any(|list| memmem::find(list, &certificate).is_some())
        };
        Some(Self { certificate: path.into(), is_enrolled: certificate.map(is_listed) })
    }
}

/// Reads the EFI variables that match `name`. Each file name ends in the vendor's GUID.
fn efi_variables(source: &Source, name: &str) -> Vec<Vec<u8>> {
    let files = source.glob(EFI_VARIABLES, &format!("{name}-*"));
    files.iter().filter_map(|path| source.read(path).ok()).collect()
}
