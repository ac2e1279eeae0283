//! Which source file may use which. docs/architecture.md gives the same order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

/// A module may use only those before it.
const FLOW: &str = "safe_url error version text cuda source matrix native python machine packaging \
    stack checks fix report explain cli fuzzing";

/// The segments of a path, from the crate's root.
type ItemPath = Vec<String>;

/// What one file names outside its tests.
#[derive(Default)]
struct File {
    imports: BTreeMap<String, ItemPath>,
    paths: Vec<ItemPath>,
    has_unsafe: bool,
}

struct Crate(BTreeMap<ItemPath, File>);

impl File {
    fn import(&mut self, mut path: ItemPath, tree: &UseTree, is_reexport: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, is_reexport);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.import(path.clone(), tree, is_reexport));
            }
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        self.paths.extend((!is_reexport).then(|| path.clone()));
        self.imports.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path);
    }
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.import(Vec::new(), &item.tree, !matches!(item.vis, syn::Visibility::Inherited));
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.ident != "tests" {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_expr_unsafe(&mut self, block: &syn::ExprUnsafe) {
        self.has_unsafe = true;
        visit::visit_expr_unsafe(self, block);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: ItemPath =
            path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        // One lower-case word is a variable or a function, even where a module has the same name.
        if segments.len() > 1 || segments[0].starts_with(char::is_uppercase) {
            self.paths.push(segments);
        }
        visit::visit_path(self, path);
    }
}

impl Crate {
    fn read() -> Self {
        let root = env!("CARGO_MANIFEST_DIR");
        let find = |folder| {
            glob::glob(&format!("{}/{folder}/**/*.rs", glob::Pattern::escape(root))).unwrap()
        };
        let files = ["src", "probes"].into_iter().flat_map(find).flatten().map(|path| {
            let mut file = File::default();
            file.visit_file(&syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap());
            let inside = path.strip_prefix(Path::new(root)).unwrap().with_extension("");
            let steps = inside.iter().map(|step| step.to_str().unwrap().to_owned());
            let owner = inside.starts_with("probes").then(|| "machine".to_owned());
            let steps = steps.filter(|step| step != "src" && step != "mod");
            (owner.into_iter().chain(steps).collect::<ItemPath>(), file)
        });
        let is_product = |module: &ItemPath| {
            !["lib", "main"].contains(&&*module[0])
                && !module.iter().any(|step| step == "tests" || step == "differential")
        };
        Self(files.filter(|(module, _)| is_product(module)).collect())
    }

    /// The file that defines what `module` calls `path`, if this crate does.
    fn resolve(&self, module: &[String], path: &[String]) -> Option<ItemPath> {
        let Some((first, rest)) = path.split_first() else { return Some(module.to_vec()) };
        let child = [module, std::slice::from_ref(first)].concat();
        match (first.as_str(), self.0.get(module).and_then(|file| file.imports.get(first))) {
            ("crate", _) => self.resolve(&[], rest),
            ("self", _) => self.resolve(module, rest),
            ("super", _) => self.resolve(&module[..module.len() - 1], rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            (_, Some(import)) if import[0] != *first => {
                self.resolve(module, &[import, rest].concat())
            }
            _ => (!module.is_empty()).then(|| module.to_vec()),
        }
    }

    fn used_by(&self, module: &ItemPath) -> BTreeSet<ItemPath> {
        let used = self.0[module].paths.iter().filter_map(|path| self.resolve(module, path));
        used.filter(|other| other != module).collect()
    }
}

#[test]
fn no_module_uses_one_that_comes_later() {
    let source = Crate::read();
    let place =
        |module: &ItemPath| FLOW.split(' ').position(|name| name == module[0]).expect(&module[0]);
    let uses: Vec<_> = source
        .0
        .keys()
        .flat_map(|user| source.used_by(user).into_iter().map(move |used| (user, used)))
        .collect();
    assert!(
        uses.iter()
            .any(|(user, used)| user[0] == "checks" && *used == ["stack", "survey", "object"])
    );
    let backwards: Vec<_> = uses.iter().filter(|(user, used)| place(used) > place(user)).collect();
    assert!(backwards.is_empty(), "{backwards:?}");
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let source = Crate::read();
    let uses: BTreeMap<_, _> =
        source.0.keys().map(|module| (module, source.used_by(module))).collect();
    let reaches = |from: &ItemPath, goal: &ItemPath| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![from]);
        while let Some(module) = pending.pop() {
            pending.extend(uses[module].iter().filter(|used| seen.insert(*used)));
        }
        seen.contains(goal)
    };
    let arrows = uses.iter().flat_map(|(user, used)| used.iter().map(move |used| (*user, used)));
    let in_circles = arrows.filter(|(user, used)| reaches(used, user));
    let shown: Vec<_> = in_circles
        .map(|(user, used)| format!("{} uses {}", user.join("/"), used.join("/")))
        .collect();
    assert!(shown.is_empty(), "{}", shown.join("\n"));
}

#[test]
fn unsafe_code_is_in_the_probes_alone() {
    let source = Crate::read();
    let with_unsafe = source.0.iter().filter(|(_, file)| file.has_unsafe);
    assert_eq!(
        with_unsafe.map(|(module, _)| module[1].as_str()).collect::<BTreeSet<_>>(),
        ["probes"].into()
    );
}
