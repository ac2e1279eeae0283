//! Commands for conda, mamba, micromamba and pixi.

use std::path::Path;

use itertools::Itertools;

use super::action::{Action, Tool};
use super::context::Shell;
use crate::packaging::Invocation;
use crate::python::CondaManager;
use crate::python::inspect::is_name_delimiter;

impl Shell {
    pub(super) fn conda_install(
        &self,
        specs: &[String],
        reinstall: bool,
        channels: &[String],
    ) -> Action {
        match self.pixi_project() {
            // pixi takes the channels from its manifest, and the builds from its lock.
            Some(project) if reinstall => {
                let names = specs.iter().filter_map(|spec| spec.split(is_name_delimiter).next());
                pixi(project, &["reinstall"], &names.map(str::to_owned).collect_vec())
            }
            Some(project) => pixi(project, &["add"], specs),
            None => {
                let install = self.conda_command("install").option("--channel", channels);
                let install = install.args_if(reinstall, &["--force-reinstall"]);
                Action::Run(Tool::Conda, install.positional_args(specs, &[]))
            }
        }
    }

    pub(super) fn conda_remove(&self, names: &[String]) -> Action {
        match self.pixi_project() {
            Some(project) => pixi(project, &["remove"], names),
            None => {
                Action::Run(Tool::Conda, self.conda_command("remove").positional_args(names, &[]))
            }
        }
    }

    pub fn pixi_project(&self) -> Option<&Path> {
        if let Some((CondaManager::Pixi(project), _)) = &self.conda { Some(project) } else { None }
    }

    fn conda_command(&self, action: &str) -> Invocation {
        match &self.conda {
            Some((CondaManager::Program(program), prefix)) => {
                Invocation::new(program).args([action, "--yes"]).option("--prefix", [prefix])
            }
            _ => Invocation::new("conda").args([action, "--yes"]),
        }
    }
}

pub(super) fn pixi(project: &Path, action: &[&str], packages: &[String]) -> Action {
    let command = Invocation::new("pixi").args(action).option("--manifest-path", [project]);
    Action::Run(Tool::Conda, command.positional_args(packages, &[]))
}
