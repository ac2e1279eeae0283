//! Words for files that are overwritten, lost, damaged or unfit for this system.

use itertools::Itertools;

use super::evidence::{Evidence, Record};
use crate::checks::environment::integrity::{
    Claim, LostFile, OverwrittenFile, RivalBuild, SharedFile,
};
use crate::checks::environment::optional::{OptionalObject, Trouble};
use crate::checks::environment::platform::{
    BrokenInterpreter, DamagedObject, ExecutableStack, ForeignObject, Numpy1Module, StaticTls,
    UnfitWheel,
};
use crate::checks::{Fault, Finding, packages};
use crate::matrix::libraries;
use crate::python::inspect::PackageId;
use crate::source::paths;
use crate::stack::survey::FileName;
use crate::stack::survey::interpreter::Defect;
use crate::text::{agree, count, list, some};

pub fn overwritten(finding: Finding, faults: &[Fault<OverwrittenFile>]) -> Finding {
    let intruders = some(faults.iter().map(|fault| &fault.intruder).unique(), 2);
    let why = match &faults[0].claim {
        Claim::Preferred(rule) => {
            Some(format!("{} is the one that is meant: {}", rule.package, rule.reason))
        }
        Claim::RequiredBy(user) => Some(format!("{user} requires the package that lost them")),
        Claim::SuitsTorch(torch) => {
            libraries::shared_wheel_major(&faults[0].intruder.name).map(|major| {
                let known = faults.iter().filter_map(|fault| {
                    libraries::cuda_library(&paths::file_name(&fault.file.path))
                });
                format!(
                    "torch {torch} now loads CUDA {major}'s {}",
                    list(known.map(|known| &known.title).unique())
                )
            })
        }
    };
    let records = faults.iter().map(|fault| Record::Overwritten {
        file: &fault.file.short,
        written_by: fault.intruder.pin(),
        belongs_to: fault.package.iter().map(PackageId::pin).collect(),
    });
    finding
        .message(format!(
            "{intruders} overwrote {} of {}",
            count(faults.len(), "file"),
            some(packages(faults), 2)
        ))
        .at(&faults[0].file.path, None)
        .details("why", why)
        .details("files", faults.iter().map(|fault| fault.file.short.clone()))
        .evidence(Evidence::FileRecords { files: records.collect() })
}

pub fn shared(finding: Finding, faults: &[Fault<SharedFile>]) -> Finding {
    let writers = list(
        faults.iter().map(|fault| fault.writer.as_deref().unwrap_or("something else")).unique(),
    );
    let files = faults.iter().map(|fault| fault.file.clone()).collect_vec();
    let claimants = list(&faults[0].claimants);
    finding
        .message(format!(
            "{claimants} share {}, last written by {writers}",
            count(files.len(), "file")
        ))
        .evidence(Evidence::Files { files: &files })
}

pub fn lost(finding: Finding, faults: &[Fault<LostFile>]) -> Finding {
    let names = some(faults.iter().map(|fault| paths::file_name(&fault.file.path)), 2);
    let state = match faults.iter().all(|fault| fault.size.is_some()) {
        true if faults.iter().all(|fault| fault.size >= fault.recorded_size) => "damaged",
        true => "cut short",
        false => "gone",
    };
    let lines = faults.iter().map(|fault| match fault.size.zip(fault.recorded_size) {
        Some((size, whole)) if size == whole => {
            format!("{}: its hash is not the one in RECORD", fault.file.short)
        }
        Some((size, whole)) => format!("{}: {size} of {whole} bytes", fault.file.short),
        None if fault.size.is_some() => format!("{}: damaged", fault.file.short),
        None => format!("{}: gone", fault.file.short),
    });
    let records = faults.iter().map(|fault| Record::Lost {
        file: &fault.file.short,
        package: fault.package_name().unwrap_or_default(),
        size: fault.size,
        recorded_size: fault.recorded_size,
    });
    finding
        .message(format!(
            "{names} of {} {} {state}",
            some(packages(faults), 2),
            agree(faults.len(), "is", "are")
        ))
        .at(&faults[0].file.path, None)
        .details("files", lines)
        .evidence(Evidence::FileRecords { files: records.collect() })
}

pub fn broken_interpreter(finding: Finding, broken: &BrokenInterpreter) -> Finding {
    let state = match &broken.defect {
        Defect::Gone => "is a link to a Python that is not there".into(),
        Defect::Forbidden => "is a link to a Python that this user may not reach".into(),
        Defect::NotExecutable => "may not be executed".into(),
        Defect::Damaged(damage) => format!("cannot be run: {damage}"),
        Defect::NoLoader(loader) => {
            format!(
                "cannot be run: its ELF interpreter, {}, is absent or unusable",
                loader.display()
            )
        }
        Defect::NoStandardLibrary | Defect::UncertainStandardLibrary(_) => {
            "cannot find or read its standard library".into()
        }
    };
    finding
        .message(format!("{} {state}", broken.path.display()))
        .at(&broken.path, None)
        .detail("made from", paths::text(&broken.base_prefix))
        .evidence(Evidence::Interpreter { base_prefix: paths::text(&broken.base_prefix) })
}

pub fn foreign(finding: Finding, faults: &[Fault<ForeignObject>]) -> Finding {
    let ForeignObject { built_for, python, machine, .. } = &faults[0].evidence;
    let this = python.as_deref().into_iter().chain([machine.name()]).join(" on ");
    about(finding, faults.iter().map(|fault| &fault.file).collect())
        .message(format!(
            "the modules of {} were built for {built_for}, but this is {this}",
            some(packages(faults), 3)
        ))
        .evidence(Evidence::Platform { built_for })
}

pub fn damaged(finding: Finding, faults: &[Fault<DamagedObject>]) -> Finding {
    about(finding, faults.iter().map(|fault| &fault.file).collect())
        .message(format!("{} cannot be loaded: {}", faults[0].file.short, faults[0].error))
}

pub fn numpy_1(finding: Finding, faults: &[Fault<Numpy1Module>]) -> Finding {
    let (packages, numpy) = (packages(faults), &faults[0].numpy);
    let was = agree(packages.len(), "was", "were");
    about(finding, faults.iter().map(|fault| &fault.file).collect())
        .message(format!("{} {was} built for NumPy 1, but {numpy} is installed", some(packages, 3)))
        .evidence(Evidence::Numpy { numpy: numpy.release() })
}

pub fn executable_stack(finding: Finding, faults: &[Fault<ExecutableStack>]) -> Finding {
    let files = faults.iter().map(|fault| fault.file.short.clone()).unique().collect_vec();
    finding
        .message(format!(
            "glibc {} refuses {}, for asking for an executable stack",
            faults[0].glibc,
            some(&files, 2)
        ))
        .evidence(Evidence::Files { files: &files })
}

pub fn static_tls(finding: Finding, faults: &[Fault<StaticTls>]) -> Finding {
    let StaticTls { library, bytes } = &faults[0].evidence;
    let name = paths::file_name(&library.path);
    let files = faults.iter().flat_map(|fault| fault.loaded_file.clone()).unique().collect_vec();
    finding
        .message(format!(
            "{} cannot load {name}, whose {bytes} bytes of static TLS never fit after the start",
            some(packages(faults), 3)
        ))
        .at(&library.path, None)
        .evidence(Evidence::StaticTls { library: paths::text(&library.path), bytes: *bytes })
        .evidence(Evidence::Files { files: &files })
        .details("in", files)
}

pub fn unfit_wheel(finding: Finding, wheel: &Fault<UnfitWheel>) -> Finding {
    let glibc = list(wheel.glibc.map(|glibc| format!(", with glibc {glibc}")));
    let this = format!("Python {} on {}{glibc}", wheel.python.major_minor(), wheel.machine.name());
    finding
        .message(format!(
            "{} is a wheel for {}, but the environment has {this}",
            wheel.title(),
            wheel.tag
        ))
        .evidence(Evidence::Platform { built_for: &wheel.tag })
}

pub fn rival_builds(finding: Finding, faults: &[Fault<RivalBuild>]) -> Finding {
    let builds =
        list(packages(faults).into_iter().chain(faults.iter().map(|fault| &fault.writer)).unique());
    let files = faults.iter().map(|fault| fault.file.clone()).unique().collect_vec();
    let writers = list(faults.iter().map(|fault| &fault.writer.name).unique());
    finding
        .message(format!(
            "{builds} are builds of one package, and only one can be installed at a time"
        ))
        .detail("they share", format!("{}, last written by {writers}", count(files.len(), "file")))
        .evidence(Evidence::Files { files: &files })
        .evidence(Evidence::Writer { written_by: faults[0].writer.pin() })
}

pub fn optional(finding: Finding, faults: &[Fault<OptionalObject>]) -> Finding {
    let lines = faults.iter().map(|fault| {
        format!("{}: {} ({})", fault.file, trouble(&fault.trouble), fault.harmless_because)
    });
    let records = faults.iter().map(|fault| Record::Optional {
        file: &fault.file,
        problem: trouble(&fault.trouble),
        harmless_because: &fault.harmless_because,
    });
    let objects = count(faults.len(), "object");
    let owner =
        faults[0].package.as_ref().map_or("the standard library".to_owned(), PackageId::to_string);
    finding
        .message(format!("{owner} has {objects} that would not load, and may not be needed"))
        .details("", lines)
        .evidence(Evidence::Objects { objects: records.collect() })
}

pub fn trouble(trouble: &Trouble) -> String {
    match trouble {
        Trouble::BuiltFor(platform) => format!("built for {platform}"),
        Trouble::Unusable(error) => error.to_string(),
        Trouble::MissingLibraries(names) => format!("needs {}", some(names, 3)),
        Trouble::MissingVersion(version) => format!("needs {version}"),
        Trouble::ExecutableStack => "needs an executable stack".to_owned(),
        Trouble::StaticTls => "needs more static TLS than glibc keeps".to_owned(),
        Trouble::MissingSymbols(number) => format!("lacks {}", count(*number, "symbol")),
    }
}

fn about(finding: Finding, files: Vec<&FileName>) -> Finding {
    let names = files.iter().map(|file| file.short.clone()).collect_vec();
    finding
        .at(&files[0].path, None)
        .evidence(Evidence::Files { files: &names })
        .details("files", names)
}
