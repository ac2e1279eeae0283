//! Which devices a process's cgroup lets it open.

use std::path::Path;

use crate::machine::host::Numbers;
use crate::source::Source;

#[derive(Debug)]
pub struct DeviceRules {
    /// As `/proc/PID/cgroup` names it.
    pub cgroup: String,
    /// The lines of `devices.list`. cgroup v2 has a BPF program instead, which no file shows.
    list: Option<String>,
}

impl DeviceRules {
    pub fn read(source: &Source, cgroups: &str) -> Self {
        let path_of = |controller: &str| {
            let mut entries =
                cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            entries
                .find(|(controllers, _)| controllers.split(',').any(|it| it == controller))
                .map(|(_, path)| path)
        };
        let list = path_of("devices").and_then(|path| {
            source
                .read_text(
                    Path::new("/sys/fs/cgroup/devices")
                        .join(path.trim_start_matches('/'))
                        .join("devices.list"),
                )
                .ok()
        });
        Self { cgroup: path_of("devices").or(path_of("")).unwrap_or_default().to_owned(), list }
    }

    pub fn is_known(&self) -> bool {
        self.list.is_some()
    }

    /// Whether the character device is known to be closed to it.
    pub fn denies(&self, Numbers { major, minor }: Numbers) -> bool {
        let allows = |line: &str| {
            let [kind, own_major, own_minor, access] =
                line.split([' ', ':']).collect::<Vec<_>>()[..]
            else {
                return false;
            };
            let covers = |own: &str, number: u32| own == "*" || own.parse() == Ok(number);
            kind != "b"
                && covers(own_major, major)
                && covers(own_minor, minor)
                && access.contains("rw")
        };
        self.list.as_ref().is_some_and(|list| !list.lines().any(allows))
    }
}
