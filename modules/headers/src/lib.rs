//! Sets, adds and removes headers by rule.
//!
//! ```toml
//! [[zones.shop.modules.headers.request]]
//! set = { "x-client" = "{{ip}}" }
//!
//! [[zones.shop.modules.headers.response]]
//! set = { "x-frame-options" = "DENY" }
//! remove = ["x-powered-by"]
//! ```
//!
//! Two phases: [`EditRequest`], at `forward`, and [`EditResponse`], at `response`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod rules;

use phasegate_module::prelude::*;

use crate::rules::{Edit, RuleConfig, Rules};

/// One zone's header rules.
pub struct Headers {
    request: Rules,
    response: Rules,
}

/// The `headers` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// For what the upstream gets.
    #[serde(default)]
    request: Vec<Spanned<RuleConfig>>,
    /// For what the client gets, whoever made it.
    #[serde(default)]
    response: Vec<Spanned<RuleConfig>>,
}

impl Module for Headers {
    const NAME: &str = "headers";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (EditRequest, EditResponse);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        config.request.iter().try_for_each(|rule| rule.check_keeps_one_host())?;
        Ok(Self {
            request: Rules::compile::<stage::Forward>(&config.request, setup)?,
            response: Rules::compile::<stage::Response>(&config.response, setup)?,
        })
    }

    fn guarded_headers(&self) -> Vec<HeaderName> {
        self.request.decided().cloned().collect()
    }
}

/// Applies every `request` rule that matches.
#[doc(hidden)]
pub struct EditRequest;

impl Phase for EditRequest {
    type Module = Headers;
    type Stage = stage::Forward;
    type Inputs = (Fields,);
    type Outputs = (RequestHeader, Metric);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has request rules", |zone| !zone.request.is_empty())];

    fn run(zone: &Headers, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let is_edited = zone.request.for_each_edit(facts, |name, edit| {
            cx.emit(match edit {
                Edit::Remove => RequestHeader::remove(name),
                Edit::Set(value) => RequestHeader::set(name, value.render(facts)),
                Edit::Add(value) => RequestHeader::add(name, value.render(facts)),
            });
        });
        if is_edited {
            cx.emit(Metric("requests_edited"));
        }
    }
}

/// Applies every `response` rule that matches.
#[doc(hidden)]
pub struct EditResponse;

impl Phase for EditResponse {
    type Module = Headers;
    type Stage = stage::Response;
    type Inputs = (Fields,);
    type Outputs = (ResponseHeader, Metric);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has response rules", |zone| !zone.response.is_empty())];

    fn run(zone: &Headers, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let is_edited = zone.response.for_each_edit(facts, |name, edit| {
            cx.emit(match edit {
                Edit::Remove => ResponseHeader::remove(name),
                Edit::Set(value) => ResponseHeader::set(name, value.render(facts)),
                Edit::Add(value) => ResponseHeader::add(name, value.render(facts)),
            });
        });
        if is_edited {
            cx.emit(Metric("responses_edited"));
        }
    }
}
