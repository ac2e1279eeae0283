//! Accounts for code that may run, and that the evaluator does not follow.
//!
//! A released package is assumed to change only what it is given, and what its text names. The
//! user's own code is not: a script may install packages, patch modules or read its settings from a
//! file. So once it does something that is not followed, nothing after that counts as proven.

use super::calls::Arguments;
use super::heap::Kind;
use super::state::{Call, Evaluator};
use super::value::{Closure, NamespaceId, Value};
use crate::python::import::code::OuterScope;

/// Longer sequences hold data, and not callbacks.
const MAX_ESCAPING_ITEMS: usize = 64;
/// The modules of the standard library whose functions have no effect on a later import.
const HARMLESS_MODULES: [&str; 17] = [
    "abc",
    "builtins",
    "collections",
    "dataclasses",
    "datetime",
    "itertools",
    "json",
    "logging",
    "math",
    "os.path",
    "pathlib",
    "platform",
    "random",
    "re",
    "time",
    "typing",
    "warnings",
];
const HARMFUL_BUILTINS: [&str; 5] = ["__import__", "eval", "exec", "open", "setattr"];

impl Evaluator<'_> {
    /// Records that no later failure counts as proven.
    pub fn doubt(&mut self) {
        self.doubt.get_or_insert_with(|| self.call.frame());
    }

    pub fn doubt_users_code(&mut self) {
        if self.call.module.is_users {
            self.doubt();
        }
    }

    pub fn call_unknown(&mut self, arguments: &Arguments) -> Value {
        self.doubt_users_code();
        arguments.values().for_each(|value| self.escape(value));
        self.unknown()
    }

    /// Accounts for a function of the standard library that has no model.
    pub fn call_unmodelled(&mut self, name: &str, arguments: &Arguments) -> Value {
        let (module, function) = name.rsplit_once('.').unwrap_or(("", name));
        let is_harmful_builtin = module == "builtins" && HARMFUL_BUILTINS.contains(&function);
        if self.may_install(module, arguments) {
            self.doubt();
        } else if !HARMLESS_MODULES.contains(&module) || is_harmful_builtin {
            self.doubt_users_code();
        }
        // It leaves its arguments as they are, unless it passes them on to a function among them.
        let has_callback = arguments.values().any(is_function);
        for value in arguments.values() {
            let is_namespace =
                matches!(value, Value::Dict(id) if !matches!(self.heap[*id].kind, Kind::Dict));
            if has_callback || is_namespace {
                self.escape(value)
            } else {
                self.escape_functions(value)
            }
        }
        self.unknown()
    }

    /// Returns whether a call starts a command such as `pip install`.
    fn may_install(&self, module: &str, arguments: &Arguments) -> bool {
        let command =
            arguments.positional.first().filter(|_| ["subprocess", "os", "pip"].contains(&module));
        let has_word = |it: &Value| matches!(it, Value::Str(text) | Value::Prefixed(text) if text.split(' ').any(|it| it == "install"));
        match command {
            Some(Value::Sequence(id)) => {
                self.heap[*id].items().iter().any(|it| has_word(&it.value))
            }
            command => command.is_some_and(has_word),
        }
    }

    /// Records that code which is not followed has got hold of a value, and may change or call it.
    pub fn escape(&mut self, value: &Value) {
        self.escape_functions(value);
        match value {
            Value::Object(id) => self.heap.open(*id),
            // With a module's `__name__`, the code can find the module.
            Value::Str(name) if *name == self.call.module.name => {
                self.heap.open(self.call.module.globals)
            }
            _ => self.heap.open_container(value),
        }
    }

    /// Records that a function, or those in a sequence, may be called by code that is not followed.
    pub fn escape_functions(&mut self, value: &Value) {
        match value {
            Value::Function(function) => self.skip_body(function),
            Value::Method(receiver, function) => {
                self.heap.open(*receiver);
                self.skip_body(function);
            }
            Value::Sequence(id) => {
                let items =
                    self.heap[*id].items().iter().take(MAX_ESCAPING_ITEMS).map(|it| &it.value);
                let functions: Vec<_> = items.filter(|it| is_function(it)).cloned().collect();
                functions.iter().for_each(|function| self.escape_functions(function));
            }
            _ => {}
        }
    }

    /// Records that these methods of a class, if it has them, may run without being followed.
    pub fn skip_methods(&mut self, class: NamespaceId, names: &[&str]) {
        for name in names {
            if let Some(Value::Function(method)) = self.member(class, name, None).value() {
                self.skip_body(&method);
            }
        }
    }

    /// Records what a function might do to variables outside it, if it ran.
    pub fn skip_body(&mut self, function: &Closure) {
        if function.module.is_users {
            self.doubt();
        }
        for (name, scope) in &function.code.outer_names {
            let owner = match scope {
                OuterScope::Global => function.module.globals,
                OuterScope::Nonlocal => self.scope_with(function.scope, name),
            };
            self.heap.forget(owner, name);
        }
        for name in &function.code.changed_containers {
            let container = self.heap.get(self.scope_with(function.scope, name), name);
            container.value().inspect(|container| self.heap.open_container(container));
        }
        if function.code.binds_other_names {
            self.heap.open(function.module.globals);
            self.open_running_module();
        }
    }

    /// Records that any name may have been set in the module whose top level is running.
    pub fn open_running_module(&mut self) {
        self.heap.open(self.running_module().module.globals);
    }

    pub fn running_module(&self) -> &Call {
        let mut calls = self.callers.iter().chain([&self.call]);
        calls.rfind(|call| call.function.is_none()).unwrap_or(&self.call)
    }
}

fn is_function(value: &Value) -> bool {
    matches!(value, Value::Function(_) | Value::Method(..))
}
