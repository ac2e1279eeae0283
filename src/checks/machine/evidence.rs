//! The `evidence` of the findings about machines. Field names are keys of the JSON report, and
//! variant names appear nowhere.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::machine::host::{Card, CdiNode, Container, Flavour, Gpu, IdleState, Node, Numbers};
use crate::machine::probes::child::Ending;
use crate::version::Version;

/// What a finding about a machine rests on. A finding may have several.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Evidence<'a> {
    CudaInit { cuinit: i32, cuinit_name: Option<&'a str>, nvml_init: Option<i32> },
    RuledOut { ruled_out: Vec<&'a str> },
    NvmlInit { nvml_init: Option<i32> },
    Probe { ending: &'a Ending, call: Option<&'a str> },
    Stderr { stderr: &'a str },
    LoadError { load_error: &'a str },
    Library { library: &'a str, library_version: Option<Version> },
    UnusableCopies { unusable: &'a [String] },
    Module { module_version: Version },
    OnDisk { kernel: &'a str, module_on_disk: Version },
    Obstacle { cause: &'a str, kernel: &'a str, kernels_with_module: Vec<&'a str> },
    Build { log: &'a str, errors: &'a [String] },
    Logged { kernel_log: Vec<&'a str> },
    Xids { address: &'a str, xids: Vec<u32> },
    DroppedGpus { driver: Version, gpus: &'a [Gpu] },
    CdiMounts { libcuda: Option<&'a str>, missing_files: &'a [String] },
    Flavour { flavour: Flavour, gpus: &'a [Gpu] },
    Hmm { uvm_disable_hmm: Option<&'a String> },
    Modprobe { has_nvidia_modprobe: bool },
    Fabric { nvswitches: usize },
    Sandbox { proc_is_writable: bool, has_seccomp_filter: bool },
    Container { container: Container },
    Cards { cards: Vec<&'a Card> },
    Unbound { unbound: &'a [Card] },
    GpuCount { expected: usize, found: usize },
    Launch { gpus: Vec<usize>, result: Option<i32> },
    VisibleDevices { value: &'a str },
    Opening { path: &'a str, node: Option<&'a Node>, errno: Option<i32> },
    Node { node: Option<&'a Node> },
    WslNode { node: &'a str },
    Expected { expected: Numbers },
    Major { major: u32 },
    LxcRule { rule: &'a str },
    Paths { paths: Vec<String> },
    CdiNodes { nodes: &'a [CdiNode] },
    Governors { driver: Option<&'a str>, governors: &'a BTreeSet<String> },
    NumaBalancing { numa_nodes: usize },
    NumaSpread { nodes: &'a [(u32, Vec<&'a String>)] },
    IdleStates { states: &'a [&'a IdleState] },
    Links { links: &'a [String] },
    ReadRequests { sizes: &'a [(&'a String, u32)] },
    Config { config: String },
    Lines { lines: Vec<Line> },
    Blocked { blocked: BTreeMap<String, Numbers>, stale_majors: Vec<u32>, rules: Vec<String> },
    Backup { backup: &'a str },
    Differences { odd: Vec<&'a str>, values: BTreeMap<&'a str, BTreeMap<&'a str, Option<&'a str>>> },
}

/// A line of a container's configuration.
#[derive(Debug, Serialize)]
pub struct Line {
    pub path: String,
    pub line: usize,
}
