//! `cpu-governor`: a CPU frequency governor other than `performance` is in use.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::checks::host::fixes::on_host;
use crate::checks::{Code, Finding, Step};
use crate::machine::host::Host;
use crate::text::list;

#[derive(Serialize)]
struct Evidence<'a> {
    driver: Option<&'a str>,
    governors: &'a BTreeSet<String>,
}

pub fn check(host: &Host) -> Option<Finding> {
    let (driver, governors) = (host.tuning.frequency_driver.as_deref(), &host.tuning.governors);
    let slow: Vec<_> = governors.iter().filter(|governor| *governor != "performance").collect();
    (!slow.is_empty()).then(|| {
        let set = Step::run_as_root(["cpupower", "frequency-set", "--governor", "performance"]);
        Finding::note(Code::CpuGovernor, format!("the CPU frequency governor is {}", list(&slow)))
            .detail("driver", driver.unwrap_or("unknown"))
            .evidence(Evidence { driver, governors })
            .fix(on_host(host, "keep the cores that launch kernels at full speed", [set]))
    })
}
