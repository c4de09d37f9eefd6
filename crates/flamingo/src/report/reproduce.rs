//! Shell commands that send a request again. Each is one line of printable ASCII for bash or zsh, in which no text
//! of the request is anything but data.

use base64::{Engine, prelude::BASE64_STANDARD};
use phasegate_redact::Form as Text;

use super::Secrets;
use crate::{
    client::{Target, TlsFiles, split_port},
    message::{Form, Request},
};

pub(crate) struct Reproducer {
    pub(crate) files: TlsFiles,
}

impl Reproducer {
    pub(crate) fn command(&self, request: &Request, target: &Target, secrets: &Secrets) -> String {
        match &request.form {
            Form::Raw(bytes) => {
                let address = target.authority();
                let pipe = if target.secure {
                    let name = quote(split_port(&request.authority).0);
                    format!("openssl s_client -quiet -connect {} -servername {name}", quote(address))
                } else {
                    format!("curl -sN -m 5 {}", quote(format!("telnet://{address}")))
                };
                format!("{} | {pipe}", print(&secrets.mask(Text::Body, bytes, MASK)))
            }
            _ => self.curl(request, target, secrets),
        }
    }

    fn curl(&self, request: &Request, target: &Target, secrets: &Secrets) -> String {
        let mut words = vec!["curl -sSig".to_string()];
        let mut add = |option: &str, value: String| words.push(format!("{option} {value}").trim().into());
        match (&request.form, target.secure) {
            (Form::Http2, false) => add("--http2-prior-knowledge", String::new()),
            (Form::Http2, true) => add("--http2", String::new()),
            (Form::Http3, _) => add("--http3-only", String::new()),
            (_, true) => add("--http1.1", String::new()),
            (_, false) => {}
        }
        match &*request.method {
            "GET" if request.body.is_empty() => {}
            "HEAD" => add("-I", String::new()),
            method => add("-X", quote(method)),
        }
        let path = secrets.mask(Text::Url, &request.target, MASK);
        let mut url = format!("{}://{}", target.scheme(), request.authority).into_bytes();
        // curl would resolve dot segments, drop a fragment and escape what is not ASCII.
        let is_plain = path.starts_with(b"/")
            && path.is_ascii()
            && !path.contains(&b'#')
            && !path.windows(2).any(|it| it == b"/.");
        url.extend(if is_plain { &path[..] } else { b"/" });
        add("", quote(url));
        if !is_plain {
            add("--request-target", quote(path));
        }
        add("--connect-to", quote(format!("::{}", target.authority())));
        if target.wants_proxy_header() {
            add("--haproxy-protocol", String::new());
        }
        add("--noproxy", quote("*"));
        for (option, file) in
            [("--cacert", &self.files.ca), ("--cert", &self.files.cert), ("--key", &self.files.key)]
        {
            if let Some(file) = file.as_ref().filter(|_| target.secure) {
                add(option, quote(file.as_os_str().as_encoded_bytes()));
            }
        }
        header_words(request, secrets).into_iter().for_each(|header| add("-H", header));
        let body = secrets.mask(Text::Body, &request.body, MASK);
        if body.len() > MAX_DATA || body.contains(&0) {
            add("--data-binary", "@-".into());
            return format!("{} | {}", print(&body), words.join(" "));
        } else if request.needs_length() || !body.is_empty() {
            add("--data-raw", quote(body));
        }
        words.join(" ")
    }
}

fn header_words(request: &Request, secrets: &Secrets) -> Vec<String> {
    let mut words = Vec::new();
    for (name, value) in &request.headers.0 {
        words.push(if secrets.hides(name) {
            let variable = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            format!("{}\"$SECRET_{variable}\"", quote(format!("{name}: ")))
        } else if value.is_empty() {
            quote(format!("{name};"))
        } else {
            quote(secrets.mask(Text::Header, &[name.as_bytes(), b": ", value].concat(), MASK))
        });
    }
    // curl's own, which the request did not have.
    let own = ["Accept", "User-Agent"].into_iter().chain(request.needs_length().then_some("Content-Type"));
    words.extend(own.filter(|name| !request.headers.has(name)).map(|name| format!("{name}:")));
    if matches!(request.form, Form::WebSocket { .. }) {
        let key = format!("Sec-WebSocket-Key: {}", BASE64_STANDARD.encode([0; 16]));
        words.extend(
            ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", &key].map(quote),
        );
    }
    words
}

/// A command that prints `bytes`. No argument can hold a zero byte, and a long one would swamp the report.
fn print(bytes: &[u8]) -> String {
    if bytes.len() > MAX_DATA {
        format!("cat body-of-{}-bytes", bytes.len())
    } else if bytes.contains(&0) {
        format!("printf %s {} | base64 -d", BASE64_STANDARD.encode(bytes))
    } else {
        format!("printf %s {}", quote(bytes))
    }
}

fn quote(word: impl AsRef<[u8]>) -> String {
    let word = word.as_ref();
    let is_bare = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-./:".contains(byte);
    let is_printable = |byte: &u8| (b' '..=b'~').contains(byte);
    if !word.is_empty() && word.iter().all(is_bare) {
        String::from_utf8_lossy(word).into()
    } else if word.iter().all(is_printable) {
        format!("'{}'", String::from_utf8_lossy(word).replace('\'', r"'\''"))
    } else {
        let escape = |byte: &u8| match byte {
            b'\r' | b'\n' => byte.escape_ascii().to_string(),
            _ if is_printable(byte) && !b"'\\!".contains(byte) => char::from(*byte).into(),
            _ => format!("\\x{byte:02x}"),
        };
        format!("$'{}'", word.iter().map(escape).collect::<String>())
    }
}

const MASK: &str = "HIDDEN";
const MAX_DATA: usize = 16 * 1024;
