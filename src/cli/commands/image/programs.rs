//! Which of an image's programs get a check of their own.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::cli::commands::program::world_of;
use crate::error::Result;
use crate::matrix::libraries;
use crate::native::ObjectReader;
use crate::native::libtorch;
use crate::native::program::{self, Unusable};
use crate::python::inspect::Inspector;
use crate::python::is_python_name;
use crate::source::image::Image;
use crate::source::{System, paths};
use crate::stack::survey::start::{Blocked, Loading, Obstacle, Stake, Start};
use crate::stack::world::World;

/// Their programs are the distribution's, and count only if the image's command names them.
const SYSTEM_FOLDERS: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];

#[derive(Default)]
pub struct Programs {
    /// Those that use CUDA, and those whose failure to load stops the container.
    pub worlds: Vec<World>,
    /// The others that the command starts and that do not load.
    pub blocked: Vec<Blocked>,
    /// Files in the image's own folders of which it cannot be told whether they use CUDA.
    pub unusable: Vec<Unusable>,
}

impl Programs {
    pub fn find(image: &Image, start: &Start) -> Result<Self> {
        let source = &image.system.source;
        let real = |path: &Path| source.canonicalize(path).ok();
        let mut found = Self::default();

        // A program that the command starts is checked with the variables that it gets there.
        let launches = start.launches.iter().filter(|it| !is_python_name(&it.path));
        let worst_first = launches
            .sorted_by_key(|it| (it.loading == Loading::Succeeds, std::cmp::Reverse(it.stake)));
        for (path, launch) in worst_first
            .filter_map(|it| Some((real(&it.path)?, it)))
            .unique_by(|(path, _)| path.clone())
        {
            let inspector = Inspector::new(launch.applied_to(&image.system));
            match &launch.loading {
                Loading::Undecided => {}
                _ if uses_cuda(&inspector, &path) => found.worlds.push(world_of(&inspector, path)?),
                Loading::Succeeds => {}
                Loading::Fails(_) if launch.stake == Stake::Fatal => {
                    found.worlds.push(world_of(&inspector, path)?)
                }
                Loading::Fails(libraries) => found.blocked.push(Blocked {
                    obstacle: Obstacle::DoesNotLoad(path, libraries.clone()),
                    stake: launch.stake,
                    script: None,
                }),
            }
        }

        let followed = start.launches.iter().map(|it| &*it.path);
        let followed = followed.chain(start.blocked.iter().filter_map(|it| it.obstacle.file()));
        let followed = followed.filter_map(real).collect_vec();
        let others = start.mentioned.iter().cloned().chain(in_own_folders(&image.system));
        let others = others.filter_map(|file| real(&file)).unique();
        let others =
            others.filter(|it| !followed.contains(it) && !is_python_name(it)).collect_vec();
        let inspector = Inspector::new(image.system.clone());
        found.unusable = program::unusable_among(&inspector, &others);
        for path in others.into_iter().filter(|path| uses_cuda(&inspector, path)) {
            found.worlds.push(world_of(&inspector, path)?);
        }
        Ok(found)
    }
}

/// The files in `WORKDIR` and on `PATH`. A toolkit's or an environment's tools are not what the
/// image is for.
fn in_own_folders(System { source, variables, working_dir }: &System) -> Vec<PathBuf> {
    let is_own = |folder: &PathBuf| {
        let marks = ["nvcc", "../conda-meta", "../pyvenv.cfg"];
        !SYSTEM_FOLDERS.iter().any(|it| *folder == **it)
            && !marks.iter().any(|mark| source.exists(folder.join(mark)))
    };
    let folders = variables.paths("PATH").into_iter().chain([working_dir.clone()]);
    folders.filter(is_own).flat_map(|folder| source.children(folder)).collect()
}

fn uses_cuda(inspector: &Inspector, executable: &Path) -> bool {
    let is_cuda_part = |part: &program::Part| {
        inspector.object(&part.path).is_ok_and(|(_, it)| it.needed_names().any(is_for_cuda))
            || inspector.cuda_major(&part.path).is_some()
    };
    program::is_program(inspector, executable)
        && program::parts(inspector, executable, &program::prefix_of(inspector, executable))
            .iter()
            .any(is_cuda_part)
}

fn is_for_cuda(name: &str) -> bool {
    libraries::cuda_library(name).is_some()
        || paths::library_stem(name) == "libcuda"
        || libtorch::is_library(name)
}
