//! Parses a shell script into [`Statement`]s, using tree-sitter's Bash grammar.

use std::ops::ControlFlow;

use itertools::Itertools;
use regex::{NoExpand, regex};
use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::syntax::{Arm, Assignment, Piece, PieceKind, Statement, Word};

/// This is deeper than any real script, and shallow enough not to overflow the stack.
const MAX_DEPTH: usize = 64;
/// Limits error recovery, which can take quadratic time. The parser reports every hundred steps.
const MAX_PROGRESS_REPORTS: usize = 20_000;

/// The reserved words. The grammar takes one for a command name only after a parse error.
const RESERVED: [&str; 15] = [
    "case", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "then", "until",
    "while", "{", "}",
];

/// Parses `text`. Like a shell, it keeps the statements that precede a syntax error.
pub fn parse(text: &str) -> Statement {
    // Hide zsh and ksh expansions, which a venv's `activate` has in branches for those shells.
    let text = regex!(r"\$\{[(.][^}\n]{0,80}\}").replace_all(text, NoExpand("${_}"));
    let (mut statements, mut broken_line) = parse_until_error(&text);
    // An error can spoil the previous line, as in pip's launchers, which continue in Python.
    if let Some(line) = broken_line
        && let (whole, None) = parse_until_error(&text.lines().take(line).join("\n"))
    {
        (statements, broken_line) = (whole, Some(line + 1));
    }
    statements.extend(broken_line.map(Statement::Unparsed));
    Statement::Sequence(statements)
}

/// Returns the statements before the first syntax error, and the line of the broken statement.
fn parse_until_error(text: &str) -> (Vec<Statement>, Option<usize>) {
    let Some(tree) = parse_tree(text) else { return (Vec::new(), Some(1)) };
    let all = children(tree.root_node());
    let is_stray = |node: &Node| !node.is_named() && !matches!(node.kind(), ";" | "&" | "\n");
    let broken = all.iter().find(|node| is_stray(node) || node.has_error());
    let broken_row = broken.map(|node| node.start_position().row);
    // The start of the broken line may look like a whole statement.
    let valid =
        all.iter().take_while(|node| broken_row.is_none_or(|row| node.end_position().row < row));
    (Reader { text, depth: 0 }.statements(valid.copied()), broken_row.map(|row| row + 1))
}

fn parse_tree(text: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar suits the parser");
    let mut reports = 0..MAX_PROGRESS_REPORTS;
    let mut limit = |_: &ParseState| {
        reports.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()))
    };
    parser.parse_with_options(
        &mut |offset, _| text.as_bytes().get(offset..).unwrap_or_default(),
        None,
        Some(ParseOptions::new().progress_callback(&mut limit)),
    )
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    text: &'a str,
    depth: usize,
}

impl<'a> Reader<'a> {
    fn node_text(self, node: Node) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    fn deeper(self) -> Option<Self> {
        (self.depth < MAX_DEPTH).then_some(Self { depth: self.depth + 1, ..self })
    }

    /// Converts the statements among `nodes`, which may also hold keywords and separators.
    fn statements<'t>(self, nodes: impl IntoIterator<Item = Node<'t>>) -> Vec<Statement> {
        let mut statements = Vec::new();
        for node in nodes {
            if node.kind() == "&" {
                let last = statements.pop();
                statements.extend(last.map(|last| Statement::Background(Box::new(last))));
            } else if node.is_named() {
                statements.push(self.statement(node));
            }
        }
        statements
    }

    fn sequence<'t>(self, nodes: impl IntoIterator<Item = Node<'t>>) -> Box<Statement> {
        Statement::Sequence(self.statements(nodes)).into()
    }

    fn statement(self, node: Node) -> Statement {
        let statement = self.deeper().and_then(|reader| reader.known_statement(node));
        statement.unwrap_or_else(|| Statement::Unparsed(node.start_position().row + 1))
    }

    fn known_statement(self, node: Node) -> Option<Statement> {
        let all = children(node);
        let field = |name| node.child_by_field_name(name);
        let boxed = |node: Node| Box::new(self.statement(node));
        Some(match node.kind() {
            "command" if RESERVED.contains(&self.node_text(field("name")?)) => return None,
            "command" | "unset_command" | "variable_assignments" => self.command(&all),
            "variable_assignment" => self.command(&[node]),
            "declaration_command" => {
                let (assignments, words) = self.assignments_and_words(&all[1..]);
                Statement::Declaration { keyword: all[0].kind().to_owned(), assignments, words }
            }
            "redirected_statement" => self.redirected(node)?,
            "test_command" => self.test(*all.get(1)?),
            "list" => match all[..] {
                [left, and, right] if and.kind() == "&&" => {
                    Statement::And(boxed(left), boxed(right))
                }
                [left, _, right] => Statement::Or(boxed(left), boxed(right)),
                _ => return None,
            },
            "negated_command" => Statement::Not(self.sequence(all)),
            "pipeline" => Statement::Pipeline(self.statements(all)),
            "subshell" => Statement::Subshell(self.sequence(all)),
            "compound_statement" if all.first()?.kind() == "((" => self.arithmetic(&all),
            "compound_statement" | "do_group" | "else_clause" => *self.sequence(all),
            "if_statement" => self.conditional(&all)?,
            "case_statement" => {
                let arms = all.iter().filter(|node| node.kind() == "case_item");
                let arms = arms.map(|item| self.arm(*item)).collect::<Option<_>>()?;
                Statement::Case { subject: self.word(field("value")?), arms }
            }
            "for_statement" => {
                let mut values = self.words(node, "value").collect_vec();
                if values.is_empty() {
                    values.push(vec![quoted(parameter("@"))]);
                }
                let name = self.node_text(field("variable")?).to_owned();
                Statement::For { name, values, body: boxed(field("body")?) }
            }
            "while_statement" => {
                let mut condition = self.sequence(fields(node, "condition"));
                if all.first()?.kind() == "until" {
                    condition = Statement::Not(condition).into();
                }
                Statement::While { condition, body: boxed(field("body")?) }
            }
            "c_style_for_statement" => Statement::While {
                condition: self.arithmetic(all.split_last()?.1).into(),
                body: boxed(field("body")?),
            },
            "function_definition" => Statement::Function {
                name: self.node_text(field("name")?).to_owned(),
                body: self.statement(field("body")?).into(),
            },
            _ => return None,
        })
    }

    fn command(self, nodes: &[Node]) -> Statement {
        let (assignments, words) = self.assignments_and_words(nodes);
        Statement::Command { assignments, words }
    }

    fn assignments_and_words(self, nodes: &[Node]) -> (Vec<Assignment>, Vec<Word>) {
        let nodes = nodes.iter().filter(|node| !node.kind().ends_with("_redirect"));
        let (assignments, words): (Vec<_>, Vec<_>) =
            nodes.partition(|node| node.kind() == "variable_assignment");
        let assignments = assignments.into_iter().filter_map(|node| self.assignment(node));
        (assignments.collect(), words.into_iter().map(|node| self.word(node)).collect())
    }

    fn assignment(self, node: Node) -> Option<Assignment> {
        let target = node.child_by_field_name("name")?;
        if let Some(array) = target.child_by_field_name("name") {
            let name = self.node_text(array).to_owned();
            return Some(Assignment { name, value: vec![quoted(PieceKind::Unknown)] });
        }
        let name = self.node_text(target);
        let earlier = (node.child(1)?.kind() == "+=").then(|| quoted(parameter(name)));
        let value = node.child_by_field_name("value").into_iter().flat_map(|node| self.word(node));
        let value = earlier.into_iter().chain(value).collect();
        Some(Assignment { name: name.to_owned(), value })
    }

    /// Converts a redirection. The grammar puts the rest of the line inside the redirection's node.
    fn redirected(self, node: Node) -> Option<Statement> {
        let body = node.child_by_field_name("body");
        let mut body = body.map_or(Statement::Sequence(Vec::new()), |body| self.statement(body));
        let (mut files, mut pending) = (Vec::new(), fields(node, "redirect"));
        while let Some(redirect) = pending.pop() {
            let mut words = self.words(redirect, "destination");
            let writes = |node: &Node| matches!(node.kind(), ">" | ">>" | "&>" | "&>>" | ">|");
            files.extend(words.next().filter(|_| children(redirect).iter().any(writes)));
            for word in words.chain(self.words(redirect, "argument")) {
                let Statement::Command { words, .. } = &mut body else { return None };
                words.push(word);
            }
            let continues = |node: &Node| matches!(node.kind(), "pipeline" | "&&" | "||");
            if children(redirect).iter().any(continues) {
                return None;
            }
            pending.extend(fields(redirect, "redirect"));
        }
        Some(Statement::Redirected { body: body.into(), files })
    }

    /// Rewrites the expression in `[ ]` or `[[ ]]` as calls of `test`.
    fn test(self, expression: Node) -> Statement {
        let unevaluated = Statement::Unevaluated(Vec::new());
        let Some(inner) = self.deeper() else { return unevaluated };
        let all = children(expression);
        match all[..] {
            [left, and, right] if and.kind() == "&&" => {
                Statement::And(inner.test(left).into(), inner.test(right).into())
            }
            [left, or, right] if or.kind() == "||" => {
                Statement::Or(inner.test(left).into(), inner.test(right).into())
            }
            [not, operand] if not.kind() == "!" => Statement::Not(inner.test(operand).into()),
            _ if matches!(expression.kind(), "unary_expression" | "binary_expression") => {
                let name = vec![quoted(PieceKind::Text("test".into()))];
                let words = [name].into_iter().chain(all.iter().map(|node| inner.word(*node)));
                Statement::Command { assignments: Vec::new(), words: words.collect() }
            }
            _ => unevaluated,
        }
    }

    fn arithmetic(self, nodes: &[Node]) -> Statement {
        let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_';
        let names = nodes.iter().flat_map(|node| self.node_text(*node).split(is_separator));
        Statement::Unevaluated(names.filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    /// Converts the `nodes` of an `if`, or of an `elif` and the clauses after it.
    fn conditional(self, nodes: &[Node]) -> Option<Statement> {
        let then = nodes.iter().position(|node| node.kind() == "then")?;
        let is_clause = |node: &Node| matches!(node.kind(), "elif_clause" | "else_clause");
        let first_clause = nodes.iter().position(is_clause).unwrap_or(nodes.len());
        let (own, clauses) = nodes.split_at(first_clause);
        let otherwise = match clauses {
            [elif, rest @ ..] if elif.kind() == "elif_clause" => {
                self.deeper()?.conditional(&[&children(*elif), rest].concat())?.into()
            }
            _ => self.sequence(clauses.iter().copied()),
        };
        Some(Statement::If {
            condition: self.sequence(own.get(..then)?.iter().copied()),
            then: self.sequence(own[then..].iter().copied()),
            otherwise,
        })
    }

    /// Converts a `case` arm. Returns `None` if the arm falls through to the next.
    fn arm(self, item: Node) -> Option<Arm> {
        let patterns = self.words(item, "value").collect();
        let body = children(item).into_iter().skip_while(|node| node.kind() != ")");
        let falls_through = item.child_by_field_name("fallthrough").is_some();
        (!falls_through).then(|| Arm { patterns, body: *self.sequence(body) })
    }

    fn words(self, node: Node, field: &str) -> impl Iterator<Item = Word> {
        fields(node, field).into_iter().map(move |child| self.word(child))
    }

    fn word(self, node: Node) -> Word {
        let (text, unknown) = (self.node_text(node), || vec![unquoted(PieceKind::Unknown)]);
        let Some(inner) = self.deeper() else { return unknown() };
        match node.kind() {
            "command_name" | "concatenation" => {
                children(node).into_iter().flat_map(|child| inner.word(child)).collect()
            }
            "raw_string" => vec![quoted(PieceKind::Text(text.trim_matches('\'').to_owned()))],
            "string" => inner.string(node),
            "simple_expansion" | "expansion" => {
                vec![unquoted(inner.expansion(node).unwrap_or(PieceKind::Unknown))]
            }
            "command_substitution" => {
                vec![unquoted(PieceKind::Output(*inner.sequence(children(node))))]
            }
            // Braces may expand to several words, and a pattern's quotes are not parsed.
            _ if text.contains(['{', '(', '"', '\'', '$', '`']) => unknown(),
            _ if node.child_count() == 0 => bare_word(text),
            _ => unknown(),
        }
    }

    fn string(self, node: Node) -> Word {
        let literal = |range| {
            let text = self.text.get(range).filter(|text: &&str| !text.is_empty());
            text.map(|text| quoted(PieceKind::Text(unescape_in_quotes(text))))
        };
        let (mut word, mut start) = (Vec::new(), node.start_byte() + self.indent_len(node) + 1);
        let is_expansion = |node: &Node| node.is_named() && node.kind() != "string_content";
        for expansion in children(node).into_iter().filter(is_expansion) {
            word.extend(literal(start..expansion.start_byte() + self.indent_len(expansion)));
            word.extend(self.word(expansion).into_iter().map(|piece| quoted(piece.kind)));
            start = expansion.end_byte();
        }
        word.extend(literal(start..node.end_byte() - 1));
        word.extend(word.is_empty().then(|| quoted(PieceKind::Text(String::new()))));
        word
    }

    /// Returns the length of leading white space, which the grammar may count in a quoted node.
    fn indent_len(self, node: Node) -> usize {
        let text = self.node_text(node);
        text.len() - text.trim_start().len()
    }

    fn expansion(self, node: Node) -> Option<PieceKind> {
        let all = children(node);
        let inside = all.get(1..all.len().checked_sub(usize::from(node.kind() == "expansion"))?)?;
        let (name, rest) = inside.split_first()?;
        let name = match self.node_text(*name) {
            "BASH_SOURCE[0]" => "BASH_SOURCE",
            text if name.kind().ends_with("variable_name") => text,
            _ => return None,
        };
        let operation = rest.split_first().map(|(operator, operand)| {
            let operand = operand.iter().flat_map(|node| self.word(*node));
            (self.node_text(*operator).to_owned(), operand.collect())
        });
        Some(PieceKind::Parameter { name: name.to_owned(), operation })
    }
}

/// Converts an unquoted word. A backslash quotes the next character, and `~/` means `$HOME/`.
fn bare_word(text: &str) -> Word {
    let (mut word, mut rest) = match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            (vec![quoted(parameter("HOME"))], rest)
        }
        Some(_) => return vec![quoted(PieceKind::Unknown)],
        None => (Vec::new(), text),
    };
    while let Some((plain, escaped)) = rest.split_once('\\') {
        let (character, after) = escaped.split_at(escaped.chars().next().map_or(0, char::len_utf8));
        word.push(unquoted(PieceKind::Text(plain.to_owned())));
        word.push(quoted(PieceKind::Text(character.replace('\n', ""))));
        rest = after;
    }
    word.push(unquoted(PieceKind::Text(rest.to_owned())));
    word
}

fn unescape_in_quotes(text: &str) -> String {
    let (mut plain, mut characters) = (String::new(), text.chars().peekable());
    while let Some(character) = characters.next() {
        match characters.next_if(|next| character == '\\' && "$`\"\\\n".contains(*next)) {
            Some('\n') => {}
            escaped => plain.push(escaped.unwrap_or(character)),
        }
    }
    plain
}

fn children(node: Node) -> Vec<Node> {
    node.children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn fields<'t>(node: Node<'t>, name: &str) -> Vec<Node<'t>> {
    let mut cursor = node.walk();
    node.children_by_field_name(name, &mut cursor)
        .filter(|child| child.kind() != "comment")
        .collect()
}

fn parameter(name: &str) -> PieceKind {
    PieceKind::Parameter { name: name.to_owned(), operation: None }
}

fn quoted(kind: PieceKind) -> Piece {
    Piece { kind, is_quoted: true }
}

fn unquoted(kind: PieceKind) -> Piece {
    Piece { kind, is_quoted: false }
}
