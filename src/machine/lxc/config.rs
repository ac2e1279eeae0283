//! Loads a container's configuration and follows its `lxc.include` lines.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use itertools::iproduct;

use super::entry::{ConfigEntry, YamlOrigin, active_entries};
use super::hooks::UnknownHook;
use super::incus::{Instance, Manager};
use super::rules::DeviceRule;
use super::syntax::{self, Dialect, ParsedLine};
use super::text::read;
use crate::machine::host::CgroupVersion;
use crate::source::{FileKind, Source, paths};

/// The folder of the configuration files that ship with LXC.
const STOCK_FOLDER: &str = "/usr/share/lxc/config";

/// These limits are above any real configuration, and stop a file that includes itself.
const MAX_INCLUDES: usize = 256;
const MAX_ENTRIES: usize = 50_000;

#[derive(Debug, Default)]
pub struct Config {
    pub path: PathBuf,
    pub dialect: Dialect,
    /// The instance, if Incus or LXD manages the container.
    pub instance: Option<Instance>,
    /// The text that may be edited: the whole file, or an instance's `raw.lxc`.
    pub bytes: Vec<u8>,
    pub entries: Vec<ConfigEntry>,
    /// Each `lxc.include` that could not be followed, with the reason.
    pub broken_includes: Vec<(ConfigEntry, String)>,
    /// Whether LXC's stock files were missing, so that their usual rules were assumed.
    pub assumes_stock_rules: bool,
    /// The majors that the mounted character devices have on the host.
    pub mounted_majors: BTreeSet<u32>,
    /// The paths in allow rules at which the host is known to have no device.
    pub(super) paths_without_device: BTreeSet<String>,
    pub unknown_hooks: Vec<UnknownHook>,
    /// Whether the host is known to lack the program that NVIDIA's hook runs.
    pub lacks_container_cli: bool,
    includes_followed: usize,
}

impl Config {
    /// Parses a configuration file. Includes and devices are looked up in `source`, the host.
    pub fn new(path: &Path, bytes: Vec<u8>, source: &Source) -> Self {
        let dialect = Dialect::detect(path, &bytes);
        let lines = syntax::parse(&bytes, dialect);
        let mut config = Self::empty(path, dialect, bytes, source);
        // Proxmox writes its includes first, then its own keys, then the raw `lxc.*` lines.
        let is_raw = |line: &ParsedLine| line.key.starts_with("lxc.");
        let (raw_lines, other_lines): (Vec<_>, _) = lines.iter().cloned().partition(is_raw);
        if dialect == Dialect::Proxmox {
            config.extend(path, None, proxmox_includes(&lines, source), source);
        }
        config.extend(path, None, other_lines.into_iter().chain(raw_lines), source);
        config.with_host_facts(source)
    }

    pub fn from_instance(path: &Path, instance: Instance, source: &Source) -> Self {
        let raw = instance.setting("raw.lxc");
        let bytes = raw.map(|raw| raw.value.clone().into_bytes()).unwrap_or_default();
        let lines = syntax::parse(&bytes, Dialect::Plain);
        let mut config = Self::empty(path, Dialect::Plain, bytes, source);
        let common = format!("{STOCK_FOLDER}/common.conf.d/");
        if instance.manager == Manager::LxdSnap {
            config.lacks_container_cli = false;
        } else if source.is_dir(&common) {
            config.extend(path, None, [ParsedLine::implied("lxc.include", &common)], source);
        }
        config.entries.extend(instance.entries(path));
        let origin = raw.map(|raw| YamlOrigin { text: "raw.lxc".into(), line: raw.line });
        config.extend(path, origin, lines, source);
        config.instance = Some(instance);
        config.with_host_facts(source)
    }

    fn empty(path: &Path, dialect: Dialect, bytes: Vec<u8>, source: &Source) -> Self {
        let lacks_container_cli = lacks_program(source, "nvidia-container-cli");
        Self { path: path.to_owned(), dialect, bytes, lacks_container_cli, ..Self::default() }
    }

    /// Looks up the nodes and hook scripts that the entries name on the host.
    fn with_host_facts(mut self, source: &Source) -> Self {
        self.mounted_majors =
            self.mounts().iter().flat_map(|mount| majors_at(source, &mount.source)).collect();
        self.paths_without_device = paths_without_device(&self.entries, source);
        self.unknown_hooks = UnknownHook::all(&self.entries, source);
        self
    }

    fn extend(
        &mut self,
        file: &Path,
        origin: Option<YamlOrigin>,
        lines: impl IntoIterator<Item = ParsedLine>,
        source: &Source,
    ) {
        let file = Rc::from(file);
        for line in lines {
            let entry = ConfigEntry { file: Rc::clone(&file), line, yaml_origin: origin.clone() };
            self.entries.push(entry.clone());
            if entry.line.key == "lxc.include"
                && !entry.line.value.is_empty()
                && let Err(reason) = self.include(entry.line.value.as_ref(), source)
            {
                self.broken_includes.push((entry, reason));
            }
        }
    }

    fn include(&mut self, path: &Path, source: &Source) -> Result<(), String> {
        self.includes_followed += 1;
        if self.includes_followed > MAX_INCLUDES || self.entries.len() > MAX_ENTRIES {
            let limits = format!("{MAX_INCLUDES} includes or {MAX_ENTRIES} entries");
            return Err(format!("more than {limits}: probably a loop"));
        }
        if path.starts_with(STOCK_FOLDER) && !source.is_dir(STOCK_FOLDER) {
            self.assumes_stock_rules = true;
            self.extend(path, None, stock_rules(path, self.dialect), source);
        } else if let Ok(entries) = source.read_dir(path) {
            let files = entries.iter().map(|entry| path.join(&entry.name));
            for file in files.filter(|file| file.extension() == Some("conf".as_ref())) {
                self.include(&file, source)?;
            }
        } else if path.as_os_str().as_encoded_bytes().ends_with(b"/") && is_absent(source, path) {
            // LXC skips a missing folder, and its stock userns.conf includes such a folder.
        } else {
            let bytes = read(source, path).map_err(|error| error.to_string())?;
            self.extend(path, None, syntax::parse(&bytes, Dialect::Plain), source);
        }
        Ok(())
    }

    /// Returns the entries with this key, except those that a later empty value clears.
    pub fn active_entries<'a>(&'a self, key: &str) -> Vec<&'a ConfigEntry> {
        active_entries(&self.entries, key)
    }

    pub fn is_unprivileged(&self) -> bool {
        match &self.instance {
            Some(instance) => !instance.is_enabled("security.privileged"),
            None => self.entries.iter().any(|entry| makes_unprivileged(&entry.line)),
        }
    }

    /// Returns the name of the container manager, such as `Proxmox` or `Incus`.
    pub fn manager(&self) -> &'static str {
        self.instance.as_ref().map_or(self.dialect.name(), |instance| instance.manager.name())
    }

    /// Returns the number of the first line in a snapshot section that mentions a GPU node. Lines
    /// that are appended with `>>` end up in such a section.
    pub fn gpu_line_in_snapshot(&self) -> Option<usize> {
        let active_count = syntax::active_lines(&self.bytes, self.dialect).count();
        let mut lines = (1..).zip(syntax::split(&self.bytes)).skip(active_count);
        Some(lines.find(|(_, line)| memchr::memmem::find(line, b"/dev/nvidia").is_some())?.0)
    }

    pub fn proxmox_id(&self) -> Option<u32> {
        let id = paths::file_name(&self.path).strip_suffix(".conf")?.parse().ok();
        id.filter(|_| self.dialect == Dialect::Proxmox)
    }

    /// Returns whether `entry` is a line of the main file, which is the only file that is edited.
    pub fn is_in_main_file(&self, entry: &ConfigEntry) -> bool {
        *entry.file == *self.path && entry.line.number > 0
    }
}

fn makes_unprivileged(line: &ParsedLine) -> bool {
    (line.key == "unprivileged" && syntax::is_true(&line.value))
        || (line.key == "lxc.idmap" && !line.value.is_empty())
}

fn proxmox_includes(lines: &[ParsedLine], source: &Source) -> Vec<ParsedLine> {
    let ostype = lines.iter().find(|line| line.key == "ostype").map_or("", |line| &line.value);
    let userns = lines.iter().any(makes_unprivileged).then_some("userns.conf");
    let include = |name| {
        let specific = format!("{STOCK_FOLDER}/{ostype}.{name}");
        let generic = format!("{STOCK_FOLDER}/{name}");
        let path = if source.is_file(&specific) { specific } else { generic };
        ParsedLine::implied("lxc.include", &path)
    };
    ["common.conf"].into_iter().chain(userns).map(include).collect()
}

/// Returns the rules in a stock LXC file that affect a GPU, so that a copy of a configuration can
/// be checked on a machine without LXC.
fn stock_rules(path: &Path, dialect: Dialect) -> Vec<ParsedLine> {
    let name = paths::file_name(path);
    let rules: &[_] = match dialect {
        _ if name.ends_with("common.conf") => &[("deny", "a"), ("allow", "c *:* m")],
        _ if !name.ends_with("userns.conf") => &[],
        Dialect::Plain => &[("deny", ""), ("allow", "")],
        Dialect::Proxmox => &[("deny", ""), ("allow", ""), ("allow", "a")],
    };
    let prefixes = [CgroupVersion::V1, CgroupVersion::V2].map(CgroupVersion::lxc_prefix);
    iproduct!(prefixes, rules)
        .map(|(prefix, (verb, value))| ParsedLine::implied(&format!("{prefix}.{verb}"), value))
        .collect()
}

pub(super) fn is_absent(source: &Source, path: &Path) -> bool {
    source.metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

fn paths_without_device(entries: &[ConfigEntry], source: &Source) -> BTreeSet<String> {
    let has_dev = !source.children("/dev").is_empty();
    let rules = entries.iter().filter(|it| has_dev && it.line.key.ends_with(".devices.allow"));
    let paths = rules.filter_map(|entry| Some(DeviceRule::parse_path_rule(&entry.line.value)?.0));
    let is_no_device = |path: &&str| is_absent(source, path.as_ref()) || source.is_dir(path);
    paths.filter(is_no_device).map(String::from).collect()
}

fn majors_at(source: &Source, path: &str) -> Vec<u32> {
    let paths = source.children(path).into_iter().chain([path.into()]);
    let nodes = paths.flat_map(|path| source.metadata(&path));
    nodes.filter(|node| node.kind == FileKind::CharacterDevice).map(|node| node.device.0).collect()
}

/// Returns whether the host is known to lack a program. This is unknown for a root folder that has
/// only `/proc` and `/sys`.
fn lacks_program(source: &Source, name: &str) -> bool {
    let folders = ["/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin", "/bin", "/sbin"];
    source.exists("/usr/bin/env") && !folders.iter().any(|it| source.exists(format!("{it}/{name}")))
}
