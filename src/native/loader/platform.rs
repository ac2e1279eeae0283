//! What is compiled into a system's `ld.so`, and what it learns from the processor.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use memchr::memmem;

use crate::native::elf::{Machine, Object};
use crate::source::Source;
use crate::version::Version;

const LOADERS: [(Machine, &str); 3] = [
    (Machine::X86_64, "/lib64/ld-linux-x86-64.so.2"),
    (Machine::AARCH64, "/lib/ld-linux-aarch64.so.1"),
    (Machine::PPC64, "/lib64/ld64.so.2"),
];

/// The x86-64 levels, each with the flags in `/proc/cpuinfo` that it adds to the one before.
const LEVELS: [(&str, &[&str]); 3] = [
    ("x86-64-v2", &["cx16", "lahf_lm", "popcnt", "sse4_1", "sse4_2", "ssse3"]),
    ("x86-64-v3", &["avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"]),
    ("x86-64-v4", &["avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"]),
];

const FIRST_WITH_HWCAPS: Version = Version::new(2, 33);
const FIRST_WITHOUT_LEGACY_SUBFOLDERS: Version = Version::new(2, 37);

/// What decides a loader's search, apart from the program and its variables.
#[derive(Debug, Clone)]
pub struct Platform {
    pub machine: Machine,
    /// The path of `ld.so`.
    pub loader: PathBuf,
    pub glibc: Option<Version>,
    pub default_folders: Vec<PathBuf>,
    /// The `glibc-hwcaps` levels that the processor has, best first.
    pub levels: Vec<&'static str>,
    /// The value of `$PLATFORM`.
    pub name: &'static str,
    /// What is tried inside each search folder before the folder itself, in order.
    pub subfolders: Vec<PathBuf>,
}

impl Platform {
    pub fn detect(source: &Source, program: Option<&Object>) -> Self {
        let this = Machine::of_this_program();
        let present = LOADERS.iter().filter(|(_, path)| source.exists(path));
        let native = present.map(|(machine, _)| *machine).min_by_key(|machine| *machine != this);
        let machine = program.map(|program| program.machine).or(native).unwrap_or(this);
        let usual =
            LOADERS.iter().find(|(known, _)| *known == machine).map(|(_, path)| path.into());
        let loader: PathBuf =
            program.and_then(|program| program.interpreter.clone()).or(usual).unwrap_or_default();

        let image = source.read(&loader).unwrap_or_default();
        let glibc = release(&image).or_else(|| release_in_file_name(source, &loader));
        let cpu = Processor::read(source, machine);
        let levels = if glibc >= Some(FIRST_WITH_HWCAPS) { cpu.levels.clone() } else { Vec::new() };
        let mut subfolders: Vec<_> =
            levels.iter().map(|level| Path::new("glibc-hwcaps").join(level)).collect();
        if glibc < Some(FIRST_WITHOUT_LEGACY_SUBFOLDERS) {
            subfolders.extend(cpu.legacy_subfolders());
        }
        let default_folders = compiled_in_folders(&image).unwrap_or_else(|| usual_folders(machine));
        Self { machine, loader, glibc, default_folders, levels, name: cpu.platform(), subfolders }
    }

    /// The value of `$LIB`: `lib64`, `lib` or a multiarch folder.
    pub fn lib_token(&self) -> &Path {
        let first = self.default_folders.first().map_or(Path::new("/lib"), PathBuf::as_path);
        first.strip_prefix("/usr").or(first.strip_prefix("/")).unwrap_or(first)
    }
}

/// From the text of `ld.so --version`, which exists since glibc 2.33.
fn release(image: &[u8]) -> Option<Version> {
    const MARK: &[u8] = b"release version ";
    let rest = &image[memmem::find(image, MARK)? + MARK.len()..];
    Version::leading(&String::from_utf8_lossy(&rest[..rest.len().min(16)]))
}

/// Before glibc 2.34 the loader is a link to a file such as `ld-2.28.so`.
fn release_in_file_name(source: &Source, loader: &Path) -> Option<Version> {
    Version::leading(source.canonicalize(loader).ok()?.file_name()?.to_str()?.strip_prefix("ld-")?)
}

/// `ld.so` holds its default folders as one run of strings, each ending in a slash.
fn compiled_in_folders(image: &[u8]) -> Option<Vec<PathBuf>> {
    let is_folder = |text: &[u8]| {
        text.starts_with(b"/") && text.ends_with(b"/") && memmem::find(text, b"/lib").is_some()
    };
    let strings = image.split(|&byte| byte == 0).chunk_by(|text| is_folder(text));
    let runs = strings.into_iter().filter(|(folders, _)| *folders).map(|(_, run)| {
        run.flat_map(str::from_utf8).map(|text| text.trim_end_matches('/').into()).collect_vec()
    });
    runs.max_by_key(Vec::len)
}

fn usual_folders(machine: Machine) -> Vec<PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", machine.name());
    let names = [multiarch.as_str(), "lib64", "lib"];
    names
        .iter()
        .flat_map(|name| [format!("/{name}").into(), format!("/usr/{name}").into()])
        .collect()
}

struct Processor {
    machine: Machine,
    intel: bool,
    levels: Vec<&'static str>,
}

impl Processor {
    fn read(source: &Source, machine: Machine) -> Self {
        // The first processor's record is enough, and the whole file is slow on a large server.
        let info = source.open(Path::new("/proc/cpuinfo")).and_then(|file| file.prefix(4096));
        let info = String::from_utf8_lossy(&info.unwrap_or_default()).into_owned();
        let words: HashSet<_> = info.split_whitespace().collect();
        let reached =
            LEVELS.iter().take_while(|(_, flags)| flags.iter().all(|f| words.contains(f)));
        let mut levels = reached.map(|(level, _)| *level).collect_vec();
        levels.reverse();
        Self { machine, intel: words.contains("GenuineIntel"), levels }
    }

    /// glibc gives its own platform and capability names to Intel processors only.
    fn is_intel_with(&self, level: &str) -> bool {
        self.intel && self.levels.contains(&level)
    }

    fn platform(&self) -> &'static str {
        if self.is_intel_with("x86-64-v3") { "haswell" } else { self.machine.name() }
    }

    /// Every selection of these names, in the order in which glibc counts them down.
    fn legacy_subfolders(&self) -> Vec<PathBuf> {
        let mut names = vec!["tls", self.platform()];
        names.extend(self.is_intel_with("x86-64-v4").then_some("avx512_1"));
        names.extend((self.machine == Machine::X86_64).then_some("x86_64"));
        let selection = |mask: usize| {
            let chosen = |(index, _): &(usize, _)| mask >> (names.len() - 1 - index) & 1 == 1;
            names.iter().enumerate().filter(chosen).map(|(_, name)| name).collect::<PathBuf>()
        };
        (1..1 << names.len()).rev().map(selection).unique().collect()
    }
}
