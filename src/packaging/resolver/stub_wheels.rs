//! Writes stub wheels, which hold only metadata. They let uv resolve a release that no index has,
//! or that it would have to build.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use itertools::Itertools;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::error::{AtPath, Result};
use crate::packaging::summaries::UrlOrPath;
use crate::packaging::{Artifact, LockedPackage};
use crate::python::inspect::{CoreMetadata, PackageId};
use crate::safe_url::redact;
use crate::source::paths;

pub fn write(folder: &Path, releases: impl IntoIterator<Item = CoreMetadata>) -> Result<()> {
    fs::create_dir_all(folder).at(folder)?;
    releases.into_iter().try_for_each(|release| write_one(folder, &release)).at(folder)
}

/// Returns whether uv resolved `locked` to a wheel in `folder`.
pub(super) fn is_in(folder: &Path, locked: &LockedPackage) -> bool {
    matches!(&locked.artifact, Artifact::Wheel { file, .. }
        if matches!(&file.location, UrlOrPath::File(path) if paths::normalise(path).starts_with(folder)))
}

/// Returns a `pylock.toml` that makes uv keep these versions if they satisfy the requirements.
pub(super) fn preferences_lock(preferred: &[PackageId]) -> String {
    let entries = preferred.iter().filter_map(|id| {
        let version = valid_version(&id.name, id.version_text())?;
        Some(format!("{{ name = '{}', version = '{version}' }},\n", id.name))
    });
    let entries = entries.format("");
    format!("lock-version = '1.0'\ncreated-by = 'stackcheck'\npackages = [{entries}]\n")
}

/// Parses `version`. Also returns `None` if `name` is invalid, and so unsafe in a file or a path.
fn valid_version(name: &str, version: &str) -> Option<pep440_rs::Version> {
    name.parse::<pep508_rs::PackageName>().ok().and(version.parse().ok())
}

fn write_one(folder: &Path, release: &CoreMetadata) -> io::Result<()> {
    let CoreMetadata { name, version, requires } = release;
    let Some(version) = valid_version(name, version) else { return Ok(()) };
    let stem = format!("{}-{version}", name.replace('-', "_"));
    let mut wheel = ZipWriter::new(File::create(folder.join(format!("{stem}-py3-none-any.whl")))?);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    wheel.start_file(format!("{stem}.dist-info/RECORD"), options)?;
    wheel.start_file(format!("{stem}.dist-info/METADATA"), options)?;
    write!(wheel, "Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")?;
    requires.iter().try_for_each(|line| writeln!(wheel, "Requires-Dist: {}", redact(line)))?;
    Ok(wheel.finish().map(drop)?)
}
