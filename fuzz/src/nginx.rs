use std::{fs, net::IpAddr};

use phasegate_import::{Options, import};
use tempfile::TempDir;

/// An NGINX config is refused, or is loaded, and then so is the copy of it that is written for NGINX.
///
/// `@/` stands for a temporary folder. An input that might name a file outside of it, or a host, is not read.
pub fn nginx(input: &[u8]) -> bool {
    let Some(text) = str::from_utf8(input).ok().filter(|text| is_confined(text)) else { return false };
    FOLDER.with(|folder| {
        let (folder, path) = (folder.path(), folder.path().join("nginx.conf"));
        fs::write(&path, text.replace("@/", &format!("{}/", folder.display()))).unwrap();
        let mut options = Options::default();
        options.copy = Some(folder.join("behind.conf"));
        let imported = import(&path, &options);
        #[cfg(test)]
        println!("{imported:?}");
        let Ok(imported) = imported else { return false };
        if let Some(copy) = imported.behind {
            fs::write(&path, &copy).unwrap();
            import(&path, &options).unwrap_or_else(|error| panic!("{error}\n{copy}"));
        }
        true
    })
}

/// Whether each word after which a path is opened is followed by a plain one that starts with `@/`, each `listen` by a
/// port, and each other word that takes a host by an address. NGINX has no escape that makes a letter or a dot, so neither those words nor `..` can be disguised.
fn is_confined(text: &str) -> bool {
    let is_inside = |after: &str| {
        let Some(path) = after.strip_prefix(" @/") else { return false };
        let rest = path.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "/.*".contains(c));
        // The pattern `.*` matches `..`.
        let mut names = path[..path.len() - rest.len()].split('/');
        !names.any(|name| name.starts_with('.')) && rest.starts_with(';')
    };
    let is_port = |after: &str| {
        let word = after.strip_prefix(' ').and_then(|rest| rest.split([' ', ';']).next());
        word.is_some_and(|word| word.parse::<u16>().is_ok())
    };
    let is_address = |after: &str| {
        let word = after.strip_prefix(' ').and_then(|rest| rest.split_once(';'));
        word.is_some_and(|(word, _)| word.trim_end_matches("/8").parse::<IpAddr>().is_ok())
    };
    let all_after = |word, is_fit: &dyn Fn(&str) -> bool| {
        let mut rests = text.match_indices(word).map(|(at, word): (_, &str)| &text[at + word.len()..]);
        rests.all(|after| after.starts_with(|c: char| c.is_ascii_alphabetic()) || is_fit(after))
    };
    !text.contains("..")
        && all_after("include", &is_inside)
        && all_after("auth_basic_user_file", &is_inside)
        && all_after("listen", &is_port)
        && all_after("resolver", &is_address)
        && all_after("set_real_ip_from", &is_address)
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
        assert!(is_confined("include @/*.conf; listen 80 ssl; add_header x-frame includeAll;"));
        for outside in [
            "include /a;",
            "include a;",
            "'include' /a;",
            "include\n/a;",
            "include @/../a;",
            "include @/.*/a;",
            "include @/[.][.]/a;",
            "auth_basic_user_file /a;",
            "listen a.example;",
            "resolver 127.0.0.1 a.example;",
            "set_real_ip_from a.example;",
        ] {
            assert!(!is_confined(outside), "{outside}");
        }
    }
}
