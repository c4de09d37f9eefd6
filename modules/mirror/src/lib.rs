//! Sends a copy of requests to another server, whose answers nobody waits for.
//!
//! ```toml
//! [[zones.shop.modules.mirror.rules]]
//! url = "http://10.0.0.9:3000"
//! share = 10
//! ```
//!
//! One phase: [`SendCopy`], at `forward`, dispatches the copy.

#![no_std]
#![forbid(unsafe_code)]

use phasegate_module::{HeadersRef, prelude::*};
use phasegate_rules::{RuleSet, keys};

/// One zone's rules for copies.
pub struct Mirror {
    conditions: RuleSet,
    rules: Box<[Rule]>,
    max_body_size: usize,
}

/// The `mirror` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// The first whose `when` holds decides.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
    /// A request with a larger body is not copied: 64 KiB by default, and at most 4 MiB.
    max_body_size: Option<Spanned<ByteSize>>,
}

#[derive(Deserialize)]
struct RuleConfig {
    /// By default the rule applies to every request.
    when: Option<Spanned<String>>,
    /// The server, without a path.
    url: Spanned<Url>,
    /// The percentage of requests that are copied. All by default.
    share: Option<Spanned<f64>>,
    /// How long a copy may take: 2 s by default, at most 30 s.
    timeout: Option<Spanned<TimeSpan>>,
}

struct Rule {
    fetch: Fetch,
    /// Of [`WHOLE`].
    share: u32,
}

impl Module for Mirror {
    const NAME: &str = "mirror";
    const ON_FAILURE: Fail = Fail::Open;
    type Config = Config;
    type Phases = (SendCopy,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        if let Some(size) = config.max_body_size.as_ref().filter(|size| size.0 > 4 << 20) {
            return Err(size.error(r#"a copy's body may have "4MiB" at most"#));
        }
        Ok(Self {
            conditions: RuleSet::compile::<stage::Forward, _>(
                &config.rules,
                |rule| rule.when.as_ref(),
                setup,
            )?,
            rules: config.rules.iter().map(|rule| Rule::compile(rule)).collect::<Result<_, _>>()?,
            max_body_size: config.max_body_size.map_or(64 << 10, |size| size.0 as usize),
        })
    }
}

impl Rule {
    fn compile(config: &RuleConfig) -> Result<Self, ConfigError> {
        if config.url.target() != "/" {
            return Err(config.url.error("a copy keeps its request's path; leave this one out"));
        }
        let share = match &config.share {
            Some(share) if !(0.0..=100.0).contains(&**share) => {
                return Err(share.error("expected a percentage from 0 to 100"));
            }
            Some(share) => (**share / 100.0 * f64::from(WHOLE)) as u32,
            None => WHOLE,
        };
        let fetch = Fetch::get(Url::clone(&config.url));
        Ok(Self { fetch: keys::with_timeout(fetch, config.timeout.as_ref())?, share })
    }
}

impl Mirror {
    /// The rule that copies the request, if it is in that rule's share.
    fn rule_for(&self, facts: Facts, request_id: &str) -> Option<&Rule> {
        let rule = &self.rules[self.conditions.first_match(facts)?];
        let hash = request_id
            .bytes()
            .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        (hash % WHOLE < rule.share).then_some(rule)
    }

    /// Waiting for a body of unknown length would hold up a stream that expects an answer before its end.
    fn can_wait_for_body(&self, method: &str, headers: HeadersRef) -> bool {
        match headers.text("content-length") {
            Some(length) => length.parse().is_ok_and(|length: usize| length <= self.max_body_size),
            None => {
                matches!(method, "GET" | "HEAD" | "OPTIONS" | "DELETE") && headers.get("upgrade").is_none()
            }
        }
    }
}

/// Dispatches the request as the upstream will get it.
#[doc(hidden)]
pub struct SendCopy;

impl Phase for SendCopy {
    type Module = Mirror;
    type Stage = stage::Forward;
    type Inputs = (Fields, RequestId, Method, Target, RequestHeaders, Body);
    type Outputs = (Dispatch, Metric);
    const FILTERS: &[Filter<Self>] = &[
        Filter::Zone("has rules", |zone| !zone.rules.is_empty()),
        Filter::Request("a rule takes it", |zone, cx| {
            zone.rule_for(cx.get(Fields), cx.get(RequestId)).is_some()
        }),
        Filter::Request("has a small body of known length", |zone, cx| {
            zone.can_wait_for_body(cx.get(Method), cx.get(RequestHeaders))
        }),
    ];

    fn body_limit(zone: &Mirror) -> usize {
        zone.max_body_size
    }

    fn run(zone: &Mirror, mut cx: Cx<Self>) {
        let body = cx.get(Body);
        let Some(rule) = zone.rule_for(cx.get(Fields), cx.get(RequestId)).filter(|_| body.is_complete) else {
            return;
        };
        let mut copy = rule.fetch.clone().body(body.bytes.to_vec());
        copy.method = cx.get(Method).into();
        copy.url = copy.url.with_target(cx.get(Target));
        for (name, value) in cx.get(RequestHeaders).iter() {
            // Those that frame the message do not parse.
            let name = str::from_utf8(name).ok().and_then(|name| name.parse().ok());
            copy.headers.extend(name.map(|name| (name, HeaderValue::escape(value))));
        }
        cx.emit(Dispatch(copy));
        cx.emit(Metric("copied"));
    }
}

const WHOLE: u32 = 1_000_000;
