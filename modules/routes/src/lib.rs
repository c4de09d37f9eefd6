//! Chooses the upstream by rule.
//!
//! ```toml
//! [[zones.shop.modules.routes.rules]]
//! when = 'starts_with(http.request.uri.path, "/api/")'
//! upstream = "api"
//! redirects = [{ from = "http://api.internal/", to = "/" }]
//! ```
//!
//! Three phases:
//!
//! 1. [`Choose`], at `route`, takes the first rule that matches, and the client's place in its split.
//! 2. [`MapRedirects`], at `response`, turns the upstream's links to itself into ones that a client can follow.
//! 3. [`SetCookie`], at `response`, gives a new client of a sticky split its cookie.

#![no_std]
#![forbid(unsafe_code)]

mod split;
mod sticky;

use phasegate_module::prelude::*;
use phasegate_rules::{Escape, RuleSet, Template};

use crate::{
    split::{ShareConfig, Split},
    sticky::{Sticky, StickyConfig},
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
}

#[derive(Deserialize)]
struct MappingConfig {
    /// How the upstream's URL starts.
    from: Spanned<String>,
    /// What replaces that start, with tokens.
    to: Spanned<String>,
}

struct Rule {
    to: Destination,
    redirects: Option<RedirectMap>,
}

enum Destination {
    One(UpstreamName),
    Split(Split, Box<Sticky>),
}

impl Module for Routes {
    const NAME: &str = "routes";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Choose, MapRedirects, SetCookie);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let conditions =
            RuleSet::compile::<stage::Route, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let rules = config.rules.iter().map(|rule| Rule::compile(rule, setup)).collect::<Result<_, _>>()?;
        Ok(Self { conditions, rules })
    }
}

impl Rule {
    fn compile(config: &Spanned<RuleConfig>, setup: &mut Setup) -> Result<Self, ConfigError> {
        let to = match (&config.upstream, &config.split, &config.sticky) {
            (Some(_), Some(split), _) => return Err(split.error(r#"give "upstream" or "split", not both"#)),
            (None, None, _) => return Err(config.error(r#"a route needs "upstream" or "split""#)),
            (_, None, Some(unused)) => return Err(unused.error(r#"this has no effect without "split""#)),
            (Some(upstream), None, None) => Destination::One(setup.upstream(upstream)?),
            (None, Some(split), sticky) => {
                let sticky = sticky.as_ref().map(|sticky| Sticky::compile(sticky, setup)).transpose()?;
                Destination::Split(Split::compile(split, setup)?, Box::new(sticky.unwrap_or_default()))
            }
        };
        let mappings = config.redirects.iter().map(|MappingConfig { from, to }| {
            if from.is_empty() {
                return Err(from.error(r#"write how the upstream's URLs start, such as "http://app/""#));
            }
            Ok((from.as_str().into(), Template::compile::<stage::Response>(to, Escape::Url, setup)?))
        });
        let mappings: Arc<[_]> = mappings.collect::<Result<_, _>>()?;
        Ok(Self { to, redirects: (!mappings.is_empty()).then_some(RedirectMap(mappings)) })
    }

    fn sets_cookie(&self) -> bool {
        matches!(&self.to, Destination::Split(_, sticky) if sticky.sets_cookie())
    }
}

/// The `redirects` of the route that was chosen.
#[derive(Clone)]
#[doc(hidden)]
pub struct RedirectMap(Arc<[(Box<str>, Template)]>);

impl ModuleValue for RedirectMap {
    type Producer = Choose;

    fn show(&self) -> Option<String> {
        Some(self.0.iter().map(|(from, _)| &**from).collect::<Vec<_>>().join(", "))
    }
}

impl RedirectMap {
    /// `value` with the URL that begins at `start` mapped, if any mapping fits.
    fn apply(&self, value: &[u8], start: usize, facts: Facts) -> Option<HeaderValue> {
        let (before, url) = value.split_at(start);
        self.0.iter().find_map(|(from, to)| {
            let rest = url.strip_prefix(from.as_bytes())?;
            Some(HeaderValue::escape([before, to.render(facts).as_bytes(), rest].concat()))
        })
    }
}

/// Picks the upstream of the first rule that matches.
#[doc(hidden)]
pub struct Choose;

impl Phase for Choose {
    type Module = Routes;
    type Stage = stage::Route;
    type Inputs = (Fields,);
    type Outputs = (UseUpstream, Publish<RedirectMap>, Publish<NewCookie>);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(zone: &Routes, mut cx: Cx<Self>) {
        let Some(position) = zone.conditions.first_match(cx.get(Fields)) else { return };
        let rule = &zone.rules[position];
        match &rule.to {
            Destination::One(upstream) => cx.emit(UseUpstream(upstream.clone())),
            Destination::Split(split, sticky) => {
                let (client, cookie) = sticky.identify(cx.get(Fields));
                cx.emit(UseUpstream(split.choose(client).clone()));
                if let Some(cookie) = cookie {
                    cx.emit(Publish(NewCookie(cookie)));
                }
            }
        }
        if let Some(redirects) = &rule.redirects {
            cx.emit(Publish(redirects.clone()));
        }
    }
}

/// Applies the [`RedirectMap`] to the upstream's response.
#[doc(hidden)]
pub struct MapRedirects;

impl Phase for MapRedirects {
    type Module = Routes;
    type Stage = stage::Response;
    type Inputs = (Value<RedirectMap>, Fields, ResponseHeaders);
    type Outputs = (ResponseHeader,);
    const FILTERS: &[Filter<Self>] =
        &[Filter::Zone("maps redirects", |zone| zone.rules.iter().any(|rule| rule.redirects.is_some()))];

    fn run(_: &Routes, mut cx: Cx<Self>) {
        let Some(map) = cx.get(Value::<RedirectMap>) else { return };
        let facts = cx.get(Fields);
        let headers = cx.get(ResponseHeaders);
        if let Some(mapped) = headers.get("location").and_then(|value| map.apply(value, 0, facts)) {
            cx.emit(ResponseHeader::set(LOCATION, mapped));
        }
        let refresh = headers.get("refresh").and_then(|value| {
            let key = value.windows(4).position(|key| key.eq_ignore_ascii_case(b"url="))?;
            map.apply(value, key + 4, facts)
        });
        if let Some(mapped) = refresh {
            cx.emit(ResponseHeader::set(REFRESH, mapped));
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
const LOCATION: HeaderName = HeaderName::from_static("Location");
const REFRESH: HeaderName = HeaderName::from_static("Refresh");
