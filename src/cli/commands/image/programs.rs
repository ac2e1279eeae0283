//! Selects the programs of an image that are checked individually.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::cli::commands::program::open_world;
use crate::error::Result;
use crate::matrix::libraries;
use crate::native::program::{self, UnusableProgram};
use crate::native::{ObjectReader, libtorch};
use crate::python::inspect::Inspector;
use crate::python::is_python_name;
use crate::source::image::Image;
use crate::source::{System, paths};
use crate::stack::survey::image_command::{
    CommandAnalysis, FailedCommand, FailureImpact, LoadOutcome, StartupError,
};
use crate::stack::world::World;

/// The distribution's own folders, whose programs count only if the image's command names them.
const SYSTEM_FOLDERS: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];

#[derive(Default)]
pub struct ImagePrograms {
    /// The programs that use CUDA, or whose failure to load stops the container.
    pub worlds: Vec<World>,
    /// The other programs that the command starts and that fail to load.
    pub blocked: Vec<FailedCommand>,
    /// The files in the application's folders whose use of CUDA could not be determined.
    pub unusable: Vec<UnusableProgram>,
}

impl ImagePrograms {
    pub fn find(image: &Image, command: &CommandAnalysis) -> Result<Self> {
        let source = &image.system.source;
        let resolve = |path: &Path| source.canonicalize(path).ok();
        let mut found = Self::default();

        // A program that the command starts is checked with the variables that it gets there.
        let launches = command.launches.iter().filter(|it| !is_python_name(&it.path));
        let worst_first = launches
            .sorted_by_key(|it| (it.load_outcome == LoadOutcome::Succeeds, Reverse(it.impact)))
            .filter_map(|it| Some((resolve(&it.path)?, it)));
        for (path, launch) in worst_first.unique_by(|(path, _)| path.clone()) {
            let inspector = Inspector::new(launch.applied_to(&image.system));
            match &launch.load_outcome {
                LoadOutcome::Unknown => {}
                _ if uses_cuda(&inspector, &path) => {
                    found.worlds.push(open_world(&inspector, path)?)
                }
                LoadOutcome::Succeeds => {}
                LoadOutcome::Fails(_) if launch.impact == FailureImpact::Fatal => {
                    found.worlds.push(open_world(&inspector, path)?)
                }
                LoadOutcome::Fails(libraries) => found.blocked.push(FailedCommand {
                    error: StartupError::DoesNotLoad(path, libraries.clone()),
                    impact: launch.impact,
                    script: None,
                }),
            }
        }

        let simulated = command.launches.iter().map(|it| &*it.path);
        let simulated = simulated.chain(command.failures.iter().filter_map(|it| it.error.file()));
        let simulated = simulated.filter_map(resolve).collect_vec();
        let others = command.mentioned.iter().cloned().chain(application_files(&image.system));
        let others = others.filter_map(|file| resolve(&file)).unique();
        let others =
            others.filter(|it| !simulated.contains(it) && !is_python_name(it)).collect_vec();
        let inspector = Inspector::new(image.system.clone());
        found.unusable = program::find_unusable(&inspector, &others);
        for path in others.into_iter().filter(|path| uses_cuda(&inspector, path)) {
            found.worlds.push(open_world(&inspector, path)?);
        }
        Ok(found)
    }
}

/// Returns the files in `WORKDIR` and on `PATH`, except system, toolkit and environment tools.
fn application_files(System { source, variables, working_dir }: &System) -> Vec<PathBuf> {
    let is_application = |folder: &PathBuf| {
        let markers = ["nvcc", "../conda-meta", "../pyvenv.cfg"];
        !SYSTEM_FOLDERS.iter().any(|it| *folder == **it)
            && !markers.iter().any(|marker| source.exists(folder.join(marker)))
    };
    let folders = variables.paths("PATH").into_iter().chain([working_dir.clone()]);
    folders.filter(is_application).flat_map(|folder| source.children(folder)).collect()
}

fn uses_cuda(inspector: &Inspector, executable: &Path) -> bool {
    let is_cuda_part = |part: &program::CodeFile| {
        inspector.object(&part.path).is_ok_and(|(_, it)| it.needed_names().any(is_cuda_library))
            || inspector.cuda_major(&part.path).is_some()
    };
    let prefix = || program::install_prefix(inspector, executable);
    program::is_program(inspector, executable)
        && program::find_code_files(inspector, executable, &prefix()).iter().any(is_cuda_part)
}

fn is_cuda_library(name: &str) -> bool {
    libraries::cuda_library(name).is_some()
        || paths::library_stem(name) == "libcuda"
        || libtorch::is_library(name)
}
