//! `image-requirement-unmet`: `NVIDIA_REQUIRE_CUDA` or a similar variable, which NVIDIA's container
//! runtime evaluates before it starts a container, rules out the target.
//!
//! A space means "or" and a comma means "and": `cuda>=12.8 brand=tesla,driver<536`.

use itertools::Itertools;
use serde::Serialize;

use super::subject::{ImageSubject, is_legacy};
use crate::checks::{Check, Code, Finding, Findings, Fix, Setting, Skipped, Step};
use crate::machine::target::{Target, TargetGpu};
use crate::matrix::toolkits;
use crate::text::list;
use crate::version::Version;

const PREFIX: &str = "NVIDIA_REQUIRE_";
const DISABLE_VARIABLE: &str = "NVIDIA_DISABLE_REQUIRE";

/// The brands that the driver may report. A GPU's model only determines which set applies.
const CONSUMER_BRANDS: &[&str] = &["geforce", "geforcertx", "titan", "titanrtx"];
const OTHER_BRANDS: &[&str] = &["tesla", "nvidia", "quadro", "quadrortx", "nvidiartx"];

/// Whether a requirement is met. The order makes `min` a logical "and", and `max` an "or".
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Met {
    No,
    Unknown,
    Yes,
}

#[derive(Serialize)]
struct Evidence<'a> {
    requirement: &'a str,
    driver: Version,
    /// The newest CUDA that the driver fully supports.
    cuda: Option<Version>,
}

pub fn check(image: &ImageSubject) -> Option<Vec<Findings>> {
    let variables = image.hook_variables()?;
    let disable = variables.text(DISABLE_VARIABLE).unwrap_or_default();
    if matches!(&*disable.to_lowercase(), "1" | "t" | "true") {
        return None;
    }
    let explicit = (variables.names())
        .filter(|name| name.strip_prefix(PREFIX).is_some_and(|it| !it.starts_with("JETPACK")))
        .filter_map(|name| Some((name, variables.text(name)?)));
    let legacy = variables.text("CUDA_VERSION").filter(|_| is_legacy(variables));
    let legacy = (legacy.and_then(|it| Version::parse_prefix(&it)))
        .map(|cuda| ("CUDA_VERSION", format!("cuda>={}", cuda.major_minor())));
    Some(explicit.chain(legacy).map(|(name, it)| check_variable(name, &it, image.target)).collect())
}

fn check_variable(variable: &str, requirement: &str, target: &Target) -> Findings {
    let skip = |reason: String| Skipped::new(Check::DriverVersion, reason);
    let skipped = match (evaluate(requirement, target), target.driver) {
        (Met::Yes, _) => return Findings::default(),
        (Met::No, Some(driver)) => {
            return Findings::of(describe(variable, requirement, driver, target.cuda()));
        }
        (_, None) => {
            skip(format!("{variable} needs a driver; name one with")).naming(Setting::DRIVER)
        }
        (Met::Unknown, Some(driver)) => {
            let cause = format!("cannot tell whether driver {driver} meets {variable}");
            if target.gpus.iter().any(|gpu| gpu.name.is_some()) {
                skip(format!("{cause}; it depends on more than the GPU's model, such as its brand"))
            } else {
                skip(format!("{cause}; name the GPU's model with")).naming(Setting::GPU)
            }
        }
    };
    Findings::of(skipped)
}

fn describe(variable: &str, requirement: &str, driver: Version, cuda: Option<Version>) -> Finding {
    // In NVIDIA's images, the first alternative is the CUDA version.
    let first = requirement.split_whitespace().next().unwrap_or_default();
    let required = first.strip_prefix("cuda>=").and_then(Version::parse_prefix);
    let min_driver = required.and_then(|cuda| toolkits::min_driver(cuda.major()));
    let disable = min_driver.filter(|&min| driver >= min).map(|_| {
        let summary =
            "lift the requirement: compiled kernels run on this driver, newer PTX does not";
        Fix::new(summary, [Step::set(DISABLE_VARIABLE, "1")])
    });
    let upgrade = required.and_then(toolkits::toolkit).map(|it| Fix::upgrade_driver(it.driver));
    let message =
        format!("the image requires {first}, so the runtime will not start it on driver {driver}");
    // A runtime that only applies a CDI specification does not evaluate the requirement.
    Finding::error(Code::ImageRequirementUnmet, message)
        .likely()
        .detail("set by", variable)
        .detail("target", format!("driver {driver}{}", list(cuda.map(|it| format!(", CUDA {it}")))))
        .evidence(Evidence { requirement, driver, cuda })
        .fixes(disable)
        .fix(upgrade.unwrap_or_else(|| Fix::advice("use a compatible driver")))
        .fixes(cuda.map(|cuda| Fix::advice(format!("build on an image of CUDA {cuda} or older"))))
}

/// Evaluates a requirement. The result is `Unknown` unless it is the same for all possible brands.
fn evaluate(expression: &str, target: &Target) -> Met {
    let brands = match target.gpus.iter().map(TargetGpu::is_consumer).all_equal_value() {
        Ok(Some(true)) => CONSUMER_BRANDS.to_vec(),
        Ok(Some(false)) => OTHER_BRANDS.to_vec(),
        _ => [CONSUMER_BRANDS, OTHER_BRANDS].concat(),
    };
    let evaluate_brand = |brand| {
        let evaluate_all = |alternative: &str| {
            let conditions = alternative.split(',').filter(|text| !text.is_empty());
            conditions.map(|text| evaluate_condition(text, brand, target)).min().unwrap_or(Met::Yes)
        };
        expression.split_whitespace().map(evaluate_all).max().unwrap_or(Met::Yes)
    };
    brands.into_iter().map(evaluate_brand).all_equal_value().unwrap_or(Met::Unknown)
}

fn evaluate_condition(text: &str, brand: &str, target: &Target) -> Met {
    let is_operator = |c| "<>=!".contains(c);
    let (name, rest) = text.split_at(text.find(is_operator).unwrap_or(text.len()));
    let (operator, value) = rest.split_at(rest.find(|c| !is_operator(c)).unwrap_or(rest.len()));
    let compare = |actual: Option<Version>| Some(actual?.cmp(&value.parse().ok()?));
    let ordering = match name.to_lowercase().as_str() {
        "brand" => Some(brand.cmp(&value.to_lowercase())),
        "driver" => compare(target.driver),
        // For a driver that is newer than the table, the CUDA version is only a lower bound.
        "cuda" if target.driver.is_some_and(toolkits::is_newer_than_table) => {
            compare(target.cuda()).filter(|order| order.is_ge() || target.reported_cuda.is_some())
        }
        "cuda" => compare(target.cuda()),
        "arch" => compare(target.capabilities().first().map(|gpu| gpu.as_version())),
        _ => None,
    };
    let Some(ordering) = ordering else { return Met::Unknown };
    let is_met = match operator {
        "=" => ordering.is_eq(),
        "!=" => ordering.is_ne(),
        "<" => ordering.is_lt(),
        "<=" => ordering.is_le(),
        ">" => ordering.is_gt(),
        ">=" => ordering.is_ge(),
        _ => return Met::Unknown,
    };
    if is_met { Met::Yes } else { Met::No }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evaluates_alternatives_conditions_and_brands() {
        let long_term =
            OTHER_BRANDS.iter().map(|brand| format!("brand={brand},driver>=535,driver<536"));
        let typical = format!("cuda>=12.8 {}", long_term.format(" "));
        let rows = [
            (&*typical, "570.124.06", "rtx4090", Met::Yes),
            (&typical, "535.261.03", "h100", Met::Yes),
            (&typical, "535.261.03", "rtx4090", Met::No),
            (&typical, "535.261.03", "sm_89", Met::Unknown),
            (&typical, "550.54.15", "sm_89", Met::No),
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
