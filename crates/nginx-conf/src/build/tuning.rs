//! The directives that change no answer. They tune NGINX's memory, files and system calls, and we have our own ways.

use super::{Builder, Outcome, unsupported};
use crate::syntax::Directive;

impl Builder {
    /// For a directive that nothing else has taken.
    pub(super) fn tuning(&mut self, directive: &Directive) -> Outcome {
        let name = &*directive.name;
        let is = |list: &str| list.split_ascii_whitespace().any(|listed| listed == name);
        let has_default =
            || AT_DEFAULT.iter().any(|(listed, value)| *listed == name && directive.args == [*value]);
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

const TUNING: &str = "\
    error_log sendfile tcp_nopush tcp_nodelay server_tokens log_not_found ssl_session_cache ssl_session_timeout ssl_dhparam \
    client_body_buffer_size client_header_buffer_size client_body_temp_path client_header_timeout gzip_buffers gzip_window \
    gzip_hash aio aio_write directio directio_alignment read_ahead sendfile_max_chunk output_buffers postpone_output \
    send_lowat open_file_cache open_file_cache_valid open_file_cache_min_uses open_file_cache_errors open_log_file_cache \
    keepalive_requests keepalive_time keepalive_disable lingering_close lingering_time lingering_timeout \
    reset_timedout_connection connection_pool_size request_pool_size subrequest_output_buffer_size msie_padding \
    log_subrequest rewrite_log uninitialized_variable_warn limit_req_log_level limit_conn_log_level resolver_timeout \
    ssl_buffer_size ssl_stapling_verify ssl_stapling_responder ssl_stapling_file ssl_session_ticket_key scgi_temp_path \
    scgi_cache_path http2_max_concurrent_streams http2_max_requests http2_max_field_size http2_max_header_size \
    http2_idle_timeout http2_recv_timeout http2_recv_buffer_size http2_chunk_size http2_body_preread_size \
    http2_max_concurrent_pushes http2_push http2_push_preload preread_buffer_size preread_timeout proxy_protocol_timeout \
    http3_max_concurrent_streams http3_stream_buffer_size quic_active_connection_id_limit quic_bpf quic_gso quic_host_key quic_retry \
    daemon master_process load_module env lock_file pcre_jit ssl_engine thread_pool timer_resolution worker_cpu_affinity \
    worker_priority worker_rlimit_core worker_rlimit_nofile worker_shutdown_timeout working_directory debug_points";

/// What we lack, with the value at which NGINX does without it too.
const AT_DEFAULT: [(&str, &str); 16] = [
    ("http3", "on"),
    ("http3_hq", "off"),
    ("chunked_transfer_encoding", "on"),
    ("client_body_in_file_only", "off"),
    ("client_body_in_single_buffer", "off"),
    ("disable_symlinks", "off"),
    ("msie_refresh", "off"),
    ("override_charset", "off"),
    ("source_charset", "off"),
    ("gunzip", "off"),
    ("ssi", "off"),
    ("mirror", "off"),
    ("userid", "off"),
    ("random_index", "off"),
    ("dav_methods", "off"),
    ("auth_delay", "0s"),
];

const PASS_TUNING: &str = "\
    buffers buffer_size busy_buffers_size max_temp_file_size temp_file_write_size temp_path send_lowat \
    socket_keepalive ssl_session_reuse headers_hash_max_size headers_hash_bucket_size ignore_client_abort \
    cache_lock_age cache_background_update cache_max_range_offset";

const PASS_AT_DEFAULT: [(&str, &str); 9] = [
    ("cache_convert_head", "on"),
    ("cache_min_uses", "1"),
    ("force_ranges", "off"),
    ("store", "off"),
    ("limit_rate", "0"),
    ("next_upstream_timeout", "0"),
    ("modifier1", "0"),
    ("modifier2", "0"),
    ("ssl", "off"),
];
