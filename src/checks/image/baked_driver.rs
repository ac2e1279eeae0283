//! The driver's libraries inside the image, which may hide those that the runtime supplies.

use std::cmp::Ordering;

use crate::checks::{Code, Fault};
use crate::machine::host::CopyKind;
use crate::machine::target::Target;
use crate::stack::survey::image::{BakedLibrary, ImageSurvey, Route};
use crate::version::Version;

/// A library of the driver's in an image, which may win over the host's.
#[derive(Debug, Clone)]
pub struct BakedDriver {
    pub library: BakedLibrary,
    /// All of the driver's libraries in its folder, which came together.
    pub together: Vec<BakedLibrary>,
    pub host_driver: Option<Version>,
    pub clash: Clash,
}

/// How a library in an image stands to the host's driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clash {
    /// It is the toolkit's file for linking.
    Stub,
    /// One of the two versions is not known.
    Unknown,
    SameVersion,
    /// It is older, in the folder where `ldconfig` chooses between the two.
    OlderBesideHosts,
    OtherVersion,
}

/// One fault for each folder.
pub fn check(image: &ImageSurvey, target: &Target) -> Vec<Fault<BakedDriver>> {
    let by_folder = image.baked.chunk_by(|a, b| a.copy.path.parent() == b.copy.path.parent());
    let of_folder = |together: &[BakedLibrary]| {
        let (library, clash) =
            together.iter().find_map(|library| Some((library, clash(library, target)?)))?;
        let (code, is_a_guess) = match clash {
            Clash::Stub => (Code::StubLibrary, matches!(library.route, Route::DefaultFolder)),
            _ => (Code::DriverInImage, matches!(clash, Clash::Unknown | Clash::OtherVersion)),
        };
        let baked = BakedDriver {
            library: library.clone(),
            together: together.to_vec(),
            host_driver: target.driver,
            clash,
        };
        Some(Fault::new(code, baked).likely_if(is_a_guess))
    };
    by_folder.filter_map(of_folder).collect()
}

fn clash(BakedLibrary { copy, route, .. }: &BakedLibrary, target: &Target) -> Option<Clash> {
    let (version, driver) = match (route, copy.kind, copy.version.zip(target.driver)) {
        (Route::CacheOnly, ..) => return None,
        (_, CopyKind::Stub, _) => return Some(Clash::Stub),
        (.., None) => return Some(Clash::Unknown),
        (.., Some(versions)) => versions,
    };
    match (version.cmp(&driver), route) {
        (Ordering::Greater, _) if copy.may_bridge(driver) && !target.has_consumer_gpu() => None,
        (Ordering::Equal, _) => Some(Clash::SameVersion),
        (Ordering::Less, Route::DefaultFolder) => Some(Clash::OlderBesideHosts),
        _ => Some(Clash::OtherVersion),
    }
}
