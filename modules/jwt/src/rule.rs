//! Reads and checks the config of one rule.

use alloc::collections::BTreeMap;

use phasegate_module::{InvalidHeader, effect::Algorithm, prelude::*};

use crate::{
    claims::Policy,
    jwk,
    keys::{self, Key, Keys, MAX_TRIES},
    pem,
};

/// One rule, checked.
pub(crate) struct Rule {
    /// Escaped for a quoted string.
    pub(crate) realm: String,
    pub(crate) cookie: Option<String>,
    pub(crate) keys: Keys,
    pub(crate) algorithms: Vec<Algorithm>,
    pub(crate) policy: Policy,
    pub(crate) claim_headers: Vec<(HeaderName, String)>,
}

#[derive(Deserialize)]
pub(crate) struct RuleConfig {
    /// By default the rule applies to every request.
    pub(crate) when: Option<Spanned<String>>,
    /// For the challenge: `Restricted` by default.
    realm: Option<Spanned<String>>,
    /// The cookie that has the token, in place of `Authorization`.
    cookie: Option<Spanned<String>>,
    /// Where the issuer publishes its keys.
    jwks_url: Option<Url>,
    /// A key set in JSON, or public keys in PEM.
    keys_file: Option<Spanned<String>>,
    /// One line: the secret for HMAC.
    secret_file: Option<Spanned<String>>,
    /// How long fetched keys are used: 5 minutes by default, which is how long a withdrawn key still works.
    cache_for: Option<Spanned<TimeSpan>>,
    /// How much longer they are used while the key server fails: an hour by default.
    stale_for: Option<Spanned<TimeSpan>>,
    /// How old they must be for an unknown key to fetch them again: 10 s by default, since anyone can cause it.
    refetch_after: Option<Spanned<TimeSpan>>,
    /// How long a client may wait for a fetch: 2 s by default.
    timeout: Option<Spanned<TimeSpan>>,
    /// By default, all that fit a key.
    algorithms: Option<Spanned<Vec<Algorithm>>>,
    /// What `iss` may be. By default anything.
    issuers: Option<List>,
    /// `aud` must have one of these; `*` is anything. By default a token must have no `aud`.
    audiences: Option<List>,
    /// How far the issuer's clock may be from ours: 30 s by default.
    leeway: Option<Spanned<TimeSpan>>,
    /// Whether a token that never expires is refused, as it is by default.
    require_exp: Option<bool>,
    /// Claims that must be there.
    #[serde(default)]
    required_claims: Vec<String>,
    /// Claims that must each have one of these values.
    #[serde(default)]
    claims: BTreeMap<String, List>,
    /// Request headers, each with the claim that the upstream gets in it.
    #[serde(default)]
    claim_headers: BTreeMap<Spanned<HeaderName>, String>,
}

type List = Spanned<Vec<String>>;

impl Rule {
    pub(crate) fn compile(config: &Spanned<RuleConfig>, setup: &mut Setup) -> Result<Self, ConfigError> {
        let keys = match (&config.jwks_url, &config.keys_file, &config.secret_file) {
            (Some(url), None, None) => config.fetched_keys(url)?,
            (None, Some(path), None) => config.fixed_keys(read_keys(path, setup)?)?,
            (None, None, Some(path)) => config.fixed_keys(vec![read_secret(path, setup)?])?,
            _ => {
                return Err(
                    config.error(r#"give this rule one of "jwks_url", "keys_file" and "secret_file""#)
                );
            }
        };
        let realm = phasegate_rules::keys::realm(config.realm.as_ref())?;
        if let Some(cookie) = &config.cookie
            && let Err(InvalidHeader::Name(name)) = cookie.parse::<HeaderName>()
        {
            return Err(cookie.error(format_args!("{name:?} is not the name of a cookie")));
        }
        Ok(Self {
            realm,
            cookie: config.cookie.as_deref().cloned(),
            algorithms: config.algorithms(&keys)?,
            keys,
            policy: config.policy()?,
            claim_headers: config.claim_headers()?,
        })
    }
}

impl RuleConfig {
    fn fetched_keys(&self, url: &Url) -> Result<Keys, ConfigError> {
        let cache_for = time(&self.cache_for, "5m", ["1s", "1d"])?;
        let refetch_after = time(&self.refetch_after, "10s", ["1s", "1d"])?;
        if let Some(written) = self.refetch_after.as_ref().filter(|_| refetch_after > cache_for) {
            return Err(written.error(r#"this has no effect if it is longer than "cache_for""#));
        }
        let fetch = Fetch::get(url.clone())
            .header(HeaderName::from_static("Accept"), HeaderValue::from_static("application/json, */*"))
            .header(HeaderName::from_static("User-Agent"), HeaderValue::from_static("phasegate"))
            .max_size(MAX_KEY_SET)
            .keep_if(jwk::has_usable_key)
            .timeout(time(&self.timeout, "2s", ["1ms", "30s"])?);
        Ok(Keys::Fetched {
            usual: fetch.clone().cache_for(cache_for).stale_for(time(&self.stale_for, "1h", ["0s", "1d"])?),
            recent: fetch.cache_for(refetch_after.min(cache_for)),
        })
    }

    fn fixed_keys(&self, keys: Vec<Key>) -> Result<Keys, ConfigError> {
        match [&self.cache_for, &self.stale_for, &self.refetch_after, &self.timeout]
            .into_iter()
            .flatten()
            .next()
        {
            Some(unused) => Err(unused.error(r#"this has no effect without "jwks_url""#)),
            None => Ok(Keys::Fixed(keys)),
        }
    }

    fn algorithms(&self, keys: &Keys) -> Result<Vec<Algorithm>, ConfigError> {
        let has_key = |algorithm: &Algorithm| match keys {
            Keys::Fixed(keys) => keys.iter().any(|key| key.allows(*algorithm)),
            Keys::Fetched { .. } => {
                !matches!(algorithm, Algorithm::Hs256 | Algorithm::Hs384 | Algorithm::Hs512)
            }
        };
        let Some(listed) = &self.algorithms else {
            return Ok(Algorithm::ALL.iter().copied().filter(has_key).collect());
        };
        match listed.iter().find(|algorithm| !has_key(algorithm)) {
            Some(unusable) => {
                Err(listed.error(format_args!("this rule can have no key for {}", unusable.name())))
            }
            None => filled(listed),
        }
    }

    fn policy(&self) -> Result<Policy, ConfigError> {
        let audiences = self.audiences.as_ref().map(filled).transpose()?.unwrap_or_default();
        let values = self.claims.iter().map(|(name, values)| Ok((name.clone(), filled(values)?)));
        Ok(Policy {
            leeway: time(&self.leeway, "30s", ["0s", "10m"])?,
            require_exp: self.require_exp.unwrap_or(true),
            issuers: self.issuers.as_ref().map(filled).transpose()?.filter(|issuers| *issuers != ["*"]),
            audiences: (audiences != ["*"]).then_some(audiences),
            required: self.required_claims.clone(),
            values: values.collect::<Result<_, ConfigError>>()?,
        })
    }

    fn claim_headers(&self) -> Result<Vec<(HeaderName, String)>, ConfigError> {
        let mut headers: Vec<(HeaderName, String)> = Vec::new();
        for (name, claim) in &self.claim_headers {
            if headers.iter().any(|(other, _)| other.as_str().eq_ignore_ascii_case(name.as_str())) {
                return Err(name.error(format_args!("{:?} is given twice", name.as_str())));
            }
            if headers.len() == MAX_HEADERS {
                return Err(name.error(format_args!("a rule has at most {MAX_HEADERS} of these")));
            }
            headers.push((HeaderName::for_identity(name)?, claim.clone()));
        }
        Ok(headers)
    }
}

fn read_keys(path: &Spanned<String>, setup: &mut Setup) -> Result<Vec<Key>, ConfigError> {
    let file = setup.read(path)?;
    let is_json = file.text().trim_start().starts_with('{');
    let keys = if is_json { jwk::read_file(&file, path)? } else { pem::read_file(&file)? };
    if keys.is_empty() {
        return Err(
            path.error("the file has no key for signatures; expected a JWK set, or public keys in PEM")
        );
    }
    if keys.iter().filter(|key| key.id.is_none()).count() > MAX_TRIES {
        return Err(path.error(format_args!("the file has over {MAX_TRIES} keys without a kid")));
    }
    Ok(keys)
}

fn read_secret(path: &Spanned<String>, setup: &mut Setup) -> Result<Key, ConfigError> {
    let file = setup.read(path)?;
    let secret = file.text().trim();
    // Whoever has the public key could sign with it as a secret.
    if secret.starts_with("-----BEGIN ") || secret.contains(r#""kty""#) {
        return Err(path.error(r#"this file has a key, not a secret; name it in "keys_file""#));
    }
    if secret.contains('\n') {
        return Err(path.error("the file must have one line, the secret"));
    }
    keys::secret(secret.as_bytes()).map(Key::bare).map_err(|why| path.error(why))
}

fn time(
    written: &Option<Spanned<TimeSpan>>,
    default: &str,
    [least, most]: [&str; 2],
) -> Result<Duration, ConfigError> {
    let range = least.parse::<TimeSpan>()?..=most.parse()?;
    match written {
        Some(time) if range.contains(&**time) => Ok(time.0),
        Some(time) => Err(time.error(format_args!("this must be from {least:?} to {most:?}"))),
        None => Ok(default.parse::<TimeSpan>()?.0),
    }
}

fn filled<T: Clone>(list: &Spanned<Vec<T>>) -> Result<Vec<T>, ConfigError> {
    if list.is_empty() {
        Err(list.error("with an empty list, no token would pass"))
    } else {
        Ok(list.to_vec())
    }
}

const MAX_KEY_SET: usize = 128 << 10;
const MAX_HEADERS: usize = 64;
