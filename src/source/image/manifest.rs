//! Which images a store holds, and which of them is meant.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::digest::Digest;
use super::documents::{Config, Descriptor, Document, Saved};
use super::platform::Platform;
use super::store::{self, Store};
use crate::source::Source;
use crate::source::remote::registry::Section;
use crate::text::some;

/// Engines stop at about 127 layers.
const LAYER_LIMIT: usize = 500;
/// It also ends the walk of an index that lists itself.
const MANIFEST_LIMIT: usize = 10_000;
/// The annotations that name an image in an OCI index, the fuller first.
const NAME_KEYS: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Selection {
    /// The image to check, when FILE holds several
    #[arg(long)]
    pub tag: Option<String>,
    /// Such as linux/arm64, when the image has several [default: this machine's]
    #[arg(long)]
    pub platform: Option<String>,
}

#[derive(Debug)]
pub(super) struct Manifest {
    pub tags: Vec<String>,
    pub config: Config,
    pub layers: Vec<Layer>,
}

#[derive(Debug)]
pub(super) struct Layer {
    /// In a store of files.
    pub path: PathBuf,
    pub size: Option<u64>,
    /// Of its bytes as they are stored.
    pub digest: Option<Digest>,
    /// Of its tar. `docker save` once recorded no other.
    pub diff_id: Option<Digest>,
}

/// An image that a store lists, which it need not hold.
struct Listed {
    tags: Vec<String>,
    /// Unknown if the index does not say, and the image cannot be read.
    platform: Option<Platform>,
    /// The same for each tag of one image.
    identity: String,
    /// `None` until it is needed.
    manifest: Option<Result<Manifest, String>>,
}

pub(super) fn select(store: &Store, selection: &Selection) -> Result<Manifest, String> {
    let mut images = listed_in(store)?;
    // Signatures and build attestations are stored as images for no system.
    images.retain(|image| image.platform.as_ref().is_none_or(|it| it.os == "linux"));
    if images.is_empty() {
        return Err("it holds no image for Linux".into());
    }
    let held = some(images.iter().filter(|it| it.platform.is_some()).map(Listed::title), 8);
    images.retain(|image| selection.tag.as_deref().is_none_or(|tag| image.has_tag(tag)));

    // An image for one processor is taken whatever this machine's is.
    let only = images
        .iter()
        .map(|it| it.platform.as_ref().map(Platform::architecture))
        .all_equal_value()
        .ok()
        .flatten();
    let wanted = Platform::parse(selection.platform.as_deref().or(only).unwrap_or("linux"));
    let images = nearest_to(&wanted, images);
    let distinct = images.into_iter().unique_by(|image| image.identity.clone());
    let Listed { tags, identity, manifest, .. } =
        distinct.exactly_one().map_err(|matches| match matches.count() {
            0 => format!("no image in it has that --tag and --platform; it holds {held}"),
            _ => format!("it holds {held}; choose one with --tag"),
        })?;
    let read = || {
        Manifest::of(store, store.document(Section::Manifests, &identity)?)?
            .ok_or("it is an artifact, not an image".to_owned())
    };
    let manifest = manifest
        .unwrap_or_else(read)
        .map_err(|why| if held.is_empty() { why } else { format!("{why}; it lists {held}") })?;
    match manifest.layers.len() > LAYER_LIMIT {
        true => Err(format!("it has more than the limit of {LAYER_LIMIT} layers")),
        false => Ok(Manifest { tags, ..manifest }),
    }
}

/// For each tag, the variant that suits best. If none does, what cannot be read may be what is meant.
fn nearest_to(wanted: &Platform, images: Vec<Listed>) -> Vec<Listed> {
    let distance = |image: &Listed| image.platform.as_ref()?.distance_from(wanted);
    let least = images
        .iter()
        .filter_map(|it| Some((it.tags.clone(), distance(it)?)))
        .into_grouping_map()
        .min();
    let is_meant = |it: &Listed| match least.get(&it.tags) {
        Some(&least) => distance(it) == Some(least),
        None => least.is_empty() && it.platform.is_none(),
    };
    images.into_iter().filter(is_meant).collect()
}

fn listed_in(store: &Store) -> Result<Vec<Listed>, String> {
    let files = match store {
        Store::Files(files) => files,
        Store::Registry(registry) => {
            let (name, bytes) = (&registry.reference.version, registry.named_manifest()?);
            Digest::parse(name)
                .iter()
                .try_for_each(|digest| digest.verify(&bytes[..]))
                .map_err(|cause| cause.to_string())?;
            return walk(
                store,
                store::parse(&bytes, "its manifest")?,
                vec![registry.reference.to_string()],
            );
        }
    };
    let (index, has_saved) = (Path::new("index.json"), files.exists("/manifest.json"));
    if !files.exists(index) && !has_saved {
        return Err("it has no index.json or manifest.json, so it is not a saved image; \
            a root file system is checked, unpacked, by `stackcheck env --root FOLDER --no-host`"
            .into());
    }
    let of_index = files.exists(index).then(|| {
        walk(store, store::parse(&store::read(files, index)?, index.display())?, Vec::new())
    });
    match of_index.transpose()?.unwrap_or_default() {
        none if none.is_empty() && has_saved => saved_images(files),
        images => Ok(images),
    }
}

/// Reads a manifest only where its index does not say what it is for.
fn walk(store: &Store, top: Document, tags: Vec<String>) -> Result<Vec<Listed>, String> {
    let (mut images, mut pending, mut seen) = (Vec::new(), vec![(Ok(top), tags)], 0);
    while let Some((document, tags)) = pending.pop() {
        let document: Result<Document, String> = document;
        let entries = document.as_ref().map(|it| it.manifests.clone()).unwrap_or_default();
        let identity =
            document.iter().flat_map(|it| &it.config).map(|it| it.digest.clone()).collect();
        if let Some(manifest) = document.and_then(|it| Manifest::of(store, it)).transpose() {
            let platform = manifest.as_ref().ok().map(|it| it.config.platform.clone());
            images.push(Listed {
                tags: tags.clone(),
                platform,
                identity,
                manifest: Some(manifest),
            });
        }
        for entry in entries.into_iter().rev().filter(Descriptor::may_lead_to_image) {
            seen += 1;
            if seen > MANIFEST_LIMIT {
                return Err(format!("it lists more than the limit of {MANIFEST_LIMIT} manifests"));
            }
            let name = NAME_KEYS.iter().find_map(|key| entry.annotations.get(*key)).cloned();
            let tags = if tags.is_empty() { Vec::from_iter(name) } else { tags.clone() };
            match entry.platform.clone().filter(|_| !entry.is_index()) {
                None => pending.push((store.document(Section::Manifests, &entry.digest), tags)),
                platform => {
                    images.push(Listed { tags, platform, identity: entry.digest, manifest: None })
                }
            }
        }
    }
    Ok(images)
}

fn saved_images(files: &Source) -> Result<Vec<Listed>, String> {
    let image = |Saved { config: path, repo_tags, layers }| {
        let bytes = store::read(files, &path)?;
        let named =
            Digest::parse(&format!("sha256:{}", path.file_stem().unwrap_or_default().display()));
        named
            .iter()
            .try_for_each(|digest| digest.verify(&bytes[..]))
            .map_err(|cause| format!("its config: {cause}"))?;
        let config: Config = store::parse(&bytes, path.display())?;
        let diff_ids: Vec<_> =
            config.rootfs.diff_ids.iter().map(|it| Digest::parse(it)).try_collect()?;
        let layer = |(index, path)| Layer {
            path,
            size: None,
            digest: None,
            diff_id: diff_ids.get(index).cloned(),
        };
        let (platform, layers) =
            (Some(config.platform.clone()), layers.into_iter().enumerate().map(layer).collect());
        let manifest = Some(Ok(Manifest { tags: Vec::new(), config, layers }));
        Ok(Listed { tags: repo_tags, platform, identity: path.display().to_string(), manifest })
    };
    let saved: Vec<Saved> =
        store::parse(&store::read(files, "manifest.json".as_ref())?, "manifest.json")?;
    saved.into_iter().map(image).collect()
}

impl Manifest {
    /// `None` for an index or an artifact.
    fn of(store: &Store, document: Document) -> Result<Option<Self>, String> {
        let Some(config) = document.config.filter(Descriptor::is_image_config) else {
            return Ok(None);
        };
        let layer = |it: &Descriptor| {
            let digest = Digest::parse(&it.digest)?;
            Ok::<_, String>(Layer {
                path: store::blob_path(&digest).into(),
                size: it.size,
                digest: Some(digest),
                diff_id: None,
            })
        };
        let layers = document.layers.iter().map(layer).try_collect()?;
        Ok(Some(Self {
            tags: Vec::new(),
            config: store.document(Section::Blobs, &config.digest)?,
            layers,
        }))
    }
}

impl Listed {
    /// `docker.io/library/app:v1` answers to that, to `app:v1` and to `v1`.
    fn has_tag(&self, wanted: &str) -> bool {
        let spellings = [wanted.to_owned(), format!("{wanted}:latest")];
        self.tags.iter().cartesian_product(&spellings).any(|(tag, wanted)| {
            tag.strip_suffix(wanted).is_some_and(|it| it.is_empty() || it.ends_with(['/', ':']))
        })
    }

    fn title(&self) -> String {
        let name = self.tags.first().map_or("an image with no tag", String::as_str);
        format!("{name} ({})", self.platform.iter().format(""))
    }
}
