//! Finds a kernel's `nvidia` module file as `modprobe` would, and reads its metadata.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::machine::host::module::Flavour;
use crate::source::{Source, paths};
use crate::version::Version;

/// With debugging information, the largest of NVIDIA's modules reaches about 100 MiB.
const MAX_MODULE_BYTES: u64 = 256 << 20;
const SIGNATURE_MARK: &[u8] = b"~Module signature appended~\n";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ModuleFile {
    pub path: String,
    // The remaining fields are read only for the running kernel and the next one to boot.
    pub version: Option<Version>,
    pub flavour: Option<Flavour>,
    pub is_signed: Option<bool>,
    /// The error from reading the module.
    pub error: Option<String>,
    /// The file to read the metadata from. This is `nvidia-modeset` if it exists, because it comes
    /// from the same build and is a twentieth of the size.
    #[serde(skip)]
    metadata_file: PathBuf,
}

impl ModuleFile {
    /// Finds the module in `modules.dep`. Debian renames it, for example to `nvidia-current`. A
    /// matching `-uvm` module distinguishes a renamed driver from the kernel's own `nvidiafb`.
    pub(super) fn find(source: &Source, kernel_folder: &Path) -> Option<Self> {
        let index = source.read_text(kernel_folder.join("modules.dep")).ok()?;
        let parse_line = |line: &str| {
            let (path, _) = line.split_once(':')?;
            let name = path.rsplit('/').next()?.split_once(".ko")?.0.replace('_', "-");
            name.starts_with("nvidia").then(|| (name, kernel_folder.join(path)))
        };
        let by_name: BTreeMap<_, _> = index.lines().filter_map(parse_line).collect();
        let sibling = |name: &str, part| by_name.get(&format!("{name}-{part}"));
        let (name, path) = by_name.iter().find(|(name, path)| {
            (*name == "nvidia" || sibling(name, "uvm").is_some()) && source.is_file(path)
        })?;
        let modeset = sibling(name, "modeset").filter(|path| source.is_file(path));
        let metadata_file = modeset.unwrap_or(path).clone();
        Some(Self { path: paths::text(path), metadata_file, ..Self::default() })
    }

    pub(super) fn read_metadata(&mut self, source: &Source) {
        match decompress(source, &self.metadata_file) {
            Ok(bytes) => {
                let flavour = |license| match license {
                    "NVIDIA" => Flavour::Proprietary,
                    _ => Flavour::Open,
                };
                self.version = modinfo_values(&bytes, "version").find_map(|text| text.parse().ok());
                self.flavour = modinfo_values(&bytes, "license").next().map(flavour);
                self.is_signed = Some(bytes.ends_with(SIGNATURE_MARK));
            }
            Err(error) => self.error = Some(format!("{}: {error}", self.metadata_file.display())),
        }
    }
}

fn decompress(source: &Source, path: &Path) -> io::Result<Vec<u8>> {
    let file = BufReader::new(source.open(path)?.reader());
    let reader: Box<dyn Read> = match path.extension().and_then(|extension| extension.to_str()) {
        Some("xz") => Box::new(lzma_rust2::XzReader::new(file, true)),
        Some("zst") => Box::new(zstd::Decoder::with_buffer(file)?),
        Some("gz") => Box::new(flate2::bufread::GzDecoder::new(file)),
        _ => Box::new(file),
    };
    let mut bytes = Vec::new();
    reader.take(MAX_MODULE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Returns the values of `key` in the `.modinfo` section, a sequence of `key=value` strings.
fn modinfo_values<'a>(bytes: &'a [u8], key: &str) -> impl Iterator<Item = &'a str> {
    let prefix = format!("{key}=");
    let starts = memmem::find_iter(bytes, &prefix).into_owned();
    let length = prefix.len();
    starts.filter_map(move |start| {
        let is_whole_key = !bytes[..start].last().is_some_and(u8::is_ascii_lowercase);
        let value = bytes[start + length..].split(|&byte| byte == 0).next()?;
        str::from_utf8(value).ok().filter(|_| is_whole_key)
    })
}
