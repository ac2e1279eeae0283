//! How an image is stored: digests, platforms, compression, squashfs and SIF.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::fixture::{Layout, SITE, command, config, gzip, layer, refusal, root, tar_of};
use crate::support::{Run, Scratch, assert_mentions, has_program, skip};

fn file_of(descriptor: &Value) -> String {
    format!("oci/blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"))
}

fn for_platform(mut descriptor: Value, architecture: &str, variant: Option<&str>) -> Value {
    descriptor["platform"] =
        json!({ "os": "linux", "architecture": architecture, "variant": variant });
    descriptor
}

#[test]
fn a_blob_that_is_not_what_its_digest_says_is_refused() {
    let root = root();
    let (layout, lower) = (Layout(&root), layer(&root, &["opt"]));
    let plain = tar_of([("etc/motd".to_owned(), b"hello".to_vec())]);
    let (settings, layers) = (config("amd64", &[]), [gzip(&lower), plain.clone()]);
    let spoilt = [
        (layout.blob(&plain), vec![0; plain.len()]),
        (layout.blob(settings.to_string()), config("amd64", &["A=1"]).to_string().into()),
        // Only the header's date differs, so gzip's own checksum holds.
        (layout.blob(&layers[0]), [&layers[0][..4], &[1], &layers[0][5..]].concat()),
    ];
    for cache in ["cold", "warm"] {
        for (descriptor, bytes) in &spoilt {
            layout.index([("v1", layout.image(&settings, &layers))]);
            command(&root, "image oci")
                .env("STACKCHECK_CACHE_DIR", root.path("warm"))
                .report()
                .assert_clean();
            root.write(file_of(descriptor), bytes);
            assert_mentions(
                refusal(command(&root, "image oci").env("STACKCHECK_CACHE_DIR", root.path(cache))),
                &["do not have the digest"],
            );
            let _ = fs::remove_dir_all(root.path("cold"));
        }
    }
}

#[test]
fn an_older_archive_is_held_against_its_diff_ids() {
    let root = root();
    let whole = layer(&root, &["opt"]);
    let settings = json!({ "os": "linux", "architecture": "amd64", "rootfs": { "diff_ids": [Layout(&root).blob(&whole)["digest"]] } });
    let manifest = json!([{ "Config": "config.json", "Layers": ["layer.tar"] }]);
    for (bytes, is_whole) in [
        (whole.clone(), true),
        (gzip(&whole), true),
        (whole[..1024].to_vec(), false),
        (gzip(&whole[..1024]), false),
    ] {
        let files = [
            ("layer.tar", bytes),
            ("config.json", settings.to_string().into()),
            ("manifest.json", manifest.to_string().into()),
        ];
        root.write("app.tar", tar_of(files.map(|(name, bytes)| (name.to_owned(), bytes))));
        match is_whole {
            true => assert_eq!(command(&root, "image app.tar").report().skipped("digests"), None),
            false => assert_mentions(refusal(&mut command(&root, "image app.tar")), &["digest"]),
        }
    }
}

#[test]
fn another_platform_never_stands_in_for_one_that_is_absent() {
    let root = root();
    let (layout, layers) = (Layout(&root), [layer(&root, &["opt"])]);
    let native = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let [own, other] = [native, "s390x"].map(|name| layout.image(&config(name, &[]), &layers));
    let labelled =
        [for_platform(own.clone(), native, None), for_platform(other.clone(), "s390x", None)];
    for entries in [labelled, [own.clone(), other]] {
        layout.image(&config(native, &[]), &layers);
        layout.index([("v1", layout.blob(json!({ "manifests": entries }).to_string()))]);
        root.vacant(file_of(&layout.blob(config("s390x", &[]).to_string())));
        command(&root, "image oci").report().assert_clean();

        layout.image(&config("s390x", &[]), &layers);
        root.vacant(file_of(&own));
        assert_mentions(
            refusal(&mut command(&root, "image oci")),
            &["cannot be read", "linux/s390x"],
        );
        command(&root, "image oci --platform s390x").report().assert_clean();
    }
}

#[test]
fn platforms_go_by_any_of_their_names_and_artifacts_are_passed_over() {
    let root = root();
    let (layout, layers) = (Layout(&root), [layer(&root, &["opt"])]);
    let image = |variant: Option<&str>| {
        let settings = json!({ "os": "linux", "architecture": "amd64", "variant": variant });
        for_platform(layout.image(&settings, &layers), "amd64", variant)
    };
    let typed = |mut descriptor: Value, kind: &str| {
        descriptor["mediaType"] = kind.into();
        descriptor
    };
    let chart = json!({ "config": typed(layout.blob("not JSON"), "application/vnd.cncf.helm.config.v1+json") });
    let entries = [
        image(None),
        image(Some("v3")),
        layout.blob(chart.to_string()),
        typed(layout.blob("<sbom/>"), "application/xml"),
    ];
    layout.index([("v1", layout.blob(json!({ "manifests": entries }).to_string()))]);
    for (wanted, found) in [
        ("linux/x86_64", "linux/amd64"),
        ("amd64/v3", "linux/amd64/v3"),
        ("linux/amd64/v2", "linux/amd64"),
        ("amd64/v4", "linux/amd64/v3"),
    ] {
        assert_eq!(
            command(&root, &format!("image oci --platform {wanted}")).report().0["facts"]["image"]
                ["platform"],
            found
        );
    }
    refusal(&mut command(&root, "image oci --platform windows/amd64"));
}

#[test]
fn zstd_with_the_longest_window_is_read() {
    let root = root();
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(31).unwrap();
    encoder.write_all(&layer(&root, &["opt"])).unwrap();
    Layout(&root)
        .index([("v1", Layout(&root).image(&config("amd64", &[]), &[encoder.finish().unwrap()]))]);
    command(&root, "image oci").report().assert_clean();
}

#[test]
fn only_the_tables_of_a_large_library_are_kept() {
    let root = root();
    let noise = root.write(
        "noise",
        std::iter::repeat_with(|| fastrand::u64(..).to_le_bytes())
            .take(1_200_000)
            .flatten()
            .collect::<Vec<_>>(),
    );
    let code = format!(r#"int cudaMalloc; asm(".text\n.incbin \"{}\"");"#, noise.display());
    root.library(format!("{SITE}/kernels/libcudart.so.12"), &code, &["-nostdlib"]);
    let stored = zstd::encode_all(&layer(&root, &["opt"])[..], 1).unwrap();
    Layout(&root).index([("v1", Layout(&root).image(&config("amd64", &[]), &[stored]))]);
    let report = command(&root, "image oci --gpu h100 --verify-hashes")
        .env("STACKCHECK_CACHE_DIR", root.path("cache"))
        .report();
    report.assert_clean();
    assert_eq!(report.skipped("files"), None);
    let pack = fs::read_dir(root.path("cache/layers-v2")).unwrap().next().unwrap().unwrap();
    assert!(pack.metadata().unwrap().len() < 20_000);
}

/// The environment's runtime lies where only a variable leads.
fn squash(root: &Scratch, options: &str) -> Vec<u8> {
    let _ = fs::rename(
        root.path(format!("{SITE}/kernels/libcudart.so.12")),
        root.path("opt/libcudart.so.12"),
    );
    let output = Scratch::new();
    let mut mksquashfs = Command::new("mksquashfs");
    mksquashfs
        .arg(root.root())
        .arg(output.path("image"))
        .args(options.split_whitespace())
        .args(["-quiet", "-e", "image"]);
    assert_eq!(mksquashfs.run().status, 0, "{options}");
    fs::read(output.path("image")).unwrap()
}

#[test]
fn a_squashfs_is_read_with_enroots_variables() {
    if !has_program("mksquashfs") {
        return skip("mksquashfs is not installed");
    }
    let root = root();
    for options in [
        "-comp gzip",
        "-comp lzo -noD",
        "-comp xz -b 4096",
        "-comp lz4 -always-use-fragments -b 4096",
        "-comp zstd -no-fragments",
    ] {
        root.write("etc/environment", "A=1\n");
        root.write("image", squash(&root, options));
        assert_eq!(command(&root, "image image").report().codes("error").len(), 1, "{options}");
        root.write("etc/environment", "LD_LIBRARY_PATH=/opt\n");
        root.write("image", squash(&root, options));
        command(&root, "image image").report().assert_clean();
    }
    root.write("image", &squash(&root, "")[..600]);
    assert_mentions(refusal(&mut command(&root, "image image")), &["cut short"]);
}

/// scripts/check-real-image holds this layout against the real Apptainer's.
#[test]
fn a_sif_is_read_with_its_own_variables() {
    if !has_program("mksquashfs") {
        return skip("mksquashfs is not installed");
    }
    let root = root();
    let build = |file_system: u32| {
        let (system, mut sif) = (squash(&root, ""), vec![0; 8192]);
        let mut put = |at: usize, bytes: &[u8]| sif[at..at + bytes.len()].copy_from_slice(bytes);
        put(32, b"SIF_MAGIC");
        for (at, number) in [
            (88, 1),
            (96, 4096),
            (4096, 0x1_0000_4004),
            (4096 + 17, 8192),
            (4096 + 25, system.len() as u64),
            (4096 + 201, 2 << 32 | u64::from(file_system)),
        ] {
            put(at, &number.to_le_bytes());
        }
        root.write("image", [sif, system].concat());
        command(&root, "image image")
    };
    root.write(".singularity.d/env/90-environment.sh", "export TOKEN=$(cat /secret)\n");
    let report = build(1).report();
    assert_eq!(report.codes("error").len(), 1);
    assert_mentions(report.skipped("variables").unwrap(), &["TOKEN"]);
    root.write(
        ".singularity.d/env/90-environment.sh",
        "export LD_LIBRARY_PATH=/opt:$LD_LIBRARY_PATH\n",
    );
    build(1).report().assert_clean();
    assert_mentions(refusal(&mut build(5)), &["encrypted"]);
}

/// An image whose package lacks its runtime, and a way to check it with a cache.
fn cached_failure(root: &Scratch) -> impl Fn() -> Value {
    root.vacant(format!("{SITE}/kernels/libcudart.so.12"));
    let layers = [gzip(&layer(root, &["opt"])), gzip(&tar_of([("etc/motd".into(), vec![b'a'])]))];
    Layout(root).index([("v1", Layout(root).image(&config("amd64", &[]), &layers))]);
    || {
        let report =
            command(root, "image oci").env("STACKCHECK_CACHE_DIR", root.path("cache")).report();
        report.only("error", "missing-library");
        report.0
    }
}

#[test]
fn a_damaged_cache_entry_is_made_again() {
    let root = root();
    let check = cached_failure(&root);
    let expected = check();
    let entries = fs::read_dir(root.path("cache/layers-v2")).unwrap().map(|it| it.unwrap().path());
    let entries = entries.sorted_by_key(|path| path.metadata().unwrap().len());
    let (other, entry) = entries.collect_tuple().unwrap();
    let whole = fs::read(&entry).unwrap();

    let flipped = (0..whole.len()).step_by(whole.len() / 40).map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        bytes
    });
    for damaged in flipped.chain([Vec::new(), whole[1..].to_vec(), fs::read(other).unwrap()]) {
        fs::write(&entry, damaged).unwrap();
        assert_eq!(check(), expected);
        assert!(fs::read(&entry).unwrap() == whole);
    }
    let inode = || entry.metadata().unwrap().ino();
    let before = inode();
    assert_eq!((check(), inode()), (expected, before), "a sound entry is used as it is");
}

#[test]
fn what_a_killed_run_left_in_the_cache_is_removed() {
    let root = root();
    let check = cached_failure(&root);
    check();
    let [abandoned, in_use] =
        ["a", "b"].map(|it| root.write(format!("cache/layers-v2/.tmp{it}"), "half"));
    let writer = fs::File::open(&in_use).unwrap();
    writer.lock().unwrap();
    check();
    assert!(!abandoned.exists() && in_use.exists());
}

#[test]
fn a_hard_link_gives_the_same_verdict_in_every_kind_of_layer() {
    for (file, is_zeroed, verdict) in [
        ("kernels/__init__.py", false, "fail"),
        ("kernels-1.0.dist-info/METADATA", false, "fail"),
        ("kernels/_C.so", false, "fail"),
        ("kernels/_C.so", true, "fail"),
        ("kernels/__init__.py", false, "pass"),
        ("kernels/_C.so", false, "pass"),
    ] {
        let (root, path) = (root(), format!("{SITE}/{file}"));
        if verdict == "fail" {
            root.vacant(format!("{SITE}/kernels/libcudart.so.12"));
        }
        let bytes = if is_zeroed { vec![0; 4096] } else { fs::read(root.path(&path)).unwrap() };
        let mut tar = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, "a/first.h", &bytes[..]).unwrap();
        header.set_size(0);
        header.set_entry_type(tar::EntryType::Link);
        tar.append_link(&mut header, &path, "a/first.h").unwrap();
        let linked = tar.into_inner().unwrap();

        let [plain, compressed] = [linked.clone(), gzip(&linked)].map(|upper| {
            let layers = [layer(&root, &["opt"]), upper];
            Layout(&root).index([("v1", Layout(&root).image(&config("amd64", &[]), &layers))]);
            command(&root, "image oci --verify-hashes").report().0
        });
        assert_eq!(plain["verdict"], verdict, "{file}");
        assert_eq!(plain, compressed, "{file}");
    }
}
