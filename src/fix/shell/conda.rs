//! Commands for conda, mamba, micromamba and pixi.

use std::path::Path;

use itertools::Itertools;

use super::action::{Action, Tool};
use super::context::Shell;
use crate::packaging::Invocation;
use crate::python::CondaManager;
use crate::python::inspect::is_outside_name;

impl Shell {
    pub(super) fn conda_install(
        &self,
        specs: &[String],
        reinstall: bool,
        channels: &[String],
    ) -> Action {
        match self.pixi_project() {
            // Its manifest has the channels, and its lock the builds.
            Some(project) if reinstall => {
                let names = specs.iter().filter_map(|spec| spec.split(is_outside_name).next());
                pixi(project, &["reinstall"], &names.map(str::to_owned).collect_vec())
            }
            Some(project) => pixi(project, &["add"], specs),
            None => {
                let install = self
                    .conda_command("install")
                    .option("--channel", channels)
                    .args_if(reinstall, &["--force-reinstall"]);
                Action::Run(Tool::Conda, install.operands(specs, &[]))
            }
        }
    }

    pub(super) fn conda_remove(&self, names: &[String]) -> Action {
        match self.pixi_project() {
            Some(project) => pixi(project, &["remove"], names),
            None => Action::Run(Tool::Conda, self.conda_command("remove").operands(names, &[])),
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
    Action::Run(Tool::Conda, command.operands(packages, &[]))
}
