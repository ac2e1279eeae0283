//! The fixes and edits that several checks of a container share.

use std::ffi::OsString;

use itertools::Itertools;

use super::Passthrough;
use super::client::{Client, DeviceChange};
use crate::checks::host::fixes::restart_proxmox_container;
use crate::checks::{Finding, Fix, Step};
use crate::machine::lxc::{Config, ConfigEdit, ConfigEntry, DeviceMount, DeviceRule, MountRoute};

/// Builds a fix that ends by restarting the container. A copy of a configuration gets no restart,
/// since its name does not say which container it is for.
pub fn then_restart(config: &Config, summary: &str, steps: impl IntoIterator<Item = Step>) -> Fix {
    let mut steps = Vec::from_iter(steps);
    let folder = config.path.parent().and_then(|folder| folder.file_name());
    if let Some(instance) = &config.instance {
        steps.push(Client(instance).restart());
    } else if let Some(id) = config.proxmox_id() {
        steps.extend(restart_proxmox_container(id));
    } else if let Some(name) = folder.filter(|_| config.path.ends_with("config")) {
        let run = |program: &str| Step::run_as_root([program.as_ref(), "-n".as_ref(), name]);
        steps.extend(["lxc-stop", "lxc-start"].map(run));
    }
    Fix::new(summary, steps)
}

/// Returns Proxmox's `devN` entries that pass these nodes, as keys and values.
pub fn device_entries(config: &Config, paths: &[&str]) -> Vec<(String, String)> {
    config.free_device_keys().zip(paths.iter().map(|path| format!("{path},mode=0666"))).collect()
}

pub fn pct_set(id: u32, entries: Vec<(String, String)>) -> Step {
    let options = entries.into_iter().flat_map(|(key, value)| [format!("--{key}"), value]);
    Step::run_as_root(["pct".into(), "set".into(), id.to_string()].into_iter().chain(options))
}

impl Passthrough<'_> {
    /// `verb` is `allow` or `deny`.
    pub fn add_rule(&self, verb: &str, rule: &DeviceRule) -> ConfigEdit {
        ConfigEdit::Add {
            key: format!("{}.{verb}", self.cgroups.lxc_prefix()),
            value: rule.to_string(),
        }
    }

    pub fn edit_by_hand(&self, entry: &ConfigEntry) -> Fix {
        let line = format!("+{}", entry.line.number);
        let step = match self.client().filter(|_| entry.yaml_origin.is_some()) {
            Some(client) => client.edit(),
            None => Step::run_as_root(["vi".as_ref(), line.as_ref(), entry.file.as_os_str()]),
        };
        Fix::new("correct the line", [step])
    }

    /// Adds the edits that remove entries from the file. Other containers may share an included
    /// file, so its lines are left to the user.
    pub fn remove_entries(&self, finding: Finding, entries: &[&ConfigEntry]) -> Finding {
        let (own, included): (Vec<&ConfigEntry>, Vec<_>) =
            entries.iter().partition(|it| self.config.is_in_main_file(it));
        let comment_out = |entry: &&ConfigEntry| {
            let script = OsString::from(format!("{}s/^/#/", entry.line.number));
            Step::run_as_root(["sed".as_ref(), "-i".as_ref(), &*script, entry.file.as_os_str()])
        };
        let by_hand = Fix::new("comment out the included lines", included.iter().map(comment_out));
        let edits = own.iter().map(|entry| ConfigEdit::Remove { line: entry.line.number });
        finding.fixes((!included.is_empty()).then_some(by_hand)).config_edits(edits)
    }

    /// Adds the edits and fixes that remove entries that pass GPUs. An entry may pass several, so
    /// the GPUs that the container keeps are passed again.
    pub fn remove_gpus(&self, mut finding: Finding, entries: &[&ConfigEntry]) -> Finding {
        let is_among = |mount: &DeviceMount, entries: &[&ConfigEntry]| {
            entries.iter().any(|it| std::ptr::eq(*it, mount.entry))
        };
        let kept = self.gpu_mounts().filter(|(mount, _)| self.keeps_node(&mount.source));
        let kept = kept.filter_map(|(mount, minor)| Some((mount, self.card(minor)?))).collect_vec();

        // Incus and LXD have devices, which their client removes.
        let device = |entry: &ConfigEntry| self.client()?.0.find_device(entry);
        let (devices, lines): (Vec<&ConfigEntry>, Vec<_>) =
            entries.iter().partition(|it| device(it).is_some());
        if let Some(client) = self.client().filter(|_| !devices.is_empty()) {
            let removals = devices.iter().filter_map(|it| device(it)).map(DeviceChange::Remove);
            let again = kept.iter().filter(|(mount, _)| is_among(mount, &devices));
            let again = again.map(|(_, card)| client.add_gpu(card)).collect_vec();
            let fixes = client.change("take those GPUs away", &removals.collect_vec(), &again);
            finding = finding.fixes(fixes);
        }

        // NVIDIA's hook has a list of GPUs, which is narrowed.
        let is_list = |entry| {
            self.gpu_mounts().any(|(it, _)| it.route == MountRoute::Hook && is_among(it, &[entry]))
        };
        let (lists, single): (Vec<&ConfigEntry>, Vec<_>) =
            lines.into_iter().partition(|&it| is_list(it));
        let finding = self.remove_entries(finding, &single);
        let Some(hook) = self.nvidia_hook.as_ref().filter(|_| !lists.is_empty()) else {
            return finding;
        };
        let kept = kept.iter().filter(|(mount, _)| mount.route == MountRoute::Hook);
        let kept = kept.map(|(_, card)| card.uuid.as_ref().unwrap_or(&card.address)).join(",");
        let value = format!("{}={}", hook.gpus.name, if kept.is_empty() { "none" } else { &kept });
        match hook.gpus.entry.filter(|entry| self.config.is_in_main_file(entry)) {
            Some(entry) => finding.config_edits([replace_value(entry, value)]),
            None => finding.fix(Fix::advice(format!("set {value} in lxc.environment"))),
        }
    }
}

pub fn replace_value(entry: &ConfigEntry, value: String) -> ConfigEdit {
    ConfigEdit::Replace { line: entry.line.number, key: entry.line.key.clone(), value }
}
