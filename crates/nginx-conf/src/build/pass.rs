//! The directives that start with `proxy_`, `fastcgi_`, `uwsgi_` and `grpc_`.

use std::{sync::Arc, time::Duration};

use phasegate_module::{cache::CachePolicy, output::UseCache};

use super::{Builder, Outcome, Problem, args, invalid, scope::Setting, tuning, unsupported};
use crate::{
    Builtin, CacheSettings, Field, Part, Pass, PassSettings, PassUrl, Pattern, Protocol, Replacement, Scope,
    Target, Template, Transport, UpstreamTls, Variable, syntax::Directive,
};

impl Builder {
    /// The family of a directive, and the rest of its name.
    pub(super) fn family_of<'a>(&self, name: &'a str) -> Option<(Protocol, &'a str)> {
        let (family, rest) = name.split_once('_')?;
        let protocol = match family {
            "proxy" if self.is_in_stream => Protocol::Tcp,
            "proxy" => Protocol::Http,
            "fastcgi" => Protocol::FastCgi,
            "uwsgi" => Protocol::Uwsgi,
            "grpc" => Protocol::Grpc,
            _ => return None,
        };
        Some((protocol, rest))
    }

    /// `path` is that of its location, unless that has a regex or a name.
    pub(super) fn pass(
        &mut self,
        directive: &Directive,
        protocol: Protocol,
        scope: &Scope,
        path: &str,
    ) -> Outcome<Pass> {
        let settings = scope.passes[protocol as usize].clone();
        let written = self.template(args::one(directive)?)?;
        let url = written.literal().map(|text| PassUrl::parse(text, protocol)).transpose();
        let url = url.map_err(|why| Problem::Unsupported(why.into()))?;
        let url = url.map(|url| PassUrl { is_secure: url.is_secure || settings.is_secure, ..url });

        let mut transport = Transport { protocol, ..settings.transport.clone() };
        if protocol == Protocol::Grpc {
            transport.buffers_requests = false;
            transport.buffers_responses = false;
        }
        match &url {
            Some(url) if !url.is_secure => transport.tls = UpstreamTls::default(),
            Some(_) => {}
            None => transport.resolver = scope.resolver.as_deref().cloned(),
        }
        let transport = self.transport(transport);

        let target = match url {
            Some(url) if !url.uri.is_empty() && path.is_empty() => {
                return invalid(
                    "it cannot have a URI in a location with a regex or a name, or within `if` or `limit_except`",
                );
            }
            Some(url) => {
                let group = self.group_for(&url, protocol)?;
                let tls_name = settings.tls_name.as_ref().and_then(Template::literal).unwrap_or(&url.host);
                let upstream = self.route(group, transport, url.is_secure.then(|| tls_name.into()));
                Target::Fixed {
                    url,
                    written: directive.arg(0).into(),
                    upstream,
                    group,
                    location: path.into(),
                }
            }
            None => Target::Chosen(written),
        };
        Ok(Pass {
            line: self.line(directive),
            protocol,
            target,
            transport,
            cache: settings
                .cache
                .is_on
                .then(|| [false, true].map(|is_bypassed| cache_policy(&settings, is_bypassed))),
            needs_real_root: settings.fields.iter().any(|field| field.needs_real_root),
            settings,
        })
    }

    /// `name` is what follows the family's.
    pub(super) fn pass_setting(
        &mut self,
        shared: &mut Arc<PassSettings>,
        name: &str,
        setting: Setting<'_>,
    ) -> Outcome {
        let directive = setting.directive;
        if tuning::is_tuning_of_pass(name, directive) {
            return Ok(());
        }
        let pass = Arc::make_mut(shared);
        match name {
            "set_header" | "param" => {
                let ([name, value] | [name, value, _]) = &directive.args[..] else {
                    return invalid("it takes a name and a value");
                };
                let value = self.any_template(value)?;
                let needs = self.needs(&value);
                setting.plain_list(&mut pass.fields).push(Field {
                    name: args::header_name(name)?.into(),
                    value,
                    skips_empty: directive.arg(2) == "if_not_empty",
                    needs_real_root: needs.real_root,
                });
            }
            "method" => pass.method = Some(self.template(args::one(directive)?)?),
            "set_body" => pass.body = Some(self.template(args::one(directive)?)?),
            "ignore_client_abort" => pass.outlasts_client = args::flag(directive)?,
            "ssl" if self.is_in_stream => pass.is_secure = args::flag(directive)?,
            "http_version" if !directive.has("2") => {
                pass.is_http11 = args::choice(directive, &[("1.0", false), ("1.1", true)])?
            }
            "pass_request_headers" => pass.omits_headers = !args::flag(directive)?,
            "pass_request_body" => pass.omits_body = !args::flag(directive)?,
            "hide_header" => setting.plain_list(&mut pass.hidden).push(args::one(directive)?.into()),
            "pass_header" => setting.plain_list(&mut pass.passed).push(args::one(directive)?.into()),
            "ignore_headers" => {
                setting.plain_list(&mut pass.ignored).extend_from_slice(&directive.args);
                if directive.args.iter().any(|name| !name.to_ascii_lowercase().starts_with("x-accel-")) {
                    self.notice(directive, "a response that is private or sets a cookie is still not shared, and Vary still holds");
                }
            }
            "intercept_errors" => pass.intercepts_errors = args::flag(directive)?,
            "redirect" => {
                let list = setting.plain_list(pass.redirects.get_or_insert_default());
                match &directive.args[..] {
                    [word] if word == "off" => list.clear(),
                    [word] if word == "default" => list.push(None),
                    _ => list.push(Some(self.replacement(directive, false)?)),
                }
            }
            "cookie_domain" if directive.args == ["off"] => pass.cookie_domains.clear(),
            "cookie_path" if directive.args == ["off"] => pass.cookie_paths.clear(),
            "cookie_flags" if directive.args == ["off"] => pass.cookie_flags.clear(),
            "cookie_flags" => {
                let pattern = match directive.arg(0).strip_prefix('~') {
                    Some(regex) => Pattern::Regex(self.regex(regex, true)?),
                    None => Pattern::Text(self.template(directive.arg(0))?),
                };
                let flags = directive.args.iter().skip(1).map(|flag| self.template(flag));
                setting.plain_list(&mut pass.cookie_flags).push((pattern, flags.collect::<Outcome<_>>()?));
            }
            "cookie_domain" => {
                setting.plain_list(&mut pass.cookie_domains).push(self.replacement(directive, true)?)
            }
            "cookie_path" => {
                setting.plain_list(&mut pass.cookie_paths).push(self.replacement(directive, false)?)
            }
            "ssl_name" => pass.tls_name = Some(self.template(args::one(directive)?)?),
            "index" => pass.script_index = args::one(directive)?.into(),
            "split_path_info" => pass.path_splitter = Some(self.regex(args::one(directive)?, false)?),
            _ if name.contains("cache") => self.cache_setting(&mut pass.cache, name, setting)?,
            _ => self.transport_setting(&mut pass.transport, name, directive)?,
        }
        Ok(())
    }

    fn replacement(&mut self, directive: &Directive, is_domain: bool) -> Outcome<Replacement> {
        let (old, new) = args::two(directive)?;
        let plain = |word| if is_domain { str::trim_start_matches(word, '.') } else { word };
        let regex = match old.strip_prefix('~').filter(|_| is_domain) {
            Some(pattern) => Some(self.regex(pattern, true)?),
            None => self.marked_regex(old)?,
        };
        Ok(match regex {
            Some(regex) => Replacement { pattern: Pattern::Regex(regex), with: self.template(new)? },
            None => Replacement {
                pattern: Pattern::Text(self.template(plain(old))?),
                with: self.template(plain(new))?,
            },
        })
    }

    fn transport_setting(&mut self, transport: &mut Transport, name: &str, directive: &Directive) -> Outcome {
        let tls = &mut transport.tls;
        match name {
            "connect_timeout" => transport.connect_timeout = args::time(directive)?,
            "read_timeout" | "timeout" => transport.read_timeout = args::time(directive)?,
            "send_timeout" => transport.send_timeout = args::time(directive)?,
            "buffering" => transport.buffers_responses = args::flag(directive)?,
            "request_buffering" => transport.buffers_requests = args::flag(directive)?,
            "next_upstream" => {
                let has = |word| (directive.has(word) || directive.has("on")) && !directive.has("off");
                transport.retries_errors = has("error");
                transport.retries_timeouts = has("timeout");
                transport.retried_statuses = listed_statuses(directive);
                transport.retries_invalid_heads = has("invalid_header");
                transport.retries_any_method = has("non_idempotent");
            }
            "next_upstream_tries" => transport.tries = args::number(directive)? as usize,
            "next_upstream_timeout" => transport.retries_within = args::time(directive)?,
            "keep_conn" => transport.keeps_gateway = args::flag(directive)?,
            "bind" if directive.has("off") => transport.source = None,
            "bind"
                if let [word] = &directive.args[..]
                    && let Ok(address) = word.parse() =>
            {
                transport.source = Some(address)
            }
            "responses" if self.is_in_stream => transport.responses = Some(args::number(directive)? as u32),
            "protocol" => transport.sends_proxy_header = args::flag(directive)?,
            "ssl_server_name" => tls.sends_name = args::flag(directive)?,
            "ssl_verify" => tls.verifies = args::flag(directive)?,
            "ssl_verify_depth" => tls.verify_depth = Some(args::number(directive)? as usize),
            "ssl_session_reuse" => tls.forgets_sessions = !args::flag(directive)?,
            "ssl_crl" => tls.revoked = Some(self.named_file(directive)?),
            "ssl_password_file" => tls.passwords = Some(self.named_file(directive)?),
            "ssl_certificate" if directive.args == [""] => tls.certificate = None,
            "ssl_certificate_key" if directive.args == [""] => tls.key = None,
            "ssl_trusted_certificate" => tls.authorities = Some(self.named_file(directive)?),
            "ssl_certificate" => tls.certificate = Some(self.named_file(directive)?),
            "ssl_certificate_key" => tls.key = Some(self.named_file(directive)?),
            "ssl_protocols" => self.protocols(&mut tls.offer, directive),
            "ssl_ciphers" => self.ciphers(&mut tls.offer, directive)?,
            _ => return unsupported("this directive is not supported"),
        }
        Ok(())
    }

    fn cache_setting(&mut self, cache: &mut CacheSettings, name: &str, setting: Setting<'_>) -> Outcome {
        let directive = setting.directive;
        match name {
            "cache" if directive.arg(0).contains('$') => {
                return unsupported("a cache cannot be chosen by a variable");
            }
            "cache" => {
                cache.is_on = args::one(directive)? != "off";
                if cache.is_on {
                    self.notice(directive, "responses are kept in Phasegate's own cache, which shares fewer");
                }
            }
            "cache_path" => {
                let path = self.conf.prefix.join(directive.arg(0));
                let size = args::parameter(directive, "max_size")
                    .filter(|&it| it != "off")
                    .map(args::size_in)
                    .transpose()?;
                let disk = &mut self.conf.disk_cache;
                disk.folder.get_or_insert_with(|| {
                    format!("{}.phasegate", path.components().as_path().display()).into()
                });
                disk.size = disk.size.into_iter().chain(size).reduce(u64::saturating_add);
            }
            // Our cache keeps the slices of a body under one key.
            "cache_key" => {
                cache.key = Some(self.template(&args::one(directive)?.replace("$slice_range", ""))?)
            }
            "cache_valid" => {
                let Some((time, statuses)) = directive.args.split_last() else {
                    return invalid("it takes a time");
                };
                let time = args::time_in(time)?;
                let lifetimes = setting.plain_list(&mut cache.lifetimes);
                if statuses.is_empty() {
                    lifetimes.extend([(200..=200, time), (301..=302, time)]);
                }
                for word in statuses {
                    let range = if word == "any" {
                        200..=599
                    } else {
                        args::status_in(word, 100..=599).map(|it| it..=it)?
                    };
                    lifetimes.push((range, time));
                }
            }
            "cache_bypass" | "no_cache" => {
                let conditions =
                    directive.args.iter().map(|word| self.template(word)).collect::<Outcome<Vec<_>>>()?;
                if name == "no_cache" && conditions.iter().any(|condition| self.needs(condition).response) {
                    return unsupported("it can only depend on the request");
                }
                setting
                    .plain_list(if name == "no_cache" { &mut cache.no_store } else { &mut cache.bypass })
                    .extend(conditions);
            }
            "cache_use_stale" => {
                cache.is_stale_while_updating = directive.has("updating");
                cache.is_stale_on_error =
                    directive.args.iter().any(|word| word != "updating" && word != "off");
                cache.stale_statuses = listed_statuses(directive);
            }
            "cache_background_update" => cache.updates_in_background = args::flag(directive)?,
            "cache_revalidate" => cache.revalidates = args::flag(directive)?,
            "cache_lock" => cache.has_lock = args::flag(directive)?,
            "cache_lock_timeout" => cache.lock_timeout = Some(args::time(directive)?),
            "cache_lock_age" => {
                self.notice(directive, "requests wait for the first fetch until the lock's timeout")
            }
            "cache_min_uses" => cache.min_uses = args::number(directive)?.try_into().unwrap_or(u8::MAX),
            "cache_max_range_offset" => cache.max_range_offset = Some(args::size(directive)?),
            "cache_methods" if !directive.has("POST") => {}
            _ => return unsupported("this directive is not supported"),
        }
        Ok(())
    }
}

/// From words such as `http_502`.
fn listed_statuses(directive: &Directive) -> Vec<u16> {
    let statuses = directive.args.iter().filter_map(|word| word.strip_prefix("http_")?.parse().ok());
    statuses.filter(|_| !directive.has("off")).collect()
}

fn cache_policy(settings: &PassSettings, is_bypassed: bool) -> UseCache {
    /// NGINX keeps a stale response until nobody has asked for it for this long, by default.
    const STALE_FOR: Duration = Duration::from_secs(600);
    let cache = &settings.cache;
    let mut policy = CachePolicy::default();
    policy.bypass = is_bypassed;
    policy.obey_clients = false;
    // The config's key says what tells responses apart.
    policy.ignores_other_cookies = true;
    let has_query = |part: &Part| {
        use Builtin::{Args, Request, RequestUri};
        matches!(part, Part::Variable(Variable::Builtin(Args | Request | RequestUri)))
    };
    if cache.key.as_ref().is_some_and(|key| !key.0.iter().any(has_query)) {
        policy.query.only = Some(Vec::new());
    }
    if settings.ignores("cache-control") {
        policy.forced_lifetimes.clone_from(&cache.lifetimes);
        policy.forced_lifetimes.push((200..=599, Duration::ZERO));
    } else {
        policy.default_lifetimes.clone_from(&cache.lifetimes);
    }
    policy.stale_if_error = if cache.is_stale_on_error { STALE_FOR } else { Duration::ZERO };
    policy.stale_while_revalidate = if cache.is_stale_while_updating { STALE_FOR } else { Duration::ZERO };
    policy.max_wait =
        if cache.has_lock { cache.lock_timeout.unwrap_or(Duration::from_secs(5)) } else { Duration::ZERO };
    UseCache::new(policy)
}
