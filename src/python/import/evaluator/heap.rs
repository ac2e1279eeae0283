//! The mutable objects: namespaces and sequences. Every read and write respects the regions.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::regions::{Region, Regions};
use super::value::{Evidence, ModuleId, NamespaceId, SequenceId, Truth, Value};
use crate::python::import::code::{ModuleNames, Name, SequenceKind};

/// Longer sequences end in an unknown item.
const MAX_ITEMS: usize = 50_000;

#[derive(Debug, Default)]
pub struct Heap {
    pub regions: Regions,
    namespaces: Vec<Namespace>,
    unused: Vec<NamespaceId>,
    sequences: Vec<Sequence>,
    /// How many items and bindings have been stored, which bounds the memory.
    pub writes: usize,
}

/// The names of a module, a class, an instance, a call or a dictionary.
#[derive(Debug)]
pub struct Namespace {
    pub kind: Kind,
    bindings: IndexMap<Name, Binding, FxBuildHasher>,
    /// Whether it may have names that are not listed.
    pub is_open: bool,
    created_in: Region,
}

#[derive(Debug)]
pub enum Kind {
    Dict,
    /// One of the interpreter's own dictionaries, which unknown code is assumed to leave alone.
    Shared,
    Module(Box<Module>),
    Class(Box<ClassInfo>),
    Instance {
        class: NamespaceId,
    },
    /// An object of the standard library, of which some attributes are known.
    Record,
    /// The variables of a call or a comprehension. A captured scope outlives it.
    Scope {
        parent: NamespaceId,
        is_captured: bool,
    },
}

#[derive(Debug)]
pub struct Module {
    pub id: Rc<ModuleId>,
    pub names: ModuleNames,
    pub is_running: bool,
    /// Whether its import might have raised.
    pub may_fail: bool,
}

#[derive(Debug)]
pub struct ClassInfo {
    /// The scope in which the class is defined.
    pub parent: NamespaceId,
    /// The base classes whose code is known, nearest first.
    pub ancestors: Vec<NamespaceId>,
    /// The other base classes.
    pub other_bases: Vec<Value>,
}

#[derive(Debug)]
struct Binding {
    value: Value,
    evidence: Evidence,
    written_in: Region,
    /// What the name is if that region did not run.
    otherwise: Lookup,
}

#[derive(Debug, Clone)]
pub enum Lookup {
    Sure(Value),
    /// The name has this value, if it exists.
    Maybe(Value),
    Absent,
}

/// A tuple, a list or a set.
#[derive(Debug)]
pub struct Sequence {
    pub kind: SequenceKind,
    items: Vec<Item>,
    created_in: Region,
    /// Whether it is one of the interpreter's own, which unknown code is assumed to leave alone.
    pub is_shared: bool,
}

/// An item that is not sure may be absent, or be there several times.
#[derive(Debug, Clone)]
pub struct Item {
    pub value: Value,
    pub is_sure: bool,
}

impl Item {
    /// Any number of unknown items.
    pub const MORE: Self = Self { value: Value::Unknown, is_sure: false };

    pub fn sure(value: Value) -> Self {
        Self { value, is_sure: true }
    }
}

impl Lookup {
    pub const UNKNOWN: Self = Self::Maybe(Value::Unknown);

    pub fn exists(&self) -> Truth {
        match self {
            Self::Sure(_) => Some(true),
            Self::Maybe(_) => None,
            Self::Absent => Some(false),
        }
    }

    pub fn value(self) -> Option<Value> {
        if let Self::Sure(value) | Self::Maybe(value) = self { Some(value) } else { None }
    }

    /// Returns the value, or `default` if the name does not exist.
    pub fn or(self, default: Value) -> Value {
        match self {
            Self::Sure(value) => value,
            Self::Maybe(value) => value.join(&default),
            Self::Absent => default,
        }
    }
}

impl Binding {
    /// Returns what the name is once the region of the last write has ended.
    fn settled(&self) -> Lookup {
        match &self.otherwise {
            _ if self.written_in == Region::SURE => Lookup::Sure(self.value.clone()),
            Lookup::Sure(other) => Lookup::Sure(self.value.join(other)),
            Lookup::Maybe(other) => Lookup::Maybe(self.value.join(other)),
            Lookup::Absent => Lookup::Maybe(self.value.clone()),
        }
    }
}

impl Heap {
    pub fn new_namespace(&mut self, kind: Kind) -> NamespaceId {
        let created_in = self.regions.current();
        let namespace = Namespace { kind, bindings: <_>::default(), is_open: false, created_in };
        let Some(id) = self.unused.pop() else {
            self.namespaces.push(namespace);
            return NamespaceId(self.namespaces.len() - 1);
        };
        self[id] = namespace;
        id
    }

    /// Frees the variables of a call that has returned, unless a function still refers to them.
    pub fn release(&mut self, scope: NamespaceId) {
        if matches!(self[scope].kind, Kind::Scope { is_captured: false, .. }) {
            self.unused.push(scope);
        }
    }

    /// Keeps a scope, and those around it, after their calls have returned.
    pub fn capture(&mut self, mut scope: NamespaceId) {
        loop {
            scope = match &mut self[scope].kind {
                Kind::Scope { parent, is_captured } => {
                    *is_captured = true;
                    *parent
                }
                Kind::Class(class) => class.parent,
                _ => return,
            };
        }
    }

    /// Looks up a listed name, with the evidence for its value.
    pub fn listed(&self, id: NamespaceId, name: &str) -> Option<(Lookup, &Evidence)> {
        let binding = self[id].bindings.get(name)?;
        let lookup = match self.regions.is_active(binding.written_in) {
            true => Lookup::Sure(binding.value.clone()),
            false => binding.settled(),
        };
        Some((lookup, &binding.evidence))
    }

    pub fn get(&self, id: NamespaceId, name: &str) -> Lookup {
        match self.listed(id, name) {
            Some((lookup, _)) => lookup,
            None if self[id].is_open => Lookup::UNKNOWN,
            None => Lookup::Absent,
        }
    }

    pub fn set(&mut self, id: NamespaceId, name: &Name, value: Value) {
        self.set_with_evidence(id, name, value, None);
    }

    pub fn set_with_evidence(
        &mut self,
        id: NamespaceId,
        name: &Name,
        value: Value,
        evidence: Evidence,
    ) {
        self.writes += 1;
        let (region, namespace) = (self.regions.current(), &self[id]);
        // An object that was created in this region does not exist if the region does not run.
        let written_in = if region == namespace.created_in { Region::SURE } else { region };
        let old = namespace.bindings.get(name).filter(|_| written_in != Region::SURE);
        let otherwise = match old {
            Some(old) if old.written_in == written_in => old.otherwise.clone(),
            Some(old) => old.settled(),
            None if namespace.is_open => Lookup::UNKNOWN,
            None => Lookup::Absent,
        };
        // Once the two values are joined, changes to either could no longer be followed.
        if let Some(old) = old.map(|old| old.value.clone()).filter(|old| !old.is_same(&value)) {
            self.open_container(&old);
        }
        self[id].bindings.insert(name.clone(), Binding { value, evidence, written_in, otherwise });
    }

    /// Records that unknown code may have set a name.
    pub fn forget(&mut self, id: NamespaceId, name: &Name) {
        let otherwise = self[id].bindings.get(name).map_or(Lookup::Absent, Binding::settled);
        let binding =
            Binding { value: Value::Unknown, evidence: None, written_in: Region::ENDED, otherwise };
        self[id].bindings.insert(name.clone(), binding);
    }

    pub fn remove(&mut self, id: NamespaceId, name: &str) {
        let is_sure = self.is_sure_write(self[id].created_in);
        self.writes += self[id].bindings.len() / 64;
        let bindings = &mut self[id].bindings;
        if is_sure {
            bindings.shift_remove(name);
        } else if let Some(binding) = bindings.get_mut(name) {
            binding.otherwise = binding.settled().value().map_or(Lookup::Absent, Lookup::Maybe);
            binding.written_in = Region::ENDED;
        }
    }

    /// Takes back a name that was set in the current region.
    pub fn discard(&mut self, id: NamespaceId, name: &str) {
        self[id].bindings.swap_remove(name);
    }

    /// Records that unknown code may have set any name. Of the listed values it is assumed to
    /// replace only `None` and flags, which are the usual placeholders.
    pub fn open(&mut self, id: NamespaceId) {
        let namespace = &mut self[id];
        if !std::mem::replace(&mut namespace.is_open, true) {
            let values = namespace.bindings.values_mut().map(|binding| &mut binding.value);
            values
                .filter(|it| matches!(it, Value::None | Value::Bool(_)))
                .for_each(|it| *it = Value::Unknown);
        }
    }

    /// Records that a name which is not known was set, so that any constant may have been replaced.
    pub fn set_unknown_name(&mut self, id: NamespaceId) {
        self.open(id);
        self.writes += self[id].bindings.len() / 16;
        for (name, Binding { value, .. }) in &mut self[id].bindings {
            if matches!(value, Value::None | Value::Bool(_) | Value::Int(_) | Value::Str(_))
                && !name.starts_with("__")
            {
                *value = Value::Unknown;
            }
        }
    }

    /// Records that unknown code may have added to a list, a set or a dictionary.
    pub fn open_container(&mut self, value: &Value) {
        match *value {
            Value::Dict(id) if !matches!(self[id].kind, Kind::Shared) => self.open(id),
            Value::Sequence(id) if self[id].kind != SequenceKind::Tuple && !self[id].is_shared => {
                self.extend(id, [Item::MORE]);
            }
            _ => {}
        }
    }

    /// Returns the listed names, in order, with what each is.
    pub fn entries(&self, id: NamespaceId) -> Vec<(Name, Lookup)> {
        self[id].bindings.keys().map(|name| (name.clone(), self.get(id, name))).collect()
    }

    pub fn new_sequence(
        &mut self,
        kind: SequenceKind,
        items: impl IntoIterator<Item = Item>,
    ) -> Value {
        let (id, created_in) = (SequenceId(self.sequences.len()), self.regions.current());
        self.sequences.push(Sequence { kind, items: Vec::new(), created_in, is_shared: false });
        self.extend(id, items);
        self[id].items.shrink_to_fit();
        Value::Sequence(id)
    }

    pub fn tuple(&mut self, values: impl IntoIterator<Item = Value>) -> Value {
        self.new_sequence(SequenceKind::Tuple, values.into_iter().map(Item::sure))
    }

    pub fn list(&mut self, values: impl IntoIterator<Item = Value>) -> Value {
        self.new_sequence(SequenceKind::List, values.into_iter().map(Item::sure))
    }

    pub fn extend(&mut self, id: SequenceId, items: impl IntoIterator<Item = Item>) {
        let is_sure = self.is_sure_write(self[id].created_in);
        let is_more = |item: &Item| !item.is_sure && matches!(item.value, Value::Unknown);
        for item in items {
            self.writes += 1;
            let items = &mut self[id].items;
            let item = if items.len() < MAX_ITEMS { item } else { Item::MORE };
            let item = Item { is_sure: item.is_sure && is_sure, ..item };
            if !(is_more(&item) && items.last().is_some_and(is_more)) {
                items.push(item);
            }
        }
    }

    pub fn prepend(&mut self, id: SequenceId, value: Value) {
        let is_sure = self.is_sure_write(self[id].created_in);
        self.writes += self[id].items.len() / 64;
        self[id].items.insert(0, Item { value, is_sure });
    }

    /// Records that any of a sequence's items may have been removed or moved.
    pub fn doubt_items(&mut self, id: SequenceId) {
        self.writes += self[id].items.len() / 64;
        self[id].items.iter_mut().for_each(|item| item.is_sure = false);
    }

    fn is_sure_write(&self, created_in: Region) -> bool {
        [Region::SURE, created_in].contains(&self.regions.current())
    }
}

impl Sequence {
    pub fn items(&self) -> &[Item] {
        &self.items
    }

    /// Returns the items if their number and their order are known.
    pub fn exact(&self) -> Option<&[Item]> {
        let is_exact = self.kind != SequenceKind::Set && self.items.iter().all(|item| item.is_sure);
        is_exact.then_some(&self.items)
    }
}

impl Index<NamespaceId> for Heap {
    type Output = Namespace;

    fn index(&self, id: NamespaceId) -> &Namespace {
        &self.namespaces[id.0]
    }
}

impl IndexMut<NamespaceId> for Heap {
    fn index_mut(&mut self, id: NamespaceId) -> &mut Namespace {
        &mut self.namespaces[id.0]
    }
}

impl Index<SequenceId> for Heap {
    type Output = Sequence;

    fn index(&self, id: SequenceId) -> &Sequence {
        &self.sequences[id.0]
    }
}

impl IndexMut<SequenceId> for Heap {
    fn index_mut(&mut self, id: SequenceId) -> &mut Sequence {
        &mut self.sequences[id.0]
    }
}
