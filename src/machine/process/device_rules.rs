//! Reads which devices a process's cgroup allows it to open.

use std::path::Path;

use itertools::Itertools;

use crate::machine::host::DeviceNumbers;
use crate::source::Source;

#[derive(Debug)]
pub struct DeviceCgroup {
    /// The cgroup's path, as `/proc/PID/cgroup` shows it.
    pub cgroup: String,
    /// The text of `devices.list`. cgroup v2 uses a BPF program instead, which no file shows.
    list: Option<String>,
}

impl DeviceCgroup {
    pub fn read(source: &Source, cgroups: &str) -> Self {
        let find_path = |controller: &str| {
            cgroups.lines().find_map(|line| {
                let (_, controllers, path) = line.splitn(3, ':').collect_tuple()?;
                controllers.split(',').contains(controller).then_some(path)
            })
        };
        let list = find_path("devices").and_then(|path| {
            let folder = Path::new("/sys/fs/cgroup/devices").join(path.trim_start_matches('/'));
            source.read_text(folder.join("devices.list")).ok()
        });
        Self { cgroup: find_path("devices").or(find_path("")).unwrap_or_default().to_owned(), list }
    }

    pub fn is_known(&self) -> bool {
        self.list.is_some()
    }

    /// Returns whether the cgroup is known to deny access to this character device.
    pub fn denies(&self, device: DeviceNumbers) -> bool {
        let matches = |pattern: &str, number: u32| pattern == "*" || pattern.parse() == Ok(number);
        let allows = |line: &str| {
            line.split([' ', ':']).collect_array().is_some_and(|[kind, major, minor, access]| {
                let is_device = matches(major, device.major) && matches(minor, device.minor);
                kind != "b" && is_device && access.contains("rw")
            })
        };
        self.list.as_ref().is_some_and(|list| !list.lines().any(allows))
    }
}
