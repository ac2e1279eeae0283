//! Detects the Linux distribution's family, which determines how a driver is installed.

use serde::{Deserialize, Serialize};

use crate::source::Source;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Distribution {
    Debian,
    Ubuntu,
    Proxmox,
    Fedora,
    /// RHEL and its rebuilds, such as Rocky Linux and AlmaLinux.
    Rhel,
    Arch,
    #[default]
    #[serde(other)]
    Other,
}

impl Distribution {
    pub fn uses_apt(self) -> bool {
        matches!(self, Self::Debian | Self::Ubuntu | Self::Proxmox)
    }

    pub(super) fn read(source: &Source) -> Self {
        // Proxmox does not change Debian's os-release file.
        if source.exists("/usr/bin/pveversion") || source.is_dir("/etc/pve/nodes") {
            return Self::Proxmox;
        }
        let files = ["/etc/os-release", "/usr/lib/os-release"];
        let text = files.iter().find_map(|path| source.read_text(path).ok());
        Self::from_os_release(&text.unwrap_or_default())
    }

    /// Tries `ID` and then `ID_LIKE`, which lists the most closely related distribution first.
    fn from_os_release(text: &str) -> Self {
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
        let ids = format!("{} {}", value("ID="), value("ID_LIKE="));
        let mut names = ids.split(|c: char| c.is_whitespace() || c == '"' || c == '\'');
        let family = names.find_map(|name| match name {
            "debian" => Some(Self::Debian),
            "ubuntu" => Some(Self::Ubuntu),
            "fedora" => Some(Self::Fedora),
            "rhel" | "centos" | "ol" | "amzn" => Some(Self::Rhel),
            "arch" => Some(Self::Arch),
            _ => None,
        });
        family.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_derivatives_to_closest_family() {
        let rocky = "VERSION_ID=\"9.6\"\nID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n";
        let rows = [
            ("ID=linuxmint\nID_LIKE=\"ubuntu debian\"\n", Distribution::Ubuntu),
            (rocky, Distribution::Rhel),
            ("ID=\"rhel\"\nID_LIKE=\"fedora\"\n", Distribution::Rhel),
            ("ID=manjaro\nID_LIKE=arch\n", Distribution::Arch),
            ("ID=nixos\nID_LIKE=\"\"\n", Distribution::Other),
        ];
        for (text, expected) in rows {
            assert_eq!(Distribution::from_os_release(text), expected, "{text}");
        }
    }
}
