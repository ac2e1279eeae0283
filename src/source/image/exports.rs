//! The variables that Apptainer's scripts export, as far as that can be told without a shell.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::source::Variables;

static ASSIGNMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(?:export\s+)?(\w+)=(.*)").expect("the pattern is valid"));
/// An escape, `${A:-b}`, `${A}`, `$A`, or a double quote.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\\(.)|\$\{(\w+)(?::?([-+])((?:[^{}]|\{\w+\})*))?\}|\$(\w+)|""#)
        .expect("the pattern is valid")
});

/// Gives the lines that may set a variable, and that it could not follow.
pub fn run<'a>(script: &'a str, variables: &mut Variables) -> Vec<&'a str> {
    let (mut depth, mut unknown) = (0_usize, Vec::new());
    for line in
        script.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let words = || line.split([' ', '\t', ';']);
        let is_block =
            ["if", "for", "while", "case"].iter().any(|word| words().next() == Some(word));
        depth += usize::from(is_block);
        match ASSIGNMENT.captures(line) {
            Some(found) if depth == 0 && !line.contains("$(") && !line.contains('`') => {
                let value = match found[2].trim().strip_prefix('\'') {
                    Some(quoted) => quoted.split('\'').next().unwrap_or_default().to_owned(),
                    None => expand(
                        found[2]
                            .split(" #")
                            .next()
                            .unwrap_or_default()
                            .trim_end_matches([';', ' ']),
                        variables,
                    ),
                };
                variables.set(&found[1], Some(value.into()));
            }
            None if depth == 0 && line.starts_with("export ") => {}
            _ if line.contains('=') || depth == 0 => unknown.push(line),
            _ => {}
        }
        depth = depth.saturating_sub(usize::from(
            words().any(|word| ["fi", "done", "esac"].contains(&word)),
        ));
    }
    unknown
}

fn expand(text: &str, variables: &Variables) -> String {
    let replace = |found: &Captures| {
        let group = |number| found.get(number).map(|it| it.as_str());
        let value = group(2).or(group(5)).and_then(|name| variables.text(name)).unwrap_or_default();
        match (group(3), value.is_empty()) {
            (Some("-"), true) | (Some("+"), false) => {
                expand(group(4).unwrap_or_default(), variables)
            }
            _ => group(1).map_or(value, str::to_owned),
        }
    };
    PIECE.replace_all(text, replace).into_owned()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_real_shell_agrees() {
        let script = r#"
            # As Apptainer writes a Docker image's variables.
            export A="${A:-"cuda>=12.8 brand=tesla,driver<536"}"
            export B=/opt/lib:$UNSET
            B="/new${B:+:${B}}"   # a comment
            export C='$B'
            export D="a\"b${UNSET:+c}"
            if [ -z "$A" ]; then
                export A=no
            fi
            export E=$(true)
        "#;
        let mut variables = Variables::default();
        assert_eq!(run(script, &mut variables), ["export A=no", "export E=$(true)"]);
        for name in ["A", "B", "C", "D"] {
            let real = Command::new("sh")
                .env_clear()
                .args(["-c", &format!("{script}\nprintf %s \"${name}\"")])
                .output()
                .unwrap();
            assert_eq!(variables.text(name).unwrap().as_bytes(), real.stdout, "{name}");
        }
    }
}
