//! Lists the images in a store, and selects one by `--tag` and `--platform`.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::digest::Digest;
use super::documents::{Config, Descriptor, Document, SavedImage};
use super::platform::OciPlatform;
use super::store::{self, ImageStore};
use crate::source::Source;
use crate::source::remote::registry::Endpoint;
use crate::text::list_first;

/// Container engines allow about 127 layers.
const MAX_LAYERS: usize = 500;
/// This limit also ends the walk of an index that lists itself.
const MAX_MANIFESTS: usize = 10_000;
/// The annotations that name an image in an OCI index, with the fully qualified name first.
const NAME_KEYS: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

#[derive(Debug, Clone, Default, clap::Args)]
pub struct ImageSelection {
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
    /// The layer's path in an archive or a folder.
    pub path: PathBuf,
    pub size: Option<u64>,
    /// The digest of the stored, usually compressed, bytes.
    pub digest: Option<Digest>,
    /// The digest of the uncompressed tar. Old versions of `docker save` record only this digest.
    pub diff_id: Option<Digest>,
}

/// An image that a store lists. The store may lack the image's blobs.
struct Candidate {
    tags: Vec<String>,
    /// `None` if the index gives no platform and the image cannot be read.
    platform: Option<OciPlatform>,
    /// A digest or a config path, which all tags of one image share.
    id: String,
    /// `None` if the manifest has not been read yet.
    manifest: Option<Result<Manifest, String>>,
}

pub(super) fn select(store: &ImageStore, selection: &ImageSelection) -> Result<Manifest, String> {
    let mut images = list_images(store)?;
    // Signatures and build attestations are stored as images with an unknown OS.
    images.retain(|image| image.platform.as_ref().is_none_or(|it| it.os == "linux"));
    if images.is_empty() {
        return Err("it holds no image for Linux".into());
    }
    let listed =
        list_first(images.iter().filter(|it| it.platform.is_some()).map(Candidate::title), 8);
    images.retain(|image| selection.tag.as_deref().is_none_or(|tag| image.has_tag(tag)));

    // If all images share one architecture, use it even if this machine's differs.
    let mut architectures = images.iter().map(|it| Some(it.platform.as_ref()?.architecture()));
    let only = architectures.all_equal_value().ok().flatten();
    let wanted = OciPlatform::parse(selection.platform.as_deref().or(only).unwrap_or("linux"));
    let images = best_matches(&wanted, images);
    let distinct = images.into_iter().unique_by(|image| image.id.clone());
    let Candidate { tags, id, manifest, .. } =
        distinct.exactly_one().map_err(|matches| match matches.count() {
            0 => format!("no image in it has that --tag and --platform; it holds {listed}"),
            _ => format!("it holds {listed}; choose one with --tag"),
        })?;
    let read = || {
        Manifest::read(store, store.document(Endpoint::Manifests, &id)?)?
            .ok_or("it is an artifact, not an image".to_owned())
    };
    let manifest = manifest
        .unwrap_or_else(read)
        .map_err(|why| if listed.is_empty() { why } else { format!("{why}; it lists {listed}") })?;
    match manifest.layers.len() > MAX_LAYERS {
        true => Err(format!("it has more than the limit of {MAX_LAYERS} layers")),
        false => Ok(Manifest { tags, ..manifest }),
    }
}

/// Keeps the best match for `wanted` under each tag or, if none matches, the unreadable images.
fn best_matches(wanted: &OciPlatform, images: Vec<Candidate>) -> Vec<Candidate> {
    let distance = |image: &Candidate| image.platform.as_ref()?.distance_from(wanted);
    let distances = images.iter().filter_map(|it| Some((it.tags.clone(), distance(it)?)));
    let best = distances.into_grouping_map().min();
    let is_best = |it: &Candidate| match best.get(&it.tags) {
        Some(&best) => distance(it) == Some(best),
        None => best.is_empty() && it.platform.is_none(),
    };
    images.into_iter().filter(is_best).collect()
}

fn list_images(store: &ImageStore) -> Result<Vec<Candidate>, String> {
    let files = match store {
        ImageStore::Files(files) => files,
        ImageStore::Registry(registry) => {
            let (name, bytes) = (&registry.reference.version, registry.named_manifest()?);
            verify_named(name, &bytes).map_err(|cause| cause.to_string())?;
            let manifest = store::parse(&bytes, "its manifest")?;
            return walk(store, manifest, vec![registry.reference.to_string()]);
        }
    };
    let (index, has_saved) = (Path::new("index.json"), files.exists("/manifest.json"));
    if !files.exists(index) && !has_saved {
        return Err("it has no index.json or manifest.json, so it is not a saved image; \
            a root file system is checked, unpacked, by `stackcheck env --root FOLDER --no-host`"
            .into());
    }
    let mut images = Vec::new();
    if files.exists(index) {
        images = walk(store, store::read_json(files, index)?, Vec::new())?;
    }
    if images.is_empty() && has_saved { saved_images(files) } else { Ok(images) }
}

/// Verifies `bytes` against `name`, if that name is a digest.
fn verify_named(name: &str, bytes: &[u8]) -> std::io::Result<()> {
    Digest::parse(name).map_or(Ok(()), |digest| digest.verify(bytes))
}

/// Lists the images under `top`. Reads a manifest only if its index gives no platform for it.
fn walk(store: &ImageStore, top: Document, tags: Vec<String>) -> Result<Vec<Candidate>, String> {
    let (mut images, mut pending, mut seen) = (Vec::new(), vec![(Ok(top), tags)], 0);
    while let Some((document, tags)) = pending.pop() {
        let document: Result<Document, String> = document;
        let entries = document.as_ref().map(|it| it.manifests.clone()).unwrap_or_default();
        let id = document.iter().flat_map(|it| &it.config).map(|it| it.digest.clone()).collect();
        if let Some(manifest) = document.and_then(|it| Manifest::read(store, it)).transpose() {
            let platform = manifest.as_ref().ok().map(|it| it.config.platform.clone());
            images.push(Candidate { tags: tags.clone(), platform, id, manifest: Some(manifest) });
        }
        for entry in entries.into_iter().rev().filter(Descriptor::may_be_manifest) {
            seen += 1;
            if seen > MAX_MANIFESTS {
                return Err(format!("it lists more than the limit of {MAX_MANIFESTS} manifests"));
            }
            let name = NAME_KEYS.iter().find_map(|key| entry.annotations.get(*key)).cloned();
            let tags = if tags.is_empty() { Vec::from_iter(name) } else { tags.clone() };
            match entry.platform.clone().filter(|_| !entry.is_index()) {
                None => pending.push((store.document(Endpoint::Manifests, &entry.digest), tags)),
                platform => {
                    images.push(Candidate { tags, platform, id: entry.digest, manifest: None })
                }
            }
        }
    }
    Ok(images)
}

fn saved_images(files: &Source) -> Result<Vec<Candidate>, String> {
    let image = |SavedImage { config: path, repo_tags, layers }| {
        let bytes = store::read(files, &path)?;
        let digest = format!("sha256:{}", path.file_stem().unwrap_or_default().display());
        verify_named(&digest, &bytes).map_err(|cause| format!("its config: {cause}"))?;
        let config: Config = store::parse(&bytes, path.display())?;
        let diff_ids: Vec<_> =
            config.rootfs.diff_ids.iter().map(|it| Digest::parse(it)).try_collect()?;
        let diff_id = |index: usize| diff_ids.get(index).cloned();
        let layer = |(i, path)| Layer { path, size: None, digest: None, diff_id: diff_id(i) };
        let layers = layers.into_iter().enumerate().map(layer).collect();
        let platform = Some(config.platform.clone());
        let manifest = Some(Ok(Manifest { tags: Vec::new(), config, layers }));
        Ok(Candidate { tags: repo_tags, platform, id: path.display().to_string(), manifest })
    };
    let saved: Vec<SavedImage> = store::read_json(files, "manifest.json".as_ref())?;
    saved.into_iter().map(image).collect()
}

impl Manifest {
    /// Reads the image that `document` describes. Returns `None` for an index or an artifact.
    fn read(store: &ImageStore, document: Document) -> Result<Option<Self>, String> {
        let Some(config) = document.config.filter(Descriptor::is_image_config) else {
            return Ok(None);
        };
        let layer = |it: &Descriptor| {
            let digest = Digest::parse(&it.digest)?;
            let path = store::blob_path(&digest).into();
            Ok::<_, String>(Layer { path, size: it.size, digest: Some(digest), diff_id: None })
        };
        let layers = document.layers.iter().map(layer).try_collect()?;
        let config = store.document(Endpoint::Blobs, &config.digest)?;
        Ok(Some(Self { tags: Vec::new(), config, layers }))
    }
}

impl Candidate {
    /// Returns whether `wanted` names this image: `app:v1` and `v1` match `docker.io/x/app:v1`.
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
