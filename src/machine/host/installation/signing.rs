//! Whether the kernel insists on signed modules, and trusts the key that signs this machine's.

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::distribution::Distribution;
use crate::source::Source;

const EFI_VARIABLES: &str = "/sys/firmware/efi/efivars";

/// Where Ubuntu's DKMS, other DKMS and akmods keep their certificates.
const CERTIFICATES: [&str; 3] = [
    "/var/lib/shim-signed/mok/MOK.der",
    "/var/lib/dkms/mok.pub",
    "/etc/pki/akmods/certs/public_key.der",
];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Enforcement {
    /// Otherwise the kernel was built or booted to insist.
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

impl Enforcement {
    pub(super) fn read(source: &Source, distribution: Distribution) -> Option<Self> {
        // Four bytes of attributes come before a variable's value.
        let is_set = |name| efi_variables(source, name).any(|bytes| bytes.get(4) == Some(&1));
        // `mokutil --disable-validation` leaves the firmware's own switch on.
        let is_secure_boot = is_set("SecureBoot") && !is_set("MokSBStateRT");
        let is_locked_down = match source.read_value("/sys/kernel/security/lockdown") {
            Some(modes) => !modes.contains("[none]"),
            // Tying lockdown to Secure Boot is a patch that Arch does not carry.
            None => is_secure_boot && distribution != Distribution::Arch,
        };
        let insists = source.read_value("/sys/module/module/parameters/sig_enforce");
        (is_locked_down || insists.as_deref() == Some("Y"))
            .then(|| Self { is_secure_boot, key: SigningKey::read(source) })
    }
}

impl SigningKey {
    fn read(source: &Source) -> Option<Self> {
        let path = CERTIFICATES.into_iter().find(|path| source.exists(path))?;
        // The owner's keys and the firmware's are lists of whole certificates.
        // To anyone but root, the whole list reads as empty.
        let owners = source.read("/sys/firmware/efi/mok-variables/MokListRT").ok();
        let owners = owners.filter(|list| !list.is_empty());
        let owners: Vec<_> =
            owners.into_iter().chain(efi_variables(source, "MokListRT*")).collect();
        let certificate = source.read(path).ok().filter(|_| !owners.is_empty());
        let is_listed = |certificate: Vec<u8>| {
            let mut lists = owners.into_iter().chain(efi_variables(source, "db"));
            lists.any(|list| memmem::find(&list, &certificate).is_some())
        };
        Some(Self { certificate: path.into(), is_enrolled: certificate.map(is_listed) })
    }
}

/// A variable's file name ends in its vendor's GUID.
fn efi_variables(source: &Source, name: &str) -> impl Iterator<Item = Vec<u8>> + use<> {
    let files = source.glob(EFI_VARIABLES, &format!("{name}-*"));
    files.iter().filter_map(|path| source.read(path).ok()).collect::<Vec<_>>().into_iter()
}
