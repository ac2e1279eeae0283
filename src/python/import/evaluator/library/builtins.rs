//! The built-in functions.

use itertools::Itertools;

use crate::python::import::code::SequenceKind;
use crate::python::import::evaluator::calls::Arguments;
use crate::python::import::evaluator::heap::{Item, Kind, Lookup};
use crate::python::import::evaluator::native_loads::loader_message;
use crate::python::import::evaluator::state::Evaluator;
use crate::python::import::evaluator::value::{
    Closure, Eval, FunctionKind, Truth, Value, any, not,
};

const MAX_RANGE: i64 = 1000;

impl Evaluator<'_> {
    /// Returns `None` if the result is not known.
    pub(super) fn call_builtin(
        &mut self,
        name: &str,
        arguments: &Arguments,
    ) -> Eval<Option<Value>> {
        Ok(match (name, &arguments.positional[..]) {
            ("getattr" | "hasattr" | "setattr" | "delattr", [object, attribute, rest @ ..]) => {
                Some(self.access_attribute(name, object, attribute, rest.first())?)
            }
            ("globals" | "locals" | "vars" | "dir" | "exec", rest) => {
                self.access_namespace(name, rest)
            }
            ("__import__", _) => self.call_importlib(name, arguments)?,
            ("print", _) => Some(Value::None),
            ("object", []) => Some(Value::Object(self.heap.new_namespace(Kind::Record))),
            ("map", [function, items]) if !self.is_exhausted() => {
                let items = self.items(items).into_iter().map(|item| {
                    let value =
                        self.maybe(|it| it.call_value(function, Arguments::new([item.value])));
                    Item { value, is_sure: item.is_sure }
                });
                let items = items.collect_vec();
                Some(self.heap.new_sequence(SequenceKind::Generator, items))
            }
            ("dict", rest) => {
                let empty = self.heap.tuple([]);
                let dict = self.new_dict(rest.first().unwrap_or(&empty));
                self.call_method(
                    &dict,
                    "update",
                    &Arguments { positional: Vec::new(), ..arguments.clone() },
                );
                Some(dict)
            }
            (_, rest) if arguments.keywords.is_empty() && !self.is_exhausted() => {
                self.call_pure_builtin(name, rest)
            }
            _ => None,
        })
    }

    fn call_pure_builtin(&mut self, name: &str, arguments: &[Value]) -> Option<Value> {
        Some(match (name, arguments) {
            ("str", [Value::Exception(exception)]) => loader_message(exception)?,
            ("str", [value]) => Value::Str(super::strings::to_text(value)?),
            ("int", [Value::Str(text)]) => Value::Int(text.trim().parse().ok()?),
            ("int", [value]) => Value::Int(value.as_int()?),
            ("bool", [value]) => Value::Bool(self.truth(value)?),
            ("len", [Value::Str(text)]) => Value::Int(text.chars().count() as i64),
            ("len", [Value::Sequence(id)]) => Value::Int(self.heap[*id].exact()?.len() as i64),
            ("isinstance", [value, classes]) => self.is_instance(value, classes).into(),
            ("callable", [Value::Function(_) | Value::Method(..)]) => Value::Bool(true),
            ("range", [Value::Int(end @ ..MAX_RANGE)]) => {
                self.heap.tuple((0..*end).map(Value::Int))
            }
            ("sorted", [items]) => {
                let mut items = self.items(items);
                items.sort_by_key(|item| item.value.as_str().cloned());
                let is_sorted = items.iter().all(|item| item.value.as_str().is_some());
                self.heap.new_sequence(
                    if is_sorted { SequenceKind::List } else { SequenceKind::Set },
                    items,
                )
            }
            ("tuple" | "list" | "set" | "frozenset", [] | [_]) => {
                let items = arguments.first().map(|items| self.items(items)).unwrap_or_default();
                let is_unordered = matches!(arguments, [Value::Sequence(id)] if self.heap[*id].kind == SequenceKind::Set);
                let kind = match name {
                    "tuple" if !is_unordered => SequenceKind::Tuple,
                    "list" if !is_unordered => SequenceKind::List,
                    // A set is the kind of sequence whose order is not known.
                    _ => SequenceKind::Set,
                };
                self.heap.new_sequence(kind, items)
            }
            ("any" | "all", [items]) => {
                let (items, wanted) = (self.items(items), name == "any");
                let is_wanted = |it: &Item| {
                    self.truth(&it.value)
                        .map(|truth| truth == wanted)
                        .filter(|is| it.is_sure || !is)
                };
                let found = any(items.iter().map(is_wanted));
                if wanted { found } else { not(found) }.into()
            }
            ("enumerate", [items]) => {
                let items = self.exact_values(items)?.into_iter().zip(0..);
                let pairs = items
                    .map(|(item, index)| self.heap.tuple([Value::Int(index), item]))
                    .collect_vec();
                self.heap.list(pairs)
            }
            ("zip", [left, right]) => {
                let pairs = self.exact_values(left)?.into_iter().zip(self.exact_values(right)?);
                let pairs = pairs.map(|pair| self.heap.tuple(<[_; 2]>::from(pair))).collect_vec();
                self.heap.list(pairs)
            }
            ("staticmethod" | "classmethod" | "property", [Value::Function(function)]) => {
                let kind = match name {
                    "staticmethod" => FunctionKind::Static,
                    "classmethod" => FunctionKind::Class,
                    _ => FunctionKind::Property,
                };
                Value::Function(Closure { kind, ..(**function).clone() }.into())
            }
            _ => return None,
        })
    }

    fn access_attribute(
        &mut self,
        function: &str,
        object: &Value,
        name: &Value,
        extra: Option<&Value>,
    ) -> Eval {
        match (function, name, extra) {
            ("setattr", _, Some(value)) => self.set_attribute(object, name, value.clone()),
            ("delattr", Value::Str(name), _) if let Value::Object(id) = object => {
                self.heap.remove(*id, name)
            }
            ("getattr", Value::Str(name), None) => return self.attribute(object, name),
            ("getattr", _, Some(default))
                if self.interpreter.is_optimistic && matches!(object, Value::Unknown) =>
            {
                return Ok(default.clone());
            }
            ("getattr" | "hasattr", Value::Str(name), default) => {
                let lookup = self.lookup_attribute(object, name)?;
                if let Some(cause) =
                    self.missing_name(object, name).filter(|_| matches!(lookup, Lookup::Absent))
                {
                    self.observe(cause);
                }
                return Ok(
                    default.map_or(lookup.exists().into(), |default| lookup.or(default.clone()))
                );
            }
            _ => return Ok(self.unknown()),
        }
        Ok(Value::None)
    }

    fn access_namespace(&mut self, function: &str, arguments: &[Value]) -> Option<Value> {
        let namespace = match (function, arguments) {
            ("globals", []) => self.call.module.globals,
            ("exec", [_]) => {
                self.heap.set_unknown_name(self.call.module.globals);
                return None;
            }
            ("exec", [_, rest @ ..]) => {
                rest.iter().for_each(|namespace| self.escape(namespace));
                return None;
            }
            (_, []) => self.call.scope,
            (_, [Value::Object(id)]) if matches!(self.heap[*id].kind, Kind::Module(_)) => *id,
            ("vars", [Value::Object(id)]) => *id,
            _ => return None,
        };
        self.heap.capture(namespace);
        if function != "dir" {
            return Some(Value::Dict(namespace));
        }
        let has_own_list =
            self.heap.listed(namespace, "__dir__").is_some() && !arguments.is_empty();
        let names = self
            .items(&Value::Dict(namespace))
            .into_iter()
            .chain(has_own_list.then_some(Item::MORE));
        Some(self.heap.new_sequence(SequenceKind::Set, names))
    }

    fn is_instance(&self, value: &Value, classes: &Value) -> Truth {
        let kind = match value {
            Value::Exception(exception) => return self.is_subclass(&exception.class, classes),
            Value::Object(id) if let Kind::Instance { class } = self.heap[*id].kind => {
                return self.is_subclass(&Value::Object(class), classes).filter(|is| *is);
            }
            Value::None => "",
            Value::Str(_) => "str",
            Value::Int(_) => "int",
            Value::Dict(id) if matches!(self.heap[*id].kind, Kind::Dict) => "dict",
            Value::Sequence(id) if self.heap[*id].kind == SequenceKind::Tuple => "tuple",
            _ => return None,
        };
        let is_one = |class: &Value| {
            let Value::Library(class) = class else { return None };
            let class = class.strip_prefix("builtins.").filter(|it| *it != "object")?;
            Some(class == kind)
        };
        match classes {
            Value::Sequence(id) => {
                any(self.heap[*id].exact()?.iter().map(|class| is_one(&class.value)))
            }
            class => is_one(class),
        }
    }
}
