//! Answers with a fixed response by rule, without an upstream.
//!
//! ```toml
//! [[zones.shop.modules.responses.rules]]
//! when = 'http.request.uri.path eq "/robots.txt"'
//! body = "User-agent: *\nDisallow: /\n"
//! ```
//!
//! One phase: [`Answer`], at `answer`.

#![no_std]
#![forbid(unsafe_code)]

use phasegate_module::prelude::*;
use phasegate_rules::{Escape, RuleSet, Template};

/// One zone's fixed responses.
pub struct Responses {
    conditions: RuleSet,
    rules: Box<[Rule]>,
}

/// The `responses` table.
#[derive(Deserialize)]
pub struct Config {
    /// The first that matches answers.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

#[derive(Deserialize)]
struct RuleConfig {
    /// By default the rule applies to every request.
    when: Option<Spanned<String>>,
    /// 200 by default.
    status: Option<StatusCode>,
    /// Text with tokens. By default, a line that names the status.
    body: Option<Spanned<String>>,
    /// The body's type, which also decides how tokens are escaped. Plain text by default.
    content_type: Option<Spanned<HeaderValue>>,
}

struct Rule {
    status: u16,
    body: Option<(HeaderValue, Template)>,
}

impl Module for Responses {
    const NAME: &str = "responses";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Answer,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let conditions =
            RuleSet::compile::<stage::Answer, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let rules = config.rules.iter().map(|rule| Rule::compile(rule, setup)).collect::<Result<_, _>>()?;
        Ok(Self { conditions, rules })
    }
}

impl Rule {
    fn compile(config: &RuleConfig, setup: &mut Setup) -> Result<Self, ConfigError> {
        let status = config.status.map_or(200, u16::from);
        let body = match (&config.body, &config.content_type) {
            (None, None) => None,
            (None, Some(unused)) => return Err(unused.error(r#"this has no effect without "body""#)),
            (Some(body), _) if matches!(status, 204 | 205 | 304) => {
                return Err(body.error(format!("a {status} response cannot have a body")));
            }
            (Some(body), content_type) => {
                let content_type = content_type.as_deref().cloned().unwrap_or(HeaderValue::TEXT);
                let escape = Escape::for_content_type(content_type.as_bytes());
                Some((content_type, Template::compile::<stage::Answer>(body, escape, setup)?))
            }
        };
        Ok(Self { status, body })
    }
}

/// Answers with the first rule that matches.
pub struct Answer;

impl Phase for Answer {
    type Module = Responses;
    type Stage = stage::Answer;
    type Inputs = (Fields,);
    type Outputs = (Respond, Metric);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(zone: &Responses, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let Some(position) = zone.conditions.first_match(facts) else { return };
        let Rule { status, body } = &zone.rules[position];
        cx.emit(match body {
            Some((content_type, body)) => {
                Respond::new(*status).body(content_type.clone(), body.render(facts))
            }
            None => Respond::new(*status),
        });
        cx.emit(Metric("answered"));
    }
}
