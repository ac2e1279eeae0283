//! Resolves paths as the kernel does after `chroot`: `..` and absolute symlinks stop at the root.

use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

/// Linux's limit on the number of symlinks followed in one path.
pub(super) const MAX_LINKS: usize = 40;

/// Resolves every symlink in `path`. `link_target` only receives paths with a resolved parent.
pub fn resolve(
    path: &Path,
    link_target: impl Fn(&Path) -> io::Result<Option<PathBuf>>,
) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::from("/");
    let mut pending: Vec<OsString> = reversed_components(path).collect();
    let mut links = 0;
    while let Some(component) = pending.pop() {
        if component == ".." {
            resolved.pop();
            continue;
        }
        resolved.push(component);
        let Some(target) = link_target(&resolved)? else { continue };
        links += 1;
        if links > MAX_LINKS {
            return Err(Errno::LOOP.into());
        }
        resolved.pop();
        if target.is_absolute() {
            resolved = PathBuf::from("/");
        }
        pending.extend(reversed_components(&target));
    }
    Ok(resolved)
}

fn reversed_components(path: &Path) -> impl Iterator<Item = OsString> {
    path.components()
        .rev()
        .filter(|component| matches!(component, Component::Normal(_) | Component::ParentDir))
        .map(|component| component.as_os_str().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_links(path: &str, links: &[(&str, &str)]) -> io::Result<PathBuf> {
        resolve(Path::new(path), |component| {
            Ok(links.iter().find(|(from, _)| component == *from).map(|(_, to)| to.into()))
        })
    }

    #[test]
    fn never_escapes_root() {
        assert_eq!(with_links("/../../etc", &[]).unwrap(), Path::new("/etc"));
        let upwards = with_links("/a/up/passwd", &[("/a/up", "../../../../etc")]);
        assert_eq!(upwards.unwrap(), Path::new("/etc/passwd"));
    }

    #[test]
    fn resolves_symlink_before_parent_component() {
        assert_eq!(with_links("/lib/../x", &[("/lib", "/usr/lib")]).unwrap(), Path::new("/usr/x"));
    }

    #[test]
    fn rejects_symlink_loop() {
        let error = with_links("/a", &[("/a", "b"), ("/b", "a")]).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(Errno::LOOP.raw_os_error()));
    }
}
