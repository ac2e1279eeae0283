//! Path resolution as the kernel does it after `chroot`: `..` and absolute links stop at the root.

use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

/// Linux's own limit on the links followed in one path.
const MAX_LINKS: usize = 40;

/// Resolves every link in `path`. `link_target` is only ever asked about link-free folders.
pub fn resolve(
    path: &Path,
    link_target: impl Fn(&Path) -> io::Result<Option<PathBuf>>,
) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::from("/");
    let mut pending: Vec<OsString> = steps_last_first(path).collect();
    let mut links = 0;
    while let Some(step) = pending.pop() {
        if step == ".." {
            resolved.pop();
            continue;
        }
        resolved.push(step);
        let Some(target) = link_target(&resolved)? else { continue };
        links += 1;
        if links > MAX_LINKS {
            return Err(Errno::LOOP.into());
        }
        resolved.pop();
        if target.is_absolute() {
            resolved = PathBuf::from("/");
        }
        pending.extend(steps_last_first(&target));
    }
    Ok(resolved)
}

fn steps_last_first(path: &Path) -> impl Iterator<Item = OsString> {
    path.components()
        .rev()
        .filter(|step| matches!(step, Component::Normal(_) | Component::ParentDir))
        .map(|step| step.as_os_str().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_links(path: &str, links: &[(&str, &str)]) -> io::Result<PathBuf> {
        resolve(Path::new(path), |step| {
            Ok(links.iter().find(|(from, _)| step == *from).map(|(_, to)| to.into()))
        })
    }

    #[test]
    fn nothing_leads_above_the_root() {
        assert_eq!(with_links("/../../etc", &[]).unwrap(), Path::new("/etc"));
        let upwards = with_links("/a/up/passwd", &[("/a/up", "../../../../etc")]);
        assert_eq!(upwards.unwrap(), Path::new("/etc/passwd"));
    }

    #[test]
    fn a_parent_step_follows_the_link_before_it() {
        assert_eq!(with_links("/lib/../x", &[("/lib", "/usr/lib")]).unwrap(), Path::new("/usr/x"));
    }

    #[test]
    fn a_loop_is_an_error() {
        let error = with_links("/a", &[("/a", "b"), ("/b", "a")]).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(Errno::LOOP.raw_os_error()));
    }
}
