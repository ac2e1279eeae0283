//! Represents an entry that passes a node or folder from the host's `/dev` to the container.

use std::path::Path;

use itertools::Itertools;

use super::{ConfigEntry, LineError};
use crate::machine::host::Devices;
use crate::source::paths;

#[derive(Debug)]
pub struct DeviceMount<'a> {
    pub entry: &'a ConfigEntry,
    pub source: String,
    /// The intended path in the container.
    pub target: String,
    /// Whether the container starts even if this mount fails.
    pub optional: bool,
    pub route: MountRoute,
    options: Vec<&'a str>,
}

/// The mechanism that puts a node into the container.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MountRoute {
    /// An `lxc.mount.entry`.
    Bind,
    /// A `devN` entry, for which Proxmox also adds an allow rule with this access.
    DeviceEntry { access: &'static str },
    /// LXC's `nvidia` hook.
    Hook,
    /// An Incus or LXD device, whose node may be created with explicit numbers.
    Instance { is_allowed: bool, has_numbers: bool },
}

impl<'a> DeviceMount<'a> {
    /// Creates an optional mount that passes a node under its own name.
    pub(super) fn from_node(entry: &'a ConfigEntry, source: String, route: MountRoute) -> Self {
        Self { entry, target: source.clone(), source, optional: true, route, options: Vec::new() }
    }

    /// Parses an `lxc.mount.entry` of the form `SOURCE TARGET TYPE OPTIONS`.
    pub(super) fn from_fstab_line(entry: &'a ConfigEntry) -> Option<Self> {
        let mut fields = entry.line.value.split_whitespace();
        let source = fields.next()?.trim_end_matches('/').into();
        let target = fields.next().unwrap_or_default().into();
        let options = fields.nth(1).unwrap_or_default().split_terminator(',').collect_vec();
        let optional = options.contains(&"optional");
        Some(Self { entry, source, target, optional, route: MountRoute::Bind, options })
    }

    /// Parses an entry of the form `dev0: [path=]/dev/X[,mode=0666][,deny-write=1]`.
    pub(super) fn from_device_entry(entry: &'a ConfigEntry) -> Option<Self> {
        entry.line.key.strip_prefix("dev")?.parse::<u8>().ok()?;
        let options = entry.line.value.split(',').map(str::trim).collect_vec();
        let mut values = options.iter().map(|option| option.trim_start_matches("path="));
        let source = values.find(|value| value.starts_with('/'))?.to_owned();
        let access = if options.contains(&"deny-write=1") { "r" } else { "rw" };
        let route = MountRoute::DeviceEntry { access };
        Some(Self { optional: false, ..Self::from_node(entry, source, route) })
    }

    pub fn is_device_entry(&self) -> bool {
        matches!(self.route, MountRoute::DeviceEntry { .. })
    }

    /// Returns the access that the mount grants without an explicit allow rule.
    pub(super) fn access(&self) -> Option<&'static str> {
        match self.route {
            MountRoute::DeviceEntry { access } => Some(access),
            MountRoute::Instance { is_allowed, .. } => is_allowed.then_some("rwm"),
            MountRoute::Bind | MountRoute::Hook => None,
        }
    }

    /// Returns whether the node is created from explicit numbers, regardless of the host's node.
    pub fn has_explicit_numbers(&self) -> bool {
        matches!(self.route, MountRoute::Instance { has_numbers: true, .. })
    }

    /// Returns whether the host's node is looked up before any hook could create it.
    pub fn precedes_hooks(&self) -> bool {
        !matches!(self.route, MountRoute::Bind | MountRoute::Hook)
    }

    pub fn is_nvidia(&self) -> bool {
        self.source.starts_with("/dev/nvidia")
    }

    /// Returns whether this mounts the node at `path`, or a folder that contains the node.
    pub fn provides(&self, path: &str) -> bool {
        Path::new(path).starts_with(&self.source)
    }

    /// Returns why the node would not appear under its own name, which is where CUDA looks for it.
    pub fn error(&self, has_mount_point: bool) -> Option<LineError> {
        let failure = if self.optional { LineError::Ineffective } else { LineError::Refused };
        let target = paths::normalise(&Path::new("/").join(&self.target));
        // An absolute target is a path on the host, which must be inside the container's root.
        let is_absolute = self.target.starts_with('/');
        let is_in_root = is_absolute && target.ends_with(&self.source[1..]);
        let has_create = self.options.iter().any(|option| option.starts_with("create="));
        Some(match () {
            () if self.route != MountRoute::Bind => return None,
            () if is_absolute && target.starts_with("/dev") => {
                LineError::Ineffective("LXC skips a target that starts with /dev; drop the slash")
            }
            () if !self.is_bind() => failure("its fourth field has no `bind`"),
            () if !has_mount_point && !has_create => {
                failure("without `create=`, there is nothing to mount the node on")
            }
            () if self.options.contains(&"create=dir")
                && Devices::is_required_by_cuda(&self.source) =>
            {
                failure("`create=dir` makes a folder, and a node needs `create=file`")
            }
            () if !is_in_root && target != Path::new(&self.source) => LineError::Ineffective(
                "it gives the node another name, under which CUDA does not look",
            ),
            () => return None,
        })
    }

    /// Returns the entry's value, rewritten so that the node appears under its own name.
    pub fn corrected_value(&self) -> String {
        let is_folder = self.source.ends_with("-caps") || self.source.ends_with("-channels");
        let create = if is_folder { "create=dir" } else { "create=file" };
        let mut options = Vec::from_iter((!self.is_bind()).then_some("bind"));
        options.extend(if self.options.is_empty() { &["optional"] } else { &self.options[..] });
        match options.iter_mut().find(|option| option.starts_with("create=")) {
            Some(option) => *option = create,
            None => options.push(create),
        }
        format!("{} {} none {}", self.source, &self.source[1..], options.join(","))
    }

    fn is_bind(&self) -> bool {
        self.options.iter().any(|option| ["bind", "rbind"].contains(option))
    }
}
