//! The commands that change an instance of Incus or LXD.

use std::path::Path;

use crate::checks::{Fix, Step, Word};
use crate::machine::host::Card;
use crate::machine::lxc::incus::{Instance, InstanceDevice, SettingOrigin};
use crate::source::paths;

/// The placeholder for the container's name, which `config show` does not print.
const NAME: &str = "NAME";

#[derive(Clone, Copy)]
pub struct Client<'a>(pub &'a Instance);

pub enum DeviceChange<'a> {
    Set(&'a InstanceDevice, Vec<String>),
    Remove(&'a InstanceDevice),
}

impl Client<'_> {
    fn run(self, verb: &str, rest: impl IntoIterator<Item = impl Into<String>>) -> Step {
        let Instance { manager, name, project, .. } = self.0;
        let args = [manager.client()].into_iter().chain(verb.split(' '));
        let project = project.iter().map(|project| format!("--project={project}"));
        let args = args.map(String::from).chain(project);
        let name = name.clone().unwrap_or_else(|| NAME.into());
        Step::run_as_root(args.chain([name]).chain(rest.into_iter().map(Into::into)))
    }

    /// Explains the placeholder in the summary of a fix that uses it.
    pub fn explain_placeholder(self, fix: &mut Fix) {
        let has_placeholder = |step: &Step| match step {
            Step::Run { command, .. } => command.contains(&Word::new(NAME)),
            _ => false,
        };
        if self.0.name.is_none() && fix.steps.iter().any(has_placeholder) {
            fix.summary += &format!(" ({NAME} is the container's name)");
        }
    }

    pub fn restart(self) -> Step {
        self.run("restart", None::<String>)
    }

    pub fn edit(self) -> Step {
        self.run("config edit", None::<String>)
    }

    pub fn show(self) -> Step {
        self.run("config show --expanded", None::<String>)
    }

    pub fn set(self, key: &str, value: &str) -> Step {
        self.run("config set", [format!("{key}={value}")])
    }

    pub fn set_raw_lxc(self, text: &str) -> Step {
        let is_own =
            self.0.setting("raw.lxc").is_none_or(|it| it.origin == SettingOrigin::Instance);
        // An empty value unsets the key, and so would bring a profile's lines back.
        let text = if text.trim().is_empty() && !is_own { "# none" } else { text.trim_end() };
        self.set("raw.lxc", text)
    }

    pub fn add_node(self, path: &str) -> Step {
        let name = self.free_name(&paths::file_name(Path::new(path)));
        self.run("config device add", [&*name, "unix-char", &format!("source={path}"), "mode=0666"])
    }

    pub fn add_gpu(self, card: &Card) -> Step {
        let name = self.free_name(&format!("gpu{}", card.minor.unwrap_or_default()));
        self.run("config device add", [&*name, "gpu", &format!("pci={}", card.address)])
    }

    fn free_name(self, wanted: &str) -> String {
        let mut names = [wanted.into()].into_iter().chain((2..).map(|it| format!("{wanted}-{it}")));
        let is_free = |name: &String| self.0.devices.iter().all(|device| device.name != *name);
        names.find(is_free).expect("the numbers do not run out")
    }

    /// Changes devices for this container alone, which takes other commands for a profile's device.
    /// If it is not known where a device is defined, returns a fix for either case.
    pub fn change(self, summary: &str, changes: &[DeviceChange], then: &[Step]) -> Vec<Fix> {
        let steps = |assume_own: bool| {
            let is_own = move |device: &InstanceDevice| match device.origin {
                SettingOrigin::Unknown => assume_own,
                origin => origin == SettingOrigin::Instance,
            };
            let changes = changes.iter().map(|change| match change {
                DeviceChange::Set(device, options) => {
                    let verb = if is_own(device) { "set" } else { "override" };
                    let args = [&device.name].into_iter().chain(options);
                    self.run(&format!("config device {verb}"), args)
                }
                DeviceChange::Remove(it) if is_own(it) => {
                    self.run("config device remove", [&it.name])
                }
                DeviceChange::Remove(it) => self.run("config device add", [&it.name, "none"]),
            });
            changes.chain(then.iter().cloned()).chain([self.restart()]).collect::<Vec<_>>()
        };
        let (own, inherited) = (steps(true), steps(false));
        let other = (own != inherited)
            .then(|| Fix::new("or, if the device comes from a profile", inherited));
        [Fix::new(summary, own)].into_iter().chain(other).collect()
    }
}
