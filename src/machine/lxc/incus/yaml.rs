//! An instance from what `config show` prints, from its `backup.yaml`, or from the API's JSON.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::Spanned;

use super::instance::{Device, Expansion, Instance, Manager, Origin, Setting};
use super::selection::Selection;
use crate::source::Source;

/// A `backup.yaml` repeats the settings for every snapshot.
pub const MEBIBYTES: u64 = 16;

type Settings = BTreeMap<String, Spanned<Option<String>>>;
type Devices = BTreeMap<String, Spanned<BTreeMap<String, Option<String>>>>;

#[derive(Deserialize)]
#[serde(expecting = "the settings of one container")]
struct Document {
    /// In a `backup.yaml`. LXD's second format calls it `instance`.
    container: Option<Box<Document>>,
    instance: Option<Box<Document>>,
    name: Option<String>,
    project: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    /// Names, except at the top of a `backup.yaml`.
    profiles: Option<Vec<serde_json::Value>>,
    used_by: Option<IgnoredAny>,
    config: Option<Settings>,
    devices: Option<Devices>,
    expanded_config: Option<Settings>,
    expanded_devices: Option<Devices>,
}

/// By its name, or by a key that neither LXC nor Proxmox has.
pub fn is_yaml(path: &Path, bytes: &[u8]) -> bool {
    let starts = ["{", "architecture:", "config:", "container:", "devices:", "instance:"];
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.split(['\n', '\r']).map(|it| it.trim_start_matches(['\u{feff}', ' ']));
    path.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it == *known))
        || lines.any(|line| starts.iter().any(|start| line.starts_with(start)))
}

pub fn parse(bytes: &[u8], manager: Manager, source: &Source) -> Result<Instance, String> {
    let client = manager.client();
    let show = format!("give it what `{client} config show --expanded NAME` prints");
    let mut top: Document = read(bytes).map_err(|error| format!("{error}; {show}"))?;
    let document = top.instance.take().or(top.container.take()).map_or(top, |inner| *inner);
    if document.used_by.is_some() {
        return Err(format!("a profile, which is only part of a container's settings; {show}"));
    }
    let (Some(own_settings), Some(own_devices)) = (&document.config, &document.devices) else {
        return Err(format!("not a whole container: `config` or `devices` is missing; {show}"));
    };
    if document.is_virtual_machine() {
        return Err(
            "a virtual machine, which has a driver of its own; run `stackcheck host` in it".into(),
        );
    }
    let expansion = document.expansion();
    let origin = |is_own| match expansion {
        Expansion::Presumed => Origin::Unknown,
        _ if is_own => Origin::Own,
        _ => Origin::Profile,
    };
    let settings =
        document.expanded_config.as_ref().unwrap_or(own_settings).iter().map(|(key, it)| {
            let (value, origin) =
                (it.value.clone().unwrap_or_default(), origin(own_settings.contains_key(key)));
            (key.clone(), Setting { value, line: line_of(it), origin })
        });
    let devices =
        document.expanded_devices.as_ref().unwrap_or(own_devices).iter().map(|(name, it)| {
            let options =
                it.value.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
            let options: BTreeMap<_, _> = options.collect();
            let kind = options.get("type").ok_or_else(|| format!("device {name} has no `type`"))?;
            // Only a backup.yaml, which has a name, is surely Incus's.
            let knows_cdi = manager != Manager::Incus || document.name.is_none();
            let selection = (kind == "gpu").then(|| Selection::of(&options, knows_cdi, source));
            let origin = origin(own_devices.contains_key(name));
            Ok(Device { name: name.clone(), line: line_of(it), origin, options, selection })
        });
    Ok(Instance {
        manager,
        name: document.name.clone(),
        project: document.project.clone().filter(|it| !["", "default"].contains(&it.as_str())),
        profiles: document
            .profiles
            .iter()
            .flatten()
            .filter_map(|it| Some(it.as_str()?.into()))
            .collect(),
        expansion,
        settings: settings.collect(),
        devices: devices.collect::<Result<_, String>>()?,
    })
}

fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, serde_saphyr::Error> {
    let budget = serde_saphyr::budget! { max_nodes: 2_000_000, max_events: 4_000_000 };
    let options = serde_saphyr::options! { budget: budget, with_snippet: false };
    serde_saphyr::from_slice_with_options(bytes, options)
}

fn line_of<T>(value: &Spanned<T>) -> usize {
    value.referenced.line() as usize
}

impl Document {
    fn keys(&self) -> impl Iterator<Item = &str> {
        self.config.iter().flatten().map(|(key, _)| key.as_str())
    }

    /// `config show` does not print the type.
    fn is_virtual_machine(&self) -> bool {
        let image = self.config.as_ref().and_then(|it| it.get("image.type")?.value.as_deref());
        match &self.kind {
            Some(kind) => kind == "virtual-machine",
            None => {
                self.keys().any(|key| key == "volatile.vsock_id")
                    || image
                        .is_some_and(|it| ["disk-kvm.img", "disk1.img", "uefi1.img"].contains(&it))
            }
        }
    }

    fn expansion(&self) -> Expansion {
        let devices = || self.devices.iter().flatten();
        let has_root = devices().any(|(_, it)| it.value.get("path") == Some(&Some("/".into())));
        let mut cards =
            self.keys().filter_map(|it| it.strip_prefix("volatile.")?.strip_suffix(".hwaddr"));
        let sign = match &self.profiles {
            _ if self.expanded_config.is_some() && self.expanded_devices.is_some() => {
                return Expansion::Complete;
            }
            Some(names) if names.is_empty() => return Expansion::Complete,
            None => "it does not list its profiles",
            _ if !has_root => "it has no root disk",
            _ if cards.any(|card| devices().all(|(name, _)| name != card)) => {
                "it has the address of a network device that it does not list"
            }
            _ => return Expansion::Presumed,
        };
        Expansion::Lacking { sign }
    }
}
