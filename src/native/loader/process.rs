//! What a program has loaded, and what one more `dlopen` does to it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::{Attempt, Failure, Library, Load, LoadError, Loader, Outcome, Rule, bind};
use crate::version::Version;

const FIRST_TO_REFUSE_EXECUTABLE_STACKS: Version = Version::new(2, 41);

/// The objects that one program has loaded. Cheap to clone.
///
/// A failed `dlopen` unloads what it brought: to model that, open in a clone.
#[derive(Debug, Clone)]
pub struct Process<'a> {
    pub loader: &'a Loader<'a>,
    program: Option<Arc<Library>>,
    nodes: Vec<Arc<Node>>,
    /// The names that loaded objects answer to, each with its index in `nodes`.
    names: Vec<(Arc<OsStr>, usize)>,
    global: Vec<usize>,
    stack_is_executable: bool,
    /// How much static TLS a `dlopen` could get at best. At start there is no limit.
    spare_static_tls: u64,
}

#[derive(Debug, Clone)]
struct Node {
    library: Arc<Library>,
    /// The object whose `DT_NEEDED` brought this one in. A `dlopen` makes no such tie.
    parent: Option<usize>,
    /// `None` until the object's `DT_NEEDED` entries have been followed.
    dependencies: Option<Vec<usize>>,
}

/// `RTLD_LOCAL` or `RTLD_GLOBAL`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Local,
    Global,
}

impl<'a> Process<'a> {
    /// Starts `program`, whose path must have no links in it. Without a program, the C library
    /// stands in for one.
    pub fn start(loader: &'a Loader<'a>, program: Option<&Path>) -> (Self, Load) {
        let program = program.and_then(|path| {
            let (id, object) = loader.reader.object(path).ok()?;
            Some(Arc::new(Library { path: path.to_owned(), id, object, rule: Rule::Path }))
        });
        let tunables = loader.system.variables.text("GLIBC_TUNABLES").unwrap_or_default();
        let mut process = Self {
            loader,
            program: program.clone(),
            nodes: Vec::new(),
            names: Vec::new(),
            global: Vec::new(),
            stack_is_executable: tunables.contains("glibc.rtld.execstack=2"),
            spare_static_tls: u64::MAX,
        };
        let mut roots = Vec::from_iter(program.map(|program| process.add(program, None)));
        let itself = loader.attempt(loader.platform.loader.clone(), Rule::Path);
        if let Outcome::Found(library) = itself.outcome {
            process.add(library, None);
        }
        roots.extend(process.preload());
        if process.program.is_none() {
            let stand_ins = ["libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0"];
            roots.extend(stand_ins.iter().flat_map(|name| process.find(name.as_ref(), None, None)));
        }

        // At start, a request for an executable stack is granted.
        let granted = std::mem::replace(&mut process.stack_is_executable, true);
        let load = process.complete(roots, 0, Scope::Global);
        process.stack_is_executable =
            granted || load.group.iter().any(|library| library.object.needs_executable_stack);
        process.spare_static_tls = spare_static_tls(&tunables);
        (process, load)
    }

    /// `dlopen` with `RTLD_NOW`, except that whatever could be loaded stays loaded after a failure.
    /// `caller` is the loaded object that makes the call, by default the program.
    pub fn open(
        &mut self,
        name: impl AsRef<OsStr>,
        caller: Option<&Library>,
        scope: Scope,
    ) -> Load {
        let first_new = self.nodes.len();
        let mut load =
            match self.find(name.as_ref(), caller.and_then(|caller| self.index_of(caller)), None) {
                Ok(root) => self.complete(vec![root], first_new, scope),
                Err(failure) => {
                    Load { group: Vec::new(), errors: vec![LoadError { object: None, failure }] }
                }
            };
        if let Some(base) = &self.loader.assumed_base {
            base.grant(&mut load, |name| self.loaded(name).is_some());
        }
        load
    }

    pub fn has_program(&self) -> bool {
        self.program.is_some()
    }

    pub fn libraries(&self) -> impl Iterator<Item = &Arc<Library>> {
        self.nodes.iter().map(|node| &node.library)
    }

    /// The loaded object that answers to `name`, for which no search would be made.
    pub fn loaded(&self, name: impl AsRef<OsStr>) -> Option<&Arc<Library>> {
        self.named(name.as_ref()).map(|index| &self.nodes[index].library)
    }

    /// Every place where `caller` would have the loader look, including those after the winner.
    pub fn trail(&self, name: impl AsRef<OsStr>, caller: Option<&Library>) -> Vec<Attempt> {
        let requesters = self.requesters(caller.and_then(|caller| self.index_of(caller)));
        self.loader.attempts(name.as_ref(), &requesters).collect()
    }

    /// A preload that cannot be found is only warned about, and left out.
    fn preload(&mut self) -> Vec<usize> {
        let system = self.loader.system;
        let variable = system.variables.get("LD_PRELOAD").unwrap_or_default().as_bytes();
        let file = system.source.read("/etc/ld.so.preload").unwrap_or_default();
        let lines = file
            .split(|&byte| byte == b'\n')
            .filter_map(|line| line.split(|&byte| byte == b'#').next());
        let names = [variable]
            .into_iter()
            .chain(lines)
            .flat_map(|list| list.split(|byte| b" :\t".contains(byte)));
        let mut preloaded = Vec::new();
        for name in names.filter(|name| !name.is_empty()) {
            if let Ok(index) = self.find(OsStr::from_bytes(name), None, None) {
                let node = Arc::make_mut(&mut self.nodes[index]);
                let Library { path, id, object, .. } = &*node.library;
                let (path, object) = (path.clone(), Arc::clone(object));
                node.library = Arc::new(Library { path, id: *id, object, rule: Rule::Preload });
                preloaded.push(index);
            }
        }
        preloaded
    }

    /// Brings in what `roots` depend on, and binds the objects from `first_new` on.
    fn complete(&mut self, roots: Vec<usize>, first_new: usize, scope: Scope) -> Load {
        let mut errors = Vec::new();
        let mut group = roots;
        let mut next = 0;
        while let Some(&index) = group.get(next) {
            for dependency in self.dependencies(index, &mut errors) {
                if !group.contains(&dependency) {
                    group.push(dependency);
                }
            }
            next += 1;
        }

        let newly_visible: Vec<_> =
            group.iter().filter(|member| !self.global.contains(member)).collect();
        let visible = self.global.iter().chain(newly_visible.iter().copied());
        let visible: Vec<_> = visible.map(|&index| &*self.nodes[index].library).collect();
        for &index in group.iter().filter(|&&index| index >= first_new) {
            let library = &self.nodes[index].library;
            let mut failures =
                bind::bind(library, &visible, |name| self.loaded(name), self.loader.reader);
            failures.extend(self.refuses_stack_of(library).then_some(Failure::ExecutableStack));
            let static_tls = library.object.static_tls;
            failures.extend(
                (static_tls > self.spare_static_tls).then_some(Failure::StaticTls(static_tls)),
            );
            let error = |failure| LoadError { object: Some(Arc::clone(library)), failure };
            errors.extend(failures.into_iter().map(error));
        }
        if scope == Scope::Global {
            self.global.extend(newly_visible);
        }
        let group = group.iter().map(|&index| Arc::clone(&self.nodes[index].library)).collect();
        Load { group, errors }
    }

    fn dependencies(&mut self, index: usize, errors: &mut Vec<LoadError>) -> Vec<usize> {
        if let Some(known) = &self.nodes[index].dependencies {
            return known.clone();
        }
        let library = Arc::clone(&self.nodes[index].library);
        let mut found = Vec::new();
        for name in &library.object.needed {
            match self.find(name, Some(index), Some(index)) {
                Ok(dependency) => found.push(dependency),
                Err(failure) => {
                    errors.push(LoadError { object: Some(Arc::clone(&library)), failure })
                }
            }
        }
        Arc::make_mut(&mut self.nodes[index]).dependencies = Some(found.clone());
        found
    }

    fn find(
        &mut self,
        name: &OsStr,
        requester: Option<usize>,
        parent: Option<usize>,
    ) -> Result<usize, Failure> {
        if let Some(index) = self.named(name) {
            return Ok(index);
        }
        let library = self.search(name, requester)?;
        let index = self.index_of(&library).unwrap_or_else(|| self.add(library, parent));
        // A name with `$ORIGIN` in it means another file to another requester.
        if !name.as_bytes().contains(&b'$') {
            self.names.push((name.into(), index));
        }
        Ok(index)
    }

    fn search(&self, name: &OsStr, requester: Option<usize>) -> Result<Arc<Library>, Failure> {
        let requesters = self.requesters(requester);
        let mut trail = Vec::new();
        for attempt in self.loader.attempts(name, &requesters) {
            if let Outcome::Found(library) = attempt.outcome {
                return Ok(library);
            }
            let is_last = attempt.outcome.ends_search();
            trail.push(attempt);
            if is_last {
                break;
            }
        }
        Err(Failure::Library { name: name.to_string_lossy().into_owned(), trail })
    }

    fn requesters(&self, first: Option<usize>) -> Vec<&Library> {
        let ancestors = std::iter::successors(first, |&index| self.nodes[index].parent);
        let mut chain: Vec<_> = ancestors.map(|index| &*self.nodes[index].library).collect();
        if chain.last().is_none_or(|last| !last.object.is_program) {
            chain.extend(self.program.as_deref());
        }
        chain
    }

    fn add(&mut self, library: Arc<Library>, parent: Option<usize>) -> usize {
        let index = self.nodes.len();
        self.names.extend(library.object.soname.as_deref().map(|soname| (soname.into(), index)));
        self.nodes.push(Arc::new(Node { library, parent, dependencies: None }));
        index
    }

    fn named(&self, name: &OsStr) -> Option<usize> {
        self.names.iter().filter(|(known, _)| **known == *name).map(|(_, index)| *index).min()
    }

    fn index_of(&self, library: &Library) -> Option<usize> {
        self.libraries().position(|loaded| loaded.id == library.id)
    }

    fn refuses_stack_of(&self, library: &Library) -> bool {
        library.object.needs_executable_stack
            && !self.stack_is_executable
            && self.loader.platform.glibc >= Some(FIRST_TO_REFUSE_EXECUTABLE_STACKS)
    }
}

/// glibc keeps 1,664 bytes with its default tunables, and may round that up to a multiple of 64.
fn spare_static_tls(tunables: &str) -> u64 {
    let tunable = |name: &str, default: u64| {
        let value =
            tunables.rsplit(':').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        let number = |text: &str| {
            text.strip_prefix("0x")
                .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16))
                .ok()
        };
        value.and_then(number).unwrap_or(default)
    };
    (tunable("glibc.rtld.nns", 4).min(16) * 288 + 63)
        .saturating_add(tunable("glibc.rtld.optional_static_tls", 512))
}
