//! Words for the checks that were not made, with what the reader can do about each.

use crate::checks::{Check, Omission, Skipped};
use crate::report::Report;
use crate::text::some;

/// Where the reader says what to check, and so how an option is spelled for them.
#[derive(Debug, Clone, Copy, Default)]
pub enum Interface {
    #[default]
    CommandLine,
    Policy,
}

pub fn skip(report: &mut Report, omission: &Omission, interface: Interface) {
    let spell = |flag, key| match interface {
        Interface::CommandLine => flag,
        Interface::Policy => key,
    };
    let (gpu, driver) =
        (spell("--gpu", "the target's `gpu`"), spell("--driver", "the target's `driver`"));
    let import = spell("--import", "`stackcheck env --import`");
    let reason = match omission {
        Omission::NoInterpreter => "no dynamically linked interpreter was found, so Python's own symbols count as present".into(),
        Omission::UncertainStandardLibrary(prefix) => format!("Python has no standard library beside it, and starts only if it was built for {}", prefix.display()),
        Omission::Unread(files) => format!("could not read {}", some(files.iter().map(|(file, why)| format!("{file} ({why})")), 3)),
        Omission::UnknownTorchPreloads => "torch/__init__.py opens its libraries in a way that was not understood, \
            so one that is reported missing may be found"
            .into(),
        Omission::AssumedLibraries(names) => format!("what is not installed yet counts as present: {}", some(names, 3)),
        Omission::AbsentRequirements => "a wheel's requirements are checked once it is installed".into(),
        Omission::UnparsedRequirements(lines) => format!("could not parse {}", some(lines.iter().map(|(name, line)| format!("`{line}` of {name}")), 3)),
        Omission::UnknownOpeners(packages) => format!("it is not known which libraries this release opens by name: {}", some(packages, 3)),
        Omission::ProgramOpens => "what it opens by name outside its own folders is not seen; `stackcheck process` shows that as it runs".into(),
        Omission::StructLayouts => "symbols that bind do not prove that data layouts agree".into(),
        Omission::StaticTls => "whether several libraries together use it up depends on the order of imports".into(),
        Omission::NoDriver => format!("no driver is known; name one with {driver}"),
        Omission::NoDriverExports => {
            let snapshot = spell("--target snapshot", "target's `snapshot`");
            format!("libcuda's exports are known only from this machine or a {snapshot}")
        }
        Omission::UnindexedTorch => "some symbols are in no indexed release; `stackcheck index` adds a nightly or a private build".into(),
        Omission::NoGpu => format!("no GPU is known; name one with {gpu}"),
        Omission::ImportNeedsDriver { module, library } => format!("{module} needs the driver's {library}, which this machine lacks"),
        Omission::NothingToImport => format!("nothing here links to torch; name the modules after {import}"),
        Omission::ImportNotAsked => format!("no code was run; {import} confirms the verdict"),
        Omission::NoEnvironment => {
            let environment = spell("--env", "the image's `environments`");
            format!("no Python environment with packages was found; name one with {environment}")
        }
        Omission::ImageRequiresDriver { variable } => format!("{variable} needs a driver; name one with {driver}"),
        Omission::ImageRequiresMore { variable, driver, knows_model } => {
            let missing = match knows_model {
                true => "it depends on more than the GPU's model tells, such as its brand".into(),
                false => format!("name the GPU's model with {gpu}"),
            };
            format!("driver {driver} does not decide {variable}; {missing}")
        }
    };
    let is_routine = matches!(
        omission,
        Omission::StructLayouts
            | Omission::ProgramOpens
            | Omission::StaticTls
            | Omission::NoDriver
            | Omission::NoDriverExports
            | Omission::NoGpu
            | Omission::ImportNotAsked
    );
    for &check in checks(omission) {
        report.add_skipped(Skipped { check, reason: reason.clone(), is_routine });
    }
}

fn checks(omission: &Omission) -> &'static [Check] {
    match omission {
        Omission::NoInterpreter | Omission::UncertainStandardLibrary(_) => &[Check::Interpreter],
        Omission::Unread(_) => &[Check::Files],
        Omission::UnknownTorchPreloads => &[Check::TorchPreloads],
        Omission::AssumedLibraries(_) => &[Check::Symbols],
        Omission::AbsentRequirements | Omission::UnparsedRequirements(_) => &[Check::Requirements],
        Omission::UnknownOpeners(_) | Omission::ProgramOpens => &[Check::RuntimeLibraries],
        Omission::StructLayouts => &[Check::StructLayouts],
        Omission::StaticTls => &[Check::StaticTls],
        Omission::NoDriver
        | Omission::ImageRequiresDriver { .. }
        | Omission::ImageRequiresMore { .. } => &[Check::DriverVersion],
        Omission::NoDriverExports => &[Check::DriverSymbols],
        Omission::UnindexedTorch => &[Check::TorchReleases],
        Omission::NoGpu => &[Check::GpuCode],
        Omission::ImportNeedsDriver { .. }
        | Omission::NothingToImport
        | Omission::ImportNotAsked => &[Check::Import],
        Omission::NoEnvironment => &[Check::Symbols, Check::Requirements, Check::GpuCode],
    }
}
