//! Tests on seeded random dependency graphs, whose libraries are spread over a few folders.

use fastrand::Rng;
use itertools::Itertools;

use super::{Case, rpath, runpath};

const LIBRARIES: usize = 5;
const FOLDERS: usize = 3;

/// `STACKCHECK_GRAPHS` sets how many graphs are tried.
#[test]
fn matches_glibc_on_random_graphs() {
    let graphs = std::env::var("STACKCHECK_GRAPHS").map_or(12, |count| count.parse().unwrap());
    let outcomes: String = (0..graphs).map(|seed| try_graph(&mut Rng::with_seed(seed))).collect();
    assert!(outcomes.matches("ok").count() > 50 && outcomes.matches("failed").count() > 50);
}

fn try_graph(random: &mut Rng) -> String {
    let path_flag = [rpath, runpath][random.usize(..2)];
    let mut case = Case::with_program_flags(&[&path_flag(&random_path(random, "@"))]);
    // Linking against stubs lets the graph have cycles.
    for number in 0..LIBRARIES {
        case.library(&format!("stub/lib{number}.so"), "", &["-nostdlib"]);
    }
    let slots = (0..LIBRARIES).cartesian_product(0..FOLDERS);
    let slots = slots.filter(|_| random.f32() < 0.6).collect_vec();
    let files = slots.into_iter().map(|slot| add_library(&case, slot, random)).collect_vec();

    let run = |_| {
        let variable = if random.bool() { random_path(random, "@") } else { String::new() };
        let steps = (0..4).map(|_| random_step(&files, random)).collect_vec();
        case.set("LD_LIBRARY_PATH", &variable).run(&steps.iter().map(String::as_str).collect_vec())
    };
    (0..20).map(run).collect()
}

/// Compiles a library that usually calls its dependencies' functions and usually defines its own.
fn add_library(case: &Case, (number, folder): (usize, usize), random: &mut Rng) -> String {
    let needed = (0..LIBRARIES).filter(|&it| it != number && random.f32() < 0.25).collect_vec();
    let used =
        (0..LIBRARIES).filter(|it| random.f32() < if needed.contains(it) { 0.8 } else { 0.06 });
    let mut source = used.map(|it| format!("int f{it}(); void *p{number}_{it} = f{it};")).join("");
    source.extend((random.f32() < 0.9).then(|| format!("int f{number}() {{ return 0; }}")));

    let mut flags = needed.iter().map(|other| format!("@/stub/lib{other}.so")).collect_vec();
    let path_flag = [rpath, runpath].get(random.usize(..3)).copied();
    flags.extend(path_flag.map(|flag| flag(&random_path(random, "$ORIGIN/.."))));
    let flags = flags.iter().map(String::as_str).chain(["-nostdlib"]).collect_vec();

    let file = format!("d{folder}/lib{number}.so");
    case.library(&file, &source, &flags);
    file
}

fn random_path(random: &mut Rng, base: &str) -> String {
    (0..random.usize(1..3)).map(|_| format!("{base}/d{}", random.usize(..FOLDERS))).join(":")
}

fn random_step(files: &[String], random: &mut Rng) -> String {
    let mode = ["l", "g"][random.usize(..2)];
    match random.choice(files).filter(|_| random.bool()) {
        Some(file) => format!("{mode}:@/{file}"),
        None => format!("{mode}:lib{}.so", random.usize(..LIBRARIES)),
    }
}
