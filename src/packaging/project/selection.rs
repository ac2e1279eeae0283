//! The extras, dependency groups and workspace members to install.

use crate::packaging::DependencyType;
use crate::python::inspect::normalise;

// This is not a doc comment, because clap would use it as the help of commands that flatten it.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct InstallSelection {
    /// Install this extra too
    #[arg(long, value_name = "EXTRA", value_delimiter = ',')]
    pub extra: Vec<String>,
    /// Install this dependency group too
    #[arg(long, value_name = "GROUP", value_delimiter = ',')]
    pub group: Vec<String>,
    /// The workspace members to install. If empty, all members are installed.
    #[arg(skip)]
    pub members: Vec<String>,
}

impl InstallSelection {
    pub fn has_extras_or_groups(&self) -> bool {
        !self.extra.is_empty() || !self.group.is_empty()
    }

    pub fn extras_and_groups(&self) -> impl Iterator<Item = DependencyType> {
        let extras = self.extra.iter().cloned().map(DependencyType::Extra);
        extras.chain(self.group.iter().cloned().map(DependencyType::Group))
    }

    pub fn includes(&self, section: &DependencyType) -> bool {
        let (names, name) = match section {
            DependencyType::Main => return true,
            DependencyType::Constraints => return false,
            DependencyType::Extra(name) => (&self.extra, name),
            DependencyType::Group(name) => (&self.group, name),
        };
        names.iter().any(|it| normalise(it) == normalise(name))
    }

    pub(super) fn add(&mut self, section: &DependencyType) {
        match section {
            _ if self.includes(section) => {}
            DependencyType::Extra(name) => self.extra.push(name.clone()),
            DependencyType::Group(name) => self.group.push(name.clone()),
            DependencyType::Main | DependencyType::Constraints => {}
        }
    }
}
