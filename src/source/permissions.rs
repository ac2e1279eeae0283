//! Unix permission checks for in-memory trees, where the kernel cannot make them.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Permissions {
    pub owner: u32,
    pub group: u32,
    pub mode: u32,
}

#[derive(Debug, Clone, Default)]
pub(super) struct User {
    pub id: u32,
    pub groups: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Enter,
    Execute,
}

impl Permissions {
    /// The permissions of a node that has none recorded, such as a folder that a layer implies.
    pub const DEFAULT: Self = Self { owner: 0, group: 0, mode: 0o755 };

    pub fn allow(self, user: &User, access: Access) -> bool {
        let shift = match user.id {
            0 => return access != Access::Execute || self.mode & 0o111 != 0,
            id if id == self.owner => 6,
            _ if user.groups.contains(&self.group) => 3,
            _ => 0,
        };
        let bit = if access == Access::Read { 0o4 } else { 0o1 };
        (self.mode >> shift) & bit != 0
    }
}
