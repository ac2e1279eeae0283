//! Parses the page of a package on an index, in JSON (PEP 691) or in HTML (PEP 503).

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::packaging::summaries::{UrlOrPath, WheelFile};
use crate::safe_url::SafeUrl;
use crate::source::remote::Page;
use crate::source::{Source, paths};

/// The `Accept` header for an index page.
pub(super) const ACCEPT: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.1";

/// A wheel or an sdist.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListedFile {
    pub file: WheelFile,
    pub uploaded: Option<SystemTime>,
    pub requires_python: Option<String>,
    pub is_yanked: bool,
}

#[derive(Deserialize)]
struct ProjectPage {
    files: Vec<FileEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct FileEntry {
    url: String,
    hashes: BTreeMap<String, String>,
    size: Option<u64>,
    upload_time: Option<String>,
    requires_python: Option<String>,
    /// A boolean, or the reason why the file was yanked.
    yanked: Value,
}

pub fn parse_page(page: &Page) -> Result<Vec<ListedFile>, String> {
    let entries = match page.text.trim_start().starts_with('{') {
        true => {
            serde_json::from_str::<ProjectPage>(&page.text).map_err(|why| why.to_string())?.files
        }
        false => parse_anchors(&page.text).map_err(|why| why.to_string())?,
    };
    Ok(entries.into_iter().filter_map(|entry| entry.into_listed_file(&page.url)).collect())
}

pub(super) fn list_folder(folder: &Path) -> Vec<ListedFile> {
    let listed = |path: std::path::PathBuf| {
        let size = Source::Live.metadata(&path).ok().map(|it| it.len);
        let file =
            WheelFile::new(paths::file_name(&path).into(), UrlOrPath::File(path), None, size);
        ListedFile { file, uploaded: None, requires_python: None, is_yanked: false }
    };
    Source::Live.children(folder).into_iter().map(listed).collect()
}

fn parse_anchors(html: &str) -> Result<Vec<FileEntry>, tl::ParseError> {
    let document = tl::parse(html, tl::ParserOptions::default())?;
    let tags = document.nodes().iter().filter_map(tl::Node::as_tag);
    let anchors = tags.filter(|tag| tag.name().as_bytes().eq_ignore_ascii_case(b"a"));
    let entries = anchors.filter_map(|tag| {
        let value = |name: &'static str| {
            let text = tag.attributes().get(name)??.as_utf8_str();
            Some(html_escape::decode_html_entities(&text).into_owned())
        };
        Some(FileEntry {
            url: value("href")?,
            upload_time: value("data-upload-time"),
            requires_python: value("data-requires-python"),
            yanked: tag.attributes().get("data-yanked").is_some().into(),
            ..FileEntry::default()
        })
    });
    Ok(entries.collect())
}

impl FileEntry {
    fn into_listed_file(self, base: &SafeUrl) -> Option<ListedFile> {
        let mut url = base.unredacted().join(&self.url).ok()?;
        let in_fragment = url.fragment().and_then(|it| it.strip_prefix("sha256="));
        let hash = self.hashes.get("sha256").map(String::as_str).or(in_fragment);
        let sha256 = hash.and_then(|hex| hex.parse().ok());
        url.set_fragment(None);
        // A remote page must not link to local files.
        let location = UrlOrPath::from_url(url.into()).ok()?;
        if !location.is_remote() && base.scheme() != "file" {
            return None;
        }
        // The first 19 characters are `YYYY-MM-DDTHH:MM:SS`.
        let parse_time = |time: String| humantime::parse_rfc3339_weak(time.get(..19)?).ok();
        Some(ListedFile {
            file: WheelFile::new(location.file_name(), location, sha256, self.size),
            uploaded: self.upload_time.and_then(parse_time),
            requires_python: self.requires_python,
            is_yanked: !matches!(self.yanked, Value::Null | Value::Bool(false)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_html_and_json_alike() {
        let hash = "ab".repeat(32);
        let html = format!(
            r#"<A href="../../f/a-1%2Bcu1-py3-none-any.whl#sha256={hash}" data-requires-python="&gt;=3.9"
               data-upload-time="2026-01-02T03:04:05.6Z">x</A> <a data-yanked href='a-2.tar.gz'>y</a>
               <a href="file:///etc/a-3.whl">z</a>"#
        );
        let json = format!(
            r#"{{"files": [{{"url": "/f/a-1%2Bcu1-py3-none-any.whl", "hashes": {{"sha256": "{hash}"}},
               "requires-python": ">=3.9", "upload-time": "2026-01-02T03:04:05Z", "yanked": false}},
               {{"url": "a-2.tar.gz", "yanked": "broken", "requires-python": null}}]}}"#
        );
        let [html, json] = [html, json].map(|text| {
            parse_page(&Page { url: "http://host/simple/a/".parse().unwrap(), text }).unwrap()
        });
        assert_eq!(format!("{html:?}"), format!("{json:?}"));
        let [wheel, sdist] = &json[..] else { panic!("{json:?}") };
        assert_eq!(wheel.file.name, "a-1+cu1-py3-none-any.whl");
        assert!(wheel.uploaded.is_some() && wheel.file.sha256.is_some() && !wheel.is_yanked);
        assert!(sdist.is_yanked);
    }
}
