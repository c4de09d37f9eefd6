//! What applies in a block: NGINX's inheritance, and the list of directives that are understood.

use crate::{hosts::Port, syntax::Directive, table::Reason};

/// A block with those around it, outermost first: `http`, `server`, and any locations.
#[derive(Clone)]
pub(crate) struct Scope<'a> {
    pub(crate) port: &'a Port<'a>,
    pub(crate) blocks: Vec<&'a Directive>,
}

impl<'a> Scope<'a> {
    pub(crate) fn http(&self) -> &'a Directive {
        self.blocks[0]
    }

    pub(crate) fn server(&self) -> &'a Directive {
        self.blocks[1]
    }

    pub(crate) fn own(&self) -> &'a Directive {
        self.blocks[self.blocks.len() - 1]
    }

    pub(crate) fn enter(&self, block: &'a Directive) -> Self {
        Self { port: self.port, blocks: [&self.blocks[..], &[block]].concat() }
    }

    /// The directives of the innermost block that has any of `names`. They hide all outer ones.
    pub(crate) fn list(&self, names: &[&str]) -> Vec<&'a Directive> {
        let mut levels = self.blocks.iter().rev().map(|block| {
            block.block.iter().filter(|child| names.contains(&child.name.as_str())).collect::<Vec<_>>()
        });
        levels.find(|found| !found.is_empty()).unwrap_or_default()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a Directive> {
        self.list(&[name]).pop()
    }

    /// The directive, if it has this value in any letter case.
    pub(crate) fn set_to(&self, name: &str, value: &str) -> Option<&'a Directive> {
        self.get(name).filter(|directive| directive.arg(0).eq_ignore_ascii_case(value))
    }

    /// Fails for the innermost directive in force that is not understood.
    pub(crate) fn check(&self) -> Result<(), Reason> {
        for (depth, block) in self.blocks.iter().enumerate().rev() {
            let is_own = depth + 1 == self.blocks.len();
            for child in block.block.iter().filter(|it| it.name != "location" && it.name != "server") {
                let name = child.name.as_str();
                let is_known = match name {
                    "include" => return Err(Reason::new(child, "the file cannot be read")),
                    _ if child.args.iter().any(|arg| arg.contains('\u{fffd}')) => false,
                    _ if listed(TRANSLATED, name) || is_harmless(name) => true,
                    _ if listed(FINE_WHEN_OFF, name) => self.set_to(name, "off").is_some(),
                    "otel_trace" => self.port.is_traced || self.set_to(name, "off").is_some(),
                    "otel_trace_context" => self.port.is_traced || self.set_to(name, "ignore").is_some(),
                    "set_real_ip_from" | "real_ip_header" | "real_ip_recursive" => self.port.is_behind_us,
                    _ => !is_own && listed(NOT_INHERITED, name),
                };
                if !is_known {
                    return Err(Reason::new(child, why_unknown(name)));
                }
            }
        }
        Ok(())
    }
}

fn why_unknown(name: &str) -> &'static str {
    match name {
        _ if name.contains("lua") => "it runs Lua",
        _ if name.ends_with("_pass") => "only HTTP upstreams are translated",
        _ if name.contains("real_ip") => "the client's address comes from another proxy",
        _ if name.starts_with("modsecurity") => {
            "its rules have no exact translation; write firewall rules on the body"
        }
        "autoindex" => "a folder is never listed",
        "internal" => "only NGINX itself can enter this location",
        _ => "it has no exact translation",
    }
}

fn is_harmless(name: &str) -> bool {
    let is_family = HARMLESS_FAMILIES.split_whitespace().any(|start| name.starts_with(start));
    let is_exception = name.ends_with("_pass") || name.contains("_by_lua");
    listed(HARMLESS, name) || (is_family && !is_exception && !listed(FINE_WHEN_OFF, name))
}

fn listed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == name)
}

/// Whoever reads one of these decides whether its arguments can be translated.
const TRANSLATED: &str = "listen server_name upstream return rewrite if set break allow deny \
    add_header proxy_pass proxy_set_header proxy_hide_header proxy_pass_header proxy_redirect proxy_http_version \
    proxy_connect_timeout proxy_read_timeout proxy_intercept_errors proxy_ignore_headers proxy_next_upstream \
    client_max_body_size error_page limit_req limit_req_status limit_except gzip brotli zstd types default_type \
    absolute_redirect port_in_redirect merge_slashes root alias index try_files etag expires satisfy auth_basic \
    auth_basic_user_file auth_request auth_request_set auth_jwt auth_jwt_key_file auth_jwt_key_request \
    auth_jwt_leeway proxy_cache proxy_no_cache";

/// These only define something, tune NGINX itself, or matter only beside a directive that is not translated.
const HARMLESS: &str = "map geo split_clients log_format access_log error_log log_not_found log_subrequest \
    rewrite_log sendfile sendfile_max_chunk tcp_nopush tcp_nodelay aio directio output_buffers \
    server_tokens send_timeout reset_timedout_connection resolver resolver_timeout client_body_timeout \
    client_body_buffer_size client_body_temp_path client_header_timeout client_header_buffer_size \
    large_client_header_buffers underscores_in_headers ignore_invalid_headers proxy_buffering proxy_buffers \
    proxy_buffer_size proxy_busy_buffers_size proxy_request_buffering proxy_max_temp_file_size proxy_send_timeout \
    proxy_socket_keepalive limit_req_zone limit_req_log_level limit_conn_zone limit_conn_status \
    limit_conn_log_level charset_types http2 init_by_lua init_by_lua_block init_by_lua_file \
    init_worker_by_lua init_worker_by_lua_block init_worker_by_lua_file auth_jwt_key_cache otel_exporter \
    otel_service_name otel_resource_attr otel_span_name otel_span_attr";

const HARMLESS_FAMILIES: &str = "ssl_ gzip_ keepalive_ lingering_ http2_ open_file_cache types_hash_ map_hash_ \
    server_names_hash_ variables_hash_ proxy_headers_hash_ proxy_temp_ proxy_cache_ proxy_ssl_ fastcgi_ uwsgi_ \
    scgi_ grpc_ lua_ brotli_ zstd_ acme_";

const FINE_WHEN_OFF: &str = "charset ssi autoindex gunzip \
    ssl_verify_client ssl_reject_handshake server_name_in_redirect proxy_cookie_path proxy_cookie_domain";

const NOT_INHERITED: &str = "fastcgi_pass uwsgi_pass scgi_pass grpc_pass stub_status";
