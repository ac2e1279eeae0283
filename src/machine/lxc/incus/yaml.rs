//! Parses an instance from the output of `config show`, from `backup.yaml` or from the API's JSON.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

use super::instance::{
    Instance, InstanceDevice, InstanceSetting, Manager, ProfileExpansion, SettingOrigin,
};
use super::selection::GpuSelection;
use crate::source::Source;

/// The size limit is high because a `backup.yaml` repeats the settings for every snapshot.
pub const MAX_YAML_MIB: u64 = 16;

type Settings = BTreeMap<String, Spanned<Option<String>>>;
type Devices = BTreeMap<String, Spanned<BTreeMap<String, Option<String>>>>;

#[derive(Deserialize)]
#[serde(expecting = "the settings of one container")]
struct Document {
    /// The instance in a `backup.yaml`. LXD's second format calls this key `instance`.
    container: Option<Box<Document>>,
    instance: Option<Box<Document>>,
    name: Option<String>,
    project: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    /// The profiles' names or, at the top level of a `backup.yaml`, the whole profiles.
    profiles: Option<Vec<serde_json::Value>>,
    used_by: Option<IgnoredAny>,
    config: Option<Settings>,
    devices: Option<Devices>,
    expanded_config: Option<Settings>,
    expanded_devices: Option<Devices>,
}

/// Detects YAML or JSON from the extension, or from a key that neither LXC nor Proxmox uses.
pub fn is_yaml(path: &Path, bytes: &[u8]) -> bool {
    let starts = ["{", "architecture:", "config:", "container:", "devices:", "instance:"];
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.split(['\n', '\r']).map(|it| it.trim_start_matches(['\u{feff}', ' ']));
    path.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it == *known))
        || lines.any(|line| starts.iter().any(|start| line.starts_with(start)))
}

pub fn parse(bytes: &[u8], manager: Manager, source: &Source) -> Result<Instance, String> {
    let client = manager.client();
    let hint = format!("pass the output of `{client} config show --expanded NAME`");
    let mut top = deserialize(bytes).map_err(|error| format!("{error}; {hint}"))?;
    let document = top.instance.take().or(top.container.take()).map_or(top, |inner| *inner);
    if document.used_by.is_some() {
        return Err(format!("a profile, which is only part of a container's settings; {hint}"));
    }
    let (Some(own_settings), Some(own_devices)) = (&document.config, &document.devices) else {
        return Err(format!("not a whole container: `config` or `devices` is missing; {hint}"));
    };
    if document.is_virtual_machine() {
        let reason = "a virtual machine, which has its own driver; run `stackcheck host` in it";
        return Err(reason.into());
    }
    let expansion = document.expansion();
    let origin = |is_own| match expansion {
        ProfileExpansion::Presumed => SettingOrigin::Unknown,
        _ if is_own => SettingOrigin::Instance,
        _ => SettingOrigin::Profile,
    };
    let settings = document.expanded_config.as_ref().unwrap_or(own_settings);
    let settings = settings.iter().map(|(key, node)| {
        let value = node.value.clone().unwrap_or_default();
        let origin = origin(own_settings.contains_key(key));
        (key.clone(), InstanceSetting { value, line: line_number(node), origin })
    });
    // The file is known to come from Incus only if it is a backup.yaml, which has a name.
    let has_cdi = manager != Manager::Incus || document.name.is_none();
    let devices = document.expanded_devices.as_ref().unwrap_or(own_devices);
    let devices = devices.iter().map(|(name, node)| {
        let pairs = node.value.clone().into_iter().filter_map(|(key, value)| Some((key, value?)));
        let options: BTreeMap<_, _> = pairs.collect();
        let kind = options.get("type").ok_or_else(|| format!("device {name} has no `type`"))?;
        let selection = (kind == "gpu").then(|| GpuSelection::new(&options, has_cdi, source));
        let origin = origin(own_devices.contains_key(name));
        Ok(InstanceDevice {
            name: name.clone(),
            line: line_number(node),
            origin,
            options,
            selection,
        })
    });
    let profiles = document.profiles.iter().flatten();
    Ok(Instance {
        manager,
        name: document.name.clone(),
        project: document.project.clone().filter(|name| !["", "default"].contains(&name.as_str())),
        profiles: profiles.filter_map(|profile| Some(profile.as_str()?.into())).collect(),
        expansion,
        settings: settings.collect(),
        devices: devices.collect::<Result<_, String>>()?,
    })
}

fn deserialize(bytes: &[u8]) -> Result<Document, serde_saphyr::Error> {
    let budget = serde_saphyr::budget! { max_nodes: 2_000_000, max_events: 4_000_000 };
    let options = serde_saphyr::options! { budget: budget, with_snippet: false };
    serde_saphyr::from_slice_with_options(bytes, options)
}

fn line_number<T>(value: &Spanned<T>) -> usize {
    value.referenced.line() as usize
}

impl Document {
    fn keys(&self) -> impl Iterator<Item = &str> {
        self.config.iter().flatten().map(|(key, _)| key.as_str())
    }

    /// Returns whether this is a VM. `config show` omits the type, so other keys are used as hints.
    fn is_virtual_machine(&self) -> bool {
        let image = self.config.as_ref().and_then(|it| it.get("image.type")?.value.as_deref());
        let has_vm_image = matches!(image, Some("disk-kvm.img" | "disk1.img" | "uefi1.img"));
        match &self.kind {
            Some(kind) => kind == "virtual-machine",
            None => has_vm_image || self.keys().any(|key| key == "volatile.vsock_id"),
        }
    }

    fn expansion(&self) -> ProfileExpansion {
        let devices = || self.devices.iter().flatten();
        let has_root = devices().any(|(_, it)| it.value.get("path") == Some(&Some("/".into())));
        let mut nics =
            self.keys().filter_map(|key| key.strip_prefix("volatile.")?.strip_suffix(".hwaddr"));
        let sign = match &self.profiles {
            _ if self.expanded_config.is_some() && self.expanded_devices.is_some() => {
                return ProfileExpansion::Complete;
            }
            Some(names) if names.is_empty() => return ProfileExpansion::Complete,
            None => "it does not list its profiles",
            _ if !has_root => "it has no root disk",
            _ if nics.any(|nic| devices().all(|(name, _)| name != nic)) => {
                "it has the address of a network device that it does not list"
            }
            _ => return ProfileExpansion::Presumed,
        };
        ProfileExpansion::Incomplete { sign }
    }
}
