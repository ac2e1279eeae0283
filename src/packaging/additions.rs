//! Has uv resolve further requirements beside packages that are there already.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use toml::{Table, Value};

use super::indexes::IndexStrategy;
use super::invocation::split_url;
use super::pins::Pins;
use super::pylock::Locked;
use super::repository::{Repository, RepositoryKind};
use super::resolver::Resolver;
use super::sources::Sources;
use super::stand_ins;
use super::uv::{self, Compile, Failure};
use crate::error::Result;
use crate::packaging::summaries::Place;
use crate::python::inspect::{Declaration, PackageId, name_in};
use crate::safe_url::SafeUrl;
use crate::source::paths;

const STAND_INS: &str = "stand-ins";
/// The name of the project that [`project_of_ties`] makes.
const TIES: &str = "tied-packages";

/// What `install` is asked for.
#[derive(Default)]
pub struct Additions {
    /// Lines of a requirements file.
    pub wanted: Vec<String>,
    /// The URLs in which those end, with their secrets.
    pub urls: Vec<SafeUrl>,
    pub constraints: Vec<String>,
    /// The versions that are kept if they will do, as an installer keeps those that are installed.
    pub preferred: Vec<PackageId>,
    /// Further indexes, which are searched beside the others.
    pub indexes: Vec<SafeUrl>,
    /// The only index from which a package may come, by the package's name.
    pub tied: BTreeMap<String, Repository>,
    /// Whether a release that has no wheel is passed over. An installer would build it.
    pub wheels_only: bool,
}

impl Resolver<'_> {
    /// Lets uv see these releases, which no index need have, without looking at any environment.
    pub fn stand_in_for(&self, releases: impl IntoIterator<Item = Declaration>) -> Result<()> {
        stand_ins::write(&self.uv()?.scratch.path(STAND_INS), releases)
    }

    /// Whether the wheel that uv chose for it is one of those.
    pub fn is_stand_in(&self, locked: &Locked) -> bool {
        self.uv().is_ok_and(|uv| stand_ins::is_in(&uv.scratch.path(STAND_INS), locked))
    }

    /// The packages that the additions lead to, from `sources`. `subject` names them in an error.
    pub fn add(
        &self,
        additions: &Additions,
        sources: &Sources,
        subject: &Path,
    ) -> Result<Result<Vec<Locked>, Failure>> {
        let (scratch, mut sources) = (&self.uv()?.scratch, sources.clone());
        let further = additions.indexes.iter().cloned().map(Place::Url);
        sources
            .repositories
            .splice(..0, further.map(|it| Repository::new(RepositoryKind::Index, it)));
        if !additions.indexes.is_empty() {
            sources.strategy = IndexStrategy::UnsafeBestMatch;
        }
        let installed = Place::File(scratch.path(STAND_INS));
        sources.repositories.push(Repository::new(RepositoryKind::Links, installed));

        let with_secrets = |line: &String| match split_url(line, &additions.urls) {
            Some((start, url)) => format!("{start}{}", url.with_secrets()),
            None => line.clone(),
        };
        let mut wanted = additions.wanted.iter().map(with_secrets).collect_vec();
        if let Some(project) = project_of_ties(additions) {
            let file = scratch.write("ties/pyproject.toml", project.to_string().as_bytes())?;
            wanted.push(uv::project_requirement(TIES, "", paths::folder_of(&file)));
        }
        let constraints = additions.constraints.join("\n");
        let compile = Compile {
            inputs: vec![scratch.write("requirements.in", wanted.join("\n").as_bytes())?],
            own_packages: vec![TIES.into()],
            constraints: vec![scratch.write("constraints.txt", constraints.as_bytes())?],
            wheels_only: additions.wheels_only,
            ..Compile::default()
        };
        self.compile(&compile, &sources, &additions.preferred, None, subject, &Pins::default())
    }
}

/// Only a project can tie a package to an index. This one does so for each that is wanted.
fn project_of_ties(Additions { wanted, tied, .. }: &Additions) -> Option<Table> {
    let names = wanted.iter().filter(|line| !line.contains('@')).map(|line| name_in(line));
    let ties = names.unique().filter_map(|name| tied.get_key_value(&name)).collect_vec();
    let names = ties.iter().map(|(name, _)| name.as_str()).collect_vec();
    let indexes = ties.iter().map(|(_, index)| *index).unique_by(|index| index.name());
    let indexes = indexes.map(Repository::to_entry).collect_vec();
    let source = |(name, index): &(&String, &Repository)| {
        let index = index.name().unwrap_or_default();
        (name.to_string(), Value::from(toml::toml! { index = index }))
    };
    let sources: Table = ties.iter().map(source).collect();
    (!ties.is_empty()).then(|| {
        toml::toml! {
            [project]
            name = TIES
            version = "0"
            dependencies = names
            [tool.uv]
            index = indexes
            sources = sources
            workspace = {}
        }
    })
}

impl std::fmt::Debug for Additions {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(self.wanted.iter().map(|line| name_in(line))).finish()
    }
}
