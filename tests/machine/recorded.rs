//! The healthy server of the first snapshot format, to be broken one fact at a time.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Report, Run, Scratch, stackcheck};

pub const FORMAT_1: &str = include_str!("../fixtures/snapshots/format-1.json");

#[derive(Clone)]
pub struct Recorded(pub Value);

impl Recorded {
    pub fn healthy() -> Self {
        Self(serde_json::from_str(FORMAT_1).unwrap())
    }

    /// A host on which `cuInit` returned `code`.
    pub fn failing(code: i32) -> Self {
        let host = Self::healthy().set("/probes/cuda/init", code);
        host.set("/probes/cuda/device_count", ()).set("/probes/cuda/devices", json!([]))
    }

    /// `pointer` starts at the host, and must lead to something that the format has.
    pub fn set(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        *self.at(pointer) = value.into();
        self
    }

    pub fn at(&mut self, pointer: &str) -> &mut Value {
        self.0["host"].pointer_mut(pointer).unwrap_or_else(|| panic!("no {pointer}"))
    }

    pub fn each(mut self, list: &str, key: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        self.at(list).as_array_mut().unwrap().iter_mut().for_each(|item| item[key] = value.clone());
        self
    }

    pub fn inside(self, container: &str) -> Self {
        self.set("/setting/container", container)
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.at("/variables")[name] = value.into();
        self
    }

    pub fn errno(mut self, path: &str, errno: i32) -> Self {
        self.at("/probes/nodes/errnos")[path] = errno.into();
        self
    }

    pub fn without_nodes(mut self, prefix: &str) -> Self {
        let nodes = self.at("/devices/nodes").as_array_mut().unwrap();
        nodes.retain(|node| !node["path"].as_str().unwrap().starts_with(prefix));
        self
    }

    pub fn node(self, path: &str, numbers: Value) -> Self {
        let mut host = self.without_nodes(path);
        let node = json!({ "path": path, "numbers": numbers, "permissions": 0o666 });
        host.at("/devices/nodes").as_array_mut().unwrap().push(node);
        host
    }

    pub fn without_module(self) -> Self {
        self.set("/module", ()).set("/devices/majors", json!([[1, "mem"]])).without_nodes("/dev")
    }

    pub fn save(mut self, folder: &Scratch, label: &str) -> PathBuf {
        self.0["label"] = label.into();
        folder.write(format!("{label}.json"), self.0.to_string())
    }

    pub fn check(self, flags: &[&str]) -> Report {
        let folder = Scratch::new();
        stackcheck(&["host", "--target"]).arg(self.save(&folder, "host")).args(flags).report()
    }

    /// The one error, which must have this code, evidence and a command.
    #[track_caller]
    pub fn diagnosis(self, code: &str) -> Value {
        let finding = self.check(&[]).only("error", code).clone();
        assert!(!finding["evidence"].as_object().unwrap().is_empty(), "{finding:#}");
        assert!(!crate::support::first_fix(&finding).is_empty(), "{finding:#}");
        finding
    }
}
