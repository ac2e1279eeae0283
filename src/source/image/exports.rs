//! Finds the variables that Apptainer's environment scripts export, without running a shell.

use regex::{Captures, regex};

use crate::source::Variables;

/// Applies a script's assignments. Returns the unanalysed lines that may also set a variable.
pub fn run<'a>(script: &'a str, variables: &mut Variables) -> Vec<&'a str> {
    let assignment = regex!(r"^(?:export\s+)?([[:word:]]+)=(.*)");
    let (mut depth, mut unanalysed) = (0_usize, Vec::new());
    for line in script.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#')) {
        let words = || line.split([' ', '\t', ';']);
        depth += usize::from(matches!(words().next(), Some("if" | "for" | "while" | "case")));
        match assignment.captures(line) {
            Some(found) if depth == 0 && !line.contains("$(") && !line.contains('`') => {
                let uncommented = found[2].split(" #").next().unwrap_or_default();
                let value = match found[2].trim().strip_prefix('\'') {
                    Some(quoted) => quoted.split('\'').next().unwrap_or_default().to_owned(),
                    None => expand(uncommented.trim_end_matches([';', ' ']), variables),
                };
                variables.set(&found[1], Some(value.into()));
            }
            None if depth == 0 && line.starts_with("export ") => {}
            _ if line.contains('=') || depth == 0 => unanalysed.push(line),
            _ => {}
        }
        let ends_block = words().any(|word| matches!(word, "fi" | "done" | "esac"));
        depth = depth.saturating_sub(usize::from(ends_block));
    }
    unanalysed
}

fn expand(text: &str, variables: &Variables) -> String {
    // Matches an escape, `${A:-b}`, `${A}`, `$A` or a double quote.
    let token = regex!(
        r#"\\(.)|\$\{([[:word:]]+)(?::?([-+])((?:[^{}]|\{[[:word:]]+\})*))?\}|\$([[:word:]]+)|""#
    );
    let replace = |found: &Captures| {
        let group = |number| found.get(number).map(|it| it.as_str());
        let value = group(2).or(group(5)).and_then(|name| variables.text(name)).unwrap_or_default();
        match (group(3), value.is_empty()) {
            (Some("-"), true) | (Some("+"), false) => expand(group(4).unwrap_or(""), variables),
            _ => group(1).map_or(value, str::to_owned),
        }
    };
    token.replace_all(text, replace).into_owned()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn matches_real_shell() {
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
            let script = format!("{script}\nprintf %s \"${name}\"");
            let real = Command::new("sh").env_clear().args(["-c", &script]).output().unwrap();
            assert_eq!(variables.text(name).unwrap().as_bytes(), real.stdout, "{name}");
        }
    }
}
