//! Changes in torch that no symbol shows: an extension binds across one, and then crashes.

use crate::matrix::{LayoutChange, PACKAGES};
use crate::native::elf::Object;
use crate::version::Version;

/// The side of a change on which an extension was built.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub change: &'static LayoutChange,
    is_new: bool,
}

impl Layout {
    /// Those that are known to matter to `object`. `is_within` tests its package's version.
    pub fn of(object: &Object, package: &str, is_within: impl Fn(&str) -> bool) -> Vec<Self> {
        let side = |change: &'static LayoutChange| {
            let mut lists =
                [(&change.built_before, false), (&change.built_since, true)].into_iter();
            let (_, is_new) = lists
                .find(|(list, _)| list.get(package).is_some_and(|versions| is_within(versions)))?;
            let mut imports = object.symbols.imports();
            imports
                .any(|it| it.name.starts_with(change.taken_by.as_bytes()))
                .then_some(Self { change, is_new })
        };
        PACKAGES.torch_layouts.iter().filter_map(side).collect()
    }

    pub fn suits(self, torch: &str) -> bool {
        Version::leading(torch).is_none_or(|torch| (torch >= self.change.torch) == self.is_new)
    }
}
