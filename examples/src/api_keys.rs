//! API keys, each with a limit of its own. It shows an effect of the binary's own, and fields that rules can name.
//!
//! ```toml
//! [zones.api.modules.api_keys]
//! ```

use phasegate_module::{effect::hex, prelude::*};

/// The `api_keys` table.
#[derive(Deserialize)]
pub struct ApiKeys {
    #[serde(skip)]
    zone: String,
}

impl Module for ApiKeys {
    const NAME: &str = "api_keys";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Self;
    type Phases = (CheckKey,);

    fn compile(_: Self, setup: &mut Setup) -> Result<Self, ConfigError> {
        Ok(Self { zone: setup.zone().into() })
    }

    fn guarded_headers(&self) -> Vec<HeaderName> {
        vec![KEY_HEADER]
    }
}

/// Asks the binary about a key. Only the key's digest is stored, or shown in a capture.
#[derive(Deserialize, Serialize)]
pub struct FindKey {
    /// In hexadecimal.
    pub sha256: String,
}

impl OwnEffect for FindKey {
    const NAME: &str = "find_key";
    type Reply = Option<Key>;
}

/// What is known of a key.
#[derive(Deserialize, Serialize)]
pub struct Key {
    /// The one zone that it opens.
    pub zone: String,
    /// Whose it is.
    pub owner: String,
    /// What they pay for.
    pub plan: String,
    /// Its limit. Zero is none.
    pub per_minute: u64,
}

impl ModuleValue for Key {
    type Producer = CheckKey;
    const FIELDS: &[Field<Self>] = &[
        Field::Text("auth.user", |key| Some(&key.owner)),
        Field::Text("api_key.plan", |key| Some(&key.plan)),
    ];
}

/// Hashes the key, looks it up, and counts the request against it.
pub struct CheckKey;

impl Phase for CheckKey {
    type Module = ApiKeys;
    type Stage = stage::Protect;
    type Inputs = (RequestHeaders,);
    type Outputs = (Digest, Call<FindKey>, Count, Respond, RequestHeader, Authenticated, Publish<Key>);

    fn run(_: &ApiKeys, mut cx: Cx<Self>) {
        match cx.get(RequestHeaders).get(KEY_HEADER.as_str()) {
            Some(key) => cx.ask(Digest::sha256(key.to_vec()), ()),
            None => cx.emit(Respond::new(401)),
        }
    }
}

impl Resume<Digest> for CheckKey {
    type Carry = ();

    fn resume(_: &ApiKeys, cx: Cx<Self>, (): (), digest: Bytes) {
        cx.ask(Call(FindKey { sha256: hex(&digest) }), digest);
    }
}

impl Resume<Call<FindKey>> for CheckKey {
    /// The key's digest.
    type Carry = Bytes;

    fn resume(keys: &ApiKeys, mut cx: Cx<Self>, digest: Bytes, found: Option<Key>) {
        match found.filter(|key| key.zone == keys.zone) {
            Some(key) => {
                cx.ask(Count::per(Duration::from_secs(60)).key(digest).shared_up_to(key.per_minute), key)
            }
            None => cx.emit(Respond::new(401)),
        }
    }
}

impl Resume<Count> for CheckKey {
    type Carry = Key;

    fn resume(_: &ApiKeys, mut cx: Cx<Self>, key: Key, counted: Counted) {
        if key.per_minute > 0 && counted.count > key.per_minute {
            let seconds = counted.resets_in.as_secs() + 1;
            return cx.emit(Respond::new(429).header(HeaderName::from_static("retry-after"), seconds.into()));
        }
        cx.emit(RequestHeader::remove(KEY_HEADER));
        cx.emit(Authenticated);
        cx.emit(Publish(key));
    }
}

const KEY_HEADER: HeaderName = HeaderName::from_static("x-api-key");
