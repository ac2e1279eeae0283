//! Demangles C++ symbols, and splits them into parts that can be compared.

use std::ops::Range;

use cpp_demangle::{DemangleOptions, Symbol};

/// Longer names stay mangled, because substitutions can expand exponentially.
const MAX_MANGLED_LEN: usize = 4096;
const MAX_DEMANGLED_LEN: usize = 64 << 10;

/// Verbose names of standard library types, and their usual abbreviations.
const ABBREVIATIONS: [(&str, &str); 4] = [
    (
        "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >",
        "std::__cxx11::string",
    ),
    ("std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "std::string"),
    ("std::basic_string_view<char, std::char_traits<char> >", "std::string_view"),
    ("string >", "string>"),
];

/// Demangles a symbol. A C name, or a name that cannot be demangled, is returned unchanged.
pub fn demangle_or_raw(symbol: &str) -> String {
    demangle(symbol, DemangleOptions::new()).unwrap_or_else(|| symbol.to_owned())
}

fn demangle(symbol: &str, options: DemangleOptions) -> Option<String> {
    if !symbol.starts_with("_Z") || symbol.len() > MAX_MANGLED_LEN {
        return None;
    }
    let mut text = BoundedString(String::new());
    Symbol::new(symbol).ok()?.structured_demangle(&mut text, &options).ok()?;
    Some(ABBREVIATIONS.iter().fold(text.0, |text, (long, short)| text.replace(long, short)))
}

struct BoundedString(String);

impl std::fmt::Write for BoundedString {
    fn write_str(&mut self, piece: &str) -> std::fmt::Result {
        self.0.push_str(piece);
        if self.0.len() > MAX_DEMANGLED_LEN { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// Returns the leading namespaces and name of a symbol, still mangled: `3c104cuda3foo`. Overloads
/// share a stem, which is a thousand times cheaper than demangling. A C name has an empty stem.
pub fn stem(symbol: &[u8]) -> &[u8] {
    let Some(rest) = symbol.strip_prefix(b"_Z") else { return &[] };
    // Skip the qualifiers, and the codes for vtables, type information and thunks.
    let is_prefix = |byte: &u8| b"NKVROTISHWGZ".contains(byte);
    let mut rest = &rest[rest.iter().take_while(|byte| is_prefix(byte)).count()..];
    if let Some(thunk) = rest.strip_prefix(b"hn").or(rest.strip_prefix(b"v0_n")) {
        rest = &thunk[thunk.iter().position(|&byte| byte == b'_').map_or(0, |end| end + 1)..];
        rest = &rest[rest.iter().take_while(|byte| is_prefix(byte)).count()..];
    }
    let is_nested = symbol[..symbol.len() - rest.len()].contains(&b'N');
    let mut end = 0;
    while let Some(len) = identifier_len(&rest[end..]) {
        end += len;
        if !is_nested {
            break;
        }
    }
    &rest[..end]
}

/// Returns the outermost namespace of a C++ symbol, or its name if it is in no namespace.
pub fn root_name(symbol: &[u8]) -> &[u8] {
    let stem = stem(symbol);
    let first = &stem[..identifier_len(stem).unwrap_or(0)];
    &first[first.iter().take_while(|byte| byte.is_ascii_digit()).count()..]
}

/// Returns the length of the `<length><name>` at the start of `mangled`.
fn identifier_len(mangled: &[u8]) -> Option<usize> {
    let digits = mangled.iter().take(4).take_while(|byte| byte.is_ascii_digit()).count();
    let len = mangled[..digits].iter().fold(0, |len, digit| len * 10 + usize::from(digit - b'0'));
    (len > 0 && digits + len <= mangled.len()).then_some(digits + len)
}

/// A demangled symbol. The ranges index `text`.
#[derive(Debug)]
pub struct Signature {
    pub text: String,
    /// The qualified name, without template arguments or an ABI tag.
    pub name: String,
    /// The text before the parameters: the return type, if it is mangled, and the full name.
    pub head: Range<usize>,
    pub parameters: Vec<Range<usize>>,
    /// The text after the parameters: `const`, `&` or `&&`.
    pub qualifiers: Range<usize>,
}

impl Signature {
    pub fn parse(symbol: &str) -> Option<Self> {
        let text = demangle(symbol, DemangleOptions::new())?;
        let name = demangle(symbol, DemangleOptions::new().no_params().no_return_type())?;
        let name = without_template_arguments(&name.replace("[abi:cxx11]", ""));
        let end = text.len();
        let Some((open, commas, close)) = find_parameter_list(&text) else {
            let (head, qualifiers) = (0..end, end..end);
            return Some(Self { text, name, head, parameters: Vec::new(), qualifiers });
        };
        let starts = std::iter::once(open + 1).chain(commas.iter().map(|comma| comma + 2));
        let ends = commas.iter().copied().chain([close]);
        let parameters = starts.zip(ends).map(|(a, b)| a..b).filter(|it| !it.is_empty()).collect();
        Some(Self { name, head: 0..open, parameters, qualifiers: (close + 2).min(end)..end, text })
    }

    pub fn part(&self, range: &Range<usize>) -> &str {
        self.text.get(range.clone()).unwrap_or_default()
    }
}

/// Returns the positions of the parameter list's `(`, its top-level commas, and its `)`.
fn find_parameter_list(text: &str) -> Option<(usize, Vec<usize>, usize)> {
    let close = text.rfind(')')?;
    let is_qualifier = |word| matches!(word, "const" | "volatile" | "&" | "&&");
    if !text[close + 1..].split_whitespace().all(is_qualifier) {
        return None;
    }
    let (mut depth, mut commas) = (0, Vec::new());
    for (position, byte) in text[..close].bytes().enumerate().rev() {
        match byte {
            b'(' if depth == 0 => {
                commas.reverse();
                return Some((position, commas, close));
            }
            b')' | b'>' | b']' => depth += 1,
            b'(' | b'<' | b'[' => depth -= 1,
            b',' if depth == 0 => commas.push(position),
            _ => {}
        }
    }
    None
}

fn without_template_arguments(name: &str) -> String {
    // The brackets in `operator<<` do not start template arguments.
    let (scope, operator) = name.split_at(name.find("operator").unwrap_or(name.len()));
    let mut depth = 0;
    let outside = scope.chars().filter(|&c| {
        depth += i32::from(c == '<') - i32::from(c == '>');
        depth == 0 && c != '>'
    });
    outside.chain(operator.chars()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_c_names_unchanged() {
        assert_eq!(demangle_or_raw("f"), "f");
        assert_eq!(demangle_or_raw("_Znot mangled"), "_Znot mangled");
    }

    #[test]
    fn extracts_stem_and_root_name() {
        let rows = [
            ("_ZN3c104cuda3fooEiPKc", "3c104cuda3foo", "c10"),
            ("_ZNK2at6Tensor4sizeEl", "2at6Tensor4size", "at"),
            ("_ZN3c1013MessageLoggerC1EPKcii", "3c1013MessageLogger", "c10"),
            ("_ZTVN5torch8autograd4NodeE", "5torch8autograd4Node", "torch"),
            ("_ZThn8_N3c101A1fEv", "3c101A1f", "c10"),
            ("_Z3foo3Bar", "3foo", "foo"),
            ("_ZNSt6vectorIiE5clearEv", "", ""),
            ("cudaMalloc", "", ""),
        ];
        for (symbol, expected_stem, root) in rows {
            assert_eq!(stem(symbol.as_bytes()), expected_stem.as_bytes(), "{symbol}");
            assert_eq!(root_name(symbol.as_bytes()), root.as_bytes(), "{symbol}");
        }
    }

    #[test]
    fn ignores_commas_inside_parameter_types() {
        let signature = Signature::parse("_ZNK1A1fESt4pairIiiEPFviiE").unwrap();
        let parameters: Vec<_> = signature.parameters.iter().map(|it| signature.part(it)).collect();
        assert_eq!(parameters, ["std::pair<int, int>", "void (*)(int, int)"]);
        assert_eq!(signature.part(&signature.qualifiers), "const");
        assert_eq!(signature.name, "A::f");
    }
}
