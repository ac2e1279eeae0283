//! GPU models and their compute capabilities.

use super::{GPUS, Generation, GpuModel};
use crate::cuda::Capability;

pub fn generation(capability: Capability) -> Option<&'static Generation> {
    GPUS.generations.iter().find(|generation| generation.capability == capability)
}

pub fn by_pci_id(device: u16) -> Option<&'static GpuModel> {
    GPUS.models.iter().find(|model| model.pci.contains(&device))
}

/// The model that `name` means, whether typed (`h100`, `rtx4090`) or reported by the driver
/// (`NVIDIA A100-SXM4-80GB`). Of several that fit, the one with the longest name wins.
pub fn by_name(name: &str) -> Option<&'static GpuModel> {
    let words = words(name);
    let runs =
        (0..words.len()).flat_map(|start| (start + 1..=words.len()).map(move |end| start..end));
    let runs: Vec<_> = runs.map(|run| words[run].concat()).collect();
    let fits = GPUS.models.iter().filter(|model| runs.contains(&self::words(&model.name).concat()));
    fits.max_by_key(|model| model.name.len())
}

/// Whether this names a GeForce or a Titan, on which NVIDIA allows no forward compatibility.
pub fn is_consumer(name: &str) -> bool {
    // RTX 4090 is one, and RTX 4000, 4500 and 5880 are not.
    let is_model_number =
        |word: &str| matches!(word.as_bytes(), [b'2'..=b'9', b'0', b'5'..=b'9', b'0']);
    words(name).iter().any(|it| ["geforce", "gtx", "titan"].contains(&&**it) || is_model_number(it))
}

fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.take(16).map(str::to_ascii_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_mislead_are_told_apart() {
        let rows = [
            ("h100", 90),
            ("NVIDIA A100-SXM4-80GB", 80),
            ("a10", 86),
            ("rtx4090", 89),
            ("Quadro RTX 6000", 75),
            ("NVIDIA RTX A6000", 86),
            ("NVIDIA RTX 6000 Ada Generation", 89),
            ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 120),
            ("rtx-pro-6000", 120),
        ];
        for (name, sm) in rows {
            assert_eq!(by_name(name).map(|model| model.capability.sm()), Some(sm), "{name}");
        }
        assert!(by_name("h1000").is_none());
    }

    #[test]
    fn workstation_cards_are_not_taken_for_geforce() {
        assert!(["RTX 4090", "NVIDIA GeForce RTX 3090 Ti", "TITAN V"].into_iter().all(is_consumer));
        let others = ["RTX 4000 Ada", "NVIDIA RTX 5880 Ada Generation", "RTX PRO 4500", "H100"];
        assert!(!others.into_iter().any(is_consumer));
    }

    #[test]
    fn every_model_has_a_generation() {
        assert!(GPUS.models.iter().all(|model| generation(model.capability).is_some()));
    }
}
