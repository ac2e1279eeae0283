//! A configuration with its includes followed.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::entry::{Entry, Part, in_force};
use super::hooks::UnknownHook;
use super::incus::{Instance, Manager};
use super::rules::Rule;
use super::syntax::{self, Dialect, Line};
use super::text::read;
use crate::machine::host::Cgroups;
use crate::source::{Kind, Source, paths};

const STOCK_FOLDER: &str = "/usr/share/lxc/config";

/// Enough for any real configuration, and an end to one that includes itself.
const INCLUDE_LIMIT: usize = 256;
const ENTRY_LIMIT: usize = 50_000;

#[derive(Debug)]
pub struct Config {
    pub path: PathBuf,
    pub dialect: Dialect,
    /// For Incus and LXD.
    pub instance: Option<Instance>,
    /// The lines that may be edited: the file, or an instance's `raw.lxc`.
    pub bytes: Vec<u8>,
    pub entries: Vec<Entry>,
    /// Each `lxc.include` that could not be followed, with the reason.
    pub broken_includes: Vec<(Entry, String)>,
    /// Whether LXC's own files were absent, and their usual rules taken for granted.
    pub assumes_stock_rules: bool,
    /// The majors of the character devices that its mounts lead to on the host.
    pub mounted_majors: BTreeSet<u32>,
    /// The paths in its rules at which the host is known to have no device.
    pub(super) paths_without_device: BTreeSet<String>,
    pub unknown_hooks: Vec<UnknownHook>,
    /// Whether the host is known to lack the program that NVIDIA's hook runs.
    pub lacks_container_cli: bool,
    includes_followed: usize,
}

impl Config {
    /// `source` is the host, where includes and devices are looked up.
    pub fn new(path: &Path, bytes: Vec<u8>, source: &Source) -> Self {
        let dialect = Dialect::of(path, &bytes);
        let lines = syntax::parse(&bytes, dialect);
        let mut config = Self::empty(path, dialect, bytes, source);
        // Proxmox puts its includes first, then its own keys, then the raw lines.
        let (raw, own): (Vec<_>, _) =
            lines.iter().cloned().partition(|it| it.key.starts_with("lxc."));
        if dialect == Dialect::Proxmox {
            config.extend(path, None, proxmox_includes(&lines, source), source);
        }
        config.extend(path, None, own.into_iter().chain(raw), source);
        config.looked_up(source)
    }

    pub fn of_instance(path: &Path, instance: Instance, source: &Source) -> Self {
        let raw = instance.setting("raw.lxc");
        let bytes = raw.map(|it| it.value.clone().into_bytes()).unwrap_or_default();
        let lines = syntax::parse(&bytes, Dialect::Plain);
        let mut config = Self::empty(path, Dialect::Plain, bytes, source);
        let shared = format!("{STOCK_FOLDER}/common.conf.d/");
        if instance.manager == Manager::LxdSnap {
            config.lacks_container_cli = false;
        } else if source.is_dir(&shared) {
            config.extend(path, None, [Line::implied("lxc.include", &shared)], source);
        }
        config.entries.extend(instance.entries(path));
        let part = raw.map(|it| Part { text: "raw.lxc".into(), line: it.line });
        config.extend(path, part, lines, source);
        config.instance = Some(instance);
        config.looked_up(source)
    }

    fn empty(path: &Path, dialect: Dialect, bytes: Vec<u8>, source: &Source) -> Self {
        Self {
            path: path.to_owned(),
            dialect,
            instance: None,
            bytes,
            entries: Vec::new(),
            broken_includes: Vec::new(),
            assumes_stock_rules: false,
            mounted_majors: BTreeSet::new(),
            paths_without_device: BTreeSet::new(),
            unknown_hooks: Vec::new(),
            lacks_container_cli: lacks_program(source, "nvidia-container-cli"),
            includes_followed: 0,
        }
    }

    /// Adds what the host holds at the paths that the entries name.
    fn looked_up(mut self, source: &Source) -> Self {
        self.mounted_majors =
            self.mounts().iter().flat_map(|it| majors_at(source, &it.source)).collect();
        self.paths_without_device = paths_without_device(&self.entries, source);
        self.unknown_hooks = UnknownHook::all(&self.entries, source);
        self
    }

    fn extend(
        &mut self,
        file: &Path,
        part: Option<Part>,
        lines: impl IntoIterator<Item = Line>,
        source: &Source,
    ) {
        let file = Rc::from(file);
        for line in lines {
            let entry = Entry { file: Rc::clone(&file), line, part: part.clone() };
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
        if self.includes_followed > INCLUDE_LIMIT || self.entries.len() > ENTRY_LIMIT {
            return Err(format!(
                "past {INCLUDE_LIMIT} includes or {ENTRY_LIMIT} entries: probably a loop"
            ));
        }
        if path.starts_with(STOCK_FOLDER) && !source.is_dir(STOCK_FOLDER) {
            self.assumes_stock_rules = true;
            self.extend(path, None, stock_rules(path, self.dialect), source);
        } else if let Ok(found) = source.read_dir(path) {
            let files = found.iter().map(|entry| path.join(&entry.name));
            for file in files.filter(|file| file.extension().is_some_and(|it| it == "conf")) {
                self.include(&file, source)?;
            }
        } else if path.as_os_str().as_encoded_bytes().ends_with(b"/") && is_absent(source, path) {
            // LXC passes over a missing folder, and its own userns.conf includes one.
        } else {
            let bytes = read(source, path).map_err(|error| error.to_string())?;
            self.extend(path, None, syntax::parse(&bytes, Dialect::Plain), source);
        }
        Ok(())
    }

    /// The entries with this key, less those that a later empty value clears.
    pub fn values<'a>(&'a self, key: &str) -> Vec<&'a Entry> {
        in_force(&self.entries, key)
    }

    pub fn is_unprivileged(&self) -> bool {
        match &self.instance {
            Some(instance) => !instance.is_on("security.privileged"),
            None => self.entries.iter().any(|entry| makes_unprivileged(&entry.line)),
        }
    }

    /// Such as `Proxmox` or `Incus`.
    pub fn manager(&self) -> &'static str {
        self.instance.as_ref().map_or(self.dialect.name(), |instance| instance.manager.name())
    }

    /// The first mention of a GPU in a snapshot's section, where lines added with `>>` end up.
    pub fn gpu_line_in_snapshot(&self) -> Option<usize> {
        let live = syntax::live(&self.bytes, self.dialect).count();
        let mut lines = (1..).zip(syntax::split(&self.bytes)).skip(live);
        Some(lines.find(|(_, line)| memchr::memmem::find(line, b"/dev/nvidia").is_some())?.0)
    }

    pub fn proxmox_id(&self) -> Option<u32> {
        let id = paths::file_name(&self.path).strip_suffix(".conf")?.parse().ok();
        id.filter(|_| self.dialect == Dialect::Proxmox)
    }

    /// Whether the entry is a line of this file, which may be edited, and not of an included one.
    pub fn owns(&self, entry: &Entry) -> bool {
        *entry.file == *self.path && entry.line.number > 0
    }
}

fn makes_unprivileged(line: &Line) -> bool {
    let is_true = ["1", "on", "yes", "true"].contains(&line.value.to_lowercase().as_str());
    (line.key == "unprivileged" && is_true) || (line.key == "lxc.idmap" && !line.value.is_empty())
}

fn proxmox_includes(lines: &[Line], source: &Source) -> Vec<Line> {
    let ostype = lines.iter().find(|line| line.key == "ostype").map_or("", |line| &line.value);
    let userns = lines.iter().any(makes_unprivileged).then_some("userns.conf");
    let include = |name| {
        let special = format!("{STOCK_FOLDER}/{ostype}.{name}");
        let value =
            if source.is_file(&special) { special } else { format!("{STOCK_FOLDER}/{name}") };
        Line::implied("lxc.include", &value)
    };
    ["common.conf"].into_iter().chain(userns).map(include).collect()
}

/// What LXC's own files come to for a GPU, so that a copy of a configuration can be checked.
fn stock_rules(path: &Path, dialect: Dialect) -> Vec<Line> {
    let name = paths::file_name(path);
    let rules: &[_] = match dialect {
        _ if name.ends_with("common.conf") => &[("deny", "a"), ("allow", "c *:* m")],
        _ if !name.ends_with("userns.conf") => &[],
        Dialect::Plain => &[("deny", ""), ("allow", "")],
        Dialect::Proxmox => &[("deny", ""), ("allow", ""), ("allow", "a")],
    };
    let for_version = |version: Cgroups| {
        rules.iter().map(move |(verb, value)| {
            Line::implied(&format!("{}.{verb}", version.lxc_prefix()), value)
        })
    };
    [Cgroups::V1, Cgroups::V2].into_iter().flat_map(for_version).collect()
}

fn is_absent(source: &Source, path: &Path) -> bool {
    source.metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

fn paths_without_device(entries: &[Entry], source: &Source) -> BTreeSet<String> {
    let sees_nodes = !source.children("/dev").is_empty();
    let rules = entries.iter().filter(|it| sees_nodes && it.line.key.ends_with(".devices.allow"));
    let paths = rules.filter_map(|entry| Some(Rule::by_path(&entry.line.value)?.0));
    let is_no_device = |path: &&str| is_absent(source, path.as_ref()) || source.is_dir(path);
    paths.filter(is_no_device).map(String::from).collect()
}

fn majors_at(source: &Source, path: &str) -> Vec<u32> {
    let paths = source.children(path).into_iter().chain([path.into()]);
    let nodes = paths.flat_map(|path| source.metadata(&path));
    nodes.filter(|node| node.kind == Kind::CharacterDevice).map(|node| node.device.0).collect()
}

/// A root folder that holds only `/proc` and `/sys` does not tell.
fn lacks_program(source: &Source, name: &str) -> bool {
    let folders = ["/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin", "/bin", "/sbin"];
    source.exists("/usr/bin/env") && !folders.iter().any(|it| source.exists(format!("{it}/{name}")))
}
