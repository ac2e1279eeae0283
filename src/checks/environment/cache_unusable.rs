//! `cache-unusable`: a compile cache on a mount that is read-only or `noexec`.

use itertools::Itertools;
use serde::Serialize;

use crate::checks::{Code, Fault, Finding, Fix, describe_groups, group_by, package_names};
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::text::{inflect, list};

#[derive(Debug, Clone)]
struct UnusableCache {
    folder: String,
    /// The variable that moves the cache.
    variable: &'static str,
    mount_point: String,
    /// The mount option at fault: `ro` or `noexec`.
    option: &'static str,
}

#[derive(Serialize)]
struct Evidence<'a> {
    mount_point: &'a str,
    option: &'a str,
    folders: &'a [String],
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let caches = survey.caches.iter().filter(|it| survey.uses_cuda || it.package.name != "torch");
    let faults = caches.filter_map(|cache| {
        let mount = cache.mount.as_ref()?;
        let option = ["noexec", "ro"].into_iter().find(|option| mount.has_option(option))?;
        let (folder, mount_point) = (paths::text(&cache.folder), paths::text(&mount.point));
        let unusable = UnusableCache { folder, variable: cache.variable, mount_point, option };
        let fault = Fault::warning(Code::CacheUnusable, unusable).in_package(cache.package.clone());
        // A read-only cache may already hold everything that is needed.
        Some(fault.likely_if(option == "ro"))
    });
    describe_groups(group_by(faults, |fault| fault.mount_point.clone()), survey, describe)
}

fn describe(faults: &[Fault<UnusableCache>], _: &Survey) -> Finding {
    let (users, UnusableCache { mount_point, option, .. }) = (package_names(faults), &*faults[0]);
    let (state, verb, wanted) =
        if *option == "ro" { ("read-only", "store", "rw") } else { ("noexec", "load", "exec") };
    let (compile, users) = (inflect(users.len(), "it compiles", "they compile"), list(users));
    let message =
        format!("{mount_point} is mounted {state}, so {users} cannot {verb} what {compile}");
    let folders = faults.iter().map(|fault| fault.folder.clone()).collect_vec();
    let variables = list(faults.iter().map(|fault| fault.variable).unique());
    let relocate =
        format!("set {variables} to a folder on a mount that can be written to and run from");
    let remount = format!("mount {mount_point} with `{wanted}`; Docker's --tmpfs needs `:exec`");
    Finding::from_faults(faults, message)
        .evidence(Evidence { mount_point, option, folders: &folders })
        .details("cache", folders)
        .fixes([relocate, remount].map(Fix::advice))
}
