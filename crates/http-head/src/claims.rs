//! The request headers in which a proxy tells an origin who the client is and what it asked for.
//!
//! Frameworks believe them because a proxy stands in front, so a client's own must not pass.

use alloc::{format, string::String};
use core::{
    cmp::Ordering,
    net::{IpAddr, SocketAddr},
};

use crate::{Header, Headers, Known};

/// Whether a server could take one of these names for the other. CGI and its heirs give `X-User`, `x_user` and
/// even `X.User` one variable.
#[inline]
pub fn is_same_variable(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(&a, &b)| fold(a) == fold(b))
}

/// An order of names in which those that are [the same variable](is_same_variable) are equal.
pub fn compare_variables(one: &[u8], other: &[u8]) -> Ordering {
    one.len()
        .cmp(&other.len())
        .then_with(|| one.iter().map(|&it| fold(it)).cmp(other.iter().map(|&it| fold(it))))
}

#[inline]
fn fold(byte: u8) -> u8 {
    if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'-' }
}

/// Whether `name` has only letters, digits and dashes. No proxy writes a claim in another way, so such a line
/// is the client's, whoever passed it on.
pub fn is_plain_spelling(name: &[u8]) -> bool {
    name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Whether `name`, in any spelling, is a claim. A name that is added here also belongs in [`pattern`].
#[inline]
pub(crate) fn is_claim(name: &[u8]) -> bool {
    let is = |claim: &str| is_same_variable(name, claim.as_bytes());
    let starts =
        |start: &str| name.get(..start.len()).is_some_and(|it| is_same_variable(it, start.as_bytes()));
    match name.first().map(u8::to_ascii_lowercase) {
        Some(b'c') => {
            is("cf-connecting-ip") || is("client-ip") || is("client-cert") || is("client-cert-chain")
        }
        Some(b'f') => starts("forwarded") || is("fastly-client-ip") || is("front-end-https"),
        Some(b'p') => is("proxy") || (is("phasegate-credentials") && !is_plain_spelling(name)),
        Some(b'r') => starts("remote-"),
        Some(b's') => starts("ssl-client-"),
        Some(b't') => is("true-client-ip"),
        Some(b'x') => X_STARTS.into_iter().any(starts) || X_NAMES.into_iter().any(is),
        _ => false,
    }
}

/// A regex for the plain spellings of what `is_claim` accepts, in lower case.
pub fn pattern() -> String {
    let starts = format!("forwarded|remote-|ssl-client-|{}", X_STARTS.join("|"));
    let names = "cf-connecting-ip|client-ip|client-cert|client-cert-chain|fastly-client-ip|front-end-https|proxy|\
                 true-client-ip";
    format!("^({starts})|^({names}|{})$", X_NAMES.join("|"))
}

/// Whether `header` is a claim that its sender may not make. Only we verify certificates, and `Proxy` becomes
/// CGI's `HTTP_PROXY`, so nobody may send those two.
#[inline]
pub fn is_forged(header: Header<'_>, is_trusted: bool) -> bool {
    is_claim(header.name)
        && (!is_trusted
            || !is_plain_spelling(header.name)
            || header.known == Some(Known::XClientCertSha256)
            || header.name.eq_ignore_ascii_case(b"proxy"))
}

/// How every request id that Phasegate makes ends. By it, a Phasegate knows a request that has passed one before,
/// and nothing needs to be added to the others.
pub const OWN_ID_ENDING: u16 = 0x9a7e;

/// Whether the request has an id that a Phasegate made.
#[inline]
pub fn has_own_id(headers: &Headers) -> bool {
    let ending = |id: &[u8]| u16::from_str_radix(str::from_utf8(id.get(28..)?).ok()?, 16).ok();
    headers.known(Known::XRequestId).any(|id| id.len() == 32 && ending(id) == Some(OWN_ID_ENDING))
}

/// Reads an address, to which some proxies add the port or brackets.
pub fn parse_address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let bare = text.trim_matches(['[', ']']).parse().ok();
    bare.or_else(|| Some(text.parse::<SocketAddr>().ok()?.ip())).map(|address: IpAddr| address.to_canonical())
}

const X_STARTS: [&str; 6] =
    ["x-auth-request-", "x-client-cert", "x-forwarded", "x-real-", "x-remote-", "x-ssl-"];

/// Rack builds its `X-Accel-Redirect` from `X-Accel-Mapping` and `X-Sendfile-Type`.
const X_NAMES: [&str; 18] = [
    "x-accel-mapping",
    "x-sendfile-type",
    "x-client-dn",
    "x-client-ip",
    "x-client-verify",
    "x-cluster-client-ip",
    "x-host",
    "x-original-forwarded-for",
    "x-original-host",
    "x-original-method",
    "x-original-remote-addr",
    "x-original-uri",
    "x-original-url",
    "x-originating-ip",
    "x-request-id",
    "x-rewrite-url",
    "x-scheme",
    "x-url-scheme",
];
