//! Groups an environment's files by their siblings (see [`NativeFile::is_sibling_of`]), so that
//! facts shared by a package's files are computed once.

use std::path::Path;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::NativeFile;

/// The groups of files that have the same siblings. Files are indices into the environment's list.
#[derive(Debug)]
pub struct SiblingGroups<'a> {
    /// For each group, the sorted siblings of its files.
    pub groups: Vec<Vec<usize>>,
    group_of: FxHashMap<GroupKey<'a>, usize>,
}

/// A file's owner and package folder, which together determine its siblings.
type GroupKey<'a> = (Option<usize>, &'a Path);

impl<'a> SiblingGroups<'a> {
    pub fn new(files: &'a [NativeFile]) -> Self {
        let by_owner = (0..files.len()).into_group_map_by(|&i| files[i].owner);
        let by_folder = (0..files.len()).into_group_map_by(|&i| &files[i].package_folder);
        let (mut groups, mut group_of) = (Vec::new(), FxHashMap::default());
        // Folders that hold only one owner's files share that owner's group.
        let mut owner_groups = FxHashMap::default();
        for file in files {
            group_of.entry(group_key(file)).or_insert_with(|| {
                let in_folder = &by_folder[&file.package_folder];
                let mut add = || {
                    let owned = by_owner[&file.owner].iter().take_while(|_| file.owner.is_some());
                    let candidates = owned.merge(in_folder).dedup().copied();
                    groups.push(candidates.filter(|&i| files[i].is_sibling_of(file)).collect());
                    groups.len() - 1
                };
                let is_exclusive = in_folder.iter().all(|&i| files[i].owner == file.owner);
                match file.owner.filter(|_| is_exclusive) {
                    Some(owner) => *owner_groups.entry(owner).or_insert_with(add),
                    None => add(),
                }
            });
        }
        Self { groups, group_of }
    }

    /// Returns the index of a file's group, or `None` if it has no sibling in the environment.
    pub fn group_of(&self, file: &NativeFile) -> Option<usize> {
        self.group_of.get(&group_key(file)).copied()
    }
}

fn group_key(file: &NativeFile) -> GroupKey<'_> {
    (file.owner, &file.package_folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_match_sibling_relation() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut file = |number| {
                let folder = ["a", "b", "c", "nvidia"][random.usize(..4)];
                let relative = format!("{folder}/{number}.so");
                let owner = random.usize(..4).checked_sub(1);
                let path = (&relative).into();
                NativeFile { path, relative, package_folder: folder.into(), owner }
            };
            let files = (0..8).map(&mut file).collect_vec();
            let siblings = SiblingGroups::new(&files);
            for file in &files {
                let expected = files.iter().positions(|it| it.is_sibling_of(file)).collect_vec();
                assert_eq!(siblings.groups[siblings.group_of(file).unwrap()], expected);
            }
        }
    }
}
