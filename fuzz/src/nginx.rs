use std::fs;

use phasegate_engine::config::{FileBytes, Source, no_files};
use phasegate_import::{Options, import};
use tempfile::TempDir;

use crate::zone::compiler;

/// An NGINX config is refused, or becomes TOML whose zones all compile.
///
/// `@/` stands for a temporary folder. An input that might name a file outside of it is not imported.
pub fn nginx(input: &[u8]) -> bool {
    let Some(text) = str::from_utf8(input).ok().filter(|text| is_confined(text)) else { return false };
    FOLDER.with(|folder| {
        let (folder, path) = (folder.path(), folder.path().join("nginx.conf"));
        fs::write(&path, text.replace("@/", &format!("{}/", folder.display()))).unwrap();
        let mut options = Options::new(":80", "127.0.0.1:8081");
        (options.approximate_limits, options.streams) = (true, true);
        let imported = import(&path, &options);
        #[cfg(test)]
        println!("{imported:?}");
        imported.map(|imported| assert_compiles(&imported.config)).is_ok()
    })
}

fn assert_compiles(config: &str) {
    let source = Source::new("phasegate.toml", config);
    let document = source.parse().unwrap_or_else(|error| panic!("{error}"));
    let tables = |key| document.root().child(key).into_iter().flat_map(|table| table.entries().unwrap());
    let upstreams: Vec<_> = tables("upstreams").map(|(name, _)| name.into_inner().into()).collect();
    let mut compiler = compiler();
    let mut read = |path: &str| match FILES.iter().find(|(name, _)| path.ends_with(name)) {
        Some((name, text)) => Ok(FileBytes { name: (*name).into(), bytes: text.to_string().into() }),
        None => no_files(path),
    };
    for (name, table) in tables("zones") {
        let is_tcp = table.child("protocol").is_some();
        compiler.set_upstreams(if is_tcp { Vec::new() } else { upstreams.clone() });
        compiler.set_tcp_upstreams(if is_tcp { upstreams.clone() } else { Vec::new() });
        if let Err(error) = compiler.compile(&name, table, &mut read) {
            panic!("{}", source.diagnose(&error));
        }
    }
}

/// Whether each word after which the importer opens a path is followed by a plain one that starts with `@/`.
/// NGINX has no escape that makes a letter or a dot, so neither those words nor `..` can be disguised.
fn is_confined(text: &str) -> bool {
    let is_inside = |after: &str| {
        let Some(path) = after.strip_prefix(" @/") else { return false };
        let rest = path.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "/.*".contains(c));
        // The pattern `.*` matches `..`, and a root that ends in a dot may be joined to a path that starts with one.
        let mut names = path[..path.len() - rest.len()].split('/');
        !names.any(|name| name.starts_with('.') || name.ends_with('.')) && rest.starts_with([';', ')'])
    };
    let mut after_words = ["include", "root", "alias", "auth_basic_user_file", "-f"]
        .into_iter()
        .flat_map(|word| text.match_indices(word).map(|(at, word)| &text[at + word.len()..]));
    !text.contains("..")
        && after_words.all(|after| after.starts_with(|c: char| c.is_ascii_alphabetic()) || is_inside(after))
}

const FILES: [(&str, &str); 3] = [
    ("proxy.conf", "proxy_set_header Host $host;\n"),
    ("sorry.html", "<p>Sorry</p>\n"),
    ("users", "ada:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\n"),
];

thread_local! {
    static FOLDER: TempDir = {
        let folder = TempDir::with_prefix("phasegate").unwrap();
        FILES.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        folder
    };
}

#[cfg(test)]
mod tests {
    use super::is_confined;

    #[test]
    fn only_paths_in_the_folder_pass() {
        assert!(is_confined("include @/*.conf; root @/; if (-f @/off) { add_header x-frame includeAll; }"));
        for outside in [
            "include /a;",
            "include a;",
            "'include' /a;",
            "include\n/a;",
            "include @/../a;",
            "include @/.*/a;",
            "include @/[.][.]/a;",
            "root @/.;",
            "root @/; error_page 404 /../a;",
            "alias /;",
            "auth_basic_user_file /a;",
            "if (-f /a) {}",
        ] {
            assert!(!is_confined(outside), "{outside}");
        }
    }
}
