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

extern crate alloc;

use alloc::collections::BTreeMap;

use phasegate_module::prelude::*;
use phasegate_rules::{Escape, Page, RuleSet, Template};

/// One zone's fixed responses.
pub struct Responses {
    conditions: RuleSet,
    rules: Box<[Rule]>,
}

/// The `responses` table.
#[derive(Deserialize)]
#[doc(hidden)]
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
    /// A text file, in place of `body`.
    file: Option<Spanned<String>>,
    /// The body's type, which also decides how tokens are escaped. By default plain text, or the file's own.
    content_type: Option<Spanned<HeaderValue>>,
    /// Values with tokens.
    #[serde(default)]
    headers: BTreeMap<HeaderName, Spanned<String>>,
}

struct Rule {
    status: u16,
    page: Option<Page>,
    headers: Box<[(HeaderName, Template)]>,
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
        let body = config.body.as_ref();
        let file = config.file.as_ref();
        let content_type = config.content_type.as_ref();
        if let Some(body) = body.or(file).filter(|_| matches!(status, 204 | 205 | 304)) {
            return Err(body.error(format!("a {status} response cannot have a body")));
        }
        let page = Page::compile::<stage::Answer>(body, file, content_type, HeaderValue::TEXT, setup)?;
        let headers =
            config.headers.iter().map(|(name, value)| Ok((name.clone(), header(name, value, setup)?)));
        Ok(Self { status, page, headers: headers.collect::<Result<_, ConfigError>>()? })
    }
}

fn header(name: &HeaderName, value: &Spanned<String>, setup: &mut Setup) -> Result<Template, ConfigError> {
    value.parse::<HeaderValue>().map_err(|error| value.error(error))?;
    let template = Template::compile::<stage::Answer>(value, Escape::Header, setup)?;
    match name.as_str().to_ascii_lowercase().as_str() {
        "content-type" => {
            Err(value.error(r#"give the type in "content_type", which also decides the escaping"#))
        }
        "location" if template.as_constant().is_none() => {
            Err(value
                .error("a client could choose the site; for a target with tokens, use the redirects module"))
        }
        _ => Ok(template),
    }
}

/// Answers with the first rule that matches.
#[doc(hidden)]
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
        let Rule { status, page, headers } = &zone.rules[position];
        let response =
            page.as_ref().map_or_else(|| Respond::new(*status), |page| page.respond(*status, facts));
        cx.emit(headers.iter().fold(response, |response, (name, value)| {
            response.header(name.clone(), HeaderValue::escape(value.render(facts)))
        }));
        cx.emit(Metric("answered"));
    }
}
