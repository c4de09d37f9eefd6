//! Keeps web pages from reading the admin port. Whoever owns a public name can point it at our address, and a
//! browser then lets that site's scripts read our answers (DNS rebinding). The request's `Host` gives it away.

use std::net::Ipv4Addr;

use http::{Request, header};
use phasegate_http_head::host;

/// Whether the request names us in a way that no stranger can. `own_names` are those of `server.admin_hosts`.
pub(super) fn has_a_safe_host<B>(request: &Request<B>, own_names: &[String]) -> bool {
    request.headers().get_all(header::HOST).iter().all(|written| {
        let mut name = String::new();
        host::normalize(written.as_bytes(), &mut name).is_ok()
            && (own_names.contains(&name) || !is_public(&name))
    })
}

/// `localhost` and the name of a container have no dot.
fn is_public(name: &str) -> bool {
    name.contains('.')
        && !name.starts_with('[')
        && name.parse::<Ipv4Addr>().is_err()
        && !PRIVATE_DOMAINS.iter().any(|domain| name.ends_with(domain))
}

/// Whether no browser can have sent it. A browser offers `deflate` too, or `identity` for a range, and a script
/// can neither set nor remove that header (the Fetch standard's forbidden request-headers). Prometheus offers only
/// `gzip`, Python `identity`, and curl nothing.
pub(super) fn is_from_a_scraper<B>(request: &Request<B>) -> bool {
    let headers = request.headers();
    let is_plain =
        |codings| codings == "gzip" || (codings == "identity" && !headers.contains_key(header::RANGE));
    headers.get(header::ACCEPT_ENCODING).is_none_or(is_plain)
        && headers.get(header::USER_AGENT).is_none_or(|agent| !agent.as_bytes().starts_with(b"Mozilla/"))
}

/// Nobody can register a name under these.
const PRIVATE_DOMAINS: [&str; 4] = [".localhost", ".internal", ".home.arpa", ".cluster.local"];
