//! C++ symbol names, as a person reads them and in the parts that can be compared.

use std::ops::Range;

use cpp_demangle::{DemangleOptions, Symbol};

/// Longer names are left mangled: substitutions let their text grow exponentially.
const MANGLED_LIMIT: usize = 4096;
const DEMANGLED_LIMIT: usize = 64 << 10;

/// Long spellings of the standard library's, each with the short one that people write.
const SHORT_FORMS: [(&str, &str); 4] = [
    (
        "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >",
        "std::__cxx11::string",
    ),
    ("std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "std::string"),
    ("std::basic_string_view<char, std::char_traits<char> >", "std::string_view"),
    ("string >", "string>"),
];

/// The readable form of a symbol. A C name, or one that cannot be demangled, comes back as it is.
pub fn readable(symbol: &str) -> String {
    demangle(symbol, DemangleOptions::new()).unwrap_or_else(|| symbol.to_owned())
}

fn demangle(symbol: &str, options: DemangleOptions) -> Option<String> {
    if !symbol.starts_with("_Z") || symbol.len() > MANGLED_LIMIT {
        return None;
    }
    let mut text = Bounded(String::new());
    Symbol::new(symbol).ok()?.structured_demangle(&mut text, &options).ok()?;
    Some(SHORT_FORMS.iter().fold(text.0, |text, (long, short)| text.replace(long, short)))
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, piece: &str) -> std::fmt::Result {
        self.0.push_str(piece);
        if self.0.len() > DEMANGLED_LIMIT { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// The namespaces and name with which a mangled symbol starts, still mangled: `3c104cuda3foo`.
/// Overloads share it, and it costs a thousandth of demangling. Empty for a C name.
pub fn stem(symbol: &[u8]) -> &[u8] {
    let Some(rest) = symbol.strip_prefix(b"_Z") else { return &[] };
    // Qualifiers and the marks of vtables, type information and thunks come before the name.
    let is_mark = |byte: &u8| b"NKVROTISHWGZ".contains(byte);
    let mut rest = &rest[rest.iter().take_while(|byte| is_mark(byte)).count()..];
    if let Some(thunk) = rest.strip_prefix(b"hn").or(rest.strip_prefix(b"v0_n")) {
        rest = &thunk[thunk.iter().position(|&byte| byte == b'_').map_or(0, |end| end + 1)..];
        rest = &rest[rest.iter().take_while(|byte| is_mark(byte)).count()..];
    }
    let nested = symbol[..symbol.len() - rest.len()].contains(&b'N');
    let mut end = 0;
    while let Some(len) = identifier_len(&rest[end..]) {
        end += len;
        if !nested {
            break;
        }
    }
    &rest[..end]
}

/// The outermost namespace of a C++ symbol, or its bare name if it has none.
pub fn root_name(symbol: &[u8]) -> &[u8] {
    let stem = stem(symbol);
    let first = &stem[..identifier_len(stem).unwrap_or(0)];
    &first[first.iter().take_while(|byte| byte.is_ascii_digit()).count()..]
}

/// The length of the `<length><name>` with which `mangled` starts.
fn identifier_len(mangled: &[u8]) -> Option<usize> {
    let digits = mangled.iter().take(4).take_while(|byte| byte.is_ascii_digit()).count();
    let len = mangled[..digits].iter().fold(0, |len, digit| len * 10 + usize::from(digit - b'0'));
    (len > 0 && digits + len <= mangled.len()).then_some(digits + len)
}

/// A demangled symbol. The ranges index `text`.
#[derive(Debug)]
pub struct Signature {
    pub text: String,
    /// Qualified, with no template arguments and no ABI tag.
    pub name: String,
    /// The return type, if it is mangled, and the name as written.
    pub head: Range<usize>,
    pub parameters: Vec<Range<usize>>,
    /// What follows the parameters: `const`, `&` or `&&`.
    pub qualifiers: Range<usize>,
}

impl Signature {
    pub fn parse(symbol: &str) -> Option<Self> {
        let text = demangle(symbol, DemangleOptions::new())?;
        let name = demangle(symbol, DemangleOptions::new().no_params().no_return_type())?;
        let name = without_template_arguments(&name.replace("[abi:cxx11]", ""));
        let end = text.len();
        let Some((open, commas, close)) = parameter_list(&text) else {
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

/// The positions of the last pair of parentheses and of the commas directly inside it.
fn parameter_list(text: &str) -> Option<(usize, Vec<usize>, usize)> {
    let close = text.rfind(')')?;
    if !text[close + 1..].split_whitespace().all(|w| matches!(w, "const" | "volatile" | "&" | "&&"))
    {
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
    // The brackets in `operator<<` open nothing.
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
    fn c_names_stay_as_they_are() {
        assert_eq!(readable("f"), "f");
        assert_eq!(readable("_Znot mangled"), "_Znot mangled");
    }

    #[test]
    fn the_stem_is_the_leading_names() {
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
    fn commas_inside_a_type_do_not_split_it() {
        let signature = Signature::parse("_ZNK1A1fESt4pairIiiEPFviiE").unwrap();
        let parameters: Vec<_> = signature.parameters.iter().map(|it| signature.part(it)).collect();
        assert_eq!(parameters, ["std::pair<int, int>", "void (*)(int, int)"]);
        assert_eq!(signature.part(&signature.qualifiers), "const");
        assert_eq!(signature.name, "A::f");
    }
}
