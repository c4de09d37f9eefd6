//! Slips for which NGINX refuses a config, and that we could run all the same. One of two lines would be dropped in silence, and
//! NGINX would not start on the way back.

use std::collections::HashSet;

use super::{Builder, args, invalid};
use crate::syntax::Directive;

impl Builder {
    /// `outermost` is `http`, `stream` or the file itself, of which only the top level is looked at.
    pub(super) fn refuse_slips(&mut self, outermost: &Directive) {
        let paths = outermost.block().iter().filter(|it| it.name.ends_with("_cache_path"));
        let caches = paths.filter_map(|it| args::parameter(it, "keys_zone")?.split(':').next()).collect();
        self.refuse_slips_in(outermost, &caches);
    }

    fn refuse_slips_in(&mut self, block: &Directive, caches: &HashSet<&str>) {
        let mut seen = HashSet::new();
        for directive in block.block() {
            let (name, first) = (&*directive.name, directive.arg(0));
            let is_unknown_cache = || first != "off" && !first.contains('$') && !caches.contains(first);
            let outcome = match name {
                _ if what_it_sets(directive).is_some_and(|it| !seen.insert(it)) => {
                    invalid("its block has this already")
                }
                "proxy_cache" | "fastcgi_cache" | "uwsgi_cache" if is_unknown_cache() => {
                    invalid(format!("no {name}_path has this keys_zone"))
                }
                _ if name.ends_with("_buffers") && directive.args.len() != 2 => {
                    invalid("it takes a number and a size")
                }
                _ => Ok(()),
            };
            if outcome.is_err() {
                self.judge(directive, outcome);
            }
            if matches!(name, "server" | "location" | "if" | "limit_except") {
                self.refuse_slips_in(directive, caches);
            }
        }
    }
}

/// Equal for two directives that cannot stand in one block.
fn what_it_sets(directive: &Directive) -> Option<(&str, &str)> {
    let name = &*directive.name;
    match (name, &directive.args[..]) {
        ("location", [mark, path]) if mark == "=" => Some(("location =", path)),
        ("location", [mark, path]) if mark == "^~" => Some((name, path)),
        ("location", [path]) if path.starts_with('=') => Some(("location =", &path[1..])),
        ("location", [path]) if !path.starts_with(['~', '@']) => Some((name, path)),
        ("root" | "alias", _) => Some(("root", "")),
        _ => {
            let is_single = SINGLE_ENDINGS.iter().any(|ending| name.ends_with(ending))
                || SINGLE.split_ascii_whitespace().any(|single| single == name);
            is_single.then_some((name, ""))
        }
    }
}

const SINGLE_ENDINGS: [&str; 9] = [
    "_pass",
    "_timeout",
    "_size",
    "_buffers",
    "_buffering",
    "_cache_key",
    "_intercept_errors",
    "_http_version",
    "_req_status",
];
const SINGLE: &str = "\
    http stream events user pid worker_processes \
    try_files default_type internal limit_except expires charset autoindex sendfile tcp_nopush tcp_nodelay server_tokens \
    gzip gzip_vary gzip_comp_level gzip_min_length gzip_static ssi etag satisfy limit_rate real_ip_header real_ip_recursive \
    auth_basic auth_basic_user_file auth_request proxy_cache fastcgi_cache uwsgi_cache fastcgi_index ssl_ciphers \
    ssl_prefer_server_ciphers ssl_verify_client ssl_client_certificate ssl_dhparam";
