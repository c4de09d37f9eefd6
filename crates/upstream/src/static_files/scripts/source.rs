//! Tells scripts and other source files by their names.

/// Whether `name` is one that runs. php-fpm takes no other ending by default, nor another letter case.
pub fn is_script(name: &[u8]) -> bool {
    name.ends_with(b".php")
}

/// Whether `path` ends as a PHP script's does, in any letter case.
pub(super) fn is_php(path: &[u8]) -> bool {
    path.last_chunk::<4>().is_some_and(|end| end.eq_ignore_ascii_case(b".php"))
}

/// Whether the file at `path` may hold a site's code, as `x.PHP`, `x.php5`, `x.php~` and `x.inc.gz` do.
pub(super) fn is_source(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let mut extensions = name.split(|&byte| byte == b'.').skip(1);
    let is_among = |extension: &[u8], known: &[&str]| {
        let letters = extension.split(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or_default();
        known.iter().any(|known| letters.eq_ignore_ascii_case(known.as_bytes()))
    };
    name.ends_with(b"~")
        || extensions.clone().last().is_some_and(|last| is_among(last, AT_THE_END))
        || extensions.any(|extension| is_among(extension, ANYWHERE))
}

const ANYWHERE: &[&str] = &["php", "phps", "phpt", "pht", "phtm", "phtml", "phar", "inc"];

/// Backups, templates and Drupal's code. Names such as `three.module.js` have these in the middle.
const AT_THE_END: &[&str] = &[
    "bak", "old", "orig", "save", "swo", "swp", "ctp", "tpl", "twig", "engine", "install", "module",
    "profile", "theme",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_is_told_from_assets_with_similar_names() {
        for name in
            ["/x.PHP", "/x.php.", "/x.php ", "/x.php7", "/#x.php#", "/x.php_old", "/x.inc.gz", "/x.bak"]
        {
            assert!(is_source(name.as_bytes()), "{name}");
        }
        for name in ["/php", "/php.png", "/mode-php.js", "/x.php/a.css", "/three.module.js", "/x.income.pdf"]
        {
            assert!(!is_source(name.as_bytes()), "{name}");
        }
    }
}
