//! `NVIDIA_REQUIRE_CUDA` and its like, which NVIDIA's container runtime evaluates before it starts a container.
//! Spaces separate alternatives, and commas the conditions of one: `cuda>=12.8 brand=tesla,driver<536`.

use std::cmp::Ordering;

use itertools::Itertools;

use crate::checks::{Code, Fault, Omission};
use crate::machine::target::{Gpu, Target};
use crate::matrix::toolkits;
use crate::source::Variables;
use crate::version::Version;

const PREFIX: &str = "NVIDIA_REQUIRE_";
pub const SWITCH: &str = "NVIDIA_DISABLE_REQUIRE";

/// The brands that the driver may report. A model's name tells only which of the two sets applies.
const CONSUMER_BRANDS: &[&str] = &["geforce", "geforcertx", "titan", "titanrtx"];
const OTHER_BRANDS: &[&str] = &["tesla", "nvidia", "quadro", "quadrortx", "nvidiartx"];

/// Ordered so that "and" is the least of its parts, and "or" the greatest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Met {
    No,
    Unknown,
    Yes,
}

/// A condition of the image's that the target does not meet.
#[derive(Debug, Clone)]
pub struct UnmetCondition {
    pub variable: String,
    pub expression: String,
    pub driver: Version,
    /// The newest CUDA that the driver fully supports.
    pub supported: Option<Version>,
}

/// What comes of each of the image's requirements that is not known to be met.
pub fn check(
    variables: &Variables,
    target: &Target,
) -> Vec<Result<Fault<UnmetCondition>, Omission>> {
    let is_on = |value: String| ["1", "t", "true"].contains(&value.to_lowercase().as_str());
    if variables.text(SWITCH).is_some_and(is_on) {
        return Vec::new();
    }
    let names = variables
        .names()
        .filter(|name| name.strip_prefix(PREFIX).is_some_and(|it| !it.starts_with("JETPACK")));
    let stated = names.filter_map(|name| Some((name, variables.text(name)?)));
    let legacy = variables
        .text("CUDA_VERSION")
        .filter(|_| is_legacy(variables))
        .and_then(|it| Version::leading(&it));
    let legacy = legacy.map(|cuda| ("CUDA_VERSION", format!("cuda>={}", cuda.major_minor())));
    stated
        .chain(legacy)
        .filter_map(|(name, expression)| judge(name.to_owned(), expression, target).transpose())
        .collect()
}

/// The runtime takes such an image for one from before `NVIDIA_REQUIRE_CUDA`.
pub(super) fn is_legacy(variables: &Variables) -> bool {
    variables.path("CUDA_VERSION").is_some() && variables.path("NVIDIA_REQUIRE_CUDA").is_none()
}

fn judge(
    variable: String,
    expression: String,
    target: &Target,
) -> Result<Option<Fault<UnmetCondition>>, Omission> {
    match (evaluate(&expression, target), target.driver) {
        (Met::Yes, _) => Ok(None),
        (_, None) => Err(Omission::ImageRequiresDriver { variable }),
        (Met::Unknown, Some(driver)) => {
            let knows_model = target.gpus.iter().any(|gpu| gpu.name.is_some());
            Err(Omission::ImageRequiresMore { variable, driver, knows_model })
        }
        (Met::No, Some(driver)) => {
            let unmet = UnmetCondition { variable, expression, driver, supported: target.cuda() };
            // A runtime that only applies a CDI specification does not evaluate it.
            Ok(Some(Fault::new(Code::ImageRequirementUnmet, unmet).likely_if(true)))
        }
    }
}

impl UnmetCondition {
    /// The first alternative, which in NVIDIA's images is the CUDA version.
    pub fn first(&self) -> &str {
        self.expression.split_whitespace().next().unwrap_or_default()
    }
}

/// The answer is sure only if it is the same for every brand that the GPUs may have.
fn evaluate(expression: &str, target: &Target) -> Met {
    let brands = match target.gpus.iter().map(Gpu::is_consumer).all_equal_value() {
        Ok(Some(true)) => CONSUMER_BRANDS.to_vec(),
        Ok(Some(false)) => OTHER_BRANDS.to_vec(),
        _ => [CONSUMER_BRANDS, OTHER_BRANDS].concat(),
    };
    let for_brand = |brand| {
        let all_of = |alternative: &str| {
            let conditions = alternative.split(',').filter(|text| !text.is_empty());
            conditions.map(|text| condition(text, brand, target)).min().unwrap_or(Met::Yes)
        };
        expression.split_whitespace().map(all_of).max().unwrap_or(Met::Yes)
    };
    brands.into_iter().map(for_brand).all_equal_value().unwrap_or(Met::Unknown)
}

fn condition(text: &str, brand: &str, target: &Target) -> Met {
    let is_sign = |c| "<>=!".contains(c);
    let (name, rest) = text.split_at(text.find(is_sign).unwrap_or(text.len()));
    let (operator, value) = rest.split_at(rest.find(|c| !is_sign(c)).unwrap_or(rest.len()));
    let against = |have: Option<Version>| Some(have?.cmp(&value.parse().ok()?));
    let ordering = match name.to_lowercase().as_str() {
        "brand" => Some(brand.cmp(&value.to_lowercase())),
        "driver" => against(target.driver),
        // Past the table's last driver, its CUDA version is only a lower bound.
        "cuda" if target.driver.is_some_and(toolkits::is_newer_than_table) => {
            against(target.cuda()).filter(|order| order.is_ge() || target.reported_cuda.is_some())
        }
        "cuda" => against(target.cuda()),
        "arch" => against(target.capabilities().first().map(|gpu| gpu.as_version())),
        _ => None,
    };
    match ordering.and_then(|ordering| holds(ordering, operator)) {
        Some(true) => Met::Yes,
        Some(false) => Met::No,
        None => Met::Unknown,
    }
}

fn holds(ordering: Ordering, operator: &str) -> Option<bool> {
    Some(match operator {
        "=" => ordering.is_eq(),
        "!=" => ordering.is_ne(),
        "<" => ordering.is_lt(),
        "<=" => ordering.is_le(),
        ">" => ordering.is_gt(),
        ">=" => ordering.is_ge(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternatives_conditions_and_brands_are_evaluated() {
        let long_term =
            OTHER_BRANDS.iter().map(|brand| format!("brand={brand},driver>=535,driver<536"));
        let usual = format!("cuda>=12.8 {}", long_term.format(" "));
        let rows = [
            (&*usual, "570.124.06", "rtx4090", Met::Yes),
            (&usual, "535.261.03", "h100", Met::Yes),
            (&usual, "535.261.03", "rtx4090", Met::No),
            (&usual, "535.261.03", "sm_89", Met::Unknown),
            (&usual, "550.54.15", "sm_89", Met::No),
            ("cuda>=12.0,arch>=8.0", "580.95.05", "t4", Met::No),
            ("cuda>=99.0", "999.1", "h100", Met::Unknown),
            ("colour=green", "580.95.05", "h100", Met::Unknown),
            ("", "580.95.05", "h100", Met::Yes),
        ];
        for (expression, driver, gpu, expected) in rows {
            let gpus = vec![gpu.parse().unwrap()];
            let target = Target { driver: driver.parse().ok(), gpus, ..Target::default() };
            assert_eq!(evaluate(expression, &target), expected, "{expression} on {driver}, {gpu}");
        }
    }
}
