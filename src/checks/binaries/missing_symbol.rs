//! `abi-mismatch`: symbols that a consumer imports, and that the providers do not export.

use super::consumers;
use crate::checks::unbound_symbols::UnboundSymbols;
use crate::checks::{Code, Finding};
use crate::native::libtorch;
use crate::python::torch::releases::Releases;
use crate::stack::survey::linkage::Linkage;
use crate::text::count;

pub fn check(linkage: &Linkage, releases: &Releases) -> Option<Finding> {
    let failing = consumers::failing(linkage).filter(|consumer| !consumer.lacks_torch_cuda);
    let symbols =
        UnboundSymbols::new(failing.flat_map(|it| {
            it.missing.iter().map(|name| (&linkage.unbound[name], it.name.as_str()))
        }));
    symbols.iter().next()?;
    let (title, number, provider) =
        (&linkage.title, count(symbols.iter().len(), "symbol"), linkage.provider_name());
    let message = format!("{title} needs {number} that {provider} does not export");
    let abi = symbols.wants_cxx11_strings().map(u8::from);
    let abi =
        abi.map(|abi| format!("built with _GLIBCXX_USE_CXX11_ABI={abi}, unlike the provider"));
    let torch =
        symbols.iter().any(|it| libtorch::is_symbol(it.name.as_bytes())).then_some(releases);
    let finding =
        symbols.add_to(Finding::error(Code::AbiMismatch, message).details("C++ ABI", abi), torch);
    Some(consumers::with_fixes(finding, linkage, torch))
}
