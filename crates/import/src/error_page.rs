//! `error_page` for an upstream that fails or a missing file. For other statuses, the request goes to NGINX beforehand.

use std::fs;

use crate::{
    answer,
    locations::{self, Kind},
    logins,
    scope::Scope,
    syntax::Directive,
    table::Reason,
};

/// A rule of the `custom_errors` module.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Page {
    pub(crate) failure: u16,
    pub(crate) content_type: String,
    pub(crate) body: String,
}

pub(crate) fn translate(scope: &Scope) -> Result<Vec<Page>, Reason> {
    let lines = scope.list(&["error_page"]);
    if let Some(intercept) = scope.set_to("proxy_intercept_errors", "on").filter(|_| !lines.is_empty()) {
        return Err(Reason::new(intercept, "NGINX makes the pages for the upstream's errors"));
    }
    [502, 504].into_iter().filter_map(|failure| for_status(scope, failure)).collect()
}

/// The page for a file that is missing.
pub(crate) fn for_files(scope: &Scope) -> Result<Option<Page>, Reason> {
    match scope
        .list(&["error_page"])
        .iter()
        .find(|line| ["301", "403", "412", "416"].iter().any(|it| line.has(it)))
    {
        Some(line) => Err(Reason::new(line, "of the pages for files, only that for 404 is translated")),
        None => for_status(scope, 404).transpose(),
    }
}

fn for_status(scope: &Scope, failure: u16) -> Option<Result<Page, Reason>> {
    let line = scope.list(&["error_page"]).into_iter().find(|line| line.has(&failure.to_string()))?;
    let why = "only a readable file or a text in an exact location, with the same add_header, is translated";
    Some(page(scope, line, failure).ok_or_else(|| Reason::new(line, why)))
}

fn page(from: &Scope, line: &Directive, failure: u16) -> Option<Page> {
    let (path, statuses) = line.args.split_last()?;
    let location =
        from.server().children("location").find(|it| locations::parse(it) == (Kind::Exact, path))?;
    let scope = Scope { port: from.port, blocks: vec![from.http(), from.server(), location] };
    let is_simple =
        |it: &Directive| matches!(it.name.as_str(), "root" | "internal" | "return" | "default_type");
    let has_script = from.server().block.iter().any(|it| matches!(it.name.as_str(), "rewrite" | "if"));
    let is_plain = location.block.iter().all(is_simple)
        && !has_script
        && !statuses.iter().any(|status| status.starts_with('='))
        && scope.list(&["allow", "deny", "limit_req"]).is_empty()
        && logins::SWITCHES
            .iter()
            .all(|name| scope.get(name).map(|it| &it.place) == from.get(name).map(|it| &it.place))
        && answer::added_headers(&scope).ok()? == answer::added_headers(from).ok()?;
    let body = match location.children("return").next() {
        Some(step) => (step.arg(0) == "200" && !step.arg(1).contains('$')).then(|| step.arg(1).to_owned())?,
        None => {
            let file =
                format!("{}{path}", scope.get("root").filter(|root| root.arg(0).starts_with('/'))?.arg(0));
            fs::metadata(&file).ok().filter(|file| file.is_file() && file.len() <= MAX_PAGE_BYTES)?;
            fs::read_to_string(file).ok()?
        }
    };
    let default_type = || scope.get("default_type").map_or("text/plain", |it| it.arg(0)).into();
    let content_type = answer::type_of(&scope, path).unwrap_or_else(default_type);
    (is_plain && !body.contains("{{")).then_some(Page { failure, content_type, body })
}

const MAX_PAGE_BYTES: u64 = 64 << 10;
