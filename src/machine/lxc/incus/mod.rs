//! Reads Incus and LXD instances. Both keep the settings in a database and generate LXC's
//! configuration at each start, so stackcheck reads their YAML but never writes it.

mod folders;
mod instance;
mod selection;
mod yaml;

pub(super) use self::folders::{InstanceFolder, find_instances, list_containers};
pub use self::instance::{Instance, InstanceDevice, Manager, ProfileExpansion, SettingOrigin};
pub use self::selection::GpuSelection;
pub use self::yaml::{MAX_YAML_MIB, is_yaml, parse};
