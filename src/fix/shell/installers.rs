//! Commands that install and remove Python packages, with whichever installer the environment has.

use itertools::Itertools;

use super::action::{Action, Tool};
use super::conda::pixi;
use super::context::{Installer, Shell};
use crate::packaging::summaries::Place;
use crate::packaging::{Install, Invocation, uv};
use crate::python::inspect::name_in;
use crate::text::quote;

impl Shell {
    pub(super) fn install(&self, install: &Install) -> Vec<Action> {
        let all = [&install.packages[..], &install.along].concat();
        let with_uv = |python| uv::pip_install(python, install, &self.indexes);
        match (&self.installer, self.pixi_project().filter(|_| !install.from_source)) {
            (_, Some(project)) if install.reinstall => {
                vec![pixi(project, &["reinstall"], &all.iter().map(|it| name_in(it)).collect_vec())]
            }
            (_, Some(project)) => vec![pixi(project, &["add", "--pypi"], &all)],
            (Installer::Pip, _) => {
                vec![Action::Run(
                    Tool::Pip,
                    self.pip_install(install).operands(&all, &install.urls),
                )]
            }
            (Installer::Uv, _) => vec![Action::Run(Tool::UvInstall, with_uv(Some(self.python())))],
            (Installer::UvProject(project), _) => project.install(install, self),
            (Installer::Listed(list), _) if install.reinstall => {
                let file = quote(&list.file.path);
                vec![Action::Manual(format!("{} # once {file} is installed", with_uv(None)))]
            }
            (Installer::Listed(list), _) => list.require(install, &self.indexes),
        }
    }

    pub(super) fn uninstall(&self, names: &[String]) -> Vec<Action> {
        match (&self.installer, self.pixi_project()) {
            (_, Some(project)) => vec![pixi(project, &["remove", "--pypi"], names)],
            (Installer::Pip, _) => {
                vec![Action::Run(Tool::Pip, self.pip(&["uninstall", "--yes"]).operands(names, &[]))]
            }
            (Installer::Uv, _) => {
                vec![Action::Run(Tool::UvUninstall, uv::pip_uninstall(self.python(), names))]
            }
            (Installer::UvProject(project), _) => project.uninstall(names, self),
            (Installer::Listed(list), _) => list.drop(names),
        }
    }

    fn pip_install(&self, install: &Install) -> Invocation {
        let mut pip = self
            .pip(&["install"])
            .args_if(install.reinstall, &["--force-reinstall"])
            .args_if(install.reinstall || install.no_deps, &["--no-deps"])
            .args_if(install.from_source, &["--no-cache-dir", "--no-build-isolation"]);
        if let Some(url) = &install.index_url {
            pip = pip.place("--extra-index-url", "", &Place::Url(url.clone()));
        }
        for repository in self.indexes.repositories() {
            let flag = if repository.is_flat() { "--find-links" } else { "--extra-index-url" };
            pip = pip.place(flag, "", &repository.place);
        }
        let built = install.packages.iter().filter(|_| install.from_source);
        pip.option("--no-binary", built.map(|line| name_in(line)))
    }

    fn pip(&self, words: &[&str]) -> Invocation {
        Invocation::new(self.python()).args(["-m", "pip"]).args(words)
    }
}
