//! `shared-memory-small`: a `/dev/shm` that is too small for NCCL across several GPUs.

use serde::Serialize;

use crate::checks::{Code, Finding, Fix, Step};
use crate::stack::survey::Survey;

const DOCKER_DEFAULT_KIB: u64 = 64 << 10;

#[derive(Serialize)]
struct Evidence {
    bytes: u64,
    gpus: usize,
}

pub fn check(survey: &Survey) -> Option<Finding> {
    let (kib, gpus) = (survey.shared_memory.as_ref()?.size_kib()?, survey.target.gpus.len());
    let has_nccl = || survey.cuda_libraries().iter().any(|it| it.name().starts_with("libnccl."));
    if kib > DOCKER_DEFAULT_KIB || gpus < 2 || !has_nccl() {
        return None;
    }
    let message =
        format!("/dev/shm has {} MiB, which is too little for NCCL across {gpus} GPUs", kib >> 10);
    let enlarge = "start the container with --shm-size=8g; in Kubernetes, mount an emptyDir with the \
                   medium Memory at /dev/shm";
    let finding = Finding::warning(Code::SharedMemorySmall, message)
        .likely()
        .evidence(Evidence { bytes: kib << 10, gpus })
        .fix(Fix::advice(enlarge))
        .fix(Fix::new(
            "have NCCL use sockets, which is slower",
            [Step::set("NCCL_SHM_DISABLE", "1")],
        ));
    Some(finding)
}
