//! What becomes of a body that the rules cannot read in full.

use phasegate_module::{HeadersRef, prelude::*};
use phasegate_rules::BodyRules;

/// The `firewall.body` table.
#[derive(Deserialize)]
pub(crate) struct BodyConfig {
    /// How much of a body rules see: 64 KiB by default.
    limit: Option<Spanned<ByteSize>>,
    /// For a body over `limit`. It is blocked by default, since padding would hide anything.
    on_larger: Option<Choice>,
    /// For a body with a `Content-Encoding`, which is not undone. It is blocked by default.
    on_encoded: Option<Choice>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Choice {
    Block,
    Inspect,
}

/// How much of a body rules see, and what becomes of one that they cannot read in full.
pub(crate) struct BodyPolicy {
    pub(crate) limit: u32,
    pub(crate) blocks_larger: bool,
    blocks_encoded: bool,
}

impl BodyPolicy {
    pub(crate) fn compile(config: Option<&BodyConfig>) -> Result<Self, ConfigError> {
        let limit = match config.and_then(|config| config.limit.as_ref()) {
            None => 64 << 10,
            Some(limit) if (1..=16 << 20).contains(&limit.0) => limit.0 as u32,
            Some(limit) => return Err(limit.error(r#"the limit must be from 1 byte to "16MiB""#)),
        };
        Ok(Self {
            limit,
            blocks_larger: config.and_then(|config| config.on_larger) != Some(Choice::Inspect),
            blocks_encoded: config.and_then(|config| config.on_encoded) != Some(Choice::Inspect),
        })
    }

    /// The refusal of a body that no rule may pass judgement on, and the event for it.
    pub(crate) fn refusal(&self, body: BodyPrefix, headers: HeadersRef) -> Option<(Respond, &'static str)> {
        if self.blocks_encoded && !body.bytes.is_empty() && is_encoded(headers) {
            // RFC 9110 §15.5.16
            Some((Respond::new(415).header(ACCEPT_ENCODING, IDENTITY), "body_encoded"))
        } else if self.blocks_larger && !body.is_complete {
            Some((Respond::new(413), "body_too_large"))
        } else {
            None
        }
    }

    /// The same for a form that may hide a field from the rules that read it.
    pub(crate) fn form_refusal(
        &self,
        rules: &BodyRules,
        facts: Facts,
        body: BodyPrefix,
    ) -> Option<(Respond, &'static str)> {
        (self.blocks_encoded && rules.misses_fields(facts, body)).then(|| (Respond::new(415), "body_encoded"))
    }
}

fn is_encoded(headers: HeadersRef) -> bool {
    let codings = headers.all("content-encoding").flat_map(|line| line.split(|&byte| byte == b','));
    codings.map(<[u8]>::trim_ascii).any(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"))
}

const ACCEPT_ENCODING: HeaderName = HeaderName::from_static("Accept-Encoding");
const IDENTITY: HeaderValue = HeaderValue::from_static("identity");
