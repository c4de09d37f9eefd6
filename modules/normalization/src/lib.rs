//! Brings URLs to one spelling, for the upstream or by a redirect.
//!
//! ```toml
//! [zones.shop.modules.normalization]
//! merge_slashes = true
//! trailing_slash = "remove"
//! drop_query = ["utm_*", "fbclid"]
//! ```
//!
//! One phase: [`Normalize`], at `normalize`.

#![no_std]
#![forbid(unsafe_code)]

mod path;
mod query;

use phasegate_http_head::path::push_escaped;
use phasegate_module::prelude::*;
use phasegate_rules::{When, keys};

use crate::{
    path::{PathEdits, TrailingSlash},
    query::QueryEdits,
};

/// One zone's normalization.
pub struct Normalization {
    when: When,
    path: PathEdits,
    query: QueryEdits,
    /// The status, if the client is told the new spelling.
    redirect: Option<u16>,
}

/// The `normalization` table. Every edit is off by default.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// By default every request is normalised.
    when: Option<Spanned<String>>,
    /// Whether the path becomes the one that rules see.
    #[serde(default)]
    normal_form: bool,
    #[serde(default)]
    merge_slashes: bool,
    trailing_slash: Option<TrailingSlash>,
    /// For the ASCII letters of the path.
    #[serde(default)]
    lowercase: bool,
    /// By name. Arguments of one name keep their order.
    #[serde(default)]
    sort_query: bool,
    /// Names of arguments, each of which may end in `*`.
    #[serde(default)]
    drop_query: Vec<Spanned<String>>,
    #[serde(default)]
    action: Action,
    /// For `redirect`: 308 by default, which keeps the method and the body.
    status: Option<Spanned<StatusCode>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    #[default]
    Rewrite,
    Redirect,
}

impl Module for Normalization {
    const NAME: &str = "normalization";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Normalize,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let Config { normal_form, merge_slashes, trailing_slash, lowercase, .. } = config;
        let path = PathEdits { normal_form, merge_slashes, trailing_slash, lowercase };
        let query = QueryEdits::compile(config.sort_query, &config.drop_query)?;
        if path.is_empty() && query.is_empty() {
            return Err(ConfigError::new("this changes nothing; turn on a key such as merge_slashes"));
        }
        let redirect = match (config.action, config.status) {
            (Action::Rewrite, None) => None,
            (Action::Rewrite, Some(status)) => {
                return Err(status.error(r#"this has no effect without action = "redirect""#));
            }
            (Action::Redirect, None) => Some(308),
            (Action::Redirect, Some(written)) => Some(keys::redirect_status(&written)?),
        };
        Ok(Self {
            when: When::compile::<stage::Normalize>(config.when.as_ref(), setup)?,
            path,
            query,
            redirect,
        })
    }
}

/// Rewrites or redirects a request that is spelled in another way.
#[doc(hidden)]
pub struct Normalize;

impl Phase for Normalize {
    type Module = Normalization;
    type Stage = stage::Normalize;
    type Inputs = (Fields, Path, RawPath, Query);
    type Outputs = (SetRawPath, SetQuery, Respond, Metric);

    fn run(zone: &Normalization, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        // The target of `OPTIONS *` is no path.
        if !cx.get(RawPath).starts_with('/') || !zone.when.holds(facts) {
            return;
        }
        let path = zone.path.apply(cx.get(RawPath), cx.get(Path));
        let query = zone.query.apply(cx.get(Query));
        if path.is_none() && query.is_none() {
            return;
        }
        if let Some(status) = zone.redirect {
            let to = location(
                path.as_deref().unwrap_or(cx.get(RawPath)),
                query.as_deref().unwrap_or(cx.get(Query)),
            );
            cx.emit(Respond::new(status).header(LOCATION, to));
            return cx.emit(Metric("redirected"));
        }
        if let Some(path) = path {
            cx.emit(SetRawPath(path));
        }
        if let Some(query) = query {
            cx.emit(SetQuery(query));
        }
        cx.emit(Metric("rewritten"));
    }
}

/// Browsers read both `//other.example` and `/\other.example` as another site, and drop tabs before they look.
fn location(path: &str, query: &str) -> HeaderValue {
    let mut url = String::from("/");
    let mark = if query.is_empty() { "" } else { "?" };
    for part in [path.trim_start_matches('/'), mark, query] {
        push_escaped(part.as_bytes(), |byte| byte.is_ascii_graphic() && byte != b'\\', &mut url);
    }
    HeaderValue::escape(url)
}

const LOCATION: HeaderName = HeaderName::from_static("Location");
