//! The `nvidia` module of one kernel, as `modprobe` would find it.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::machine::host::module::Flavour;
use crate::source::{Source, paths};
use crate::version::Version;

/// With debugging information, the largest of NVIDIA's modules reaches about 100 MiB.
const UNPACKED_LIMIT: u64 = 256 << 20;
const SIGNATURE_MARK: &[u8] = b"~Module signature appended~\n";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ModuleFile {
    pub path: String,
    // The rest is known only for the running kernel and the next.
    pub version: Option<Version>,
    pub flavour: Option<Flavour>,
    pub is_signed: Option<bool>,
    /// Why it could not be read.
    pub error: Option<String>,
    /// `nvidia-modeset` comes from the same build, and is a twentieth of the size.
    #[serde(skip)]
    witness: PathBuf,
}

impl ModuleFile {
    /// Debian calls it `nvidia-current` or the like. What tells it from the kernel's own
    /// `nvidiafb` is an `nvidia-uvm` of the same naming beside it.
    pub(super) fn find(source: &Source, kernel_folder: &Path) -> Option<Self> {
        let index = source.read_text(kernel_folder.join("modules.dep")).ok()?;
        let listed = index.lines().filter_map(|line| Some(line.split_once(':')?.0));
        let by_name: BTreeMap<_, _> = listed
            .filter_map(|path| {
                let name = path.rsplit('/').next()?.split_once(".ko")?.0;
                name.starts_with("nvidia")
                    .then(|| (name.replace('_', "-"), kernel_folder.join(path)))
            })
            .collect();
        let sibling = |name: &str, part| by_name.get(&format!("{name}-{part}"));
        let (name, path) = by_name.iter().find(|(name, path)| {
            (*name == "nvidia" || sibling(name, "uvm").is_some()) && source.is_file(path)
        })?;
        let witness = sibling(name, "modeset").filter(|path| source.is_file(path)).unwrap_or(path);
        Some(Self { path: paths::text(path), witness: witness.clone(), ..Self::default() })
    }

    pub(super) fn look_inside(&mut self, source: &Source) {
        match unpack(source, &self.witness) {
            Ok(bytes) => {
                let flavour = |license| match license {
                    "NVIDIA" => Flavour::Proprietary,
                    _ => Flavour::Open,
                };
                self.version = information(&bytes, "version").find_map(|text| text.parse().ok());
                self.flavour = information(&bytes, "license").next().map(flavour);
                self.is_signed = Some(bytes.ends_with(SIGNATURE_MARK));
            }
            Err(error) => self.error = Some(format!("{}: {error}", self.witness.display())),
        }
    }
}

fn unpack(source: &Source, path: &Path) -> io::Result<Vec<u8>> {
    let packed = BufReader::new(source.open(path)?.reader());
    let reader: Box<dyn Read> = match path.extension().and_then(|ending| ending.to_str()) {
        Some("xz") => Box::new(lzma_rust2::XzReader::new(packed, true)),
        Some("zst") => Box::new(zstd::Decoder::with_buffer(packed)?),
        Some("gz") => Box::new(flate2::bufread::GzDecoder::new(packed)),
        _ => Box::new(packed),
    };
    let mut bytes = Vec::new();
    reader.take(UNPACKED_LIMIT).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The values of a key in `.modinfo`, which is a run of `key=value` strings.
fn information<'a>(bytes: &'a [u8], key: &str) -> impl Iterator<Item = &'a str> {
    let prefix = format!("{key}=");
    let starts = memmem::find_iter(bytes, &prefix).into_owned();
    let length = prefix.len();
    starts.filter_map(move |start| {
        let is_whole_key = !bytes[..start].last().is_some_and(u8::is_ascii_lowercase);
        let value = bytes[start + length..].split(|&byte| byte == 0).next()?;
        str::from_utf8(value).ok().filter(|_| is_whole_key)
    })
}
