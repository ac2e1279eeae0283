//! Where the search for a plan gets its releases: the indexes that the subject's installer would use.

use std::collections::BTreeMap;
use std::time::Duration;

use super::subject::Subject;
use crate::error::Result;
use crate::fix::Market;
use crate::fix::shell::{Installer, Shell};
use crate::packaging::summaries::{self, Cache, Network, Place, Stocked};
use crate::packaging::{
    self, InstallTarget, Repositories, Repository, RepositoryKind, Resolver, Sources,
};
use crate::plan::torch::{index_of_build, is_companion};
use crate::python::Environment;
use crate::text::list;

/// What a [`Market`] borrows.
#[derive(Debug)]
pub struct Search<'a> {
    pub resolver: Resolver<'a>,
    target: &'a InstallTarget,
    cache: Cache,
    network: Option<Network>,
    /// Offline, the wheels whose summaries are at hand.
    stock: Vec<Stocked>,
}

impl<'a> Search<'a> {
    pub fn prepare(
        subject: &Subject,
        shell: &'a Shell,
        target: &'a InstallTarget,
        timeout: Duration,
    ) -> Result<Self> {
        let (file, indexes) = (subject.file().map(|it| it.0), &shell.indexes);
        let prefix = matches!(subject, Subject::Installed(_)).then(|| subject.path());
        let credentials =
            (!indexes.offline).then(|| packaging::credentials(file, prefix, indexes, &[]));
        let network = credentials.transpose()?.map(|it| Network::new(it, timeout));
        let installer = match (&shell.installer, file) {
            (_, Some(file)) => file.installer(),
            (Installer::Pip, None) => packaging::Installer::Pip(subject.path()),
            (_, None) => packaging::Installer::UvPip,
        };
        let mut sources = Sources::of(installer, file, indexes)?;
        network.iter().try_for_each(|network| sources.leave_out_unreachable(network))?;

        let (cache, environment) = (Cache::locate()?, subject.world().view()?.environment);
        let module_tag = environment.installation.module_tag().unwrap_or_default();
        let stock = match indexes.offline {
            true => summaries::stock(&cache, target.machine, &module_tag),
            false => Vec::new(),
        };
        let resolver = Resolver::new(target, indexes, sources, file);
        resolver.stand_in_for(stock.iter().map(|it| it.declaration.clone()))?;
        resolver.stand_in_for(environment.packages.iter().map(|package| package.declaration()))?;
        Ok(Self { resolver, target, cache, network, stock })
    }

    pub fn market<'m>(&'m self, subject: &'m Subject, shell: &Shell) -> Result<Market<'m>> {
        let repositories = Repositories {
            common: self.resolver.repositories()?,
            own: indexes_of_builds(&subject.world().view()?.environment),
            tied: match &shell.installer {
                Installer::UvProject(project) => project.tied.clone(),
                _ => BTreeMap::new(),
            },
            target: self.target,
            cache: &self.cache,
            network: self.network.as_ref(),
            stock: &self.stock,
        };
        Ok(Market::new(repositories, &self.resolver, subject.path()))
    }

    /// In words, what the search could not look at.
    pub fn gaps(&self, market: &Market) -> Vec<String> {
        let searched =
            market.searched().into_iter().map(|(name, number)| format!("{number} of {name}"));
        let at_hand =
            Some(list(searched)).filter(|it| !it.is_empty()).map(|it| format!(", which have {it}"));
        let offline = self.network.is_none().then(|| {
            format!(
                "any release outside the cache, the catalogue and this machine's folders{}",
                at_hand.unwrap_or_default()
            )
        });
        let left_out = self.resolver.sources.left_out.iter();
        let left_out = left_out.map(|(place, reason)| format!("the releases at {place}: {reason}"));
        offline.into_iter().chain(left_out).chain(market.gaps()).collect()
    }
}

/// A version such as `2.9.1+cu126` came from one of PyTorch's indexes, and so do the extensions for it.
fn indexes_of_builds(environment: &Environment) -> BTreeMap<String, Repository> {
    let of_torch =
        environment.packages.get("torch").and_then(|torch| index_of_build(&torch.version));
    let of_torch = of_torch.map(|url| Repository::new(RepositoryKind::NamedIndex, Place::Url(url)));
    let from_there = environment
        .packages
        .iter()
        .filter(|it| is_companion(&it.name) || index_of_build(&it.version).is_some());
    from_there.filter_map(|package| Some((package.name.clone(), of_torch.clone()?))).collect()
}
