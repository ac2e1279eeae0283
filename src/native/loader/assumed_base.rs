//! A base system that nobody has named, and that is taken to have what wheels usually leave to one.

use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashSet;

use super::{Failure, Load, MissingSymbol};
use crate::matrix::libraries;
use crate::native::libtorch;
use crate::source::paths::library_stem;

#[derive(Debug)]
pub struct AssumedBase {
    /// The names of the shared objects in the wheels.
    pub shipped: FxHashSet<String>,
}

impl AssumedBase {
    /// A library that some wheel has, or should have, is not the system's to supply.
    pub fn supplies(&self, name: &str) -> bool {
        let belongs_in_wheel = || {
            self.shipped.contains(name)
                || is_renamed_by_auditwheel(name)
                || libtorch::is_library(name)
                || libraries::cuda_library(name).is_some()
                || libraries::is_driver_library(name)
        };
        libraries::is_runtime_library(name)
            || libraries::system_library(name).is_some()
            || !belongs_in_wheel()
    }

    /// Drops from a load what such a system would fix.
    pub(super) fn grant(&self, load: &mut Load, is_loaded: impl Fn(&str) -> bool) {
        let is_assumed = |name: &str| !is_loaded(name) && self.supplies(name);
        load.errors.retain(
            |error| !matches!(&error.failure, Failure::Library { name, .. } if is_assumed(name)),
        );
        let is_beyond_runtime =
            |name: &str| !libraries::is_runtime_library(name) && is_assumed(name);
        let may_define_anything =
            load.group.iter().any(|library| library.needed().any(is_beyond_runtime));
        load.retain_symbols(|MissingSymbol { name, library, .. }| match library {
            Some(library) => !is_assumed(library),
            None if libtorch::owns(name.as_bytes())
                || libraries::cuda_library_of_symbol(name).is_some() =>
            {
                true
            }
            None => !may_define_anything && !is_runtime_symbol(name),
        });
    }
}

/// A module may use the C and C++ runtimes without linking to them, as the interpreter has.
fn is_runtime_symbol(name: &str) -> bool {
    static OF_CXX: LazyLock<Regex> = LazyLock::new(|| {
        let starts = [
            r"_Z(T[VIST]|T[hv][\dn_]+_|GV)?N?K?(S[tabsiod]|9__gnu_cxx|10__cxxabiv1)",
            r"_Z(n[wa]|d[la])|_ZTIP?K?[a-z]$",
            r"__cxa_|__gxx_|__dynamic_cast|__once_proxy",
        ];
        Regex::new(&format!("^({})", starts.join("|"))).expect("the pattern is valid")
    });
    libraries::is_c_runtime_symbol(name) || OF_CXX.is_match(name)
}

/// Such as `libgomp-a34b3233.so.1`.
fn is_renamed_by_auditwheel(name: &str) -> bool {
    let endings = library_stem(name).split('.').filter_map(|part| part.rsplit_once('-'));
    endings
        .map(|(_, hash)| hash)
        .any(|it| it.len() == 8 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtimes_own_symbols_are_told_from_others() {
        let theirs = [
            "sqrt",
            "_ZTVSo",
            "_ZNSolsEi",
            "_ZSt7nothrow",
            "_ZNKSt5ctypeIcE13_M_widen_initEv",
            "_ZTIi",
            "_Znwm",
        ];
        assert!(theirs.iter().all(|name| is_runtime_symbol(name)));
        let others = ["gzopen", "_ZN3rmm5allocESt4pairIiiE", "_ZTIN3rmm5errorE", "_Z5Startv"];
        assert!(!others.iter().any(|name| is_runtime_symbol(name)));
    }
}
