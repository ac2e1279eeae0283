//! Changes to torch's memory layouts that no symbol reveals. An extension built on the other side
//! of such a change binds, and then crashes.

use crate::matrix::{LayoutChange, PACKAGES};
use crate::native::elf::Object;
use crate::version::Version;

/// Whether an extension was built before or after one layout change.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub change: &'static LayoutChange,
    is_new: bool,
}

impl Layout {
    /// Returns the layouts that `object` is known to rely on. `is_within` says whether the
    /// package's version is in a given range.
    pub fn detect(object: &Object, package: &str, is_within: impl Fn(&str) -> bool) -> Vec<Self> {
        let side = |change: &'static LayoutChange| {
            let lists = [(&change.built_before, false), (&change.built_since, true)];
            let (_, is_new) = lists
                .into_iter()
                .find(|(list, _)| list.get(package).is_some_and(|versions| is_within(versions)))?;
            let prefix = change.taken_by.as_bytes();
            let is_affected = object.symbols.imports().any(|it| it.name.starts_with(prefix));
            is_affected.then_some(Self { change, is_new })
        };
        PACKAGES.torch_layouts.iter().filter_map(side).collect()
    }

    pub fn matches(self, torch: &str) -> bool {
        Version::parse_prefix(torch).is_none_or(|torch| (torch >= self.change.torch) == self.is_new)
    }
}
