//! The cards that a `gpu` device picks on this host.

use std::collections::BTreeMap;
use std::path::Path;

use crate::source::{Source, paths};

const BUS: &str = "/sys/bus/pci/devices";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selection {
    /// The addresses of the display cards that match, whoever made them.
    Cards(Vec<String>),
    /// LXD's `id: nvidia.com/gpu=NAME`, which also brings the driver's other nodes.
    Cdi(String),
    /// What the host's files do not show, such as a MIG instance.
    Unresolved,
    /// Not a card that NVIDIA's driver could hold.
    Foreign,
}

impl Selection {
    pub(super) fn of(options: &BTreeMap<String, String>, knows_cdi: bool, source: &Source) -> Self {
        let option = |key| options.get(key).map(String::as_str).filter(|it| !it.is_empty());
        let is_hex = |folder: &Path, file, key| {
            let found = source.read_value(folder.join(file)).unwrap_or_default();
            option(key).is_none_or(|wanted| found.strip_prefix("0x") == Some(wanted))
        };
        let is_picked = |folder: &Path| {
            source.read_value(folder.join("class")).is_some_and(|it| it.starts_with("0x03"))
                && is_hex(folder, "vendor", "vendorid")
                && is_hex(folder, "device", "productid")
                && option("pci").is_none_or(|it| paths::file_name(folder) == full_address(it))
                && option("id").is_none_or(|id| source.exists(folder.join(format!("drm/card{id}"))))
        };
        let cdi = option("id").filter(|_| knows_cdi).and_then(|id| id.split_once('='));
        let functions = source.children(BUS);
        match cdi {
            _ if option("gputype").is_some_and(|it| it != "physical") => Self::Unresolved,
            Some(("nvidia.com/gpu", name)) => Self::Cdi(name.into()),
            Some((kind, _)) if kind.starts_with("nvidia.com/") => Self::Unresolved,
            Some(_) => Self::Foreign,
            None if option("vendorid").is_some_and(|it| it.to_lowercase() != "10de") => {
                Self::Foreign
            }
            None if functions.is_empty() => Self::Unresolved,
            None => {
                let picked = functions.iter().filter(|folder| is_picked(folder));
                let addresses: Vec<_> = picked.map(|it| paths::file_name(it).into()).collect();
                let is_off_the_bus = |id| source.exists(format!("/sys/class/drm/card{id}"));
                if addresses.is_empty() && option("id").is_some_and(is_off_the_bus) {
                    return Self::Foreign;
                }
                Self::Cards(addresses)
            }
        }
    }
}

/// The domain may be left out.
fn full_address(address: &str) -> String {
    let domain = if address.matches(':').count() == 1 { "0000:" } else { "" };
    format!("{domain}{}", address.to_lowercase())
}
