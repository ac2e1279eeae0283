//! Reads and binds variables, by Python's rules of scope.

use ruff_python_stdlib::builtins::is_python_builtin;

use super::heap::{Kind, Lookup};
use super::state::Evaluator;
use super::value::{NamespaceId, Value};
use crate::python::import::code::{Name, OuterScope};

impl Evaluator<'_> {
    pub fn variable(&mut self, name: &Name) -> Value {
        let scope = self.scope_with(self.scope_for_binding(name), name);
        let is_added_builtin =
            |it: &Self| it.heap.listed(it.library_values, &format!("builtins.{name}")).is_some();
        match self.read(scope, name) {
            None | Some(Lookup::Maybe(_)) if is_added_builtin(self) => self.unknown(),
            Some(Lookup::Sure(value)) => value,
            Some(Lookup::Maybe(value)) => {
                self.heap.regions.may_raise();
                if self.is_builtin(name) { Value::Unknown } else { value }
            }
            _ if self.is_builtin(name) => Value::Library(format!("builtins.{name}").into()),
            _ => self.unknown(),
        }
    }

    /// Looks up a listed name, and takes over the evidence for its value.
    pub fn read(&mut self, namespace: NamespaceId, name: &str) -> Option<Lookup> {
        let (lookup, evidence) = self.heap.listed(namespace, name)?;
        if evidence.is_some() {
            self.evidence = evidence.clone();
        }
        Some(lookup)
    }

    pub fn bind(&mut self, name: &Name, value: Value) {
        let scope = self.scope_for_binding(name);
        let value = self.modelled_definition(scope, name, &value).unwrap_or(value);
        self.write(scope, name, value);
    }

    /// Sets a name, with the evidence that its value depends on.
    pub fn write(&mut self, namespace: NamespaceId, name: &Name, value: Value) {
        let evidence = self.evidence.as_ref().or(self.guard.as_ref()).filter(|_| value.is_data());
        self.heap.set_with_evidence(namespace, name, value, evidence.cloned());
    }

    pub fn scope_for_binding(&self, name: &str) -> NamespaceId {
        let Some(function) = &self.call.function else { return self.call.scope };
        match function.code.outer_names.iter().find(|(outer, _)| **outer == *name) {
            Some((_, OuterScope::Global)) => function.module.globals,
            Some((_, OuterScope::Nonlocal)) => self.scope_with(function.scope, name),
            None => self.call.scope,
        }
    }

    /// Returns the scope that a function or a class defined here can see. A class's is not.
    pub fn enclosing_scope(&self) -> NamespaceId {
        match &self.heap[self.call.scope].kind {
            Kind::Class(class) => class.parent,
            _ => self.call.scope,
        }
    }

    fn is_builtin(&self, name: &str) -> bool {
        is_python_builtin(name, self.interpreter.minor_version, false)
    }
}
