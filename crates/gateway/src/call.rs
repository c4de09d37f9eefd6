//! A request as the variables of CGI: those of RFC 3875, and those that applications have come to expect of NGINX.

use std::{io::Write, net::IpAddr};

use phasegate_http_head::{Header, Known, RequestHead, Version, claims, path, syntax};

/// One request for an application.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// As it is forwarded, after any rewrite.
    pub request: &'a RequestHead,
    /// The path and query as the client wrote them.
    pub received_target: &'a str,
    /// The host in normal form.
    pub host: &'a str,
    /// Whether the client used TLS.
    pub is_secure: bool,
    /// The client, seen through trusted proxies.
    pub client_ip: IpAddr,
    /// Known only of a client that is the connection's peer.
    pub client_port: Option<u16>,
    /// The address that the client connected to, if it has one.
    pub server_ip: Option<IpAddr>,
    /// The size of the body that follows.
    pub body_length: u64,
    /// What answers.
    pub script: Script<'a>,
    /// The operator's variables. Each takes the place of any other of its name.
    pub configured: &'a [(String, String)],
    /// If set, these are all the variables, beside one for each line of the request's headers.
    pub given: Option<&'a [(&'a [u8], &'a [u8])]>,
}

/// How a path divides into what runs and what that is told. All parts are decoded, and hold no NUL.
#[derive(Clone, Copy, Debug, Default)]
pub struct Script<'a> {
    /// The site's folder as the application sees it, without a closing slash. `None` if scripts are not files.
    pub root: Option<&'a [u8]>,
    /// The script's path within the site, such as `/index.php`. Empty if one application answers every path.
    pub name: &'a [u8],
    /// The rest of the path.
    pub path_info: &'a [u8],
}

/// A protocol's way of writing one variable.
pub(crate) trait Format {
    /// Whether a 101 can turn the connection into a tunnel.
    const CAN_UPGRADE: bool;

    /// The value of `SERVER_PROTOCOL`.
    fn protocol(version: Version) -> &'static str;

    /// Writes what stands before a name.
    fn before_name(name_length: usize, value_length: usize, out: &mut Vec<u8>);

    /// Writes what stands between a name and its value.
    fn before_value(value_length: usize, out: &mut Vec<u8>);
}

impl Call<'_> {
    /// Appends every variable, each name once.
    pub(crate) fn write_variables<F: Format>(&self, out: &mut Vec<u8>) {
        if let Some(given) = self.given {
            return self.write_given::<F>(given, out);
        }
        self.write_request::<F>(out);
        self.write_script::<F>(out);
        self.write_connection::<F>(out);
        self.write_headers::<F>(out);
        for (name, value) in self.configured {
            write_variable::<F>(name, &[value.as_bytes()], out);
        }
    }

    /// Two values are ours to say all the same, since they decide how each body is framed.
    fn write_given<F: Format>(&self, given: &[(&[u8], &[u8])], out: &mut Vec<u8>) {
        let mut length = itoa::Buffer::new();
        let length = length.format(self.body_length).as_bytes();
        for &(name, value) in given {
            let value = match (name, value) {
                (b"CONTENT_LENGTH", [_, ..]) => length,
                (b"CONTENT_LENGTH", []) if self.body_length > 0 => length,
                (b"SERVER_PROTOCOL", b"HTTP/2.0") => F::protocol(Version::Http2).as_bytes(),
                _ => value,
            };
            F::before_name(name.len(), value.len(), out);
            out.extend_from_slice(name);
            F::before_value(value.len(), out);
            out.extend_from_slice(value);
        }
        for Header { name, value, .. } in self.request.headers.iter() {
            F::before_name("HTTP_".len() + name.len(), value.len(), out);
            out.extend_from_slice(b"HTTP_");
            out.extend(name.iter().map(|&byte| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() }));
            F::before_value(value.len(), out);
            out.extend_from_slice(value);
        }
    }

    fn write_request<F: Format>(&self, out: &mut Vec<u8>) {
        let request = self.request;
        self.set::<F>("REQUEST_METHOD", &request.method, out);
        self.set::<F>("REQUEST_URI", self.request_uri(), out);
        self.set::<F>("QUERY_STRING", request.query().unwrap_or(""), out);
        self.set::<F>("SERVER_PROTOCOL", F::protocol(request.version), out);
        self.set::<F>("CONTENT_LENGTH", itoa::Buffer::new().format(self.body_length), out);
        if request.headers.get("content-type").is_none() {
            self.set::<F>("CONTENT_TYPE", "", out);
        }
        self.set::<F>("GATEWAY_INTERFACE", "CGI/1.1", out);
        // WordPress looks for "nginx" here to learn that paths without a file reach its index.php.
        self.set::<F>("SERVER_SOFTWARE", "Phasegate (like nginx)", out);
    }

    /// Applications route by this. Where a `..` was resolved so that they would read the path as the zone's rules
    /// did, the client's spelling must not reach them after all.
    fn request_uri(&self) -> &str {
        let received = self.received_target;
        let received_path = || received.split('?').next().unwrap_or_default();
        if received != self.request.target && path::climbs(received_path()) {
            return &self.request.target;
        }
        received
    }

    fn write_script<F: Format>(&self, out: &mut Vec<u8>) {
        let Script { root, name, path_info } = self.script;
        self.set::<F>("SCRIPT_NAME", name, out);
        if !path_info.is_empty() {
            self.set::<F>("PATH_INFO", path_info, out);
        }
        if let Some(root) = root {
            self.set::<F>("DOCUMENT_ROOT", root, out);
            self.set_joined::<F>("DOCUMENT_URI", &[name, path_info], out);
            self.set_joined::<F>("SCRIPT_FILENAME", &[root, name], out);
            // php-cgi runs nothing without it.
            self.set::<F>("REDIRECT_STATUS", "200", out);
        }
    }

    fn write_connection<F: Format>(&self, out: &mut Vec<u8>) {
        let mut number = itoa::Buffer::new();
        self.set::<F>("REQUEST_SCHEME", if self.is_secure { "https" } else { "http" }, out);
        if self.is_secure {
            self.set::<F>("HTTPS", "on", out);
        }
        self.set::<F>("SERVER_NAME", self.host, out);
        self.set::<F>("SERVER_PORT", number.format(self.server_port()), out);
        if let Some(address) = self.server_ip {
            self.set_address::<F>("SERVER_ADDR", address, out);
        }
        self.set_address::<F>("REMOTE_ADDR", self.client_ip, out);
        if let Some(port) = self.client_port {
            self.set::<F>("REMOTE_PORT", number.format(port), out);
        }
    }

    /// The port in the client's URL. Applications build links from it, and behind a load balancer or in a container
    /// the listener's port is another.
    fn server_port(&self) -> u16 {
        let authority = self.request.headers.first(Known::Host).unwrap_or_default();
        let digits = memchr::memrchr(b':', authority).map(|colon| &authority[colon + 1..]);
        let written = digits.and_then(syntax::decimal).and_then(|port| port.try_into().ok());
        written.unwrap_or(if self.is_secure { 443 } else { 80 })
    }

    fn write_headers<F: Format>(&self, out: &mut Vec<u8>) {
        let headers = &self.request.headers;
        let mut passing = Vec::with_capacity(headers.len());
        passing.extend(headers.iter().filter(passes::<F>));
        // The sort is stable, so the lines of one name keep their order.
        passing.sort_by(|one, other| claims::compare_variables(one.name, other.name));
        for lines in passing.chunk_by(|one, other| one.name.eq_ignore_ascii_case(other.name)) {
            self.write_header::<F>(lines, out);
        }
        if F::CAN_UPGRADE && headers.has(Known::Upgrade) {
            self.set::<F>("HTTP_CONNECTION", "Upgrade", out);
        }
    }

    /// Writes all `lines` of one header as one variable (RFC 3875 §4.1.18).
    fn write_header<F: Format>(&self, lines: &[Header<'_>], out: &mut Vec<u8>) {
        let Header { name, known, .. } = lines[0];
        let prefix: &[u8] = if name.eq_ignore_ascii_case(b"content-type") { b"" } else { b"HTTP_" };
        let separator = if known == Some(Known::Cookie) { b"; " } else { b", " };
        let values = lines.iter().map(|line| line.value).filter(|value| !value.is_empty());
        let separated_length: usize = values.clone().map(|value| value.len() + separator.len()).sum();
        let value_length = separated_length.saturating_sub(separator.len());

        let start = out.len();
        F::before_name(prefix.len() + name.len(), value_length, out);
        let name_start = out.len();
        out.extend_from_slice(prefix);
        out.extend(name.iter().map(|&byte| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() }));
        if self.is_configured(&out[name_start..]) {
            return out.truncate(start);
        }
        F::before_value(value_length, out);
        for (index, value) in values.enumerate() {
            if index > 0 {
                out.extend_from_slice(separator);
            }
            out.extend_from_slice(value);
        }
    }

    fn set_address<F: Format>(&self, name: &str, address: IpAddr, out: &mut Vec<u8>) {
        let mut text = [0; LONGEST_ADDRESS];
        let mut room = &mut text[..];
        _ = write!(room, "{address}");
        let length = LONGEST_ADDRESS - room.len();
        self.set::<F>(name, &text[..length], out);
    }

    #[inline]
    fn set<F: Format>(&self, name: &str, value: impl AsRef<[u8]>, out: &mut Vec<u8>) {
        self.set_joined::<F>(name, &[value.as_ref()], out);
    }

    #[inline]
    fn set_joined<F: Format>(&self, name: &str, parts: &[&[u8]], out: &mut Vec<u8>) {
        if !self.is_configured(name.as_bytes()) {
            write_variable::<F>(name, parts, out);
        }
    }

    #[inline]
    fn is_configured(&self, name: &[u8]) -> bool {
        self.configured.iter().any(|(configured, _)| configured.as_bytes() == name)
    }
}

#[inline]
fn write_variable<F: Format>(name: &str, parts: &[&[u8]], out: &mut Vec<u8>) {
    let value_length = parts.iter().map(|part| part.len()).sum();
    F::before_name(name.len(), value_length, out);
    out.extend_from_slice(name.as_bytes());
    F::before_value(value_length, out);
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// Whether a header becomes a variable.
fn passes<F: Format>(header: &Header<'_>) -> bool {
    let is_for_this_hop = match header.known {
        Some(Known::Upgrade) => !F::CAN_UPGRADE,
        Some(Known::ContentLength) => true,
        known => known.is_some_and(Known::is_hop_by_hop),
    };
    // `X_User` and `X.User` would get the variable of `X-User`, past the rules about that header. HTTP clients take
    // `HTTP_PROXY` for their own setting.
    !is_for_this_hop && claims::is_plain_spelling(header.name) && !header.name.eq_ignore_ascii_case(b"proxy")
}

/// Of an IPv6 address as text.
const LONGEST_ADDRESS: usize = 45;
