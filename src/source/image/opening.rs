//! From a path or a reference to an image.

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::budget::Budget;
use super::manifest::{self, Manifest, Selection};
use super::stacking::{self, Keeping};
use super::store::Store;
use super::stream::Compression;
use super::{accounts, change, exports, layer, spool, squashfs};
use crate::error::{AtPath, Error, Result};
use crate::source::archive::Archive;
use crate::source::remote::registry::Registry;
use crate::source::{Blob, Source, System, Variables, paths};
use crate::text::quote;

/// What container engines set when an image does not.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SCHEME: &str = "docker://";

#[derive(Debug)]
pub struct Image {
    /// As its user sees it.
    pub system: System,
    /// As root sees it.
    pub whole: System,
    pub tags: Vec<String>,
    /// Such as `linux/amd64`, or `squashfs`.
    pub platform: String,
    pub layers: usize,
    /// Its `USER`, with whether the image has such an account.
    pub user: (String, bool),
    /// Its `ENTRYPOINT` and `CMD`, or the script that stands for them.
    pub command: Vec<String>,
    /// The folders that it declares with `VOLUME`.
    pub volumes: Vec<PathBuf>,
    pub runtime: Runtime,
    /// How many layers have no digest to be held against.
    pub unverified: usize,
    /// The lines of its scripts that may set a variable, and were not followed.
    pub unfollowed: Vec<String>,
}

/// What an image is made to be started by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Oci,
    Enroot,
    Apptainer,
}

#[derive(Debug, Clone)]
pub struct Reading {
    pub keeping: Keeping,
    /// How long a download may stall. `None` forbids the network.
    pub timeout: Option<Duration>,
}

pub fn is_reference(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.starts_with(SCHEME))
}

impl Image {
    /// `path` is an archive, an OCI layout folder, a SIF, a squashfs, `docker://REFERENCE`, or `-`.
    pub fn open(path: &Path, selection: &Selection, reading: &Reading) -> Result<Self> {
        let invalid = |why| Error::invalid(path, why);
        let store = if let Some(reference) = path.to_str().and_then(|it| it.strip_prefix(SCHEME)) {
            let timeout = reading
                .timeout
                .ok_or_else(|| invalid("--offline forbids asking its registry".into()))?;
            Store::Registry(Registry::open(reference, timeout)?.into())
        } else if path.is_dir() {
            Store::Files(Source::Folder(path.to_owned()))
        } else {
            let file = open_file(path)?;
            match squashfs::find(&file).at(path)? {
                Some(system) => return squashfs::read(&system).at(path).map(Self::of_squashfs),
                None => Store::Files(open_archive(file, path).at(path)?),
            }
        };
        let manifest = manifest::select(&store, selection).map_err(invalid)?;
        let tree = stacking::stack(&store, &manifest.layers, &reading.keeping).map_err(invalid)?;
        Ok(Self::of_layers(manifest, tree))
    }

    pub fn is_run_by_root(&self) -> bool {
        !matches!(&self.system.source, Source::Archive(tree) if tree.user.id != 0)
    }

    fn of_layers(Manifest { tags, config, layers }: Manifest, tree: Archive) -> Self {
        let (settings, tree) = (config.settings, std::sync::Arc::new(tree));
        let source = Source::Archive(tree.clone());
        let account = accounts::look_up(&settings.user, &source);
        let defaults =
            [("PATH", DEFAULT_PATH), ("HOME", account.as_ref().map_or("/", |(_, home)| home))];
        let variables = defaults
            .into_iter()
            .chain(settings.env.iter().filter_map(|line| line.split_once('=')))
            .collect();
        let whole =
            System { source, variables, working_dir: Path::new("/").join(&settings.working_dir) };
        let mut system = whole.clone();
        if let Some((user, _)) = account.as_ref().filter(|(user, _)| user.id != 0) {
            let mut tree = Archive::clone(&tree);
            tree.user = user.clone();
            system.source = Source::Archive(tree.into());
        }
        Self {
            system,
            whole,
            tags,
            platform: config.platform.to_string(),
            layers: layers.len(),
            user: (settings.user, account.is_some()),
            command: [settings.entrypoint, settings.cmd].concat(),
            volumes: settings.volumes.into_keys().collect(),
            runtime: Runtime::Oci,
            unverified: layers
                .iter()
                .filter(|it| it.digest.is_none() && it.diff_id.is_none())
                .count(),
            unfollowed: Vec::new(),
        }
    }

    /// Apptainer and enroot run it as whoever starts it, with the variables that its own files set.
    fn of_squashfs(tree: Archive) -> Self {
        let source = Source::Archive(tree.into());
        let mut variables: Variables = [("PATH", DEFAULT_PATH)].into_iter().collect();
        let (scripts, mut unfollowed) = (source.glob("/.singularity.d/env", "*.sh"), Vec::new());
        for script in &scripts {
            let (text, name) =
                (source.read_text(script).unwrap_or_default(), paths::file_name(script));
            let unknown = exports::run(&text, &mut variables);
            // The others are Apptainer's own.
            unfollowed.extend(
                unknown.into_iter().filter(|_| name.contains("environment")).map(str::to_owned),
            );
        }
        if scripts.is_empty() {
            let text = source.read_text("/etc/environment").unwrap_or_default();
            let pairs = text
                .lines()
                .filter(|line| !line.starts_with('#'))
                .filter_map(|line| line.split_once('='));
            pairs.for_each(|(name, value)| {
                variables.set(name, Some(value.trim_matches('"').into()))
            });
        }
        let script =
            ["/.singularity.d/runscript", "/etc/rc"].into_iter().find(|it| source.is_file(it));
        let system = System { variables, ..System::bare(source) };
        Self {
            whole: system.clone(),
            system,
            tags: Vec::new(),
            platform: if scripts.is_empty() { "squashfs" } else { "Apptainer" }.into(),
            layers: 1,
            user: (String::new(), true),
            command: script
                .into_iter()
                .flat_map(|script| ["/bin/sh", script])
                .map(str::to_owned)
                .collect(),
            volumes: Vec::new(),
            runtime: if scripts.is_empty() { Runtime::Enroot } else { Runtime::Apptainer },
            unverified: 0,
            unfollowed,
        }
    }
}

/// An archive's manifest comes after its layers, so a pipe has to be stored first.
fn open_file(path: &Path) -> Result<Blob> {
    let text = paths::text(path);
    if path == "-" && io::stdin().is_terminal() {
        Err(Error::invalid(path, "pipe an archive in: docker save IMAGE | stackcheck image -"))
    } else if path == "-" {
        spool::store(io::stdin().lock()).at(path)
    } else if !path.exists() && paths::file_name(path).contains([':', '@']) {
        Err(Error::invalid(
            path,
            format!(
                "there is no such file; an image in a registry is {}",
                quote(format!("{SCHEME}{text}"))
            ),
        ))
    } else {
        Blob::open(path).at(path)
    }
}

/// The tree of the archive that holds the manifests and the layers.
fn open_archive(file: Blob, path: &Path) -> io::Result<Source> {
    let start = file.read_up_to(0, 512)?;
    let tar = match Compression::of(&start) {
        Some(compression) => {
            let limit = Budget::for_stored_size(file.len()).size_limit;
            spool::store(compression.decoder(file.reader())?.take(limit))?
        }
        None if start.get(257..262) == Some(b"ustar") => file,
        None => return Err(io::Error::other(refusal(&start, path))),
    };
    let mut tree = Archive::default();
    change::apply(layer::index(&tar, &Budget::for_stored_size(tar.len()))?, &mut tree)?;
    Ok(Source::Archive(tree.into()))
}

/// Why a file that starts with these bytes cannot be read, and what to do instead.
fn refusal(start: &[u8], path: &Path) -> String {
    let with = |program| {
        format!(
            "only gzip and zstd are read; decompress it:\n  {program} {} | stackcheck image -",
            quote(path)
        )
    };
    match start {
        [] => "the file is empty".into(),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => with("xzcat"),
        [b'B', b'Z', b'h', ..] => with("bzcat"),
        _ => "not an image archive; `docker save IMAGE -o image.tar` makes one".into(),
    }
}

/// The tree that these layers make, the lowest first.
#[cfg(any(test, fuzzing))]
pub fn from_layers(layers: &[&[u8]]) -> io::Result<Source> {
    use crate::source::archive::Node;
    let mut files = Archive::default();
    let mut add = |(index, bytes): (usize, &&[u8])| {
        let path = PathBuf::from(format!("/{index}"));
        files.insert(&path, Node::File(Blob::from_bytes(bytes)))?;
        Ok(manifest::Layer { path, size: None, digest: None, diff_id: None })
    };
    let layers: Vec<_> = layers.iter().enumerate().map(&mut add).collect::<io::Result<_>>()?;
    let keeping = Keeping { read_facts: |_, _, _| (), cache: None };
    let tree = stacking::stack(&Store::Files(Source::Archive(files.into())), &layers, &keeping);
    tree.map(|tree| Source::Archive(tree.into())).map_err(io::Error::other)
}

#[cfg(any(test, fuzzing))]
pub fn from_archive(bytes: &[u8]) -> io::Result<Source> {
    let store = Store::Files(open_archive(Blob::from_bytes(bytes), Path::new("a.tar"))?);
    let manifest = manifest::select(&store, &Selection::default()).map_err(io::Error::other)?;
    let keeping = Keeping { read_facts: |_, _, _| (), cache: None };
    let tree = stacking::stack(&store, &manifest.layers, &keeping).map_err(io::Error::other)?;
    Ok(Image::of_layers(manifest, tree).system.source)
}

#[cfg(any(test, fuzzing))]
pub fn from_squashfs(bytes: &[u8]) -> io::Result<Source> {
    let system = squashfs::find(&Blob::from_bytes(bytes))?.ok_or(io::ErrorKind::InvalidData)?;
    Ok(Image::of_squashfs(squashfs::read(&system)?).system.source)
}
