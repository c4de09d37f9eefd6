//! Applies a block's own directives to the settings that it inherits.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use super::{Builder, Outcome, args, invalid};
use crate::{
    ErrorPage, Files, GzipStatic, IfModifiedSince, List, Part, Resolver, Scope, Template, Tls,
    syntax::Directive,
};

/// A directive, and whether it is the first of its list in its block.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub(super) directive: &'a Directive,
    pub(super) is_first: bool,
}

impl Setting<'_> {
    /// The list to add to. The first line of a block replaces what it has inherited.
    pub(super) fn list<T: Clone>(self, list: &mut List<T>) -> &mut Vec<T> {
        if self.is_first {
            *list = List::default();
        }
        Arc::make_mut(list)
    }

    pub(super) fn plain_list<T>(self, list: &mut Vec<T>) -> &mut Vec<T> {
        if self.is_first {
            list.clear();
        }
        list
    }
}

impl Builder {
    pub(super) fn default_scope(&mut self) -> Scope {
        let types = [("html", "text/html"), ("gif", "image/gif"), ("jpg", "image/jpeg")];
        let files = Files {
            root: Template::of_text(&self.conf.prefix.join("html").to_string_lossy()),
            index: vec![Template::of_text("index.html")].into(),
            types: Arc::new(
                types.into_iter().map(|(ending, name)| (ending.as_bytes().into(), name.into())).collect(),
            ),
            default_type: "text/plain".into(),
            ..Files::default()
        };
        Scope {
            files: files.into(),
            output: super::output::defaults().into(),
            tls: Tls::as_in_nginx().into(),
            error_logs: self.error_logs.clone(),
            logs: self.default_log().into(),
            ..Scope::default()
        }
    }

    /// Leaves `scope` shared if there are no `directives`.
    pub(super) fn apply<'a>(
        &mut self,
        scope: &mut Arc<Scope>,
        directives: impl IntoIterator<Item = &'a Directive>,
    ) {
        let mut seen = Vec::new();
        for directive in directives {
            let list = if directive.name == "deny" { "allow" } else { &directive.name };
            let is_first = !seen.contains(&list);
            seen.extend(is_first.then_some(list));
            let scope = Arc::make_mut(scope);
            let outcome = self.setting(scope, Setting { directive, is_first });
            scope.is_unsupported |= self.judge(directive, outcome).is_none();
        }
    }

    fn setting(&mut self, scope: &mut Scope, setting: Setting<'_>) -> Outcome {
        let directive = setting.directive;
        if self.is_in_stream && !super::stream::is_as_in_http(&directive.name) {
            return self.stream_setting(&mut scope.stream, directive);
        }
        if directive.name == "slice" {
            let size = args::size(directive)?;
            scope.has_slices = size > 0;
            let slice_size = &mut self.conf.disk_cache.slice_size;
            *slice_size = slice_size.or(Some(size).filter(|&size| size > 0));
            return Ok(());
        }
        let client = &mut scope.client;
        match &*directive.name {
            "internal" => scope.is_internal = true,
            "client_max_body_size" => client.max_body_size = args::size(directive)?,
            "client_body_buffer_size" => {
                client.body_buffer_size = args::size(directive)?.min(MAX_BODY_BUFFER) as usize
            }
            "large_client_header_buffers" => {
                client.max_line = args::size_in(args::two(directive)?.1)? as usize
            }
            "client_body_timeout" => client.body_timeout = args::time(directive)?,
            "send_timeout" => client.send_timeout = args::time(directive)?,
            "keepalive_timeout" => {
                client.keepalive_timeout = args::time_in(directive.arg(0))?;
                if directive.args.len() > 1 {
                    self.notice(directive, "the timeout holds, but no Keep-Alive header announces it");
                }
            }
            "merge_slashes" => client.merges_slashes = args::flag(directive)?,
            "underscores_in_headers" => client.allows_underscores = args::flag(directive)?,
            "ignore_invalid_headers" => client.ignores_invalid_headers = args::flag(directive)?,
            "absolute_redirect" => client.redirects_absolutely = args::flag(directive)?,
            "port_in_redirect" => client.redirects_with_port = args::flag(directive)?,
            "server_name_in_redirect" => client.redirects_with_server_name = args::flag(directive)?,
            "http2" => client.has_http2 = args::flag(directive)?,
            "error_page" => self.error_page(setting.list(&mut scope.error_pages), directive)?,
            "recursive_error_pages" => scope.has_recursive_error_pages = args::flag(directive)?,
            "resolver" => scope.resolver = Some(resolver(directive)?.into()),
            "access_log" => self.access_log(setting.list(&mut scope.logs), directive)?,
            "error_log" => self.error_log(setting.list(&mut scope.error_logs), directive)?,
            name if name.starts_with("ssl_") => self.tls_setting(&mut scope.tls, setting)?,
            name if let Some((protocol, rest)) = self.family_of(name) => {
                self.pass_setting(&mut scope.passes[protocol as usize], rest, setting)?;
            }
            _ => self.file_setting(scope, setting)?,
        }
        Ok(())
    }

    fn file_setting(&mut self, scope: &mut Scope, setting: Setting<'_>) -> Outcome {
        let directive = setting.directive;
        let shared = &mut scope.files;
        match &*directive.name {
            "root" => {
                let written = args::one(directive)?;
                let files = Arc::make_mut(shared);
                files.root = self.root(written.strip_suffix('/').unwrap_or(written))?;
                files.alias = None;
            }
            "index" => {
                let names =
                    directive.args.iter().map(|name| self.template(name)).collect::<Outcome<Vec<_>>>()?;
                setting.list(&mut Arc::make_mut(shared).index).extend(names);
            }
            "types" => {
                let types = &mut Arc::make_mut(shared).types;
                if setting.is_first {
                    *types = Arc::default();
                }
                for entry in directive.block() {
                    let pair = |ending: &String| {
                        (ending.to_ascii_lowercase().into_bytes().into(), entry.name.as_str().into())
                    };
                    Arc::make_mut(types).extend(entry.args.iter().map(pair));
                }
            }
            "default_type" => Arc::make_mut(shared).default_type = args::one(directive)?.into(),
            "log_not_found" => Arc::make_mut(shared).hides_missing = !args::flag(directive)?,
            "etag" => Arc::make_mut(shared).omits_etag = !args::flag(directive)?,
            "if_modified_since" => {
                use IfModifiedSince::{Before, Exact, Off};
                Arc::make_mut(shared).if_modified_since =
                    args::choice(directive, &[("off", Off), ("exact", Exact), ("before", Before)])?;
            }
            "max_ranges" => Arc::make_mut(shared).max_ranges = Some(args::number(directive)? as usize),
            "gzip_static" => {
                use GzipStatic::{Always, Off, On};
                Arc::make_mut(shared).gzip_static =
                    args::choice(directive, &[("off", Off), ("on", On), ("always", Always)])?;
            }
            "autoindex" => Arc::make_mut(shared).listing.is_on = args::flag(directive)?,
            "autoindex_exact_size" => Arc::make_mut(shared).listing.rounds_sizes = !args::flag(directive)?,
            "autoindex_localtime" => Arc::make_mut(shared).listing.has_local_time = args::flag(directive)?,
            "autoindex_format" if directive.has("html") || directive.has("json") => {
                Arc::make_mut(shared).listing.is_json = directive.has("json");
            }
            _ => self.access_setting(scope, setting)?,
        }
        Ok(())
    }

    /// The value of `root` or `alias`.
    pub(super) fn root(&mut self, written: &str) -> Outcome<Template> {
        let mut root = self.template(written)?;
        if let Some(Part::Text(start)) = root.0.first_mut().filter(|_| !written.starts_with('/')) {
            *start = self.conf.prefix.join(&**start).to_string_lossy().into();
        }
        Ok(root)
    }

    fn error_page(&mut self, pages: &mut Vec<ErrorPage>, directive: &Directive) -> Outcome {
        let Some((target, before @ [_, ..])) = directive.args.split_last() else {
            return invalid("it takes a status and a URI");
        };
        let (becomes, statuses) = match before.split_last() {
            Some((word, statuses)) if word == "=" => (Some(0), statuses),
            Some((word, statuses)) if let Some(status) = word.strip_prefix('=') => {
                (Some(args::status_in(status, 200..=999)?), statuses)
            }
            _ => (None, before),
        };
        let line = self.line(directive);
        let target = self.template(target)?;
        for status in statuses {
            let status = args::status_in(status, 300..=599)?;
            // These four are NGINX's own, and never reach a client.
            let becomes = becomes.or((494..=497).contains(&status).then_some(400));
            pages.push(ErrorPage { line, status, becomes, target: target.clone() });
        }
        Ok(())
    }
}

fn resolver(directive: &Directive) -> Outcome<Resolver> {
    let mut resolver = Resolver { servers: Vec::new(), asks_ipv4: true, asks_ipv6: true, valid_for: None };
    for word in &directive.args {
        match word.split_once('=') {
            Some(("valid", time)) => resolver.valid_for = Some(args::time_in(time)?),
            Some(("ipv4", choice)) => resolver.asks_ipv4 = choice != "off",
            Some(("ipv6", choice)) => resolver.asks_ipv6 = choice != "off",
            _ if let Ok(address) = word.parse::<SocketAddr>() => resolver.servers.push(address),
            _ if let Ok(ip) = word.trim_matches(['[', ']']).parse::<IpAddr>() => {
                resolver.servers.push((ip, 53).into())
            }
            _ => resolver.servers.extend(args::look_up(word, 53)?),
        }
    }
    Ok(resolver)
}

const MAX_BODY_BUFFER: u64 = 16 << 20;
