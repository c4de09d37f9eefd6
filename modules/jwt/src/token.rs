//! Finds the token in a request, and splits it into its parts.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use phasegate_module::{
    HeadersRef,
    effect::{Algorithm, VerifyingKey},
    prelude::*,
};
use serde_json::{Map, Value as Json};

use crate::{refusal::Refusal, rule::Rule};

/// A token in the compact form of RFC 7515 §7.1, not yet verified. Keys and URLs in its header are never used.
pub(crate) struct Token {
    pub(crate) algorithm: Algorithm,
    pub(crate) key_id: Option<String>,
    /// The header and the payload, as sent.
    signed: Bytes,
    payload_start: usize,
    signature: Bytes,
}

impl Token {
    /// The request's token. Of two, the upstream might read the one that we did not check.
    pub(crate) fn of(headers: HeadersRef, rule: &Rule) -> Result<Self, Refusal> {
        let sent = match &rule.cookie {
            Some(name) => only(cookies(headers, name))?,
            None => bearer(only(headers.all("authorization"))?).ok_or(Refusal::NoToken)?,
        };
        if sent.len() > MAX_TOKEN {
            return Err(Refusal::Invalid("the token is over 16 KiB"));
        }
        let mut parts = sent.split(|&byte| byte == b'.');
        let [Some(header), Some(payload), Some(signature), None] = core::array::from_fn(|_| parts.next())
        else {
            return Err(Refusal::MALFORMED);
        };
        let mut fields: Map<String, Json> =
            serde_json::from_slice(&decode(header)?).map_err(|_| Refusal::MALFORMED)?;
        // RFC 7515 §4.1.11: what it lists must be understood, and we know no extension.
        if fields.contains_key("crit") {
            return Err(Refusal::Invalid("the token needs an unsupported extension"));
        }
        let algorithm = fields.get("alg").and_then(Json::as_str).and_then(Algorithm::named);
        let algorithm = algorithm.filter(|algorithm| rule.algorithms.contains(algorithm));
        Ok(Self {
            algorithm: algorithm.ok_or(Refusal::Invalid("the algorithm is not accepted"))?,
            key_id: match fields.remove("kid") {
                Some(Json::String(id)) => Some(id),
                None | Some(Json::Null) => None,
                Some(_) => return Err(Refusal::MALFORMED),
            },
            signed: Bytes::copy_from_slice(&sent[..header.len() + 1 + payload.len()]),
            payload_start: header.len() + 1,
            signature: decode(signature)?.into(),
        })
    }

    pub(crate) fn verify_with(&self, key: VerifyingKey) -> Verify {
        Verify::signature(self.algorithm, key, self.signed.clone(), self.signature.clone())
    }

    pub(crate) fn payload(&self) -> Result<Vec<u8>, Refusal> {
        decode(&self.signed[self.payload_start..])
    }
}

fn only<'r>(mut values: impl Iterator<Item = &'r [u8]>) -> Result<&'r [u8], Refusal> {
    let first = values.next().ok_or(Refusal::NoToken)?;
    if values.all(|other| other == first) { Ok(first) } else { Err(Refusal::SeveralTokens) }
}

fn bearer(line: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = line.split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

fn cookies<'r>(headers: HeadersRef<'r>, name: &str) -> impl Iterator<Item = &'r [u8]> {
    headers.all("cookie").flat_map(|line| line.split(|&byte| byte == b';')).filter_map(move |pair| {
        let value =
            pair.trim_ascii().strip_prefix(name.as_bytes())?.trim_ascii().strip_prefix(b"=")?.trim_ascii();
        Some(value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value))
    })
}

fn decode(part: &[u8]) -> Result<Vec<u8>, Refusal> {
    URL_SAFE_NO_PAD.decode(part).map_err(|_| Refusal::MALFORMED)
}

const MAX_TOKEN: usize = 16 << 10;
