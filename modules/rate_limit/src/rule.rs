//! One limit: its keys, and the counter that a request belongs to.

use core::{fmt, net::IpAddr};

use phasegate_module::prelude::*;
use phasegate_rules::{Selected, Selector};
use serde::de::{Deserializer, SeqAccess, Visitor};

/// One limit, and how its counters are named.
pub(crate) struct Rule {
    /// Stands for the rule in its counters' keys. It comes from what the rule says and not from its position,
    /// so a reload that moves the rule keeps its counts.
    pub(crate) identity: u64,
    pub(crate) requests: u64,
    pub(crate) status: u16,
    per: Duration,
    is_shared: bool,
    /// Absent for the client's address.
    by: Option<Box<[Selector]>>,
}

#[derive(Deserialize)]
pub(crate) struct RuleConfig {
    /// By default every request counts.
    pub(crate) when: Option<Spanned<String>>,
    /// How many pass in any window.
    requests: Spanned<u64>,
    /// The window's length.
    per: Spanned<TimeSpan>,
    /// Requests share a counter if they agree in all of these. By default, the client's address.
    by: Option<Spanned<By>>,
    /// 429 by default.
    status: Option<StatusCode>,
    /// Whether the limit is the whole fleet's, where there is one. On by default.
    shared: Option<bool>,
}

impl Rule {
    pub(crate) fn compile(config: &RuleConfig, setup: &mut Setup) -> Result<Self, ConfigError> {
        let requests = *config.requests;
        let per = config.per.0;
        if requests == 0 {
            return Err(config
                .requests
                .error("a limit lets at least 1 request pass; to pass none, use the firewall"));
        } else if per.is_zero() {
            return Err(config.per.error(r#"a window lasts at least "1ms""#));
        }
        let by = config.by.as_ref().map(By::expressions).transpose()?;
        let selectors = |sources: &Vec<_>| {
            sources.iter().map(|source| Selector::compile::<stage::Protect>(source, setup)).collect()
        };
        Ok(Self {
            identity: identity(config, by.as_deref()),
            requests,
            status: config.status.map_or(429, u16::from),
            per,
            is_shared: config.shared != Some(false),
            by: by.as_ref().map(selectors).transpose()?,
        })
    }

    pub(crate) fn counts_by_user(&self, setup: &mut Setup) -> bool {
        self.by.iter().flatten().any(|selector| selector.reads_user(setup))
    }

    /// The counter that this request belongs to.
    pub(crate) fn count(&self, facts: Facts, client: IpAddr) -> Count {
        let count = Count::per(self.per).key(self.identity.to_le_bytes());
        let count =
            if self.is_shared { count.shared_up_to(self.requests) } else { count.up_to(self.requests) };
        let Some(by) = &self.by else { return key_address(count, client) };
        by.iter().fold(count, |count, selector| {
            selector.select(facts, |value| match value {
                Selected::Text(text) => count.key("=").key(text),
                Selected::Number(number) => count.key("=").key(number.to_le_bytes()),
                Selected::Bool(holds) => count.key("=").key([u8::from(holds)]),
                Selected::Address(address) => key_address(count, address),
                // Leaving a key out must neither escape the limit nor use up that of all who have none.
                _ => key_address(count, client),
            })
        })
    }
}

/// One subscriber commonly holds a whole IPv6 /64, and could take a new address for each request.
fn key_address(count: Count, address: IpAddr) -> Count {
    match address {
        IpAddr::V4(address) => count.key(address.octets()),
        IpAddr::V6(address) => count.key(&address.octets()[..8]),
    }
}

/// FNV-1a, which gives the same in every build, as counts that outlive a restart need. Only a zone's own few
/// rules could collide.
fn identity(config: &RuleConfig, by: Option<&[Spanned<String>]>) -> u64 {
    let mut parts = vec![config.requests.to_string(), config.per.0.as_millis().to_string()];
    parts.push(config.when.as_ref().map_or("true", |when| when).into());
    match by {
        Some(by) => parts.extend(by.iter().map(|source| source.to_string())),
        None => parts.push("ip.src".into()),
    }
    parts.extend((config.shared == Some(false)).then(|| "not shared".into()));
    let bytes = parts.iter().flat_map(|part| part.bytes().chain([0xff]));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

enum By {
    One(String),
    List(Vec<Spanned<String>>),
}

impl By {
    fn expressions(by: &Spanned<Self>) -> Result<Vec<Spanned<String>>, ConfigError> {
        match &**by {
            Self::One(source) => Ok(vec![Spanned::new(source.clone(), by.span())]),
            Self::List(sources) if sources.len() <= MAX_BY => Ok(sources.clone()),
            Self::List(_) => Err(by.error(format!("a limit may count by {MAX_BY} expressions"))),
        }
    }
}

// An untagged enum would lose the positions that errors point at.
impl<'de> Deserialize<'de> for By {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ByVisitor)
    }
}

struct ByVisitor;

impl<'de> Visitor<'de> for ByVisitor {
    type Value = By;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an expression in quotes, or a list of them")
    }

    fn visit_str<E>(self, source: &str) -> Result<By, E> {
        Ok(By::One(source.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<By, A::Error> {
        core::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(By::List)
    }
}

const MAX_BY: usize = 8;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rules_identity_is_the_same_in_every_build() {
        let per = Spanned::new(TimeSpan(Duration::from_secs(60)), 0..0);
        let config = RuleConfig {
            when: None,
            requests: Spanned::new(6, 0..0),
            per,
            by: None,
            status: None,
            shared: None,
        };
        assert_eq!(identity(&config, None), 0xeb9a_0df1_95ed_ddb4);
    }
}
