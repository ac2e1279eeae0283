//! The packages that provide well-known modules.

const TABLE: &str = include_str!("../../matrix/modules.txt");

/// Returns the requirements that are known to provide a module, the usual one first.
pub fn providers(module: &str) -> Vec<&'static str> {
    let rows =
        TABLE.lines().filter(|line| !line.starts_with('#')).filter_map(|it| it.split_once(' '));
    let mut rows = rows.filter(|(name, _)| *name == module);
    rows.next().into_iter().flat_map(|(_, requirements)| requirements.split(' ')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_only_listed_modules() {
        assert_eq!(providers("sklearn"), ["scikit-learn"]);
        assert_eq!(providers("cv2")[..2], ["opencv-python-headless", "opencv-python"]);
        assert!(providers("utils").is_empty() && providers("#").is_empty());
    }
}
