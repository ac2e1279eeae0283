//! The builds on PyTorch's own indexes, such as `2.9.1+cu126`, and the packages released with torch.

use super::public_version;
use crate::matrix::PACKAGES;
use crate::safe_url::SafeUrl;
use crate::version::Version;

const INDEX: &str = "https://download.pytorch.org/whl";

/// Returns whether a package has one release for each release of torch, as torchvision does.
pub fn is_companion(name: &str) -> bool {
    PACKAGES.torch_companions.iter().any(|companion| companion.package == name)
}

/// Returns the release of the companion `name` that goes with this version of torch.
pub fn companion_version(name: &str, torch: &str) -> Option<String> {
    let companion = PACKAGES.torch_companions.iter().find(|companion| companion.package == name)?;
    let torch: pep440_rs::Version = public_version(torch).parse().ok()?;
    let &[2, minor, patch] = torch.release() else { return None };
    let last_minor = companion.last_torch_minor.filter(|&last| minor > last);
    let (minor, patch) = last_minor.map_or((minor, patch), |last| (last, 0));
    let version = format!("{}.{}.{patch}", companion.major, minor + companion.minor_offset);
    (!torch.any_prerelease()).then_some(version)
}

/// Appends the local version of the build for `cuda`, such as `+cu126`.
pub fn with_cuda(version: &str, cuda: Option<Version>) -> String {
    cuda.map_or_else(|| version.to_owned(), |cuda| format!("{version}+{}", tag(cuda)))
}

pub fn index_url(cuda: Version) -> SafeUrl {
    index_for_tag(&tag(cuda))
}

/// Returns the index from which a version such as `2.9.1+cu126` came.
pub fn index_of_build(version: &str) -> Option<SafeUrl> {
    let (_, tag) = version.split_once('+')?;
    let is_variant =
        tag == "cpu" || tag.strip_prefix("cu").is_some_and(|it| it.parse::<u16>().is_ok());
    is_variant.then(|| index_for_tag(tag))
}

fn tag(cuda: Version) -> String {
    format!("cu{}{}", cuda.major(), cuda.minor())
}

fn index_for_tag(tag: &str) -> SafeUrl {
    format!("{INDEX}/{tag}").parse().expect("a tag has only letters and digits")
}
