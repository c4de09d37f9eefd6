//! An upstream in words. `diff` reports two that differ in these as different.

use std::path::Path;

use phasegate_upstream::{Folder, Protocol, Upstream};

/// Paths are as the config wrote them, so that a copy of it in another folder has the same upstreams.
pub(super) fn describe(upstream: &Upstream, home: &Path) -> String {
    let socket = format!("unix:{}", home.display());
    let mut parts = Vec::new();
    for server in &upstream.servers {
        let url = server.url.to_string().replacen(&socket, "unix:", 1);
        parts.push(format!(
            "{}{}",
            url.trim_end_matches('/'),
            if server.is_backup { " as a backup" } else { "" }
        ));
    }
    parts.sort();
    parts.extend(match upstream.protocol {
        Protocol::Http1 | Protocol::Http2 => None,
        Protocol::FastCgi => Some("by FastCGI".into()),
        Protocol::Uwsgi => Some("by uwsgi".into()),
    });
    parts.extend(upstream.folder.iter().flat_map(|folder| describe_folder(folder, home)));
    // Their values may be secrets.
    parts.extend(upstream.variables.iter().map(|(name, _)| format!("variable {name}")));
    let statuses = upstream.retry_on.statuses.iter().map(u16::to_string);
    let causes: Vec<_> = statuses.chain(upstream.retry_on.timeout.then(|| "timeout".into())).collect();
    parts.extend((!causes.is_empty()).then(|| format!("another server on {}", causes.join(" or "))));
    parts.join(", ")
}

fn describe_folder(folder: &Folder, home: &Path) -> Vec<String> {
    let mut parts =
        vec![format!("the folder {}", folder.root.strip_prefix(home).unwrap_or(&folder.root).display())];
    parts.extend(
        folder.linked.iter().map(|it| format!("linked to {}", it.strip_prefix(home).unwrap_or(it).display())),
    );
    let usual_index: &[&str] =
        if folder.scripts.is_some() { &["index.php", "index.html"] } else { &["index.html"] };
    parts.extend((folder.index != usual_index).then(|| format!("index {:?}", folder.index)));
    parts.extend(folder.fallback_page.iter().map(|page| format!("fallback_page {page}")));
    parts.extend(folder.precompressed.then(|| "precompressed".into()));
    parts.extend(folder.has_listings.then(|| "listing".into()));
    parts.extend(
        folder.types.iter().map(|(end, kind)| format!(".{end} as {}", kind.as_bytes().escape_ascii())),
    );
    if let Some(scripts) = &folder.scripts {
        parts.extend(scripts.front_controller.iter().map(|name| format!("front_controller {name}")));
        parts.extend(
            scripts.listed.iter().map(|listed| {
                format!("scripts {:?}", Vec::from_iter(listed.iter().map(ToString::to_string)))
            }),
        );
    }
    parts
}
