//! `root`, `alias`, `index` and `try_files`, as a folder.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path, PathBuf},
};

use crate::{
    answer,
    condition::{Condition, string},
    error_page::{self, Page},
    locations::{self, Kind},
    reentry,
    scope::Scope,
    syntax::Directive,
    table::{Action, Reason, Rewrite, Served},
    toml::{self, quote},
    upstream::Upstream,
    value,
};

pub(crate) struct Files {
    pub(crate) upstream: Upstream,
    /// What the redirect that adds a folder's slash starts with.
    pub(crate) site: String,
    pub(crate) not_found: Option<Page>,
}

pub(crate) fn translate(scope: &Scope) -> Result<Served, Reason> {
    let root = scope.list(&["root", "alias"]).pop();
    let root = root.ok_or_else(|| Reason::new(scope.own(), "it serves files, and names no root"))?;
    if let Some(line) = scope.set_to("etag", "off").or(scope.set_to("gzip_static", "always")) {
        return Err(Reason::new(line, "it has no exact translation"));
    }
    let mut exceptions =
        Vec::from(BY_NGINX.map(|(when, what)| (Condition::other(when), Reason::new(root, what))));
    let (folder, rewrite) = place(scope, root, &mut exceptions)?;
    let (has_index, fallback) = tried(scope)?;
    let index = if has_index { index(scope)? } else { Vec::new() };
    exceptions.extend(index.iter().flat_map(|name| reentry::of_index(scope, name)));

    let mut keys = format!("folder = {}\nindex = {}\n", quote(folder), toml::list(&index));
    if let Some((line, page)) = fallback {
        let start = rewrite.as_ref().and_then(|it| it.prefix.as_deref()).unwrap_or("/");
        let name = page.strip_prefix(start).filter(|_| reentry::stays(scope, page));
        let name =
            name.ok_or_else(|| Reason::new(line, "another location or rule may take its last page"))?;
        keys += &format!("fallback_page = {}\n", quote(name));
    }
    let mut notes = vec![Reason::new(root, DIFFERENCES)];
    if let Some(line) =
        ["gzip_static", "brotli_static", "zstd_static"].iter().find_map(|it| scope.set_to(it, "on"))
    {
        keys += "precompressed = true\n";
        notes.push(Reason::new(line, PRECOMPRESSED));
    }
    let names = index.iter().map(String::as_str).chain(fallback.map(|(_, page)| page));
    keys += &types(scope, root, names, &mut exceptions)?;

    let files = Files {
        upstream: Upstream {
            label: folder.trim_end_matches('/').rsplit('/').next().unwrap_or("").into(),
            keys,
        },
        site: value::absolute(scope, "/"),
        not_found: error_page::for_files(scope)?,
    };
    let mut served = answer::finish(scope, Action::Files(Box::new(files)))?;
    if let Some(compression) = &served.compression {
        let when = r#"len(http.request.headers["range"]) ge 0 and http.request.headers["accept-encoding"][0] matches "(?i)gzip|br|zstd""#;
        let text = "ranges for clients that accept compression".into();
        exceptions.push((Condition::other(when), Reason { place: compression.place.clone(), text }));
    }
    served.exceptions.extend(exceptions);
    served.notes.extend(notes);
    Ok(Served { rewrite, ..served })
}

/// The folder, and the rewrite that takes an `alias` location's own path off.
fn place<'a>(
    scope: &Scope,
    root: &'a Directive,
    exceptions: &mut Vec<(Condition, Reason)>,
) -> Result<(&'a str, Option<Rewrite>), Reason> {
    let folder = root.arg(0);
    if !folder.starts_with('/') || folder.contains('$') {
        return Err(Reason::new(root, "only an absolute path without variables is translated"));
    } else if !Path::new(folder).is_dir() {
        return Err(Reason::new(root, "this machine has no such folder"));
    }
    let mut searched = scope.port.folders.borrow_mut();
    if let Some(link) = searched.entry(folder.into()).or_insert_with(|| escaping_link(folder.as_ref())) {
        return Err(Reason::new(root, &format!("the link {link:?} is absolute or leaves the folder")));
    }
    if root.name == "root" {
        return Ok((folder, None));
    }
    let (kind, path) = locations::parse(scope.own());
    let is_plain = scope.own().children("alias").next().is_some()
        && matches!(kind, Kind::Prefix { .. })
        && path.starts_with('/')
        && value::is_plain_path(path)
        && path.ends_with('/') == folder.ends_with('/');
    if !is_plain {
        return Err(Reason::new(
            root,
            "only a prefix location's own alias that ends as it does is translated",
        ));
    }
    let prefix = format!("{}/", path.trim_end_matches('/'));
    if prefix != path {
        exceptions.push((!Condition::Prefix(prefix.clone()), Reason::new(root, "paths beside the folder")));
    }
    Ok((folder, Some(Rewrite { prefix: Some(prefix), path: "/".into(), ..Rewrite::default() })))
}

/// A link that NGINX would follow and a folder does not, among the first entries below `root`.
fn escaping_link(root: &Path) -> Option<PathBuf> {
    let (mut folders, mut budget) = (vec![(root.to_owned(), 0)], 0..MAX_ENTRIES);
    while let Some((folder, depth)) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            budget.next()?;
            let Ok(kind) = entry.file_type() else { continue };
            if kind.is_dir() {
                folders.push((entry.path(), depth + 1));
            } else if kind.is_symlink()
                && let Ok(target) = fs::read_link(entry.path())
                && (target.is_absolute()
                    || target.components().filter(|it| *it == Component::ParentDir).count() > depth)
            {
                return Some(entry.path());
            }
        }
    }
    None
}

/// The `try_files` line that has a page for paths that match nothing, and that page.
type Fallback<'a> = Option<(&'a Directive, &'a str)>;

/// Whether a folder's index is looked for, and the fallback.
fn tried<'a>(scope: &Scope<'a>) -> Result<(bool, Fallback<'a>), Reason> {
    let Some(line) = scope.own().children("try_files").next() else { return Ok((true, None)) };
    let inexact = || Reason::new(line, "only $uri, $uri/ and then =404 or a file are translated");
    let (has_index, last) = match line.words()[..] {
        ["$uri", "$uri/", last] => (true, last),
        ["$uri", last] => (false, last),
        _ => return Err(inexact()),
    };
    let is_file = last.starts_with('/') && !last.ends_with('/') && !last.contains('$');
    match last {
        "=404" => Ok((has_index, None)),
        _ if is_file && value::is_plain_path(last) => Ok((has_index, Some((line, last)))),
        _ => Err(inexact()),
    }
}

fn index(scope: &Scope) -> Result<Vec<String>, Reason> {
    let lines = scope.list(&["index"]);
    let Some(first) = lines.first() else { return Ok(vec!["index.html".into()]) };
    let names: Vec<_> = lines.iter().flat_map(|line| line.args.clone()).collect();
    let is_name = |name: &String| {
        name.starts_with(char::is_alphanumeric) && value::is_plain_path(name) && !name.contains(['/', '$'])
    };
    if names.len() <= 8 && names.iter().all(is_name) {
        Ok(names)
    } else {
        Err(Reason::new(first, "only up to 8 plain names are translated"))
    }
}

/// The `types` key. A folder knows more extensions than NGINX is told of, so those paths stay with NGINX.
fn types<'a>(
    scope: &Scope,
    root: &Directive,
    pages: impl Iterator<Item = &'a str>,
    exceptions: &mut Vec<(Condition, Reason)>,
) -> Result<String, Reason> {
    let mut types: BTreeMap<String, &str> = answer::types(scope).collect();
    types.retain(|extension, _| extension.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let default = scope.get("default_type").map_or("text/plain", |it| it.arg(0));
    for extension in pages.filter_map(|page| Path::new(page).extension()?.to_str()).chain([""]) {
        types.entry(extension.to_ascii_lowercase()).or_insert(default);
    }
    let is_valid = |name: &&str| name.contains('/') && name.parse::<phasegate_module::HeaderValue>().is_ok();
    if !types.values().all(is_valid) || types.keys().any(|it| it.contains('*')) {
        return Err(Reason::new(root, "one of its types is no media type"));
    }
    let known: Vec<_> = types.keys().map(|extension| string(extension)).collect();
    let is_known = Condition::Other(format!("http.request.uri.path.extension in {{{}}}", known.join(" ")));
    exceptions.push((!is_known, Reason::new(root, "paths whose extension is not in `types`")));
    let pairs: Vec<_> = types.iter().map(|(key, name)| format!("{} = {}", quote(key), quote(name))).collect();
    Ok(format!("types = {{ {} }}\n", pairs.join(", ")))
}

const BY_NGINX: [(&str, &str); 4] = [
    (r#"not http.request.method in {"GET" "HEAD"}"#, "methods other than GET and HEAD"),
    (r#"http.request.uri.path contains "/.""#, "names that start with a dot"),
    (r#"any(http.request.headers["range"][*] contains ",")"#, "several ranges"),
    (r#"http.request.method eq "HEAD" and len(http.request.headers["range"]) ge 0"#, "HEAD with a range"),
];

const DIFFERENCES: &str = "a folder without an index counts as missing, where NGINX answers 301 or 403; a later \
    If-Modified-Since gets 304 too; links out of the folder are not followed; files are read with Phasegate's permissions";

const PRECOMPRESSED: &str = "each of .br, .zst and .gz is served, but only beside a plain file that is no newer; \
    every file gets Vary: Accept-Encoding";

const MAX_ENTRIES: usize = 100_000;
