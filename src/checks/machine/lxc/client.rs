//! The commands that change an instance of Incus or LXD.

use std::path::Path;

use crate::checks::{Fix, Step, Word};
use crate::machine::host::Card;
use crate::machine::lxc::incus::{Device, Instance, Origin};
use crate::source::paths;

/// Stands for the name, which `config show` does not print.
const NAME: &str = "NAME";

#[derive(Clone, Copy)]
pub struct Client<'a>(pub &'a Instance);

/// What to do with a device.
pub enum Change<'a> {
    Set(&'a Device, Vec<String>),
    Remove(&'a Device),
}

impl Client<'_> {
    fn run(self, verb: &str, rest: impl IntoIterator<Item = impl Into<String>>) -> Step {
        let Instance { manager, name, project, .. } = self.0;
        let words = [manager.client()].into_iter().chain(verb.split(' '));
        let project = project.iter().map(|project| format!("--project={project}"));
        let words = words.map(String::from).chain(project);
        let name = name.clone().unwrap_or_else(|| NAME.into());
        Step::run_as_root(words.chain([name]).chain(rest.into_iter().map(Into::into)))
    }

    /// Says what the placeholder is, in a fix that has it.
    pub fn explain_placeholder(self, fix: &mut Fix) {
        let has_it = |step: &Step| matches!(step, Step::Run { command, .. } if command.contains(&Word::new(NAME)));
        if self.0.name.is_none() && fix.steps.iter().any(has_it) {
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
        let is_own = self.0.setting("raw.lxc").is_none_or(|it| it.origin == Origin::Own);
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

    /// A profile's device is changed for this container alone, by other commands than its own.
    /// Where it is not known whose a device is, there is a fix for either case.
    pub fn change(self, summary: &str, changes: &[Change], then: &[Step]) -> Vec<Fix> {
        let steps = |unknown: Origin| {
            let is_own = move |device: &Device| {
                Origin::Own
                    == if device.origin == Origin::Unknown { unknown } else { device.origin }
            };
            let step = |change: &Change| match change {
                Change::Set(device, options) => {
                    let verb =
                        if is_own(device) { "config device set" } else { "config device override" };
                    self.run(verb, [&device.name].into_iter().chain(options))
                }
                Change::Remove(device) if is_own(device) => {
                    self.run("config device remove", [&device.name])
                }
                Change::Remove(device) => self.run("config device add", [&device.name, "none"]),
            };
            changes
                .iter()
                .map(step)
                .chain(then.iter().cloned())
                .chain([self.restart()])
                .collect::<Vec<_>>()
        };
        let (own, inherited) = (steps(Origin::Own), steps(Origin::Profile));
        let other = (own != inherited)
            .then(|| Fix::new("or, if the device comes from a profile", inherited));
        [Fix::new(summary, own)].into_iter().chain(other).collect()
    }
}
