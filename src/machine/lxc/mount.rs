//! One entry that hands something from the host's `/dev` to the container.

use std::path::Path;

use itertools::Itertools;

use super::{Entry, Flaw};
use crate::machine::host::Devices;
use crate::source::paths;

#[derive(Debug)]
pub struct Mount<'a> {
    pub entry: &'a Entry,
    pub source: String,
    /// Where in the container it was meant to appear.
    pub target: String,
    /// Whether the container starts without it.
    pub optional: bool,
    pub route: Route,
    options: Vec<&'a str>,
}

/// What puts a node into the container.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// An `lxc.mount.entry`.
    Bind,
    /// A `devN` entry, which Proxmox also allows with this access.
    DeviceEntry { access: &'static str },
    /// LXC's `nvidia` hook.
    Hook,
    /// A device of Incus or LXD, whose node may be made with numbers of its own.
    Instance { is_allowed: bool, has_numbers: bool },
}

impl<'a> Mount<'a> {
    /// A node that is passed under its own name, if the host has it.
    pub(super) fn of_node(entry: &'a Entry, source: String, route: Route) -> Self {
        Self { entry, target: source.clone(), source, optional: true, route, options: Vec::new() }
    }

    /// `SOURCE TARGET TYPE OPTIONS`
    pub(super) fn of_fstab_line(entry: &'a Entry) -> Option<Self> {
        let mut fields = entry.line.value.split_whitespace();
        let source = fields.next()?.trim_end_matches('/').into();
        let target = fields.next().unwrap_or_default().into();
        let options = fields.nth(1).unwrap_or_default().split_terminator(',').collect_vec();
        let optional = options.contains(&"optional");
        Some(Self { entry, source, target, optional, route: Route::Bind, options })
    }

    /// `dev0: [path=]/dev/X[,mode=0666][,deny-write=1]`
    pub(super) fn of_device_entry(entry: &'a Entry) -> Option<Self> {
        entry.line.key.strip_prefix("dev")?.parse::<u8>().ok()?;
        let options = entry.line.value.split(',').map(str::trim).collect_vec();
        let mut values = options.iter().map(|it| it.trim_start_matches("path="));
        let source = values.find(|it| it.starts_with('/'))?.to_owned();
        let access = if options.contains(&"deny-write=1") { "r" } else { "rw" };
        Some(Self {
            optional: false,
            ..Self::of_node(entry, source, Route::DeviceEntry { access })
        })
    }

    pub fn is_device_entry(&self) -> bool {
        matches!(self.route, Route::DeviceEntry { .. })
    }

    /// The access that comes with it, with no rule written.
    pub(super) fn access(&self) -> Option<&'static str> {
        match self.route {
            Route::DeviceEntry { access } => Some(access),
            Route::Instance { is_allowed, .. } => is_allowed.then_some("rwm"),
            Route::Bind | Route::Hook => None,
        }
    }

    /// Whether the node is made anew, so that the host's does not matter.
    pub fn has_own_numbers(&self) -> bool {
        matches!(self.route, Route::Instance { has_numbers: true, .. })
    }

    /// Whether the host's node is looked for before any hook could make it.
    pub fn precedes_hooks(&self) -> bool {
        !matches!(self.route, Route::Bind | Route::Hook)
    }

    pub fn is_nvidia(&self) -> bool {
        self.source.starts_with("/dev/nvidia")
    }

    /// Whether it is this node, or a folder that holds it.
    pub fn provides(&self, path: &str) -> bool {
        Path::new(path).starts_with(&self.source)
    }

    /// Why the node would not appear under its own name, which is where CUDA looks for it.
    pub fn flaw(&self, has_mount_point: bool) -> Option<Flaw> {
        let failure = if self.optional { Flaw::Ineffective } else { Flaw::Refused };
        let target = paths::tidy(&Path::new("/").join(&self.target));
        // An absolute target is a path on the host, which has to lie in the container's root.
        let is_absolute = self.target.starts_with('/');
        let is_in_root = is_absolute && target.ends_with(&self.source[1..]);
        Some(match () {
            () if self.route != Route::Bind => return None,
            () if is_absolute && target.starts_with("/dev") => {
                Flaw::Ineffective("LXC passes over a target that starts with /dev; drop the slash")
            }
            () if !self.is_bind() => failure("its fourth field has no `bind`"),
            () if !has_mount_point && !self.makes_mount_point() => {
                failure("without `create=`, there is nothing to mount the node on")
            }
            () if self.options.contains(&"create=dir") && Devices::cuda_opens(&self.source) => {
                failure("`create=dir` makes a folder, and a node needs `create=file`")
            }
            () if !is_in_root && target != Path::new(&self.source) => {
                Flaw::Ineffective("it gives the node another name, under which CUDA does not look")
            }
            () => return None,
        })
    }

    /// The entry's value without any such flaw.
    pub fn corrected(&self) -> String {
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

    fn makes_mount_point(&self) -> bool {
        self.options.iter().any(|option| option.starts_with("create="))
    }
}
