//! What loads in one order of imports, and fails in the other.

use std::path::PathBuf;

use super::optional::{Trouble, trouble_in};
use crate::checks::Code;
use crate::checks::fault::{Fault, Groups, grouped};
use crate::native::loader::{Failure, Load};
use crate::stack::survey::dlopens::Dlopen;
use crate::stack::survey::{Survey, WrongOrder};

/// Something that works only if torch is imported before it, or only if torch is not.
#[derive(Debug, Clone)]
pub struct ImportOrder {
    /// What the user imports.
    pub module: String,
    pub needs_torch_first: bool,
    pub trouble: Trouble,
    /// The library that torch brings in, and the one which that keeps out.
    pub displaced: Option<(PathBuf, PathBuf)>,
}

/// All that torch displaces is one problem. Each package that leans on torch is one of its own.
pub(super) fn wrong(survey: &Survey) -> Groups<ImportOrder> {
    let of_objects = survey.objects.iter().filter(|object| object.matters()).filter_map(|object| {
        Some(
            fault(object.file.top_level(), object.load()?, object.wrong_order.as_ref()?)?
                .of(object.package.clone()),
        )
    });
    let standard = survey.standard_modules.iter().filter_map(|module| {
        let order = module.wrong_order.as_ref().filter(|order| !order.needs_torch_first)?;
        fault(module.name.trim_start_matches('_'), &module.load, order)
    });
    let opened = survey.dlopens.iter().filter(|dlopen| dlopen.needs_torch_first).map(
        |Dlopen { name, opener, .. }| {
            let trouble = Trouble::MissingLibraries(vec![name.clone()]);
            let order = ImportOrder {
                module: opener.name().to_owned(),
                needs_torch_first: true,
                trouble,
                displaced: None,
            };
            Fault::new(Code::ImportOrder, order)
                .of(survey.package_of(opener))
                .touching(["torch"])
                .likely_if(true)
        },
    );
    grouped(standard.chain(of_objects).chain(opened), |fault| {
        fault.package.clone().filter(|_| fault.needs_torch_first)
    })
}

fn fault(
    module: &str,
    working: &Load,
    WrongOrder { needs_torch_first, failed }: &WrongOrder,
) -> Option<Fault<ImportOrder>> {
    let displaced = failed.errors.iter().find_map(|error| {
        let Failure::Version { provider, .. } = &error.failure else { return None };
        let own = working.group.iter().find(|library| library.name() == provider.name())?;
        Some((provider.path.clone(), own.path.clone()))
    });
    let order = ImportOrder {
        module: module.to_owned(),
        needs_torch_first: *needs_torch_first,
        trouble: trouble_in(failed)?,
        displaced,
    };
    Some(Fault::new(Code::ImportOrder, order).touching(["torch"]))
}
