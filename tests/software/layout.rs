//! Rules of the source's layout that the compiler does not enforce.

use std::path::{Path, PathBuf};

fn offenders(folder: &str, forbidden: &[&str]) -> Vec<(PathBuf, String)> {
    let pattern = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join("**/*.rs");
    let files: Vec<_> = glob::glob(pattern.to_str().unwrap()).unwrap().flatten().collect();
    assert!(!files.is_empty(), "{folder}");
    let in_file = |file: PathBuf| {
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]").next().unwrap().to_owned();
        forbidden
            .iter()
            .filter(move |it| code.contains(**it))
            .map(move |it| (file.clone(), it.to_string()))
    };
    files.into_iter().flat_map(in_file).collect()
}

#[test]
fn checks_and_remedies_do_no_io() {
    for folder in ["src/checks", "src/remedy", "src/explain"] {
        assert_eq!(
            offenders(
                folder,
                &[
                    "std::fs",
                    "std::process",
                    "env::var",
                    "&Source",
                    "&System",
                    "source.read",
                    "source.open",
                    "&Loader"
                ]
            ),
            []
        );
    }
}

#[test]
fn facts_know_nothing_of_checks_or_commands() {
    for folder in
        ["src/source", "src/elf", "src/loader", "src/python", "src/survey", "src/torch", "src/host"]
    {
        assert_eq!(offenders(folder, &["crate::checks", "crate::commands", "crate::remedy"]), []);
    }
}

#[test]
fn unsafe_code_is_in_the_probes_alone() {
    assert_eq!(offenders("src", &["unsafe_code", "unsafe {"]), []);
}
