//! Code that would run or grow without end gets a bounded answer.

use std::fs;

use super::predict;
use crate::python::import::lower::ParseError;
use crate::python::import::{ModuleCode, Outcome};

#[test]
fn endless_code_ends_and_what_follows_is_still_checked() {
    let endless = [
        "while True:\n    pass",
        "def f():\n    f(); f()\nf()",
        "def f(n):\n    return [f(n + 1) for _ in range(999)]\nf(0)",
        "s = 'a'\nfor _ in range(999):\n    s += s",
        "items = [1]\nfor _ in range(999):\n    items = items + items",
        "t = ()\nfor _ in range(999):\n    t = (t, t)\nt == t",
        "class A:\n    def __getattr__(self, name):\n        return self.other\nA().x",
        "class A:\n    pass\nfor _ in range(999):\n    class A(A, A):\n        pass",
        "r = range(999)\nfor a in r:\n    for b in r:\n        for c in r:\n            x = [a, b, c]",
    ];
    for code in endless {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("app.py"), format!("{code}\nimport absent\n")).unwrap();
        let outcome = &predict(folder.path(), 11, None).outcomes[0].1;
        assert!(matches!(outcome, Outcome::Fails(_)), "{code}: {outcome:?}");
    }
}

#[test]
fn source_that_cannot_be_used_is_refused_with_the_reason() {
    let parse = |source: Vec<u8>| {
        let thread = std::thread::Builder::new().stack_size(64 << 20);
        thread.spawn(move || ModuleCode::parse(&source).err()).unwrap().join().unwrap()
    };
    assert_eq!(parse("\u{feff}a = 1\r\n".into()), None);
    assert_eq!(parse(b"a = '\xff'".into()), Some(ParseError::NotUtf8));
    assert!(matches!(parse("a = 1\nprint 'b'".into()), Some(ParseError::Syntax { line: 2, .. })));
    assert_eq!(parse(vec![b'#'; 17 << 20]), Some(ParseError::TooLarge));
    for (start, count) in
        [("-", 500), ("1+", 500), ("-", 1 << 20), ("(", 1 << 20), ("lambda a, b:", 1 << 17)]
    {
        assert_eq!(
            parse(format!("{}1", start.repeat(count)).into()),
            Some(ParseError::TooDeep),
            "{start}"
        );
    }
}
