//! The directives that change no answer. They tune NGINX's memory, files and system calls, and we have our own ways.

use super::{Builder, Outcome, args, unsupported};
use crate::syntax::Directive;

impl Builder {
    /// For a directive that nothing else has taken.
    pub(super) fn tuning(&mut self, directive: &Directive) -> Outcome {
        let name = &*directive.name;
        let is = |list: &str| list.split_ascii_whitespace().any(|listed| listed == name);
        let has_default =
            || AT_DEFAULT.iter().any(|(listed, value)| *listed == name && directive.args == [*value]);
        if is(FLAGS) {
            return args::flag(directive).map(drop);
        }
        if is(TUNING)
            || name.ends_with("_hash_max_size")
            || name.ends_with("_hash_bucket_size")
            || has_default()
        {
            return Ok(());
        }
        if name.starts_with("lua_") && name != "lua_need_request_body" {
            return Ok(());
        }
        match name {
            _ if name.contains("_by_lua") => unsupported("only NGINX runs Lua"),
            _ => unsupported("this directive is not supported"),
        }
    }
}

/// Whether a directive of the `http` block that we lack leaves every location as it would be without it.
pub(super) fn concerns_no_request(name: &str) -> bool {
    [
        "init_by_lua",
        "init_worker_by_lua",
        "exit_worker_by_lua",
        "js_import",
        "js_path",
        "perl_modules",
        "perl_require",
    ]
    .iter()
    .any(|start| name.starts_with(start))
        || super::variables::defines_foreign_variable(name)
}

/// The same for what follows `proxy_`, `fastcgi_`, `uwsgi_` or `grpc_`.
pub(super) fn is_tuning_of_pass(rest: &str, directive: &Directive) -> bool {
    let has_default =
        || PASS_AT_DEFAULT.iter().any(|(listed, value)| *listed == rest && directive.args == [*value]);
    PASS_TUNING.split_ascii_whitespace().any(|listed| listed == rest) || has_default()
}

/// Those that take `on` or `off`.
const FLAGS: &str = "\
    sendfile tcp_nopush tcp_nodelay client_body_in_single_buffer aio_write open_file_cache_errors \
    reset_timedout_connection msie_padding log_subrequest rewrite_log uninitialized_variable_warn ssl_stapling_verify \
    daemon master_process pcre_jit";

const TUNING: &str = "\
    server_tokens ssl_dhparam ssi_min_file_chunk ssi_value_length client_header_buffer_size client_body_temp_path \
    client_header_timeout gzip_buffers gzip_window gzip_hash aio directio directio_alignment read_ahead sendfile_max_chunk \
    output_buffers postpone_output send_lowat open_file_cache open_file_cache_valid open_file_cache_min_uses \
    open_log_file_cache keepalive_requests keepalive_time keepalive_disable lingering_close lingering_time \
    lingering_timeout connection_pool_size request_pool_size resolver_timeout ssl_buffer_size ssl_stapling_responder \
    ssl_stapling_file scgi_temp_path scgi_cache_path http2_max_concurrent_streams http2_max_requests http2_max_field_size \
    http2_max_header_size http2_idle_timeout http2_recv_timeout http2_recv_buffer_size http2_chunk_size \
    http2_body_preread_size http2_max_concurrent_pushes http2_push http2_push_preload preread_timeout \
    proxy_protocol_timeout http3_max_concurrent_streams http3_stream_buffer_size quic_active_connection_id_limit quic_bpf \
    quic_gso quic_host_key quic_retry load_module env lock_file ssl_engine thread_pool timer_resolution \
    worker_cpu_affinity worker_priority worker_rlimit_core worker_rlimit_nofile working_directory \
    debug_points";

/// What we lack, with the value at which NGINX does without it too.
const AT_DEFAULT: [(&str, &str); 14] = [
    ("http3", "on"),
    ("http3_hq", "off"),
    ("chunked_transfer_encoding", "on"),
    ("client_body_in_file_only", "off"),
    ("disable_symlinks", "off"),
    ("msie_refresh", "off"),
    ("override_charset", "off"),
    ("source_charset", "off"),
    ("gunzip", "off"),
    ("mirror", "off"),
    ("userid", "off"),
    ("random_index", "off"),
    ("dav_methods", "off"),
    ("auth_delay", "0s"),
];

const PASS_TUNING: &str = "\
    buffers buffer_size busy_buffers_size max_temp_file_size temp_file_write_size temp_path send_lowat socket_keepalive \
    headers_hash_max_size headers_hash_bucket_size";

const PASS_AT_DEFAULT: [(&str, &str); 6] = [
    ("cache_convert_head", "on"),
    ("force_ranges", "off"),
    ("store", "off"),
    ("limit_rate", "0"),
    ("modifier1", "0"),
    ("modifier2", "0"),
];
