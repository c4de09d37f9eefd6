//! Strings with variables in them, and the variables that NGINX has built in.

/// A string such as `https://$host$request_uri`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(pub Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Text(Box<str>),
    /// `$1` to `$9`
    Group(usize),
    Variable(Variable),
}

/// Names of headers are in lower case, with `_` for `-`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Variable {
    Builtin(Builtin),
    Header(Box<str>),
    SentHeader(Box<str>),
    UpstreamHeader(Box<str>),
    Cookie(Box<str>),
    UpstreamCookie(Box<str>),
    Argument(Box<str>),
    /// One of [`Conf::variables`](crate::Conf::variables).
    Defined(usize),
}

impl Template {
    pub(crate) fn of_text(text: &str) -> Self {
        Self(if text.is_empty() { Vec::new() } else { vec![Part::Text(text.into())] })
    }

    /// Its text, if it has no variables.
    #[inline]
    pub fn literal(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }
}

impl Variable {
    /// The variable that NGINX has under `name`, which is in lower case, if we have it too.
    pub(crate) fn built_in(name: &str, is_in_stream: bool) -> Option<Self> {
        type Make = fn(Box<str>) -> Variable;
        const FAMILIES: [(&str, Make); 6] = [
            ("http_", Variable::Header),
            ("sent_http_", Variable::SentHeader),
            ("upstream_http_", Variable::UpstreamHeader),
            ("cookie_", Variable::Cookie),
            ("upstream_cookie_", Variable::UpstreamCookie),
            ("arg_", Variable::Argument),
        ];
        let of_family =
            || FAMILIES.iter().find_map(|(start, make)| Some(make(name.strip_prefix(start)?.into())));
        Builtin::named(name, is_in_stream)
            .map(Self::Builtin)
            .or_else(|| of_family().filter(|_| !is_in_stream))
    }
}

macro_rules! builtins {
    (both: $($both:ident $both_name:literal)*; http: $($http:ident $($name:literal)|+)*; stream: $($stream:ident $stream_name:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Builtin {
            $($both,)* $($http,)* $($stream,)*
        }

        impl Builtin {
            fn named(name: &str, is_in_stream: bool) -> Option<Self> {
                match name {
                    $($both_name => Some(Self::$both),)*
                    $($($name)|+ if !is_in_stream => Some(Self::$http),)*
                    $($stream_name if is_in_stream => Some(Self::$stream),)*
                    _ => None,
                }
            }
        }
    };
}

builtins! {
    both:
    BinaryRemoteAddr "binary_remote_addr"
    BytesSent "bytes_sent"
    Connection "connection"
    HostName "hostname"
    LimitConnStatus "limit_conn_status"
    Msec "msec"
    NginxVersion "nginx_version"
    Pid "pid"
    ProxyProtocolAddr "proxy_protocol_addr"
    ProxyProtocolPort "proxy_protocol_port"
    ProxyProtocolServerAddr "proxy_protocol_server_addr"
    ProxyProtocolServerPort "proxy_protocol_server_port"
    RealipRemoteAddr "realip_remote_addr"
    RealipRemotePort "realip_remote_port"
    RemoteAddr "remote_addr"
    RemotePort "remote_port"
    ServerAddr "server_addr"
    ServerPort "server_port"
    SslAlpnProtocol "ssl_alpn_protocol"
    SslCipher "ssl_cipher"
    SslClientCert "ssl_client_cert"
    SslClientEscapedCert "ssl_client_escaped_cert"
    SslClientFingerprint "ssl_client_fingerprint"
    SslClientIssuer "ssl_client_i_dn"
    SslClientRawCert "ssl_client_raw_cert"
    SslClientSerial "ssl_client_serial"
    SslClientSubject "ssl_client_s_dn"
    SslClientValidFrom "ssl_client_v_start"
    SslClientValidTo "ssl_client_v_end"
    SslClientVerify "ssl_client_verify"
    SslProtocol "ssl_protocol"
    SslServerName "ssl_server_name"
    SslSessionReused "ssl_session_reused"
    Status "status"
    TimeIso8601 "time_iso8601"
    TimeLocal "time_local"
    UpstreamAddr "upstream_addr"
    UpstreamConnectTime "upstream_connect_time";
    http:
    Args "args" | "query_string"
    BodyBytesSent "body_bytes_sent"
    ConnectionRequests "connection_requests"
    ConnectionsActive "connections_active"
    ConnectionsReading "connections_reading"
    ConnectionsWaiting "connections_waiting"
    ConnectionsWriting "connections_writing"
    ContentLength "content_length"
    ContentType "content_type"
    DateGmt "date_gmt"
    DateLocal "date_local"
    DocumentRoot "document_root"
    FastCgiPathInfo "fastcgi_path_info"
    FastCgiScriptName "fastcgi_script_name"
    GzipRatio "gzip_ratio"
    Host "host"
    Https "https"
    InvalidReferer "invalid_referer"
    IsArgs "is_args"
    LimitRate "limit_rate"
    LimitReqStatus "limit_req_status"
    Http2 "http2"
    Http3 "http3"
    Pipe "pipe"
    ProxyAddXForwardedFor "proxy_add_x_forwarded_for"
    ProxyHost "proxy_host"
    ProxyPort "proxy_port"
    RealpathRoot "realpath_root"
    RemoteUser "remote_user"
    Request "request"
    RequestBody "request_body"
    RequestCompletion "request_completion"
    RequestFilename "request_filename"
    RequestId "request_id"
    RequestLength "request_length"
    RequestMethod "request_method"
    RequestTime "request_time"
    RequestUri "request_uri"
    Scheme "scheme"
    SecureLink "secure_link"
    SecureLinkExpires "secure_link_expires"
    ServerName "server_name"
    ServerProtocol "server_protocol"
    SslEarlyData "ssl_early_data"
    UpstreamCacheStatus "upstream_cache_status"
    UpstreamHeaderTime "upstream_header_time"
    UpstreamResponseLength "upstream_response_length"
    UpstreamResponseTime "upstream_response_time"
    UpstreamStatus "upstream_status"
    Uri "uri" | "document_uri";
    stream:
    BytesReceived "bytes_received"
    Protocol "protocol"
    SessionTime "session_time"
    SslPrereadAlpnProtocols "ssl_preread_alpn_protocols"
    SslPrereadProtocol "ssl_preread_protocol"
    SslPrereadServerName "ssl_preread_server_name"
    UpstreamBytesReceived "upstream_bytes_received"
    UpstreamBytesSent "upstream_bytes_sent"
    UpstreamSessionTime "upstream_session_time"
}
