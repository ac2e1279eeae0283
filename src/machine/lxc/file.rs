//! Finds a container's configuration file, loads it, and replaces it atomically.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tempfile::NamedTempFile;

use super::config::{Config, is_absent};
use super::incus::{self, InstanceFolder, Manager};
use super::proxmox;
use super::syntax::Dialect;
use super::text::{MAX_CONFIG_MIB, read, read_up_to};
use crate::error::{AtPath, Error, Result};
use crate::source::{Source, System, paths};
use crate::text::{list, quote};

const PLAIN_FOLDER: &str = "/var/lib/lxc";

#[derive(Debug)]
pub struct ConfigFile {
    /// The path on the host.
    pub path: PathBuf,
    /// Whether the file is a copy on the local machine, outside the folder given with `--root`.
    is_outside_root: bool,
    /// The instance's folder, if the file was found as an instance's `backup.yaml`.
    instance: Option<InstanceFolder>,
}

/// The configuration files of a host's containers.
#[derive(Debug)]
pub struct ContainerList {
    pub files: Vec<ConfigFile>,
    /// The errors that prevented other containers from being listed.
    pub errors: Vec<Error>,
}

impl ConfigFile {
    /// Finds the configuration for `name`, which is a path, a Proxmox ID or a container name.
    pub fn find(system: &System, name: &Path) -> Result<Self> {
        let source = &system.source;
        let by_id = proxmox::config_path(name);
        let by_name = Path::new(PLAIN_FOLDER).join(name).join("config");
        let is_bare = !name.to_string_lossy().contains('/');
        let containers = [&by_id, &by_name].into_iter().filter(|_| is_bare).cloned();
        let candidates = containers.chain([system.locate(name)]).collect_vec();
        let mut instances = if is_bare { incus::find_instances(system, name) } else { Vec::new() };
        // A container takes precedence over a file of the same name in the current folder.
        if let Some(path) = candidates.iter().find(|path| source.exists(path))
            && (instances.is_empty() || [&by_id, &by_name].contains(&path))
        {
            return Ok(Self::at(path.clone()));
        }
        if instances.len() > 1 {
            let files = list(instances.iter().map(|it| paths::text(&it.backup_file(source))));
            return Err(Error::invalid(name, format!("ambiguous name; name one of {files}")));
        }
        if let Some(folder) = instances.pop() {
            return Ok(Self::from_instance_folder(source, folder));
        }
        let is_denied = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        if let Some(path) = candidates.iter().find(|it| source.metadata(it).is_err_and(is_denied)) {
            return Err(Error::invalid(path, "permission denied; run this as root"));
        }
        if is_bare && !name.exists() {
            let id = name.to_str().and_then(|id| id.parse().ok());
            let config = id.and_then(|id| proxmox::find_config(source, id));
            if let Some(node) = config.and_then(|path| proxmox::other_node(source, &path)) {
                return Err(Error::invalid(name, format!("it is on node {node}; check it there")));
            }
            let tried = format!("{}, {}, Incus and LXD", by_id.display(), by_name.display());
            return Err(Error::invalid(name, format!("no such file or container; tried {tried}")));
        }
        // The file may be a copy outside the `--root` folder. The local machine's own containers
        // are excluded, because they do not belong to the host in that folder.
        let roots = ["/etc/pve", PLAIN_FOLDER, "/var/lib/incus", "/var/lib/lxd", "/var/snap/lxd"];
        let is_outside_root = !roots.iter().any(|root| name.starts_with(root));
        Ok(Self { is_outside_root, ..Self::at(name.to_owned()) })
    }

    pub fn all(system: &System) -> Result<ContainerList> {
        let source = &system.source;
        let is_id = |stem: &OsStr| stem.to_string_lossy().parse::<u32>().is_ok();
        let mut found = source.glob(proxmox::FOLDER, "[1-9]*.conf");
        found.retain(|path| path.file_stem().is_some_and(is_id));
        let plain = source.glob(PLAIN_FOLDER, "*/config").into_iter();
        let is_generated = |path: &Path| {
            let bytes = read(source, path).unwrap_or_default();
            proxmox::generated_id(source, path, &bytes).is_some()
        };
        // If /etc/pve cannot be read, keep the generated files. They are the only sign of the
        // containers that go unchecked, and loading one reports that.
        let can_read_proxmox = source.is_dir(proxmox::FOLDER);
        found.extend(plain.filter(|path| !can_read_proxmox || !is_generated(path)));
        let (folders, errors): (Vec<_>, _) = incus::list_containers(system).partition_result();
        let instances = folders.into_iter().map(|it| Self::from_instance_folder(source, it));
        let files = found.into_iter().map(Self::at).chain(instances).collect_vec();
        if files.is_empty() {
            return Err(Error::usage(format!(
                "found no readable container in {}, {PLAIN_FOLDER}, Incus or LXD; run this as \
                 root on the host, or name a configuration file",
                proxmox::FOLDER
            )));
        }
        Ok(ContainerList { files, errors })
    }

    fn at(path: PathBuf) -> Self {
        Self { path, is_outside_root: false, instance: None }
    }

    fn from_instance_folder(source: &Source, folder: InstanceFolder) -> Self {
        Self { path: folder.backup_file(source), is_outside_root: false, instance: Some(folder) }
    }

    fn file_source<'a>(&self, source: &'a Source) -> &'a Source {
        if self.is_outside_root { &Source::Live } else { source }
    }

    /// Returns the command that prints an instance's settings, if its `backup.yaml` is missing.
    /// With ZFS, LVM or Ceph, an instance's storage is mounted only while it runs.
    pub fn fallback_command(&self, source: &Source) -> Option<Vec<String>> {
        let folder = self.instance.as_ref()?;
        is_absent(source, &self.path).then(|| folder.show_command())
    }

    pub fn load(&self, system: &System) -> Result<Config> {
        let (source, path) = (&system.source, &self.path);
        let invalid = |reason: String| Error::invalid(path, reason);
        if let Some(command) = self.fallback_command(source) {
            let command = command.iter().map(quote).join(" ");
            return Err(invalid(format!(
                "missing while the instance's storage is not mounted; check what `{command}` prints"
            )));
        }
        let max_mib = if incus::is_yaml(path, b"") { incus::MAX_YAML_MIB } else { MAX_CONFIG_MIB };
        let bytes = read_up_to(max_mib, self.file_source(source), path).at(path)?;
        if incus::is_yaml(path, &bytes) {
            let manager = self.instance.as_ref().map(|folder| folder.manager);
            let manager = manager.unwrap_or_else(|| Manager::detect(system, path));
            let instance = incus::parse(&bytes, manager, source).map_err(invalid)?;
            return Ok(Config::from_instance(path, instance, source));
        }
        if let Some(id) = proxmox::generated_id(source, path, &bytes) {
            return Err(invalid(proxmox::generated_file_message(source, id)));
        }
        let config = Config::new(path, bytes, source);
        let is_setting = |key: &str| key.starts_with("lxc.") || config.dialect == Dialect::Proxmox;
        if !config.entries.iter().any(|entry| is_setting(&entry.line.key)) {
            let reason = "not an LXC or Proxmox container's configuration, nor one of Incus or LXD";
            return Err(Error::invalid(path, reason));
        }
        Ok(config)
    }

    /// Replaces the file that `config` was read from with `edited`, and returns the backup's path.
    /// If the process dies at any point, the file has either all of the old text or all of the new.
    pub fn replace(&self, source: &Source, config: &Config, edited: &[u8]) -> Result<PathBuf> {
        if let Some(node) = proxmox::other_node(source, &self.path) {
            let reason = format!("not written, since node {node} has other majors; run this there");
            return Err(Error::invalid(&self.path, reason));
        }
        let _lock = proxmox_lock(source, config)?;
        let on_disk = real_path(self.file_source(source), &self.path).at(&self.path)?;
        let original = fs::metadata(&on_disk).at(&self.path)?;
        if original.permissions().readonly() {
            let reason = "read-only, as files in /etc/pve are while the cluster has no quorum";
            return Err(Error::invalid(&self.path, reason));
        }
        let write_error = |error: io::Error| {
            let reason = format!("left as it was, since writing failed: {}", error.kind());
            Error::invalid(&self.path, reason)
        };
        let backup = write_temp_file(&on_disk, &config.bytes, &original).map_err(write_error)?;
        let replacement = write_temp_file(&on_disk, edited, &original).map_err(write_error)?;
        if read(&Source::Live, &on_disk).at(&self.path)? != config.bytes {
            let reason =
                "changed while it was being checked, so nothing was written; run this again";
            return Err(Error::invalid(&self.path, reason));
        }
        let backup_path = backup_path(&on_disk);
        backup.persist(&backup_path).map_err(|failed| write_error(failed.error))?;
        replacement.persist(&on_disk).map_err(|failed| write_error(failed.error))?;
        Ok(backup_path)
    }
}

/// Writes a temporary file beside `path`, with the owner and mode of `original`. Neither Proxmox
/// nor LXC mistakes its name for a configuration.
fn write_temp_file(path: &Path, bytes: &[u8], original: &Metadata) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix_in(".stackcheck-", paths::parent(path))?;
    // /etc/pve rejects both calls, and sets the right owner and mode on every file itself.
    let _ = fchown(file.as_file(), Some(original.uid()), Some(original.gid()));
    let _ = file.as_file().set_permissions(original.permissions());
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn backup_path(original: &Path) -> PathBuf {
    let name = paths::file_name(original);
    let mut names = (1..).map(|number| original.with_file_name(format!("{name}.bak-{number}")));
    names.find(|path| path.symlink_metadata().is_err()).expect("the numbers do not run out")
}

/// Returns the path on the local disk, with symlinks resolved and any `--root` folder prepended.
fn real_path(source: &Source, path: &Path) -> io::Result<PathBuf> {
    let resolved = source.canonicalize(path)?;
    Ok(if let Source::Folder(root) = source { paths::under(root, &resolved) } else { resolved })
}

/// Takes the lock that Proxmox holds while it changes a container.
fn proxmox_lock(source: &Source, config: &Config) -> Result<Option<File>> {
    let id = config.proxmox_id().filter(|_| config.path.starts_with("/etc/pve"));
    let Some((id, folder)) = id.zip(real_path(source, Path::new("/run/lock/lxc")).ok()) else {
        return Ok(None);
    };
    let path = folder.join(format!("pve-config-{id}.lock"));
    let mut options = File::options();
    let file =
        options.append(true).create(true).custom_flags(libc::O_NOFOLLOW).open(&path).at(&path)?;
    let busy = |_| Error::invalid(&config.path, "Proxmox is changing this container; try again");
    file.try_lock().map_err(busy)?;
    Ok(Some(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_to_replace_concurrently_changed_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        fs::write(&path, "lxc.uts.name = a\n").unwrap();
        let file = ConfigFile::at(path.clone());
        let config = file.load(&System::from_source(Source::Live)).unwrap();
        fs::write(&path, "lxc.uts.name = theirs\n").unwrap();

        let error = file.replace(&Source::Live, &config, b"lxc.uts.name = ours\n").unwrap_err();
        assert!(error.to_string().contains("changed while"), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), "lxc.uts.name = theirs\n");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
