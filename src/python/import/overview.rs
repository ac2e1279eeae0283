//! Answers questions about one module from its code alone, without evaluating it.

use super::code::{Comparison, Expr, ModuleCode, Name, Statement, StatementKind, member_path};

/// The values of `sys.platform`, `os.name` and `platform.system()` on other systems.
const OTHER_SYSTEMS: [&str; 5] = ["win32", "darwin", "nt", "Windows", "Darwin"];

impl ModuleCode {
    /// Returns the modules that the top level may import. A relative name keeps its dots, and
    /// `from a import b` gives `a.b`, since that may be a module.
    pub fn top_level_imports(&self) -> Vec<String> {
        let mut imports = Vec::new();
        collect_imports(&self.body, false, &mut imports);
        imports
    }

    /// Returns the modules that any part of the code may import, named in the same way.
    pub fn all_imports(&self) -> Vec<String> {
        let mut imports = self.deferred_imports.iter().map(Name::to_string).collect();
        collect_imports(&self.body, true, &mut imports);
        imports
    }

    /// Returns the strings that unconditional statements pass to a function, or assign.
    pub fn top_level_strings(&self) -> Vec<Name> {
        let mut strings = Vec::new();
        for statement in &self.body {
            if let StatementKind::Expression(value) | StatementKind::Assign { value, .. } =
                &statement.kind
            {
                collect_strings(value, &mut strings);
            }
        }
        strings
    }
}

fn collect_imports(block: &[Statement], is_main: bool, imports: &mut Vec<String>) {
    for statement in block {
        let mut blocks = Vec::new();
        match &statement.kind {
            StatementKind::Import { module, .. } | StatementKind::ImportStar { module } => {
                imports.push(module.to_string());
            }
            StatementKind::ImportFrom { module, names } => {
                imports.extend(names.iter().map(|(name, _)| member_path(module, name)));
            }
            StatementKind::If(branches) => {
                let possible = branches.iter().filter(|(test, _)| may_hold(test, is_main));
                blocks.extend(possible.map(|(_, block)| block));
            }
            other => blocks = other.blocks(),
        }
        blocks.into_iter().for_each(|block| collect_imports(block, is_main, imports));
    }
}

/// Rules out a test for a type checker, for another system and, unless `is_main`, for a script.
fn may_hold(test: &Expr, is_main: bool) -> bool {
    match test {
        Expr::Name(name) | Expr::Attribute { name, .. } => &**name != "TYPE_CHECKING",
        Expr::Compare(_, rest) if let [(Comparison::Equal, Expr::Str(text))] = &**rest => {
            !OTHER_SYSTEMS.contains(&&**text) && (is_main || &**text != "__main__")
        }
        _ => true,
    }
}

fn collect_strings(expr: &Expr, strings: &mut Vec<Name>) {
    let parts: Vec<_> = match expr {
        Expr::Str(text) => return strings.push(text.clone()),
        Expr::Call { arguments, .. } => arguments.iter().map(|it| it.value()).collect(),
        Expr::Format(parts) | Expr::Sequence(_, parts) => parts.iter().collect(),
        Expr::Binary(_, operands) => operands.iter().collect(),
        _ => Vec::new(),
    };
    parts.into_iter().for_each(|part| collect_strings(part, strings));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_top_level_imports_from_the_others() {
        let source = "import a.b\nfrom . import c\ntry: from .d import e\nexcept: import f\n\
                      if TYPE_CHECKING: import g\nif sys.platform == 'win32': import h\n\
                      if __name__ == '__main__': import i\ndef j():\n  import k\n  import_module('l')\n";
        let code = ModuleCode::parse(source.as_bytes()).unwrap();
        assert_eq!(code.top_level_imports(), ["a.b", ".c", ".d.e", "f"]);
        assert_eq!(code.all_imports(), ["k", "l", "a.b", ".c", ".d.e", "f", "i"]);
    }

    #[test]
    fn lists_strings_of_unconditional_statements() {
        let source =
            "'doc'\nload(folder / 'a', name=f'b{n}')\nif x: load('c')\ndef f(): load('d')\n";
        let strings = ModuleCode::parse(source.as_bytes()).unwrap().top_level_strings();
        assert_eq!(strings, ["a", "b"].map(Name::from));
    }
}
