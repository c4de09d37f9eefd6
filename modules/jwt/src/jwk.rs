//! Keys in the JSON of RFC 7517.

use alloc::borrow::Cow;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use phasegate_module::{
    effect::{Algorithm, VerifyingKey},
    prelude::*,
};
use serde_json::Value as Json;

use crate::keys::{self, Key};

#[derive(Deserialize)]
struct Set<'a> {
    #[serde(borrow)]
    keys: Option<Vec<Jwk<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Jwk<'a> {
    kty: Member<'a>,
    kid: Option<Member<'a>>,
    alg: Option<Member<'a>>,
    r#use: Option<Member<'a>>,
    key_ops: Option<Vec<Member<'a>>>,
    crv: Member<'a>,
    n: Member<'a>,
    e: Member<'a>,
    x: Member<'a>,
    y: Member<'a>,
    k: Member<'a>,
}

/// A fetched set is read for each request, so its strings are borrowed where JSON allows.
#[derive(Default, Deserialize)]
#[serde(from = "Option<Written<'a>>", bound(deserialize = "'de: 'a"))]
struct Member<'a>(Cow<'a, str>);

#[derive(Deserialize)]
struct Written<'a>(#[serde(borrow)] Cow<'a, str>);

/// Some issuers write `null` for the members that a key's type does not have.
impl<'a> From<Option<Written<'a>>> for Member<'a> {
    fn from(written: Option<Written<'a>>) -> Self {
        written.map_or_else(Self::default, |written| Self(written.0))
    }
}

/// The keys in a fetched set that can have `id`, or `None` if `page` is no set.
///
/// Keys that we cannot use are passed over (RFC 7517 §5), and so are secrets, which are none once published.
pub(crate) fn read_published(page: &[u8], id: Option<&str>) -> Option<Vec<Key>> {
    let page = page.strip_prefix("\u{feff}".as_bytes()).unwrap_or(page);
    let tree: Json;
    let list = match serde_json::from_slice::<Set>(page) {
        Ok(set) => set.keys?,
        // The slow way, so that one malformed key does not take the others with it.
        Err(_) => {
            tree = serde_json::from_slice(page).ok()?;
            tree.get("keys")?.as_array()?.iter().filter_map(|key| Jwk::deserialize(key).ok()).collect()
        }
    };
    let is_wanted =
        |jwk: &Jwk| jwk.is_for_signatures() && jwk.kty.0 != "oct" && keys::ids_agree(jwk.id(), id);
    Some(list.into_iter().filter(is_wanted).filter_map(|jwk| jwk.key().ok()).collect())
}

/// Whether `page` is a set with a key that could verify a token.
pub(crate) fn has_usable_key(page: &[u8]) -> bool {
    read_published(page, None).is_some_and(|keys| !keys.is_empty())
}

/// The signing keys in a file that has a set, or one key.
pub(crate) fn read_file(file: &DataFile, path: &Spanned<String>) -> Result<Vec<Key>, ConfigError> {
    // The parser's own message may quote a secret.
    let invalid = |error: serde_json::Error| {
        file.error(
            error.line(),
            format_args!("this is not the JSON of a key set, at column {}", error.column()),
        )
    };
    let list = match serde_json::from_str::<Set>(file.text()).map_err(invalid)?.keys {
        Some(list) => list,
        None => vec![serde_json::from_str(file.text()).map_err(invalid)?],
    };
    let key = |(number, jwk): (usize, &Jwk)| {
        jwk.key().map_err(|why| path.error(format_args!("key {number} of {:?}: {why}", **path)))
    };
    (1..).zip(&list).filter(|(_, jwk)| jwk.is_for_signatures()).map(key).collect()
}

impl Jwk<'_> {
    fn id(&self) -> Option<&str> {
        self.kid.as_ref().map(|id| &*id.0)
    }

    fn is_for_signatures(&self) -> bool {
        self.r#use.as_ref().is_none_or(|purpose| purpose.0 == "sig")
            && self.key_ops.as_ref().is_none_or(|operations| operations.iter().any(|name| name.0 == "verify"))
    }

    fn key(&self) -> Result<Key, &'static str> {
        let material = self.material()?;
        let fitting = |name: &Member| Algorithm::named(&name.0).filter(|&algorithm| material.fits(algorithm));
        let algorithm =
            self.alg.as_ref().map(|name| fitting(name).ok_or("its alg is not one for such a key"));
        Ok(Key { id: self.id().map(String::from), algorithm: algorithm.transpose()?, material })
    }

    fn material(&self) -> Result<VerifyingKey, &'static str> {
        match &*self.kty.0 {
            "RSA" => keys::rsa(&self.n.bytes()?, &self.e.bytes()?),
            "EC" => {
                let size = match &*self.crv.0 {
                    "P-256" => 32,
                    "P-384" => 48,
                    _ => 66,
                };
                keys::point(
                    &self.crv.0,
                    [vec![4], self.x.padded(size)?, self.y.padded(size)?].concat().into(),
                )
            }
            "OKP" => keys::point(&self.crv.0, self.x.bytes()?.into()),
            "oct" => keys::secret(&self.k.bytes()?),
            _ => Err(keys::UNSUPPORTED),
        }
    }
}

impl Member<'_> {
    fn bytes(&self) -> Result<Vec<u8>, &'static str> {
        URL_SAFE_NO_PAD.decode(self.0.trim_end_matches('=')).map_err(|_| "a part of it is not base64url")
    }

    /// Some issuers leave out a coordinate's leading zeros.
    fn padded(&self, size: usize) -> Result<Vec<u8>, &'static str> {
        let bytes = self.bytes()?;
        let missing = size.checked_sub(bytes.len()).filter(|_| !bytes.is_empty()).ok_or(keys::UNSUPPORTED)?;
        Ok([vec![0; missing], bytes].concat())
    }
}
