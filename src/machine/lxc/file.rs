//! Finding a configuration on disk, and replacing it safely.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tempfile::NamedTempFile;

use super::config::Config;
use super::incus::{self, Home, Manager};
use super::proxmox;
use super::syntax::Dialect;
use super::text::{read, read_up_to};
use crate::error::{AtPath, Error, Result};
use crate::source::{Source, System, paths};
use crate::text::{list, quote};

const PLAIN_FOLDER: &str = "/var/lib/lxc";

#[derive(Debug)]
pub struct ConfigFile {
    /// As the host knows it.
    pub path: PathBuf,
    /// Whether it is a copy on this machine, outside the folder given with `--root`.
    is_outside: bool,
    /// For a file that was found as an instance's `backup.yaml`.
    home: Option<Home>,
}

/// A host's containers.
#[derive(Debug)]
pub struct Listing {
    pub files: Vec<ConfigFile>,
    /// Why others could not be listed.
    pub failures: Vec<Error>,
}

impl ConfigFile {
    /// `name` is a path, a Proxmox id or the name of a container.
    pub fn find(system: &System, name: &Path) -> Result<Self> {
        let by_id = proxmox::config_path(name);
        let by_name = Path::new(PLAIN_FOLDER).join(name).join("config");
        let is_bare = !name.to_string_lossy().contains('/');
        let containers = [&by_id, &by_name].into_iter().filter(|_| is_bare).cloned();
        let candidates = containers.chain([system.locate(name)]).collect_vec();
        let mut homes = if is_bare { incus::named(system, name) } else { Vec::new() };
        let found = candidates.iter().find(|path| system.source.exists(path));
        // A container goes before a file of the same name in the current folder.
        if let Some(path) = found.filter(|it| homes.is_empty() || [&by_id, &by_name].contains(it)) {
            return Ok(Self::at(path.clone()));
        }
        if homes.len() > 1 {
            let paths = homes.iter().map(|it| paths::text(&it.backup_file(&system.source)));
            return Err(Error::invalid(name, format!("name one of {}", list(paths))));
        }
        if let Some(home) = homes.pop() {
            return Ok(Self::of_instance(&system.source, home));
        }
        let is_denied = |path: &&PathBuf| {
            system
                .source
                .metadata(path)
                .is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied)
        };
        if let Some(path) = candidates.iter().find(is_denied) {
            return Err(Error::invalid(path, "permission denied; run this as root"));
        }
        if is_bare && !name.exists() {
            let home =
                name.to_str().and_then(|id| proxmox::home_of(&system.source, id.parse().ok()?));
            if let Some(node) = home.and_then(|home| proxmox::other_node(&system.source, &home)) {
                return Err(Error::invalid(name, format!("it is on node {node}; check it there")));
            }
            let tried = format!("{}, {}, Incus and LXD", by_id.display(), by_name.display());
            return Err(Error::invalid(name, format!("no such file or container; tried {tried}")));
        }
        // A copy may lie beside a root folder, but this machine's own containers are not that host's.
        let homes = ["/etc/pve", PLAIN_FOLDER, "/var/lib/incus", "/var/lib/lxd", "/var/snap/lxd"];
        let is_a_container = homes.iter().any(|home| name.starts_with(home));
        Ok(Self { is_outside: !is_a_container, ..Self::at(name.to_owned()) })
    }

    pub fn all(system: &System) -> Result<Listing> {
        let source = &system.source;
        let mut found = source.glob(proxmox::FOLDER, "[1-9]*.conf");
        found.retain(|path| {
            path.file_stem().is_some_and(|id| id.to_string_lossy().parse::<u32>().is_ok())
        });
        let plain = source.glob(PLAIN_FOLDER, "*/config").into_iter();
        let generated_for = |path: &Path| {
            proxmox::generated_for(source, path, &read(source, path).unwrap_or_default())
        };
        // While /etc/pve cannot be read, a generated file is the only sign of a container that
        // goes unchecked, and loading it says so.
        let sees_proxmox = source.is_dir(proxmox::FOLDER);
        found.extend(plain.filter(|path| !sees_proxmox || generated_for(path).is_none()));
        let (homes, failures): (Vec<_>, _) = incus::all(system).into_iter().partition_result();
        let instances = homes.into_iter().map(|home| Self::of_instance(source, home));
        let files = found.into_iter().map(Self::at).chain(instances).collect_vec();
        if files.is_empty() {
            return Err(Error::usage(format!(
                "no container can be read in {} or {PLAIN_FOLDER}, nor one of Incus or LXD; run \
                 this as root on the host, or name a configuration file",
                proxmox::FOLDER
            )));
        }
        Ok(Listing { files, failures })
    }

    fn at(path: PathBuf) -> Self {
        Self { path, is_outside: false, home: None }
    }

    fn of_instance(source: &Source, home: Home) -> Self {
        Self { path: home.backup_file(source), is_outside: false, home: Some(home) }
    }

    fn place<'a>(&self, source: &'a Source) -> &'a Source {
        if self.is_outside { &Source::Live } else { source }
    }

    /// For an instance whose `backup.yaml` is out of sight, the command that prints its settings.
    /// With ZFS, LVM or Ceph, an instance's storage is mounted only while it runs.
    pub fn command_instead(&self, source: &Source) -> Option<Vec<String>> {
        let is_absent =
            source.metadata(&self.path).is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        self.home.as_ref().filter(|_| is_absent).map(Home::show)
    }

    pub fn load(&self, system: &System) -> Result<Config> {
        let (source, path) = (&system.source, &self.path);
        if let Some(show) = self.command_instead(source) {
            let show = show.iter().map(quote).join(" ");
            let reason =
                format!("absent while its storage is not mounted; check what `{show}` prints");
            return Err(Error::invalid(path, reason));
        }
        let bytes = match incus::is_yaml(path, b"") {
            true => read_up_to(incus::MEBIBYTES, self.place(source), path),
            false => read(self.place(source), path),
        };
        let bytes = bytes.at(path)?;
        if incus::is_yaml(path, &bytes) {
            let manager =
                self.home.as_ref().map_or_else(|| Manager::of(system, path), |it| it.manager);
            let instance =
                incus::parse(&bytes, manager, source).map_err(|why| Error::invalid(path, why))?;
            return Ok(Config::of_instance(path, instance, source));
        }
        if let Some(id) = proxmox::generated_for(source, &self.path, &bytes) {
            return Err(Error::invalid(&self.path, proxmox::instead_of_generated(source, id)));
        }
        let config = Config::new(&self.path, bytes, source);
        let is_setting = |key: &str| key.starts_with("lxc.") || config.dialect == Dialect::Proxmox;
        if !config.entries.iter().any(|entry| is_setting(&entry.line.key)) {
            return Err(Error::invalid(
                &self.path,
                "not an LXC or Proxmox container's configuration, nor one of Incus or LXD",
            ));
        }
        Ok(config)
    }

    /// Puts `edited` in place of what `config` was read from, and gives the path of the backup.
    /// Whenever the process dies, the file is whole: either the old one or the new.
    pub fn replace(&self, source: &Source, config: &Config, edited: &[u8]) -> Result<PathBuf> {
        if let Some(node) = proxmox::other_node(source, &self.path) {
            let reason = format!("not written, since node {node} has other majors; run this there");
            return Err(Error::invalid(&self.path, reason));
        }
        let _lock = proxmox_lock(source, config)?;
        let on_disk = on_disk(self.place(source), &self.path).at(&self.path)?;
        let original = fs::metadata(&on_disk).at(&self.path)?;
        if original.permissions().readonly() {
            let reason = "read-only, as files in /etc/pve are while the cluster has no quorum";
            return Err(Error::invalid(&self.path, reason));
        }
        let stage =
            |bytes| stage(&on_disk, bytes, &original).map_err(|error| self.not_written(&error));
        let (backup, replacement) = (stage(&config.bytes)?, stage(edited)?);
        if read(&Source::Live, &on_disk).at(&self.path)? != config.bytes {
            let reason =
                "changed while it was being checked, so nothing was written; run this again";
            return Err(Error::invalid(&self.path, reason));
        }
        let backup_path = backup_path(&on_disk);
        backup.persist(&backup_path).map_err(|failed| self.not_written(&failed.error))?;
        replacement.persist(&on_disk).map_err(|failed| self.not_written(&failed.error))?;
        Ok(backup_path)
    }

    fn not_written(&self, error: &io::Error) -> Error {
        Error::invalid(
            &self.path,
            format!("left as it was, since writing failed: {}", error.kind()),
        )
    }
}

/// A file beside this one, under a name that neither Proxmox nor LXC takes for a configuration.
fn stage(beside: &Path, bytes: &[u8], like: &fs::Metadata) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix_in(".stackcheck-", paths::folder_of(beside))?;
    // /etc/pve refuses both, and gives every file the right owner and mode by itself.
    let _ = fchown(file.as_file(), Some(like.uid()), Some(like.gid()));
    let _ = file.as_file().set_permissions(like.permissions());
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn backup_path(original: &Path) -> PathBuf {
    let name = paths::file_name(original);
    let mut names = (1..).map(|it| original.with_file_name(format!("{name}.bak-{it}")));
    names.find(|path| path.symlink_metadata().is_err()).expect("the numbers do not run out")
}

/// Behind every link, and under `--root`.
fn on_disk(source: &Source, path: &Path) -> io::Result<PathBuf> {
    let resolved = source.canonicalize(path)?;
    Ok(if let Source::Folder(root) = source { paths::under(root, &resolved) } else { resolved })
}

/// The lock that Proxmox holds while it changes a container.
fn proxmox_lock(source: &Source, config: &Config) -> Result<Option<File>> {
    let id = config.proxmox_id().filter(|_| config.path.starts_with("/etc/pve"));
    let Some((id, folder)) = id.zip(on_disk(source, Path::new("/run/lock/lxc")).ok()) else {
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
    fn a_file_that_changed_meanwhile_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        fs::write(&path, "lxc.uts.name = a\n").unwrap();
        let file = ConfigFile::at(path.clone());
        let config = file.load(&System::bare(Source::Live)).unwrap();
        fs::write(&path, "lxc.uts.name = theirs\n").unwrap();

        let error = file.replace(&Source::Live, &config, b"lxc.uts.name = ours\n").unwrap_err();
        assert!(error.to_string().contains("changed while"), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), "lxc.uts.name = theirs\n");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
