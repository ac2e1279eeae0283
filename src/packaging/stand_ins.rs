//! Wheels that have only metadata. They let uv see a release that no index has, or that it would
//! have to build.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use itertools::Itertools;

use super::pylock::{Choice, Locked};
use crate::error::{AtPath, Result};
use crate::packaging::summaries::Place;
use crate::python::inspect::{Declaration, PackageId};
use crate::safe_url::redact;
use crate::source::paths;

pub(super) fn write(folder: &Path, releases: impl IntoIterator<Item = Declaration>) -> Result<()> {
    fs::create_dir_all(folder).at(folder)?;
    releases.into_iter().try_for_each(|release| write_one(folder, &release)).at(folder)
}

/// Whether the wheel that uv chose for it is one of those in `folder`.
pub(super) fn is_in(folder: &Path, locked: &Locked) -> bool {
    matches!(&locked.choice, Choice::Wheel { file, .. }
        if matches!(&file.place, Place::File(path) if paths::tidy(path).starts_with(folder)))
}

/// A `pylock.toml` that makes uv keep these versions where they will do.
pub(super) fn earlier_lock(preferred: &[PackageId]) -> String {
    let entries = preferred.iter().filter_map(|id| {
        let version = valid_version(&id.name, id.release())?;
        Some(format!("{{ name = '{}', version = '{version}' }},\n", id.name))
    });
    format!(
        "lock-version = '1.0'\ncreated-by = 'stackcheck'\npackages = [{}]\n",
        entries.format("")
    )
}

/// `None` also if the name is not valid, and so not safe in a file or in its name.
fn valid_version(name: &str, version: &str) -> Option<pep440_rs::Version> {
    name.parse::<pep508_rs::PackageName>().ok().and(version.parse().ok())
}

fn write_one(
    folder: &Path,
    Declaration { name, version, requires }: &Declaration,
) -> io::Result<()> {
    let Some(version) = valid_version(name, version) else { return Ok(()) };
    let stem = format!("{}-{version}", name.replace('-', "_"));
    let mut wheel =
        zip::ZipWriter::new(File::create(folder.join(format!("{stem}-py3-none-any.whl")))?);
    let options =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    wheel.start_file(format!("{stem}.dist-info/RECORD"), options)?;
    wheel.start_file(format!("{stem}.dist-info/METADATA"), options)?;
    let requires =
        requires.iter().map(|line| format!("Requires-Dist: {}\n", redact(line))).join("");
    wheel.write_all(
        format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}").as_bytes(),
    )?;
    Ok(wheel.finish().map(drop)?)
}
