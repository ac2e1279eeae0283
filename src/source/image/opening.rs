//! Opens an image from a path or a registry reference.

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::budget::Budget;
use super::manifest::{self, ImageSelection, Manifest};
use super::stacking::{self, PackOptions};
use super::store::ImageStore;
use super::stream::Compression;
use super::{accounts, change, exports, layer, squashfs, temp_file};
use crate::error::{AtPath, Error, Result};
use crate::source::archive::Archive;
use crate::source::remote::registry::Registry;
use crate::source::{Blob, Source, System, Variables, paths};
use crate::text::quote;

/// The `PATH` that container engines use when an image sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SCHEME: &str = "docker://";

#[derive(Debug)]
pub struct Image {
    /// The system as the image's `USER` sees it.
    pub system: System,
    /// The system as root sees it.
    pub as_root: System,
    pub tags: Vec<String>,
    /// The platform or format, such as `linux/amd64` or `squashfs`.
    pub platform: String,
    pub layer_count: usize,
    /// The image's `USER`, and whether that user could be resolved.
    pub user: (String, bool),
    /// The image's `ENTRYPOINT` and `CMD`, or the command that runs a squashfs's start script.
    pub command: Vec<String>,
    /// The folders declared with `VOLUME`.
    pub volumes: Vec<PathBuf>,
    pub runtime: ImageRuntime,
    /// The number of layers that have no digest to verify.
    pub unverified_layers: usize,
    /// The lines of the environment scripts that may set a variable but were not analysed.
    pub unanalysed_lines: Vec<String>,
}

/// The kind of container runtime that an image is built for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ImageRuntime {
    Oci,
    Enroot,
    Apptainer,
}

#[derive(Debug, Clone)]
pub struct ReadOptions {
    pub packs: PackOptions,
    /// The timeout for a stalled download. `None` disables the network.
    pub timeout: Option<Duration>,
}

pub fn is_reference(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.starts_with(SCHEME))
}

impl Image {
    /// Opens an archive, OCI layout folder, SIF, squashfs, `docker://REFERENCE`, or `-` for stdin.
    pub fn open(path: &Path, selection: &ImageSelection, options: &ReadOptions) -> Result<Self> {
        let invalid = |why| Error::invalid(path, why);
        let store = if let Some(reference) = path.to_str().and_then(|it| it.strip_prefix(SCHEME)) {
            let offline = || invalid("--offline forbids access to the registry".into());
            let timeout = options.timeout.ok_or_else(offline)?;
            ImageStore::Registry(Registry::open(reference, timeout)?.into())
        } else if path.is_dir() {
            ImageStore::Files(Source::Folder(path.to_owned()))
        } else {
            let file = open_file(path)?;
            match squashfs::find(&file).at(path)? {
                Some(system) => {
                    return squashfs::read(&system).at(path).map(Self::from_squashfs_tree);
                }
                None => ImageStore::Files(open_archive(file, path).at(path)?),
            }
        };
        let manifest = manifest::select(&store, selection).map_err(invalid)?;
        let tree = stacking::stack(&store, &manifest.layers, &options.packs).map_err(invalid)?;
        Ok(Self::from_manifest(manifest, tree))
    }

    pub fn is_run_by_root(&self) -> bool {
        !matches!(&self.system.source, Source::Archive(tree) if tree.user.id != 0)
    }

    fn from_manifest(Manifest { tags, config, layers }: Manifest, tree: Archive) -> Self {
        let (settings, tree) = (config.settings, std::sync::Arc::new(tree));
        let source = Source::Archive(tree.clone());
        let account = accounts::look_up(&settings.user, &source);
        let home = account.as_ref().map_or("/", |(_, home)| home);
        let declared = settings.env.iter().filter_map(|line| line.split_once('='));
        let defaults = [("PATH", DEFAULT_PATH), ("HOME", home)];
        let variables = defaults.into_iter().chain(declared).collect();
        let working_dir = Path::new("/").join(&settings.working_dir);
        let as_root = System { source, variables, working_dir };
        let mut system = as_root.clone();
        if let Some((user, _)) = account.as_ref().filter(|(user, _)| user.id != 0) {
            let mut tree = Archive::clone(&tree);
            tree.user = user.clone();
            system.source = Source::Archive(tree.into());
        }
        Self {
            system,
            as_root,
            tags,
            platform: config.platform.to_string(),
            layer_count: layers.len(),
            user: (settings.user, account.is_some()),
            command: [settings.entrypoint, settings.cmd].concat(),
            volumes: settings.volumes.into_keys().collect(),
            runtime: ImageRuntime::Oci,
            unverified_layers: layers
                .iter()
                .filter(|it| it.digest.is_none() && it.diff_id.is_none())
                .count(),
            unanalysed_lines: Vec::new(),
        }
    }

    /// Apptainer and enroot run an image as the calling user, with the variables from its files.
    fn from_squashfs_tree(tree: Archive) -> Self {
        let source = Source::Archive(tree.into());
        let mut variables = Variables::from_iter([("PATH", DEFAULT_PATH)]);
        let (scripts, mut unanalysed_lines) =
            (source.glob("/.singularity.d/env", "*.sh"), Vec::new());
        for script in &scripts {
            let text = source.read_text(script).unwrap_or_default();
            let unknown = exports::run(&text, &mut variables);
            // Scripts with other names come from Apptainer itself.
            if paths::file_name(script).contains("environment") {
                unanalysed_lines.extend(unknown.into_iter().map(str::to_owned));
            }
        }
        if scripts.is_empty() {
            let text = source.read_text("/etc/environment").unwrap_or_default();
            let lines = text.lines().filter(|line| !line.starts_with('#'));
            for (name, value) in lines.filter_map(|line| line.split_once('=')) {
                variables.set(name, Some(value.trim_matches('"').into()));
            }
        }
        let script =
            ["/.singularity.d/runscript", "/etc/rc"].into_iter().find(|it| source.is_file(it));
        let system = System { variables, ..System::from_source(source) };
        Self {
            as_root: system.clone(),
            system,
            tags: Vec::new(),
            platform: if scripts.is_empty() { "squashfs" } else { "Apptainer" }.into(),
            layer_count: 1,
            user: (String::new(), true),
            command: script.map(|it| vec!["/bin/sh".into(), it.into()]).unwrap_or_default(),
            volumes: Vec::new(),
            runtime: if scripts.is_empty() {
                ImageRuntime::Enroot
            } else {
                ImageRuntime::Apptainer
            },
            unverified_layers: 0,
            unanalysed_lines,
        }
    }
}

/// Opens a file, or copies stdin to a temporary file because the manifest follows the layers.
fn open_file(path: &Path) -> Result<Blob> {
    if path == "-" && io::stdin().is_terminal() {
        Err(Error::invalid(path, "pipe an archive in: docker save IMAGE | stackcheck image -"))
    } else if path == "-" {
        temp_file::store(io::stdin().lock()).at(path)
    } else if !path.exists() && paths::file_name(path).contains([':', '@']) {
        let reference = quote(format!("{SCHEME}{}", path.display()));
        let reason = format!("there is no such file; an image in a registry is {reference}");
        Err(Error::invalid(path, reason))
    } else {
        Blob::open(path).at(path)
    }
}

/// Returns the tree of the outer archive, which holds the manifests and the layers.
fn open_archive(file: Blob, path: &Path) -> io::Result<Source> {
    let start = file.read_up_to(0, 512)?;
    let tar = match Compression::detect(&start) {
        Some(compression) => {
            let limit = Budget::for_stored_size(file.len()).size_limit;
            temp_file::store(compression.decoder(file.reader())?.take(limit))?
        }
        None if start.get(257..262) == Some(b"ustar") => file,
        None => return Err(io::Error::other(format_error(&start, path))),
    };
    let mut tree = Archive::default();
    change::apply(layer::index(&tar, &Budget::for_stored_size(tar.len()))?, &mut tree)?;
    Ok(Source::Archive(tree.into()))
}

/// Explains why a file that starts with these bytes cannot be read, and what to do instead.
fn format_error(start: &[u8], path: &Path) -> String {
    let path = quote(path);
    let with = |tool| {
        format!("only gzip and zstd are read; decompress it:\n  {tool} {path} | stackcheck image -")
    };
    match start {
        [] => "the file is empty".into(),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => with("xzcat"),
        [b'B', b'Z', b'h', ..] => with("bzcat"),
        _ => "not an image archive; `docker save IMAGE -o image.tar` makes one".into(),
    }
}

/// Builds the tree of these layers, which are ordered from the lowest up.
#[cfg(any(test, fuzzing))]
pub fn from_layers(layers: &[&[u8]]) -> io::Result<Source> {
    use crate::source::{archive::Node, permissions::Permissions};
    let mut files = Archive::default();
    let mut add = |(index, bytes): (usize, &&[u8])| {
        let path = PathBuf::from(format!("/{index}"));
        files.insert(&path, Node::File(Blob::from_bytes(bytes)), Permissions::DEFAULT)?;
        Ok(manifest::Layer { path, size: None, digest: None, diff_id: None })
    };
    let layers: Vec<_> = layers.iter().enumerate().map(&mut add).collect::<io::Result<_>>()?;
    let keeping = PackOptions { read_facts: |_, _, _| (), cache: None };
    let tree =
        stacking::stack(&ImageStore::Files(Source::Archive(files.into())), &layers, &keeping);
    tree.map(|tree| Source::Archive(tree.into())).map_err(io::Error::other)
}

#[cfg(any(test, fuzzing))]
pub fn from_archive(bytes: &[u8]) -> io::Result<Source> {
    let store = ImageStore::Files(open_archive(Blob::from_bytes(bytes), Path::new("a.tar"))?);
    let manifest =
        manifest::select(&store, &ImageSelection::default()).map_err(io::Error::other)?;
    let keeping = PackOptions { read_facts: |_, _, _| (), cache: None };
    let tree = stacking::stack(&store, &manifest.layers, &keeping).map_err(io::Error::other)?;
    Ok(Image::from_manifest(manifest, tree).system.source)
}

#[cfg(any(test, fuzzing))]
pub fn from_squashfs(bytes: &[u8]) -> io::Result<Source> {
    let system = squashfs::find(&Blob::from_bytes(bytes))?.ok_or(io::ErrorKind::InvalidData)?;
    Ok(Image::from_squashfs_tree(squashfs::read(&system)?).system.source)
}
