//! Resolves the options of a `gpu` device to the cards that they select on this host.

use std::collections::BTreeMap;
use std::path::Path;

use crate::source::{Source, paths};

const BUS: &str = "/sys/bus/pci/devices";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum GpuSelection {
    /// The addresses of the matching display cards, from any vendor.
    Cards(Vec<String>),
    /// LXD's `id: nvidia.com/gpu=NAME`, which also passes the driver's other nodes.
    Cdi(String),
    /// A GPU that the host's files do not show, such as a MIG instance.
    Unresolved,
    /// A device that NVIDIA's driver cannot use.
    NotNvidia,
}

impl GpuSelection {
    pub(super) fn new(options: &BTreeMap<String, String>, has_cdi: bool, source: &Source) -> Self {
        let option = |key| options.get(key).map(String::as_str).filter(|it| !it.is_empty());
        let matches_id = |folder: &Path, file, key| {
            let id = source.read_value(folder.join(file)).unwrap_or_default();
            option(key).is_none_or(|wanted| id.strip_prefix("0x") == Some(wanted))
        };
        let is_selected = |folder: &Path| {
            source.read_value(folder.join("class")).is_some_and(|it| it.starts_with("0x03"))
                && matches_id(folder, "vendor", "vendorid")
                && matches_id(folder, "device", "productid")
                && option("pci").is_none_or(|it| paths::file_name(folder) == full_address(it))
                && option("id").is_none_or(|id| source.exists(folder.join(format!("drm/card{id}"))))
        };
        let cdi = option("id").filter(|_| has_cdi).and_then(|id| id.split_once('='));
        let is_other_vendor = option("vendorid").is_some_and(|id| id.to_lowercase() != "10de");
        let functions = source.children(BUS);
        match cdi {
            _ if option("gputype").is_some_and(|it| it != "physical") => Self::Unresolved,
            Some(("nvidia.com/gpu", name)) => Self::Cdi(name.into()),
            Some((kind, _)) if kind.starts_with("nvidia.com/") => Self::Unresolved,
            Some(_) => Self::NotNvidia,
            None if is_other_vendor => Self::NotNvidia,
            None if functions.is_empty() => Self::Unresolved,
            None => {
                let selected = functions.iter().filter(|folder| is_selected(folder));
                let addresses: Vec<_> = selected.map(|it| paths::file_name(it).into()).collect();
                let has_drm_card = |id| source.exists(format!("/sys/class/drm/card{id}"));
                if addresses.is_empty() && option("id").is_some_and(has_drm_card) {
                    return Self::NotNvidia;
                }
                Self::Cards(addresses)
            }
        }
    }
}

/// Lowercases a PCI address and adds the default domain if it is omitted.
fn full_address(address: &str) -> String {
    let domain = if address.matches(':').count() == 1 { "0000:" } else { "" };
    format!("{domain}{}", address.to_lowercase())
}
