//! Reads the settings for NVIDIA's modules from `modprobe.d` and the kernel command line.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::source::{Source, paths};

/// If several files have the same name, the file in the earliest folder wins.
const FOLDERS: [&str; 5] = [
    "/etc/modprobe.d",
    "/run/modprobe.d",
    "/usr/local/lib/modprobe.d",
    "/usr/lib/modprobe.d",
    "/lib/modprobe.d",
];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Modprobe {
    /// The lines that prevent `nvidia` from being loaded at boot.
    pub blacklistings: Vec<BlacklistEntry>,
    /// The parameters that `nvidia_uvm` will be loaded with.
    pub uvm_options: BTreeMap<String, String>,
    /// The PCI IDs of the NVIDIA devices that vfio-pci is configured to claim.
    pub vfio_devices: Vec<u16>,
    /// The file with a `softdep` line that loads vfio-pci before `nvidia`.
    pub vfio_first_by: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BlacklistEntry {
    pub path: String,
    /// The line number, or `None` for an argument on the kernel command line.
    pub line: Option<usize>,
    pub text: String,
    /// Whether this also blocks `modprobe nvidia`. A plain `blacklist` blocks only autoloading.
    pub is_absolute: bool,
}

impl Modprobe {
    pub(super) fn read(source: &Source) -> Self {
        let files = FOLDERS.iter().rev().flat_map(|folder| source.glob(folder, "*.conf"));
        let by_name: BTreeMap<_, _> =
            files.map(|path| (paths::file_name(&path).into_owned(), path)).collect();
        let mut modprobe = Self::default();
        for path in by_name.values() {
            let text = source.read_text(path).unwrap_or_default();
            modprobe.add_file(&paths::text(path), &text);
        }
        modprobe.add_command_line(&source.read_value("/proc/cmdline").unwrap_or_default());
        modprobe
    }

    fn add_file(&mut self, path: &str, text: &str) {
        let mut lines = (1..).zip(text.lines());
        while let Some((number, first)) = lines.next() {
            let mut text = first.to_owned();
            while text.ends_with('\\') {
                text.pop();
                text.extend(lines.next().map(|(_, rest)| rest));
            }
            let is_absolute = match text.split_whitespace().collect::<Vec<_>>()[..] {
                ["blacklist", module, ..] if is_driver(module) => false,
                ["alias", module, "off", ..] if is_driver(module) => true,
                ["install", module, command] if is_driver(module) && does_nothing(command) => true,
                ["options", module, ref options @ ..] if is_uvm(module) => {
                    options.iter().for_each(|option| self.add_uvm_option(option));
                    continue;
                }
                ["options", module, ref options @ ..] if is_vfio(module) => {
                    options.iter().for_each(|option| self.add_vfio_option(option));
                    continue;
                }
                ["softdep", module, "pre:", ref dependencies @ ..]
                    if is_driver(module) && dependencies.iter().copied().any(is_vfio) =>
                {
                    self.vfio_first_by = Some(path.into());
                    continue;
                }
                _ => continue,
            };
            let (path, text) = (path.into(), text.trim().into());
            self.blacklistings.push(BlacklistEntry { path, line: Some(number), text, is_absolute });
        }
    }

    fn add_command_line(&mut self, command_line: &str) {
        for arg in command_line.split_whitespace() {
            if let Some((key, modules)) = arg.split_once('=')
                && ["module_blacklist", "modprobe.blacklist"].contains(&key)
                && modules.split(',').any(is_driver)
            {
                let (path, text) = ("/proc/cmdline".into(), arg.into());
                let is_absolute = key == "module_blacklist";
                self.blacklistings.push(BlacklistEntry { path, line: None, text, is_absolute });
            } else if let Some((_, option)) = arg.split_once('.').filter(|(name, _)| is_uvm(name)) {
                self.add_uvm_option(option);
            } else if let Some(("vfio-pci" | "vfio_pci", option)) = arg.split_once('.') {
                self.add_vfio_option(option);
            }
        }
    }

    /// Records the NVIDIA devices in an `ids=VENDOR:DEVICE,VENDOR:DEVICE` option.
    fn add_vfio_option(&mut self, option: &str) {
        let ids = option.strip_prefix("ids=").unwrap_or_default().to_lowercase();
        let device = |id: &str| u16::from_str_radix(id.strip_prefix("10de:")?.get(..4)?, 16).ok();
        self.vfio_devices.extend(ids.trim_matches('"').split(',').filter_map(device));
    }

    /// Records a `name=value` option. An option without a value is enabled.
    fn add_uvm_option(&mut self, option: &str) {
        let (name, value) = option.split_once('=').unwrap_or((option, "1"));
        self.uvm_options.insert(name.replace('-', "_"), value.trim_matches('"').into());
    }
}

/// Returns whether `module` is `nvidia`, or one of Debian's names for it.
fn is_driver(module: &str) -> bool {
    ["nvidia", "nvidia-current", "nvidia-current-open"].contains(&module.replace('_', "-").as_str())
}

fn is_uvm(module: &str) -> bool {
    module.starts_with("nvidia") && module.ends_with("uvm")
}

fn is_vfio(module: &str) -> bool {
    module.replace('_', "-") == "vfio-pci"
}

fn does_nothing(command: &str) -> bool {
    matches!(command.rsplit('/').next(), Some("true" | "false"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignores_lines_about_other_modules() {
        let text = "# blacklist nvidia\nblacklist nvidiafb\nblacklist nouveau\r\n\
                    install nvidia modprobe -i nvidia-current $CMDLINE_OPTS\n\
                    options nvidia-uvm \\\n  uvm_disable_hmm=1\n\tblacklist  nvidia \r\n\
                    install nvidia /bin/false\n";
        let mut modprobe = Modprobe::default();
        modprobe.add_file("a.conf", text);
        modprobe.add_command_line("modprobe.blacklist=nouveau module_blacklist=i915,nvidia");
        let found = modprobe.blacklistings.iter().map(|line| (line.line, line.is_absolute));
        assert_eq!(found.collect::<Vec<_>>(), [(Some(7), false), (Some(8), true), (None, true)]);
        assert_eq!(modprobe.uvm_options["uvm_disable_hmm"], "1");
    }
}
