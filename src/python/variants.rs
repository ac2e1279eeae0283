//! Groups shared objects that are variants of one library, built for different GPUs or releases of
//! CUDA, torch, FFmpeg or Python. A package loads one variant, so only one has to be compatible.

use itertools::Itertools;

use crate::version::Version;

/// File name tokens that mark a variant, optionally followed by digits: `cu128`, `sm90`, `x86`.
const VARIANT_TOKENS: [&str; 20] = [
    "cpu",
    "gpu",
    "cuda",
    "cu",
    "nocublaslt",
    "rocm",
    "hip",
    "xpu",
    "mps",
    "npu",
    "hpu",
    "sm",
    "pt",
    "torch",
    "avx",
    "noavx",
    "sse",
    "aarch",
    "arm",
    "x",
];

/// Returns a key that all variants of a library share: the path without variant tokens or numbers.
/// `relative` is the path under `site-packages`.
pub fn group_key(relative: &str) -> String {
    let (folder, name) = relative.rsplit_once('/').unwrap_or(("", relative));
    let stem = name.split('.').next().unwrap_or(name);
    let strip_tokens = |part: &str| {
        let words = part.split(['_', '-', '.']);
        let words =
            words.map(|word| word.split(|c: char| c.is_ascii_digit()).next().unwrap_or(word));
        words.filter(|word| !word.is_empty() && !VARIANT_TOKENS.contains(word)).join("_")
    };
    // Keep the first component even if it is a variant token, such as `torch` or `cuda`.
    let parts =
        folder.split('/').chain([stem]).enumerate().map(|(depth, part)| match strip_tokens(part) {
            rest if rest.is_empty() && depth == 0 => part.to_owned(),
            rest => rest,
        });
    parts.filter(|part| !part.is_empty()).join("/")
}

/// Parses the CUDA version from a name such as `libbitsandbytes_cuda128.so`.
pub fn parse_cuda_version(name: &str) -> Option<Version> {
    name.split(['_', '-', '.', '+']).find_map(|word| {
        let suffix = word.strip_prefix("cuda").or(word.strip_prefix("cu"));
        let digits = suffix.filter(|digits| digits.len() == 3)?;
        digits.parse().ok().map(|number: u32| Version::new(number / 10, number % 10))
    })
}

/// Parses the CUDA major version from a path such as `nixl_cu13/_bindings.so`.
pub fn parse_cuda_major(relative: &str) -> Option<u32> {
    relative
        .split(['/', '_', '-', '.'])
        .find_map(|word| word.strip_prefix("cu").filter(|digits| digits.len() == 2)?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variants_share_a_key() {
        let groups = [
            ["b/libb_cuda118.so", "b/libb_rocm62.so", "b/libb_cpu.so"],
            ["k/sm90/ops.abi3.so", "k/sm100/ops.abi3.so", "k/ops.cpython-310-x86_64-linux-gnu.so"],
            ["c/libc_core4.so", "c/libc_core7.so", "c/libc_core8.so"],
            ["n_cu12/_b.so", "n_cu13/_b.so", "n/_b.so"],
            [
                "t/libt_addon_torch24-cuda.so",
                "t/libt_addon_torch29-cpu.so",
                "t/libt_addon_torch210-cuda.so",
            ],
        ];
        for members in groups {
            assert!(members.iter().map(|member| group_key(member)).all_equal(), "{members:?}");
        }
    }

    #[test]
    fn unrelated_libraries_have_different_keys() {
        assert_ne!(group_key("v/_C.abi3.so"), group_key("v/_moe_C.abi3.so"));
        assert_ne!(group_key("a/_C.so"), group_key("b/_C.so"));
        assert_ne!(group_key("torch/_C.so"), group_key("cuda/_C.so"));
    }
}
