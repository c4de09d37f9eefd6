//! The two ways in which a faithful successor differs from NGINX: it has another name, and words its built-in pages otherwise.

use crate::{finding::Finding, view::View};

/// The words for the report, if `finding` is one of those.
pub(crate) fn allowed(finding: &Finding, legacy: &View, new: &View) -> Option<&'static str> {
    let names_nginx = |text: &str| ["nginx", "openresty"].iter().any(|name| text.starts_with(name));
    let is_from_nginx = legacy.answer.headers.get("server").is_some_and(|server| names_nginx(&server));
    let signed_by = |view: &View| {
        let page =
            view.lookup("body").filter(|page| view.answer.status >= 300 && page.len() < LARGEST_PAGE)?;
        Some(page.split_once("<hr><center>")?.1.to_ascii_lowercase())
    };
    let is_short_page = |length: &Option<String>| {
        length.as_ref().and_then(|it| it.parse().ok()).is_some_and(|it: usize| it < LARGEST_PAGE)
    };
    match &*finding.field {
        "header.server"
            if is_from_nginx
                && finding
                    .second
                    .as_deref()
                    .is_none_or(|ours| ours.to_ascii_lowercase().starts_with("phasegate")) =>
        {
            Some("NGINX's name in Server")
        }
        "body"
            if signed_by(legacy).is_some_and(|by| names_nginx(&by))
                && signed_by(new).is_some_and(|by| by.starts_with("phasegate")) =>
        {
            Some(PAGES)
        }
        // It is compared only for `HEAD`, where it is all that shows of the page.
        "header.content-length"
            if is_from_nginx
                && legacy.answer.status >= 300
                && is_short_page(&finding.first)
                && is_short_page(&finding.second) =>
        {
            Some(PAGES)
        }
        _ => None,
    }
}

const PAGES: &str = "the words of built-in pages";
const LARGEST_PAGE: usize = 1024;
