//! A stack as one value, which can be changed without changing a file. What is installed, what a
//! wheel would make of it, and what a fix would leave are all judged as a [`World`].

mod binaries;
mod changes;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

pub use self::binaries::{Binaries, Binary};
pub use self::changes::Change;
use crate::error::Result;
use crate::machine::host::Probing;
use crate::machine::target::Target;
use crate::python::inspect::Inspector;
use crate::python::{Environment, Installation};
use crate::source::{Overlay, Source, System};

/// A base system, a runtime, distributions and a machine. Cheap to clone.
#[derive(Debug, Clone)]
pub struct World {
    /// The files and variables that everything else is laid over.
    base: Inspector,
    /// The runtime, with the distributions that the base holds for it.
    installed: Arc<Environment>,
    /// In order, since the last distribution to write a file wins.
    changes: Vec<Change>,
    pub machine: Machine,
    /// Whether more will be installed than it holds. A library that it lacks then counts as
    /// present, and the report says so.
    pub is_partial: bool,
    /// Whether no base system is known. What one would supply counts as present, and is listed.
    pub assumes_base: bool,
    /// Kept once there are changes, since making them takes as long as listing the result.
    changed_view: Arc<OnceLock<View>>,
}

/// Where a world's code is to run.
#[derive(Debug, Clone)]
pub enum Machine {
    Described(Target),
    /// The base system's own, whose driver is probed as the runtime would find it.
    Own(Probing),
}

/// A world's files with its changes made. Nothing in it tells an installed distribution from a
/// summarised one.
#[derive(Debug, Clone)]
pub struct View {
    pub inspector: Inspector,
    pub environment: Arc<Environment>,
}

impl World {
    /// What is installed for `runtime`, on no particular machine.
    pub fn new(base: &Inspector, runtime: Installation) -> Result<Self> {
        Ok(Self {
            installed: Environment::list(base, runtime)?.into(),
            base: base.clone(),
            changes: Vec::new(),
            machine: Machine::Described(Target::default()),
            is_partial: false,
            assumes_base: false,
            changed_view: Arc::default(),
        })
    }

    /// With no base system and no interpreter, for distributions that are judged alone.
    pub fn empty() -> Result<Self> {
        let base = Inspector::new(System::bare(Source::empty()));
        let runtime = Installation::bare("/lib/python/site-packages".into());
        Ok(Self { is_partial: true, ..Self::new(&base, runtime)? })
    }

    /// An empty virtual environment on `base`, in place of any that is at its prefix.
    pub fn fresh(base: Option<&System>, runtime: Installation) -> Result<Self> {
        let mut system = base.cloned().unwrap_or_else(|| System::bare(Source::empty()));
        if let Ok(prefix) = system.source.canonicalize(&runtime.prefix) {
            let mut overlay = Overlay::default();
            overlay.remove(&prefix);
            system.source = Source::Changed(system.source.into(), overlay.into());
        }
        Ok(Self { assumes_base: base.is_none(), ..Self::new(&Inspector::new(system), runtime)? })
    }

    /// Another world. No file is read or written.
    pub fn with(&self, changes: impl IntoIterator<Item = Change>) -> Self {
        let mut world = Self { changed_view: Arc::default(), ..self.clone() };
        world.changes.extend(changes);
        world
    }

    pub fn on(&self, machine: Machine) -> Self {
        Self { machine, ..self.clone() }
    }

    pub fn base(&self) -> &System {
        &self.base.system
    }

    /// The environment before any change.
    pub fn installed(&self) -> &Environment {
        &self.installed
    }

    /// A changed world is listed again by the code that lists any, so the two cannot disagree.
    pub fn view(&self) -> Result<View> {
        if let Some(view) = self.changed_view.get() {
            return Ok(view.clone());
        }
        let inspector = changes::apply(&self.changes, &self.base, &self.installed)?;
        if self.changes.is_empty() {
            return Ok(View { inspector, environment: Arc::clone(&self.installed) });
        }
        let environment =
            Environment::list(&inspector, self.installed.installation.clone())?.into();
        Ok(self.changed_view.get_or_init(|| View { inspector, environment }).clone())
    }
}
