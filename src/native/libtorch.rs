//! Recognises torch's libraries and symbols by name.

use super::elf::demangle;

const NAMESPACES: [&[u8]; 5] = [b"c10", b"at", b"torch", b"caffe2", b"c10d"];
const C_PREFIXES: [&str; 3] = ["aoti_torch_", "torch_", "THP"];
const LIBRARIES: [&str; 5] =
    ["libc10.so", "libtorch.so", "libtorch_cpu.so", "libtorch_python.so", "libshm.so"];
const CUDA_LIBRARIES: [&str; 2] = ["libc10_cuda.so", "libtorch_cuda.so"];

pub fn is_library(name: &str) -> bool {
    LIBRARIES.contains(&name) || is_cuda_library(name)
}

pub fn is_cuda_library(name: &str) -> bool {
    CUDA_LIBRARIES.contains(&name)
}

/// Returns whether a torch symbol belongs to the stable ABI, which has only C functions.
pub fn is_stable(symbol: &str) -> bool {
    !symbol.starts_with("_Z")
}

/// Returns whether a symbol is part of torch's API. libtorch also exports symbols of the C++
/// runtime, which say nothing about the release that a binary needs.
pub fn is_symbol(symbol: &[u8]) -> bool {
    let has_c_prefix =
        |name: &[u8]| C_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    let contains = |namespace: &str| memchr::memmem::find(symbol, namespace.as_bytes()).is_some();
    match demangle::root_name(symbol) {
        b"pybind11" => ["N2at", "N3c10", "N5torch"].into_iter().any(contains),
        root => NAMESPACES.contains(&root) || root.starts_with(b"THP") || has_c_prefix(symbol),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recognises_torch_symbols_by_name_not_parameters() {
        let torch_symbols = [
            "_ZN3c104cuda3fooEi",
            "_ZTVN5torch8autograd4NodeE",
            "aoti_torch_get_dim",
            "_Z16THPVariable_WrapRKN2at10TensorBaseE",
        ];
        assert!(torch_symbols.iter().all(|symbol| is_symbol(symbol.as_bytes())));
        let others =
            ["_ZN5flash3fwdERN2at6TensorE", "_ZNSt6vectorIN2at6TensorEE5clearEv", "cudaFree"];
        assert!(!others.iter().any(|symbol| is_symbol(symbol.as_bytes())));
    }
}
