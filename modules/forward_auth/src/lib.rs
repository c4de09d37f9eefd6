//! Asks another service whether each request may pass.
//!
//! ```toml
//! [[zones.shop.modules.forward_auth.rules]]
//! url = "http://127.0.0.1:9091/verify"
//! upstream_headers = ["Remote-User", "Remote-Groups"]
//! ```
//!
//! Two phases:
//!
//! 1. [`Ask`], at `protect`, asks the service. It publishes the [`Approval`], or passes the denial on.
//! 2. [`TellClient`], at `response`, adds the approval's `client_headers`.

#![no_std]
#![forbid(unsafe_code)]

mod answer;
mod question;
mod rule;
mod sign_in;

use phasegate_module::prelude::*;
use phasegate_rules::RuleSet;

use crate::rule::{Rule, RuleConfig};

/// One zone's rules for asking.
pub struct ForwardAuth {
    conditions: RuleSet,
    rules: Box<[Rule]>,
    /// `Authorization` and `Cookie`, if among the `upstream_headers`. The service must see the client's before
    /// they are removed.
    credentials: Vec<HeaderName>,
}

/// The `forward_auth` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// At least one. The first whose `when` holds decides.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

impl Module for ForwardAuth {
    const NAME: &str = "forward_auth";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Ask, TellClient);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        if config.rules.is_empty() {
            return Err(ConfigError::new(r#"this table guards nothing; give it "rules", or remove it"#));
        }
        let conditions =
            RuleSet::compile::<stage::Protect, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let rules: Box<[Rule]> =
            config.rules.iter().map(|rule| Rule::compile(rule)).collect::<Result<_, _>>()?;
        let passed_on = rules.iter().flat_map(|rule| &rule.upstream_headers);
        let mut credentials: Vec<_> = passed_on.filter(|name| rule::is_credential(name)).cloned().collect();
        credentials.sort();
        credentials.dedup();
        Ok(Self { conditions, rules, credentials })
    }

    fn identity_headers(&self) -> Vec<HeaderName> {
        let passed_on = self.rules.iter().flat_map(|rule| &rule.upstream_headers);
        passed_on.filter(|name| !rule::is_credential(name)).cloned().collect()
    }

    fn guarded_headers(&self) -> Vec<HeaderName> {
        [HeaderName::from_static("Authorization")].into()
    }
}

/// What the service said of a request that it let pass.
#[non_exhaustive]
pub struct Approval {
    /// The value of the rule's `user_from`.
    pub user: Option<Text>,
    /// The lines of its `upstream_headers`.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    for_client: Vec<(HeaderName, HeaderValue)>,
}

impl ModuleValue for Approval {
    type Producer = Ask;
    const FIELDS: &[Field<Self>] = &[Field::Text("auth.user", |approval| approval.user.as_deref())];

    fn show(&self) -> Option<String> {
        self.user.as_deref().map(String::from)
    }
}

/// Asks the service, anew for each request.
#[doc(hidden)]
pub struct Ask;

impl Phase for Ask {
    type Module = ForwardAuth;
    type Stage = stage::Protect;
    type Inputs = (
        Fields,
        Method,
        Secure,
        Host,
        Path,
        RawPath,
        Target,
        ReceivedTarget,
        RequestHeaders,
        ClientIp,
        RequestId,
    );
    type Outputs = (Fetch, Publish<Approval>, Authenticated, RequestHeader, Respond, Metric, LogField);

    fn run(zone: &ForwardAuth, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        // This applies on return, so the question below still has them.
        for name in &zone.credentials {
            cx.emit(RequestHeader::remove(name.clone()));
        }
        if let Some(position) = zone.conditions.first_match(facts) {
            let question = question::about(&cx, &zone.rules[position]);
            cx.ask(question, position);
        }
    }
}

impl Resume<Fetch> for Ask {
    /// The rule's position.
    type Carry = usize;

    fn resume(zone: &ForwardAuth, mut cx: Cx<Self>, position: usize, fetched: Fetched) {
        cx.emit(LogField("status", fetched.status.to_string().into()));
        match fetched.status {
            200..=299 => approve(cx, &zone.rules[position], &fetched),
            301..=303 | 307 | 308 | 401 | 403 => {
                cx.emit(Metric("refused"));
                let sign_in = zone.rules[position].sign_in.as_ref().filter(|_| fetched.status == 401);
                let redirect = sign_in.and_then(|page| page.redirect(&cx, &fetched));
                cx.emit(redirect.unwrap_or_else(|| answer::denial(&fetched)));
            }
            _ => {
                cx.emit(Metric("bad_answers"));
                cx.emit(Respond::new(502));
            }
        }
    }
}

fn approve(mut cx: Cx<Ask>, rule: &Rule, fetched: &Fetched) {
    let approval = answer::approval(fetched, rule);
    // An earlier module may have set one of them, and two identities must not be mixed.
    for name in cx.get(RequestHeaders).lookalikes(&rule.upstream_headers) {
        cx.emit(RequestHeader::remove(name));
    }
    for (name, value) in approval.headers.iter().cloned() {
        cx.emit(RequestHeader::add(name, value));
    }
    if let Some(user) = &approval.user {
        cx.emit(LogField("user", user.clone()));
    }
    cx.emit(Metric("allowed"));
    cx.emit(Authenticated);
    cx.emit(Publish(approval));
}

/// Gives the client what the service meant for it, such as a renewed session cookie.
#[doc(hidden)]
pub struct TellClient;

impl Phase for TellClient {
    type Module = ForwardAuth;
    type Stage = stage::Response;
    type Inputs = (Value<Approval>,);
    type Outputs = (ResponseHeader,);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has client headers", |zone| {
        zone.rules.iter().any(|rule| !rule.client_headers.is_empty())
    })];

    fn run(_: &ForwardAuth, mut cx: Cx<Self>) {
        let Some(approval) = cx.get(Value::<Approval>) else { return };
        for (name, value) in approval.for_client.iter().cloned() {
            cx.emit(ResponseHeader::add(name, value));
        }
    }
}
