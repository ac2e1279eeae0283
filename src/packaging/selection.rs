//! The optional parts of a project or a lock that are to be installed.

use super::pins::Section;
use crate::python::inspect::normalise;

// A doc comment would become their help.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Selection {
    /// Install this extra too
    #[arg(long, value_name = "EXTRA", value_delimiter = ',')]
    pub extra: Vec<String>,
    /// Install this dependency group too
    #[arg(long, value_name = "GROUP", value_delimiter = ',')]
    pub group: Vec<String>,
    /// The members of a workspace to install. With none, all are.
    #[arg(skip)]
    pub members: Vec<String>,
}

impl Selection {
    pub fn has_optional_parts(&self) -> bool {
        !self.extra.is_empty() || !self.group.is_empty()
    }

    pub(super) fn optional_parts(&self) -> impl Iterator<Item = Section> {
        let extras = self.extra.iter().cloned().map(Section::Extra);
        extras.chain(self.group.iter().cloned().map(Section::Group))
    }

    pub fn includes(&self, section: &Section) -> bool {
        let (names, name) = match section {
            Section::Main => return true,
            Section::Constraints => return false,
            Section::Extra(name) => (&self.extra, name),
            Section::Group(name) => (&self.group, name),
        };
        names.iter().any(|it| normalise(it) == normalise(name))
    }

    pub(super) fn add(&mut self, section: &Section) {
        match section {
            _ if self.includes(section) => {}
            Section::Extra(name) => self.extra.push(name.clone()),
            Section::Group(name) => self.group.push(name.clone()),
            Section::Main | Section::Constraints => {}
        }
    }
}
