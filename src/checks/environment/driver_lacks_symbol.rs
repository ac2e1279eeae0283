//! `driver-lacks-symbol`: a file that binds to functions which the target's libcuda does not export.

use itertools::Itertools;
use serde::Serialize;

use crate::checks::{Code, Fault, Finding, Fix, Remedy, by_package, describe_groups};
use crate::machine::target::Driver;
use crate::matrix::toolkits;
use crate::stack::survey::Survey;
use crate::text::{list, list_first};

#[derive(Debug, Clone)]
struct MissingDriverSymbols {
    driver: Driver,
    symbols: Vec<String>,
}

#[derive(Serialize)]
struct Evidence<'a> {
    symbols: Vec<&'a String>,
}

pub fn check(survey: &Survey) -> Option<Vec<Finding>> {
    let driver = survey.target.known_driver().filter(|_| survey.uses_cuda)?;
    let exports = survey.target.driver_exports.as_ref()?;
    let objects = survey.objects.iter().filter(|object| !object.fails());
    let faults = objects.filter_map(|object| {
        let symbols = object.driver_imports.iter().filter(|it| !exports.contains(*it));
        let symbols = Some(symbols.cloned().collect_vec()).filter(|it| !it.is_empty())?;
        let remedy =
            if object.package.name == "torch" { Remedy::OtherTorch } else { Remedy::Older };
        let fault = Fault::new(Code::DriverLacksSymbol, MissingDriverSymbols { driver, symbols });
        Some(fault.in_object(object).remedies([remedy]))
    });
    Some(describe_groups(by_package(faults), survey, describe))
}

fn describe(faults: &[Fault<MissingDriverSymbols>], survey: &Survey) -> Finding {
    let symbols = faults.iter().flat_map(|fault| &fault.symbols).unique().collect_vec();
    let files = faults.iter().flat_map(|fault| fault.loaded_file.clone()).collect_vec();
    let (package, driver) = (faults[0].package_label(), faults[0].driver);
    let message =
        format!("{package} needs {}, which {driver} does not have", list_first(&symbols, 2));
    let torch_driver = survey.torch_cuda().and_then(toolkits::toolkit).map(|it| it.driver);
    let upgrade = torch_driver.filter(|&wanted| driver.release().is_some_and(|it| it < wanted));
    Finding::from_faults(faults, message)
        .detail("needs", list(&symbols))
        .evidence(Evidence { symbols })
        .files(&files)
        .details("in", files)
        .fix(upgrade.map_or(Fix::advice("upgrade the driver"), Fix::upgrade_driver))
}
