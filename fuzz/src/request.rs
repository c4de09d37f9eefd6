use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use phasegate_engine::Zone;
use phasegate_http_head::path;

use crate::{
    config::FILES,
    http1::request_head,
    zone::{World, compile},
};

/// No request makes a stock module fail or write a broken head, and none gets past the firewall to `/admin`.
///
/// A header `Token: HEAD~CLAIMS~SIGNATURE` is encoded into a bearer token, whose signature then counts as right.
pub fn request(input: &[u8]) -> bool {
    static ZONE: LazyLock<Zone> = LazyLock::new(|| {
        compile(include_bytes!("../seeds/config/every-module"), FILES)
            .unwrap_or_else(|error| panic!("{error}"))
    });
    let Some((mut head, body)) = request_head(input) else { return false };
    let token = head.headers.get("token").map(bearer);
    token.iter().for_each(|token| head.headers.set("Authorization", token));
    let served = World { page: b"<p>{{path}}</p>", is_trusting: token.is_some() }.serve(&ZONE, head, body);
    if let Some(forwarded) = &served.forwarded {
        let mut form = String::new();
        path::normalize(forwarded.raw_path(), &mut form);
        assert!(!form.starts_with("/admin"), "{}", forwarded.target);
    }
    served.response.status < 400
}

pub(crate) fn bearer(parts: &[u8]) -> String {
    let parts: Vec<_> =
        parts.split(|&byte| byte == b'~').map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).collect();
    format!("Bearer {}", parts.join("."))
}
