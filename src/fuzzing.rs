//! A fuzz target for each of this crate's parsers. cargo-fuzz runs them from `fuzz/`, and a test
//! below runs them on seeded mutations. No parser may panic, hang or allocate without bound.

use std::path::Path;

use crate::cli::policy::Policy;
use crate::explain;
use crate::machine::host::Mounts;
use crate::machine::{lxc, process};
use crate::native::elf::{self, Object, demangle, fatbin, near_miss, sections};
use crate::native::loader::LoaderConfig;
use crate::native::loader::cache::LdCache;
use crate::packaging::summaries::bundle::Bundle;
use crate::packaging::{self, Pins};
use crate::python::import;
use crate::python::inspect::{Inspector, Package, Preview, PythonModule};
use crate::python::native;
use crate::python::requirements::Markers;
use crate::python::torch::index::TorchIndex;
use crate::python::torch::releases::Releases;
use crate::source::remote::{Page, Reference};
use crate::source::{self, Blob, Source, System};

pub type Parser = fn(&[u8]);

pub const TARGETS: &[(&str, Parser)] = &[
    ("elf_tables", elf_tables),
    ("fatbin", fatbin),
    ("loader_cache", loader_cache),
    ("lxc_config", lxc_config),
    ("package_metadata", package_metadata),
    ("python_source", python_source),
    ("symbols", symbols),
    ("pasted_log", pasted_log),
    ("torch_index", torch_index),
    ("image_layer", image_layer),
    ("policy", policy),
    ("wheel", wheel),
    ("pylock", pylock),
    ("exported_cache", exported_cache),
    ("elf_head", elf_head),
    ("wheel_preview", wheel_preview),
    ("index_page", index_page),
    ("proc_files", proc_files),
    ("squashfs", squashfs),
    ("image_archive", image_archive),
    ("image_settings", image_settings),
    ("requirements", requirements),
    ("python_import", python_import),
];

/// Runs the bytes as a script and as every module that it imports.
fn python_import(bytes: &[u8]) {
    struct OneFile<'a>(&'a [u8]);
    impl import::Runtime for OneFile<'_> {
        fn list(&self, _: &Path) -> Option<std::sync::Arc<import::Listing>> {
            let files =
                ["__init__.py", "b.py", "c.so"].map(|it| (it.into(), import::FileKind::File));
            let entries = files.into_iter().chain([("a".into(), import::FileKind::Folder)]);
            Some(import::Listing::from_iter(entries).into())
        }
        fn code(&self, _: &Path) -> Option<import::ModuleCode> {
            import::ModuleCode::parse(self.0).ok()
        }
        fn version(&self, name: &str) -> Option<String> {
            (name == "a").then(|| "1.2".into())
        }
        fn open(&self, _: &import::NativeLoad, _: bool) -> import::LoadResult {
            import::LoadResult::failing_if(true)
        }
    }
    let interpreter = import::Interpreter {
        minor_version: 11,
        import_path: vec!["/site".into()],
        ..<_>::default()
    };
    let _ =
        import::evaluate(&interpreter, &OneFile(bytes), &[import::Entry::Script("/a.py".into())]);
}

fn image_archive(bytes: &[u8]) {
    source::image::from_archive(bytes).into_iter().for_each(read_libraries);
}

fn image_settings(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    source::image::run_exports(&text, &mut [("PATH", "/bin")].into_iter().collect());
    crate::stack::survey::image_command::simulate_script(&text);
    text.lines().for_each(|line| _ = Reference::parse(line));
}

fn requirements(bytes: &[u8]) {
    let (path, text) = (Path::new("/requirements.txt"), String::from_utf8_lossy(bytes));
    let markers = Markers::new("3.11.7".parse().ok(), elf::CpuArch::X86_64);
    let requirements_txt =
        Pins::from_requirements([(path, &*text, &packaging::DependencyType::Main)].into_iter());
    for pins in [requirements_txt, Pins::from_pyproject(path, &text), Pins::from_lock(path, &text)]
    {
        for pin in pins.applicable(&markers).iter() {
            let _ = (pin.allows_pinned_version("a==1"), pin.is_url_or_path());
            let _ = pin.add_extras_to("a==1");
        }
    }
}

fn squashfs(bytes: &[u8]) {
    source::image::from_squashfs(bytes).into_iter().for_each(read_libraries);
}

fn read_libraries(tree: Source) {
    let inspector = Inspector::new(System::from_source(tree));
    let files = native::walk_folder(&inspector, Path::new("/"));
    files.iter().for_each(|file| drop(inspector.read_file(file)));
}

fn proc_files(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes).into_owned();
    process::maps::shared_objects(&text);
    Mounts(text).find_containing("/a".as_ref()).map(|mount| mount.size_kib());
}

fn elf_head(bytes: &[u8]) {
    elf::ElfHead::find(bytes);
}

fn wheel_preview(bytes: &[u8]) {
    Preview::from_archive(std::io::Cursor::new(bytes));
}

fn index_page(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes).into_owned();
    let url = "http://host/simple/a/".parse().expect("it is a URL");
    let _ = packaging::index_page::parse_page(&Page { url, text });
}

fn pylock(bytes: &[u8]) {
    let python = "3.11".parse().expect("it is a version");
    let target = packaging::InstallTarget { python, arch: elf::CpuArch::X86_64, glibc: None };
    if let Ok(lock) = packaging::pylock::Pylock::parse(&String::from_utf8_lossy(bytes)) {
        let _ = lock.select(&target, &packaging::InstallSelection::default(), Path::new("/"));
    }
}

fn exported_cache(bytes: &[u8]) {
    Bundle::parse(bytes).iter().flat_map(Bundle::summaries).for_each(drop);
}

fn elf_tables(bytes: &[u8]) {
    let blob = Blob::from_bytes(bytes);
    let _ = (elf::relocated_symbols(&blob), sections::read(&blob, ".rodata"));
    let _ = fatbin::cuda_major(&blob);
    if let Ok(Object { symbols, .. }) = Object::read(&blob) {
        symbols.imports().for_each(|import| _ = symbols.satisfies(&import));
        symbols.exports(|_| true).iter().for_each(|name| _ = symbols.defines(name));
        symbols.required_versions().for_each(|need| _ = symbols.provides_version(need.name));
    }
}

fn fatbin(bytes: &[u8]) {
    let code = fatbin::read_range(&Blob::from_bytes(bytes), 0..bytes.len() as u64);
    code.iter().flat_map(fatbin::dominant_targets).for_each(|code| _ = String::from(code));
}

fn loader_cache(bytes: &[u8]) {
    LdCache::parse(bytes, &LoaderConfig::detect(&Source::empty(), None))
        .lookup("libc.so.6".as_ref());
}

fn lxc_config(bytes: &[u8]) {
    lxc::Config::new(Path::new("/101.conf"), bytes.to_vec(), &Source::empty()).is_unprivileged();
    if let Ok(instance) = lxc::incus::parse(bytes, lxc::incus::Manager::Lxd, &Source::empty()) {
        lxc::Config::from_instance(Path::new("/backup.yaml"), instance, &Source::empty());
    }
}

fn package_metadata(bytes: &[u8]) {
    let markers = Markers::new("3.11.7".parse().ok(), elf::CpuArch::X86_64);
    let package = Package::parse(Path::new("/site"), bytes, bytes).unwrap_or_default();
    let requirements = package.requires.iter().filter_map(|line| markers.read(line, &[]));
    requirements.for_each(|requirement| _ = requirement.allows(&package.version));
}

fn python_source(bytes: &[u8]) {
    let _ = PythonModule::Source(bytes.to_vec()).torch_build();
}

fn symbols(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = demangle::root_name(bytes);
    if let Some((wanted, found)) = text.split_once('\n') {
        near_miss::closest(wanted, found.lines());
    }
}

fn pasted_log(bytes: &[u8]) {
    explain::query(&String::from_utf8_lossy(bytes), &Releases::default());
}

fn torch_index(bytes: &[u8]) {
    let _ = TorchIndex::parse(bytes.to_vec().into())
        .map(|index| (index.verify(), index.lookup(&["a"].into()).is_ok()));
}

/// Applies the layer on top of itself, so that its whiteouts and links have something to act on.
fn image_layer(bytes: &[u8]) {
    source::image::from_layers(&[bytes, bytes]).into_iter().for_each(read_libraries);
}

fn policy(bytes: &[u8]) {
    let _ = Policy::parse(Path::new("stackcheck.toml"), &String::from_utf8_lossy(bytes));
}

fn wheel(bytes: &[u8]) {
    let _ = source::wheel::unpack(&Blob::from_bytes(bytes), Path::new("a.whl"), |_| true);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a valid input for each target, in the order of [`TARGETS`].
    fn seeds() -> Vec<Vec<u8>> {
        let folder = tempfile::tempdir().unwrap();
        let (source, library) = (folder.path().join("a.c"), folder.path().join("a.so"));
        std::fs::write(&source, "int puts(); int f() { return puts(\"a\"); }").unwrap();
        let mut cc = std::process::Command::new("cc");
        cc.args(["-shared", "-fPIC", "-s", "-Wl,--default-symver,-z,noseparate-code,-z,norelro"]);
        assert!(cc.arg("-o").arg(&library).arg(source).status().unwrap().success());

        let entry = [&[2, 0, 0, 0, 48][..], &[0; 23], &[90], &[0; 19]].concat();
        let fatbin_header = [0x50, 0xED, 0x55, 0xBA, 1, 0, 16, 0, 96, 0, 0, 0, 0, 0, 0, 0];
        let container = [&fatbin_header[..], &entry, &entry].concat();
        let cache = [
            b"glibc-ld.so.cache1.1\x01",
            &[0; 27][..],
            &[3, 3, 0, 0, 72, 0, 0, 0, 72],
            &[0; 15],
            b"libc.so.6\0",
        ];
        let lxc = "arch: amd64\nlxc.include = /a\nlxc.cgroup2.devices.allow: c 195:* rwm\ndev0: /dev/x,mode=0666\n[snap]\n";
        let metadata = "Name: a\nVersion: 1!2.0+x\nRequires-Dist: b[c] (>=1,!=2.*); python_version < '4' or extra=='d'\n\n\"a,b.so\",sha256=x,1\na/__init__.py,,0\n";
        let python = "'''a\\''''\nfrom . import (a,\n b) # c\ntry:\n  import d\nexcept E:\n  raise";
        let log = "\x1b[1m[rank0]: undefined symbol: _ZN3c104cuda29c10_cuda_check_imp\nlementationEiPKcS2_ib\nlibx.so.1: cannot open shared object file cuInit returned 3";
        let library = std::fs::read(library).unwrap();
        vec![
            library.clone(),
            container.repeat(2),
            cache.concat(),
            lxc.into(),
            metadata.into(),
            python.into(),
            "_ZNK2at1A1fESt8optionalIiEPFviE\n_ZN2at1A1fERKSsi\n_ZThn8_N2at1A1fIiEEvT_".into(),
            log.into(),
            include_bytes!("../tests/fixtures/indexes/format-1.0.0.idx").into(),
            layer(),
            "environments = [\"a\"]\n[[waivers]]\ncode = \"abi-mismatch\"\nreason = \"b\"\nexpires = 2030-01-01\n".into(),
            zip_archive(),
            include_bytes!("../tests/fixtures/caches/pylock.toml").into(),
            include_bytes!("../tests/fixtures/caches/format-1.summaries").into(),
            library,
            zip_archive(),
            br#"<a href="../a-1-py3-none-any.whl#sha256=00" data-requires-python="&gt;=3">a</a>"#.into(),
            "7f00-7f01 r-xp 0 08:01 12 /a b/libcuda.so.1 (deleted)\n2 1 0:2 / /a ro - tmpfs shm rw,size=1k\n".into(),
            include_bytes!("../tests/fixtures/images/small.sqsh").into(),
            saved_image(),
            "export A=\"${PATH:-b}:$C\" # d\nif test -z 'e'; then\n  F=g\nfi\nhost:5/a/b:c\n".into(),
            "-r a.txt\nb[c] (>=1) ; os_name == 'posix' \\\n  --hash=sha256:00 # d\ne @ https://f/g.whl\n".into(),
            "import a.b as m, sys, re\nfrom b import *\nclass A(m.B):\n  def f(s, *a, k=1): return [x[1:-1] for x in 'a.b'.split('.') if x]\ntry:\n  sys.path += [f'{A().f()}%s' % 1]\nexcept (E, OSError) as e:\n  raise\nwhile re.match('(a)', __name__): del m.x\n".into(),
        ]
    }

    fn saved_image() -> Vec<u8> {
        let manifest = br#"[{"Config": "config", "RepoTags": ["a:b"], "Layers": ["layer"]}]"#;
        let config = br#"{"os": "linux", "architecture": "amd64", "config": {"User": "1:2"}}"#;
        let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        let files = [("manifest.json", &manifest[..]), ("config", config), ("layer", &layer())];
        for (name, bytes) in files {
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, name, bytes).unwrap();
        }
        archive.into_inner().unwrap()
    }

    fn layer() -> Vec<u8> {
        let mut layer = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        for name in ["a/b.so", "a/.wh..wh..opq", "c/.wh.d"] {
            header.set_size(4);
            layer.append_data(&mut header, name, &b"\x7fELF"[..]).unwrap();
        }
        for (kind, name) in [(tar::EntryType::Symlink, "c/e.so"), (tar::EntryType::Link, "f.so")] {
            header.set_entry_type(kind);
            header.set_size(0);
            layer.append_link(&mut header, name, "a/b.so").unwrap();
        }
        layer.into_inner().unwrap()
    }

    fn zip_archive() -> Vec<u8> {
        let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        zip.start_file("a.data/platlib/a.so", zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut zip, &[7; 200]).unwrap();
        zip.finish().unwrap().into_inner()
    }

    fn mutate(seed: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
        let mut bytes = seed.to_vec();
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..bytes.len());
            let end = (at + random.usize(1..9)).min(bytes.len());
            match random.u8(..8) {
                0 => bytes.truncate(end),
                1 => _ = bytes.splice(at..at, bytes[random.usize(..=at)..at].to_vec()),
                2 | 3 => bytes[at..end].fill([0, 0xff, 0x7f][random.usize(..3)]),
                _ => bytes[at] = random.u8(..),
            }
        }
        bytes
    }

    /// `STACKCHECK_FUZZ_SEEDS` names a folder into which to write the seeds, for cargo-fuzz.
    #[test]
    fn no_parser_panics_on_mutated_input() {
        for ((name, parse), seed) in itertools::zip_eq(TARGETS, seeds()) {
            if let Some(folder) = std::env::var_os("STACKCHECK_FUZZ_SEEDS") {
                std::fs::create_dir_all(Path::new(&folder).join(name)).unwrap();
                std::fs::write(Path::new(&folder).join(name).join("seed"), &seed).unwrap();
            }
            let mut random = fastrand::Rng::with_seed(1);
            for input in std::iter::repeat_with(|| mutate(&seed, &mut random)).take(1500) {
                let survived = std::panic::catch_unwind(|| parse(&input)).is_ok();
                assert!(survived, "{name} panics on b\"{}\"", input.escape_ascii());
            }
        }
    }

    /// Each file in `fuzz/finds/TARGET/` once broke that target.
    #[test]
    fn parses_past_fuzzer_finds_without_panicking() {
        let finds = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/finds");
        for (name, parse) in TARGETS {
            for file in Source::Live.children(finds.join(name)) {
                let input = std::fs::read(&file).unwrap();
                assert!(std::panic::catch_unwind(|| parse(&input)).is_ok(), "{}", file.display());
            }
        }
    }
}
