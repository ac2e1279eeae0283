//! Reads `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` as pip and uv do.
//!
//! ureq's own logic sends both schemes to the first proxy that it finds, and does not exempt the
//! subdomains of a name in `NO_PROXY`.

use ureq::Proxy;

use crate::error::{Error, Result};

/// Returns the proxy for URLs with this scheme.
pub(super) fn for_scheme(scheme: &str) -> Result<Option<Proxy>> {
    let named = [scheme, "all"].into_iter().find_map(|it| variable(&format!("{it}_proxy")));
    // The error omits the value, which may hold a password.
    let invalid = |_| Error::usage(format!("the proxy for {scheme} is not a valid URL"));
    named.map(|url| Proxy::new(&url).map_err(invalid)).transpose()
}

pub(super) fn is_exempt(host: &str) -> bool {
    let covers = |entry: &str| {
        let name = entry.trim().trim_start_matches(['*', '.']).to_lowercase();
        entry.trim() == "*" || host == name || host.ends_with(&format!(".{name}"))
    };
    variable("no_proxy").is_some_and(|list| list.split(',').any(covers))
}

fn variable(lower_case: &str) -> Option<String> {
    let names = [lower_case.to_owned(), lower_case.to_uppercase()];
    names.into_iter().filter_map(|name| std::env::var(name).ok()).find(|value| !value.is_empty())
}
