//! Finds the programs that are named anywhere in a command's text. This needs no grammar, so it
//! also covers what cannot be simulated, such as `eval` or the arguments of `mpirun`.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::outcome::CommandAnalysis;
use super::syntax::read_script;
use crate::source::{HEAD_LEN, System, paths};

/// An entry script often starts a second script, which starts the server.
const MAX_DEPTH: usize = 3;

pub fn add(system: &System, command: &[String], start: &mut CommandAnalysis) {
    let mut search = Search { system, start, seen: FxHashSet::default() };
    command.iter().for_each(|word| search.visit(word, MAX_DEPTH));
    search.scan(&command.join(" "), MAX_DEPTH);
}

struct Search<'a> {
    system: &'a System,
    start: &'a mut CommandAnalysis,
    seen: FxHashSet<PathBuf>,
}

impl Search<'_> {
    fn scan(&mut self, text: &str, depth: usize) {
        let is_code = |line: &&str| line.starts_with("#!") || !line.trim_start().starts_with('#');
        let is_separator = |c: char| c.is_whitespace() || "!;&|()=\"'".contains(c);
        let words = text.lines().filter(is_code).flat_map(|line| line.split(is_separator));
        words.unique().for_each(|word| self.visit(word, depth));
    }

    fn visit(&mut self, word: &str, depth: usize) {
        let source = &self.system.source;
        let on_path = self.system.which(word).filter(|_| !word.contains('/'));
        let path = on_path.unwrap_or_else(|| self.system.locate(Path::new(word)));
        if !source.is_file(&path) || !self.seen.insert(path.clone()) {
            return;
        }
        let head = source.open(&path).and_then(|file| file.prefix(HEAD_LEN)).unwrap_or_default();
        if head.starts_with(b"\x7fELF") {
            return self.start.mentioned.push(path);
        }
        let head = String::from_utf8_lossy(&head);
        let shebang = head.lines().next().filter(|line| line.starts_with("#!")).unwrap_or_default();
        let has_extension = |extension| path.extension().is_some_and(|ext| ext == extension);
        if shebang.contains("python") || has_extension("py") {
            self.start.script_folders.push(paths::parent(&path).to_owned());
        }
        let is_shell = has_extension("sh")
            || path == *"/etc/rc"
            || shebang.split(['/', ' ']).any(|word| word.ends_with("sh"));
        if let Some(depth) = depth.checked_sub(1) {
            let script = is_shell.then(|| read_script(source, &path).ok()).flatten();
            self.scan(script.as_deref().unwrap_or(shebang), depth);
        }
    }
}
