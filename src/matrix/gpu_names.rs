//! Resolves a GPU name, as typed by a person or printed by the driver, to a model.
//!
//! Every name has one *model number*, such as `4090`, `A100` or `TITAN`. A model matches any run of
//! its words that includes this number. The query's other words are ignored.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;

use super::{GPU_MODELS, GPUS, GpuModel};
use crate::cuda::Capability;

#[derive(Debug, Clone)]
pub struct GpuMatch {
    /// The model's name up to the last matched word: `H100` for `h100`, even for an H100 NVL.
    pub name: String,
    pub model: &'static GpuModel,
    /// The range of the query's words that matched.
    span: Range<usize>,
    /// Whether the match reaches the end of the model's name.
    is_whole: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum GpuNameError {
    Unknown,
    /// One model name for each capability that the query may mean.
    Ambiguous(BTreeMap<Capability, &'static str>),
}

const FERMI: Capability = Capability::from_sm(21);
const ADA: Capability = Capability::from_sm(89);
const FIRST_BLACKWELL: Capability = Capability::from_sm(100);

pub fn resolve(text: &str) -> Result<GpuMatch, GpuNameError> {
    // `100` means sm_100, not the CMP 100.
    let capability = Capability::try_from(text.to_owned()).ok();
    if GPUS.generations.iter().any(|it| Some(it.capability) == capability) {
        return Err(GpuNameError::Unknown);
    }
    let query = Query::new(text);
    let manual = GPUS.models.iter().flat_map(|model| query.full_matches(model));
    let products = GPU_MODELS.products.iter().flat_map(|model| query.partial_matches(model));
    let mut matches = manual.chain(products).collect_vec();
    // The names from `pci.ids` are less exact, and must not make an NVIDIA name ambiguous.
    if matches.is_empty() {
        matches.extend(GPU_MODELS.others.iter().flat_map(|model| query.partial_matches(model)));
    }
    let ranked = matches
        .iter()
        .filter(|it| !matches.iter().any(|other| other.outranks(it)))
        .filter(|it| query.allows(it.model.capability))
        .sorted_by_key(|it| {
            (key(&words(&it.name)).len(), it.model.pci.is_empty(), it.model.name.len())
        });
    let mut candidates = BTreeMap::new();
    for GpuMatch { model, .. } in ranked.as_slice() {
        candidates.entry(model.capability).or_insert(model.name.as_str());
        candidates.extend(model.also_fermi.then_some((FERMI, model.name.as_str())));
    }
    match ranked.as_slice().first() {
        None => Err(GpuNameError::Unknown),
        Some(&best) if candidates.len() == 1 => Ok(best.clone()),
        Some(_) => Err(GpuNameError::Ambiguous(candidates)),
    }
}

impl GpuMatch {
    fn outranks(&self, other: &Self) -> bool {
        let (own, others) = (&self.span, &other.span);
        if own == others {
            // `RTX 3050` means that card, and is not short for the later RTX 3050 A.
            return self.is_whole && !other.is_whole && self.name == other.name;
        }
        // Later words are more specific: `Quadro RTX A6000` is not a Quadro RTX.
        own.start < others.end
            && (own.end > others.end || own.end == others.end && own.start < others.start)
    }
}

struct Query {
    words: Vec<String>,
    /// The search key and the range of each run of consecutive words.
    runs: Vec<(String, Range<usize>)>,
    key: String,
}

impl Query {
    fn new(text: &str) -> Self {
        let given = words(text);
        let spans = (0..=given.len()).array_combinations().map(|[start, end]| start..end);
        Self {
            runs: spans.map(|span| (key(&given[span.clone()]), span)).collect(),
            key: key(&given),
            words: given.into_iter().map(str::to_ascii_lowercase).collect(),
        }
    }

    fn find_spans(&self, words: &[&str]) -> impl Iterator<Item = Range<usize>> + use<'_> {
        let wanted = key(words);
        self.runs.iter().filter(move |(key, _)| *key == wanted).map(|(_, span)| span.clone())
    }

    fn full_matches(&self, model: &'static GpuModel) -> impl Iterator<Item = GpuMatch> {
        let spans = self.find_spans(&words(&model.name));
        spans.map(move |span| GpuMatch { name: model.name.clone(), model, span, is_whole: true })
    }

    fn partial_matches(&self, model: &'static GpuModel) -> Vec<GpuMatch> {
        let own = words(&model.name);
        let is_number = |word: &&str| *word == "TITAN" || word.contains(char::is_numeric);
        let number = own.iter().position(is_number);
        let Some(number) = number.filter(|&at| self.key.contains(&key(&own[at..=at]))) else {
            return Vec::new();
        };
        let mut matches = Vec::new();
        for (start, end) in (0..=number).cartesian_product(number + 1..=own.len()) {
            let run = &own[start..end];
            // People leave out PRO, so `RTX 4500` may be the Ada or the Blackwell.
            let without_pro = run.iter().copied().filter(|word| *word != "PRO").collect_vec();
            let spans = self.find_spans(run).chain(self.find_spans(&without_pro)).unique();
            // Digits alone are weak evidence: `4090` is a card, but `Radeon 780M` is not GTX 780M.
            let is_bare = without_pro[0].starts_with(char::is_numeric);
            for span in spans.filter(|span| !is_bare || self.starts_with_brand(model, span.start)) {
                let is_whole = end == own.len();
                let name = if is_whole { model.name.clone() } else { own[..end].join(" ") };
                matches.push(GpuMatch { name: without_brand(&name).into(), model, span, is_whole });
            }
        }
        matches
    }

    /// Returns whether the first `count` words of the query are all brand names of `model`.
    fn starts_with_brand(&self, model: &GpuModel, count: usize) -> bool {
        let is_geforce = model.name.starts_with("GeForce");
        self.words[..count].iter().all(|word| word == "nvidia" || word == "geforce" && is_geforce)
    }

    /// Returns whether `capability` is of any generation named: `RTX A6000 Ada` is not Ampere.
    fn allows(&self, capability: Capability) -> bool {
        self.words.iter().all(|word| match word.as_str() {
            "ada" => capability == ADA,
            "blackwell" => capability >= FIRST_BLACKWELL,
            _ => true,
        })
    }
}

/// Removes the brand from a name, but keeps `GeForce` if the rest does not imply that brand.
fn without_brand(name: &str) -> &str {
    let is_plain = |rest: &&str| rest.starts_with("GTX ") || is_geforce_rtx(rest);
    let short = name.strip_prefix("GeForce ").filter(is_plain);
    short.or_else(|| name.strip_prefix("Tesla ")).unwrap_or(name)
}

/// Returns whether `name` has a GeForce RTX number, such as 4090 but not 4000, 4500 or 5880.
pub(super) fn is_geforce_rtx(name: &str) -> bool {
    words(name).iter().any(|word| matches!(word.as_bytes(), [b'2'..=b'9', b'0', b'5'..=b'9', b'0']))
}

pub(super) fn words(name: &str) -> Vec<&str> {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.take(16).collect()
}

/// Builds a lower-case search key. Spaces are kept only between digits, so `9.80` is not `980`.
fn key(words: &[&str]) -> String {
    let mut key = String::new();
    for word in words {
        if key.ends_with(char::is_numeric) && word.starts_with(char::is_numeric) {
            key.push(' ');
        }
        key.push_str(word);
    }
    key.make_ascii_lowercase();
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capabilities(text: &str) -> Vec<u32> {
        match resolve(text) {
            Ok(found) => vec![found.model.capability.sm()],
            Err(GpuNameError::Ambiguous(models)) => models.keys().map(|it| it.sm()).collect(),
            Err(GpuNameError::Unknown) => Vec::new(),
        }
    }

    #[test]
    fn resolves_typed_and_printed_names() {
        let rows = [
            ("h100", "H100", 90),
            ("h20", "H20", 90),
            ("a800", "A800", 80),
            ("a10", "A10", 86),
            ("k40", "K40", 35),
            ("v100", "V100", 70),
            ("4090", "RTX 4090", 89),
            ("geforce 4090", "RTX 4090", 89),
            ("rtx3090ti", "RTX 3090 Ti", 86),
            ("rtx-pro-6000", "RTX PRO 6000", 120),
            ("mx150", "GeForce MX150", 61),
            ("TITAN RTX", "TITAN RTX", 75),
            ("Tesla M10", "M10", 50),
            ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", "A100-SXM4-80GB", 80),
            ("GRID T4-16Q", "T4", 75),
            ("NVIDIA H100XM-80C", "H100XM", 90),
            ("Orin (nvgpu)", "Orin", 87),
            ("Jetson Orin Nano", "Orin", 87),
            ("Jetson Nano", "Jetson Nano", 53),
            ("NVIDIA Tegra X2", "Tegra X2", 62),
            ("Xavier", "Xavier", 72),
            ("NVIDIA Thor", "Thor", 110),
        ];
        for (text, name, sm) in rows {
            let found = resolve(text).unwrap_or_else(|error| panic!("{text}: {error:?}"));
            assert_eq!((&*found.name, found.model.capability.sm()), (name, sm), "{text}");
        }
    }

    #[test]
    fn distinguishes_similar_names() {
        let rows: &[(&str, &[u32])] = &[
            ("Quadro RTX 6000", &[75]),
            ("Quadro RTX A6000", &[86]),
            ("Quadro RTX 4000 Ada", &[89]),
            ("RTX 6000 48GB Ada", &[89]),
            ("RTX 4500 Blackwell", &[120]),
            ("Quadro M2000", &[52]),
            ("Quadro M2000M", &[50]),
            ("Quadro K4000", &[30]),
            ("P1000", &[61]),
            ("T400", &[75]),
            ("T4000", &[110]),
            ("RTX 3050", &[86]),
            ("RTX 3050 A Laptop GPU", &[89]),
            ("GTX TITAN", &[35]),
            ("GTX TITAN X", &[52]),
            ("titan x", &[52, 61]),
            ("RTX 4000", &[75, 89, 120]),
            ("GeForce GTX 860M", &[30, 50]),
            ("GeForce GT 730", &[21, 30, 35]),
            ("a100 h100", &[80, 90]),
        ];
        for (text, expected) in rows {
            assert_eq!(capabilities(text), *expected, "{text}");
        }
    }

    #[test]
    fn rejects_lookalike_names() {
        let others = ["h1000", "Radeon 780M", "Quadro 4000", "GeForce 510", "RTX A6000 Ada"];
        for text in others.into_iter().chain(["NVIDIA Graphics Device", "RTX", "9.80", ""]) {
            assert_eq!(resolve(text).err(), Some(GpuNameError::Unknown), "{text}");
        }
    }

    #[test]
    fn rejects_capabilities_as_model_names() {
        for Capability { major, minor } in GPUS.generations.iter().map(|it| it.capability) {
            for text in ["", "a", "f"].map(|suffix| format!("{major}{minor}{suffix}")) {
                assert_eq!(resolve(&text).err(), Some(GpuNameError::Unknown), "{text}");
            }
        }
    }

    #[test]
    fn resolves_every_product_name() {
        let placeholders = ["Graphics Device", "GeForce GPU"];
        for model in GPU_MODELS.products.iter().filter(|it| !placeholders.contains(&&*it.name)) {
            let namesakes = GPU_MODELS.products.iter().filter(|it| it.name == model.name);
            let fermi = model.also_fermi.then_some(FERMI.sm());
            let expected = fermi.into_iter().chain(namesakes.map(|it| it.capability.sm()));
            let printed = format!("NVIDIA {}", model.name);
            assert_eq!(capabilities(&printed), expected.collect_vec(), "{printed}");
        }
    }
}
