//! Chooses the upstream by rule.
//!
//! ```toml
//! [[zones.shop.modules.routes.rules]]
//! when = 'starts_with(http.request.uri.path, "/api/")'
//! upstream = "api"
//! redirects = [{ from = "http://api.internal/", to = "/" }]
//! ```
//!
//! Four phases:
//!
//! 1. [`ChooseTarget`], at `route`, has the routes that may change the target: `try_files` and `strip_prefix`.
//! 2. [`Choose`], at `route`, takes the first other rule that matches, and the client's place in its split.
//! 3. [`MapResponse`], at `response`, turns the upstream's links and cookies into ones that a client can use.
//! 4. [`SetCookie`], at `response`, gives a new client of a sticky split its cookie.

#![no_std]
#![forbid(unsafe_code)]

mod mappings;
mod split;
mod sticky;
mod target;

pub use mappings::{MapResponse, Mappings};
use phasegate_module::prelude::*;
use phasegate_rules::RuleSet;
pub use target::ChooseTarget;

use crate::{
    mappings::MappingConfig,
    split::{ShareConfig, Split},
    sticky::{Sticky, StickyConfig},
    target::Target,
};

/// One zone's routes.
pub struct Routes {
    conditions: RuleSet,
    rules: Box<[Rule]>,
}

/// The `routes` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// The first that matches decides. If none does, the zone's `upstream` serves.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

#[derive(Deserialize)]
struct RuleConfig {
    /// By default the rule applies to every request.
    when: Option<Spanned<String>>,
    upstream: Option<Spanned<String>>,
    /// Upstreams with weights, in place of `upstream`.
    split: Option<Spanned<Vec<ShareConfig>>>,
    /// What keeps a client on one upstream of the split. By default, nothing does.
    sticky: Option<Spanned<StickyConfig>>,
    /// For the URLs in the upstream's `Location` and `Refresh`. The first that fits applies.
    #[serde(default)]
    redirects: Vec<MappingConfig>,
    /// The same for the start of each cookie's `Path`.
    #[serde(default)]
    cookie_paths: Vec<MappingConfig>,
    /// The same for each cookie's whole `Domain`.
    #[serde(default)]
    cookie_domains: Vec<MappingConfig>,
    /// Paths in the upstream's folder. The route applies only if one of them has a file, and serves the first such.
    try_files: Option<Spanned<Vec<Spanned<String>>>>,
    /// Only internal redirects may take the route. A client gets 404.
    internal: Option<Spanned<bool>>,
    /// What an internal route takes off the path's start.
    strip_prefix: Option<Spanned<String>>,
}

struct Rule {
    to: Destination,
    is_internal: bool,
    mappings: Option<Mappings>,
}

enum Destination {
    One(UpstreamName),
    Split(Split, Box<Sticky>),
    Target(Target),
}

impl Module for Routes {
    const NAME: &str = "routes";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (ChooseTarget, Choose, MapResponse, SetCookie);

    fn compile(mut config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        // Wherever it stands, no other route may open an internal route's paths to clients, or take its redirects.
        config.rules.sort_by_key(|rule| rule.internal.as_deref() != Some(&true));
        let conditions =
            RuleSet::compile::<stage::Route, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let rules = config.rules.iter().map(|rule| Rule::compile(rule, setup)).collect::<Result<_, _>>()?;
        Ok(Self { conditions, rules })
    }
}

impl Rule {
    fn compile(config: &Spanned<RuleConfig>, setup: &mut Setup) -> Result<Self, ConfigError> {
        if let Some(key) = config.internal.as_ref().filter(|internal| ***internal && config.when.is_none()) {
            return Err(
                key.error(r#"an internal route needs "when", since clients get 404 for all that it matches"#)
            );
        }
        let is_internal = config.internal.as_deref() == Some(&true);
        let mappings = Mappings::compile(config, setup)?;
        let to = match (&config.upstream, &config.split, &config.sticky) {
            (Some(_), Some(split), _) => return Err(split.error(r#"give "upstream" or "split", not both"#)),
            (None, None, _) => return Err(config.error(r#"a route needs "upstream" or "split""#)),
            (_, None, Some(unused)) => return Err(unused.error(r#"this has no effect without "split""#)),
            (Some(upstream), None, None) => match Target::compile(config, upstream, is_internal, setup)? {
                Some(target) => Destination::Target(target),
                None => Destination::One(setup.upstream(upstream)?),
            },
            (None, Some(split), sticky) => {
                let sticky = sticky.as_ref().map(|sticky| Sticky::compile(sticky, setup)).transpose()?;
                Destination::Split(Split::compile(split, setup)?, Box::new(sticky.unwrap_or_default()))
            }
        };
        let changes_target = config.try_files.is_some() || config.strip_prefix.is_some();
        if changes_target && (mappings.is_some() || config.split.is_some()) {
            return Err(config.error(r#"a route with "try_files" or "strip_prefix" has no split, and maps no redirects or cookies"#));
        }
        Ok(Self { to, is_internal, mappings })
    }

    fn sets_cookie(&self) -> bool {
        matches!(&self.to, Destination::Split(_, sticky) if sticky.sets_cookie())
    }
}

/// Picks the upstream of the first rule that matches.
#[doc(hidden)]
pub struct Choose;

impl Phase for Choose {
    type Module = Routes;
    type Stage = stage::Route;
    type Inputs = (Fields, IsInternal, RequestHeaders, RequestId, Secure);
    type Outputs = (UseUpstream, Respond, Publish<Mappings>, Publish<NewCookie>);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(zone: &Routes, mut cx: Cx<Self>) {
        let is_closed = |rule: &Rule| rule.is_internal && !cx.get(IsInternal);
        let fit = |position: usize| {
            let rule = &zone.rules[position];
            // Its files have been tried, and none is there.
            let is_passed_over = matches!(rule.to, Destination::Target(Target::Files(..)));
            (is_closed(rule) || !is_passed_over).then_some(rule)
        };
        let Some(rule) = zone.conditions.first_fit(cx.get(Fields), fit) else { return };
        match &rule.to {
            _ if is_closed(rule) => return cx.emit(Respond::new(404)),
            // The path does not start with its prefix.
            Destination::Target(_) => return cx.emit(Respond::new(404)),
            Destination::One(upstream) => cx.emit(UseUpstream(upstream.clone())),
            Destination::Split(split, sticky) => {
                let (client, cookie) = sticky.identify(&cx);
                cx.emit(UseUpstream(split.choose(client).clone()));
                if let Some(cookie) = cookie {
                    cx.emit(Publish(NewCookie(cookie)));
                }
            }
        }
        if let Some(mappings) = &rule.mappings {
            cx.emit(Publish(mappings.clone()));
        }
    }
}

/// The `Set-Cookie` for a client that a sticky split has not met before.
#[doc(hidden)]
pub struct NewCookie(HeaderValue);

impl ModuleValue for NewCookie {
    type Producer = Choose;
}

/// Adds the [`NewCookie`] to the response.
#[doc(hidden)]
pub struct SetCookie;

impl Phase for SetCookie {
    type Module = Routes;
    type Stage = stage::Response;
    type Inputs = (Value<NewCookie>,);
    type Outputs = (ResponseHeader,);
    const FILTERS: &[Filter<Self>] =
        &[Filter::Zone("sets cookies", |zone| zone.rules.iter().any(Rule::sets_cookie))];

    fn run(_: &Routes, mut cx: Cx<Self>) {
        if let Some(NewCookie(cookie)) = cx.get(Value::<NewCookie>) {
            cx.emit(ResponseHeader::add(SET_COOKIE, cookie.clone()));
        }
    }
}

const SET_COOKIE: HeaderName = HeaderName::from_static("Set-Cookie");
