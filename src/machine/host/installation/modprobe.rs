//! What `modprobe.d` and the kernel's command line say about NVIDIA's modules.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::source::{Source, paths};

/// Of several files with one name, that in the first folder counts.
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
    /// What keeps `nvidia` from being loaded at boot.
    pub blacklistings: Vec<ConfigLine>,
    /// The parameters that `nvidia_uvm` will be loaded with.
    pub uvm_options: BTreeMap<String, String>,
    /// The PCI ids of NVIDIA's devices that vfio-pci is told to take.
    pub vfio_devices: Vec<u16>,
    /// The file that has vfio-pci loaded before `nvidia`.
    pub vfio_first_by: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigLine {
    pub path: String,
    /// `None` for a word of the kernel's command line.
    pub line: Option<usize>,
    pub text: String,
    /// Whether it stops a `modprobe nvidia` too. A plain `blacklist` stops only the automatic one.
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
                ["softdep", module, "pre:", ref first @ ..]
                    if is_driver(module) && first.iter().copied().any(is_vfio) =>
                {
                    self.vfio_first_by = Some(path.into());
                    continue;
                }
                _ => continue,
            };
            let (path, text) = (path.into(), text.trim().into());
            self.blacklistings.push(ConfigLine { path, line: Some(number), text, is_absolute });
        }
    }

    fn add_command_line(&mut self, words: &str) {
        for word in words.split_whitespace() {
            if let Some((key, modules)) = word.split_once('=')
                && ["module_blacklist", "modprobe.blacklist"].contains(&key)
                && modules.split(',').any(is_driver)
            {
                let (path, is_absolute) = ("/proc/cmdline".into(), key == "module_blacklist");
                let text = word.into();
                self.blacklistings.push(ConfigLine { path, line: None, text, is_absolute });
            } else if let Some((_, option)) = word.split_once('.').filter(|it| is_uvm(it.0)) {
                self.add_uvm_option(option);
            } else if let Some((_, option)) = word.split_once('.').filter(|it| is_vfio(it.0)) {
                self.add_vfio_option(option);
            }
        }
    }

    /// `ids=VENDOR:DEVICE,VENDOR:DEVICE`.
    fn add_vfio_option(&mut self, option: &str) {
        let ids = option.strip_prefix("ids=").unwrap_or_default().to_lowercase();
        let device = |id: &str| u16::from_str_radix(id.strip_prefix("10de:")?.get(..4)?, 16).ok();
        self.vfio_devices.extend(ids.trim_matches('"').split(',').filter_map(device));
    }

    /// A switch without a value is on.
    fn add_uvm_option(&mut self, option: &str) {
        let (name, value) = option.split_once('=').unwrap_or((option, "1"));
        self.uvm_options.insert(name.replace('-', "_"), value.trim_matches('"').into());
    }
}

/// Under its own name, or one of Debian's.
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
    fn only_lines_about_the_driver_itself_count() {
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
