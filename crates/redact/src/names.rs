//! What the name of a header, argument, field or key says about its value.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

/// Whether a header, argument or field of this name is likely to hold a secret.
pub fn is_credential(name: impl AsRef<[u8]>) -> bool {
    // The end of a long path says what its value is. The access log asks for each argument, so nothing is allocated.
    let name = name.as_ref();
    let name = &name[name.len().saturating_sub(MAX_NAME)..];
    let mut letters = [0; MAX_NAME];
    let mut length = 0;
    let mut has_secret_word = false;
    let mut previous: &[u8] = b"";
    for word in words(name) {
        has_secret_word |= is_among(word, SECRET_WORDS)
            || (word.eq_ignore_ascii_case(b"key") && !is_among(previous, PUBLIC_KEYS));
        letters[length..length + word.len()].copy_from_slice(word);
        length += word.len();
        previous = word;
    }
    let letters = &letters[..length];
    (has_secret_word || SECRET_PARTS.is_match(letters)) && !PUBLIC_PARTS.is_match(letters)
}

/// In a URL or a form, `code` is OAuth's. Elsewhere it is a status or a country.
pub(crate) fn is_secret_argument(name: &[u8]) -> bool {
    is_among(name, &["code", "pin", "ticket"]) || is_credential(name)
}

/// Whether a long random word that follows this segment of a path is a token.
pub(crate) fn leads_to_a_token(segment: &[u8]) -> bool {
    let actions = ["activate", "confirm", "invite", "reset", "verify", "webhook", "webhooks"];
    is_credential(segment) || words(segment).any(|word| is_among(word, &actions))
}

/// Whether HTTP or a proxy gives this header a meaning, so that nobody would put a secret in it.
pub(crate) fn is_descriptive(header: &[u8]) -> bool {
    let starts_with = |start: &&str| header.get(..start.len()).is_some_and(|it| is_among(it, &[start]));
    DESCRIPTIVE.iter().any(starts_with)
}

/// Whether a message with another value in this header would be read differently.
pub(crate) fn is_framing(header: &[u8]) -> bool {
    is_among(
        header,
        &["connection", "content-length", "content-type", "host", "transfer-encoding", "upgrade"],
    )
}

/// Whether `text` is only a word for a secret, such as the password `password`.
pub(crate) fn is_vocabulary(text: &[u8]) -> bool {
    is_among(text, &["authorization", "cookie", "password", "secret", "session", "signature"])
}

/// The runs of letters and digits.
pub(crate) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

pub(crate) fn is_among(word: &[u8], list: &[&str]) -> bool {
    list.iter().any(|listed| word.eq_ignore_ascii_case(listed.as_bytes()))
}

fn any_of(parts: &str) -> AhoCorasick {
    let parts = parts.split_ascii_whitespace();
    AhoCorasick::builder().ascii_case_insensitive(true).prefilter(false).build(parts).expect("it is small")
}

/// Anywhere in a name, with or without separators.
static SECRET_PARTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    any_of(
        "authorization cookie token secret passw passphrase passcode session sessid signature credential jwt csrf \
         xsrf apikey appkey authkey accesskey clientkey licensekey privatekey subscriptionkey authcode \
         originverify codeverifier clientassertion samlresponse",
    )
});
/// Names that speak of credentials, and hold none.
static PUBLIC_PARTS: LazyLock<AhoCorasick> = LazyLock::new(|| any_of("accesscontrol phasegatecredentials"));
/// Too short to be looked for inside of other words.
const SECRET_WORDS: &[&str] = &["auth", "hmac", "otp", "pass", "pwd", "sid", "sig", "totp"];
/// A `key` is a secret, unless one of these comes before it.
const PUBLIC_KEYS: &[&str] = &["cache", "idempotency", "public", "sort", "surrogate", "websocket"];
/// The starts of headers' names.
const DESCRIPTIVE: &[&str] = &[
    "accept",
    "cache-control",
    "cdn-loop",
    "connection",
    "content-",
    "forwarded",
    "host",
    "origin",
    "phasegate-",
    "pragma",
    "range",
    "referer",
    "traceparent",
    "tracestate",
    "transfer-encoding",
    "upgrade",
    "user-agent",
    "via",
    "x-client-cert-",
    "x-forwarded-",
    "x-real-ip",
    "x-request-id",
];
const MAX_NAME: usize = 256;
