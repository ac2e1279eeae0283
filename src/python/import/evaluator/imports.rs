//! Runs the three forms of the `import` statement.

use super::finder::Found;
use super::heap::{Item, Kind, Lookup};
use super::state::{Evaluator, top_level};
use super::value::{Eval, NamespaceId, Value};
use crate::python::import::code::Name;

impl Evaluator<'_> {
    pub fn run_import(&mut self, module: &Name, alias: Option<&Name>) -> Eval<()> {
        let imported = self.import(module)?;
        let top_level = Name::from(top_level(module));
        let value = if alias.is_some() || top_level == *module {
            imported
        } else {
            self.import(&top_level)?
        };
        self.bind(alias.unwrap_or(&top_level), value);
        Ok(())
    }

    pub fn run_import_from(&mut self, module: &Name, names: &[(Name, Name)]) -> Eval<()> {
        let module = self.import_relative(module)?;
        for (name, alias) in names {
            self.evidence = None;
            let value = match &module {
                Some((module_name, module)) => self.import_name(module_name, module, name)?,
                None => self.unknown(),
            };
            self.bind(alias, value);
        }
        Ok(())
    }

    pub fn run_star_import(&mut self, module: &Name) -> Eval<()> {
        let Some((module_name, module @ Value::Object(id))) = self.import_relative(module)? else {
            self.heap.open(self.call.scope);
            return Ok(());
        };
        let (names, are_listed) = match self.heap.listed(id, "__all__") {
            Some((names, _)) => (self.items(&names.or(Value::Unknown)), true),
            None => (self.items(&Value::Dict(id)), false),
        };
        let is_finished = matches!(&self.heap[id].kind, Kind::Module(module) if !module.is_running);
        let more = (!is_finished && !are_listed).then_some(Item::MORE);
        for Item { value: name, is_sure } in names.into_iter().chain(more) {
            match name {
                Value::Str(name) if !are_listed && name.starts_with('_') => {}
                Value::Str(name) => self.run_if_sure(is_sure, |evaluator| {
                    evaluator.evidence = None;
                    let value = evaluator.import_name(&module_name, &module, &name)?;
                    evaluator.bind(&name, value);
                    Ok(())
                })?,
                _ => self.heap.open(self.call.scope),
            }
        }
        Ok(())
    }

    /// Imports a module whose name may start with dots. Returns its absolute name too.
    fn import_relative(&mut self, module: &Name) -> Eval<Option<(Name, Value)>> {
        let package = self.heap.get(self.call.module.globals, "__package__").or(Value::Unknown);
        let Some(name) = absolute_name(module, package.as_str().map(AsRef::as_ref)) else {
            self.heap.regions.may_raise();
            return Ok(None);
        };
        Ok(Some((name.clone(), self.import(&name)?)))
    }

    /// Evaluates `from MODULE import NAME`, which is an attribute or else a submodule.
    pub fn import_name(&mut self, module_name: &str, module: &Value, name: &Name) -> Eval {
        let submodule = || Name::from(format!("{module_name}.{name}"));
        if let Value::Library(library) = module {
            self.import_library_if_module(&format!("{library}.{name}").into());
        }
        let lookup = self.lookup_attribute(module, name)?;
        let is_loaded = |it: &Self| it.heap.listed(it.modules, &submodule()).is_some();
        let found = match (&lookup, module) {
            (Lookup::Sure(value), _) => return Ok(value.clone()),
            (_, Value::Object(_)) if is_loaded(self) => None,
            // Only a package is searched for a submodule.
            (_, Value::Object(id))
                if self.is_plain_module(*id) && !self.has_injected_below(module_name) =>
            {
                Some(Found::Absent)
            }
            (_, Value::Object(_)) => Some(self.find_module(&submodule(), Some(module))),
            _ => Some(Found::Absent),
        };
        let is_listed =
            matches!(module, Value::Object(id) if self.heap.listed(*id, name).is_some());
        match (lookup, found) {
            (Lookup::Absent, Some(Found::Absent)) => match self.missing_name(module, name) {
                Some(cause) => Err(self.exception("builtins.ImportError", Some(cause))),
                None => Ok(self.unknown()),
            },
            (lookup, Some(Found::Absent | Found::Undecided)) => {
                self.heap.regions.may_raise();
                Ok(lookup.value().unwrap_or_default())
            }
            // The attribute may exist, and then the submodule of that name is not imported.
            (Lookup::Maybe(value), Some(_)) if is_listed => {
                let submodule = self.maybe(|it| it.import(&submodule()));
                Ok(value.join(&submodule))
            }
            (Lookup::Maybe(value), None) if is_listed => {
                Ok(value.join(&self.import(&submodule())?))
            }
            _ => self.import(&submodule()),
        }
    }

    fn is_plain_module(&self, id: NamespaceId) -> bool {
        matches!(self.heap[id].kind, Kind::Module(_)) && self.heap.listed(id, "__path__").is_none()
    }

    fn has_injected_below(&self, module: &str) -> bool {
        self.injected_prefixes.iter().any(|prefix| prefix.starts_with(module))
    }
}

/// Resolves a name such as `..utils` against the name of a package.
pub fn absolute_name(name: &str, package: Option<&str>) -> Option<Name> {
    let relative = name.trim_start_matches('.');
    let Some(levels_up) = (name.len() - relative.len()).checked_sub(1) else {
        return Some(name.into());
    };
    let base = package?.rsplitn(levels_up + 1, '.').nth(levels_up).filter(|it| !it.is_empty())?;
    Some(if relative.is_empty() { base.into() } else { format!("{base}.{relative}").into() })
}
