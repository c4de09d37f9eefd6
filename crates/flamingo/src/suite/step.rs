//! One request of a test, as written.

use std::collections::BTreeMap;

use phasegate_http_head::syntax;
use phasegate_module::config::{ConfigError, Spanned};
use phasegate_recordings::Url;
use serde::Deserialize;

use super::Expect;
use crate::{
    message::{Form, Protocol, Request},
    origin::{SCRIPT_HEADER, Script},
};

pub(crate) type Text = Spanned<String>;
pub(crate) type Fill<'a> = dyn FnMut(&Text) -> Result<String, ConfigError> + 'a;

#[derive(Debug, Deserialize)]
pub(crate) struct Step {
    pub(super) request: Spanned<RequestTable>,
    pub(super) origin: Option<Spanned<Script>>,
    #[serde(default)]
    pub(crate) expect: Expect,
    /// For each variable, the field whose value it takes.
    #[serde(default)]
    pub(crate) capture: BTreeMap<String, Text>,
}

#[derive(Debug, Deserialize)]
pub(super) struct RequestTable {
    method: Option<Text>,
    url: Option<Text>,
    #[serde(default)]
    headers: BTreeMap<Text, Text>,
    body: Option<Text>,
    protocol: Option<Protocol>,
    raw: Option<Text>,
    websocket: Option<WebSocketTable>,
}

#[derive(Debug, Deserialize)]
struct WebSocketTable {
    #[serde(default)]
    send: Vec<Text>,
    receive: Option<u16>,
}

/// What the command line says of requests that do not say it themselves.
#[derive(Clone)]
pub(crate) struct Defaults {
    pub(crate) host: String,
    pub(crate) protocol: Protocol,
}

impl Step {
    pub(crate) fn texts(&self) -> impl Iterator<Item = &Text> {
        let table = &*self.request;
        let single = [&table.method, &table.url, &table.body, &table.raw].into_iter().flatten();
        single.chain(table.headers.values()).chain(table.websocket.iter().flat_map(|it| &it.send))
    }

    /// Whether an error is what the step's author had in mind.
    pub(crate) fn foresees_its_status(&self) -> bool {
        self.expect.status.is_some() || self.origin.as_ref().is_some_and(|script| script.is_failure())
    }

    pub(super) fn is_websocket(&self) -> bool {
        self.request.websocket.is_some()
    }

    /// Values are checked after `fill`, so that one that was captured cannot add a line to the request.
    pub(crate) fn request(&self, defaults: &Defaults, fill: &mut Fill<'_>) -> Result<Request, ConfigError> {
        let table = &self.request;
        let mut request =
            Request { method: "GET".into(), authority: defaults.host.clone(), ..Request::default() };
        if let Some(url) = &table.url {
            let parsed = Url::parse(fill(url)?.as_bytes()).map_err(|error| url.error(error))?;
            request.authority = parsed.authority.unwrap_or(request.authority);
            request.target = parsed.target;
        }
        if let Some(raw) = &table.raw {
            return self.raw_request(fill(raw)?, request);
        }
        table.url.as_ref().ok_or_else(|| table.error("a request needs `url` or `raw`"))?;
        if let Some(method) = &table.method {
            request.method = fill(method)?.to_ascii_uppercase();
            if !syntax::is_token(request.method.as_bytes()) {
                return Err(method.error("a method is one word, such as \"GET\""));
            }
        }
        for (name, written) in &table.headers {
            let value = fill(written)?.trim_matches([' ', '\t']).to_string();
            if !syntax::is_token(name.as_bytes()) || !syntax::is_header_value(value.as_bytes()) {
                return Err(name
                    .error(format!("the header {:?} has a character that HTTP forbids; use `raw`", **name)));
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                return Err(name.error("a body is sent with its length; use `raw` for chunks"));
            } else if name.eq_ignore_ascii_case("host") {
                request.authority =
                    Url::check_authority(value.as_bytes()).map_err(|error| written.error(error))?;
            } else {
                request.headers.push(name, value);
            }
        }
        if let Some(script) = &self.origin {
            request.headers.push(SCRIPT_HEADER, script.encode().map_err(|error| script.error(error))?);
        }
        request.body = table.body.as_ref().map(&mut *fill).transpose()?.unwrap_or_default().into();
        request.form = match &table.websocket {
            Some(_) if matches!(table.protocol, Some(Protocol::Http2 | Protocol::Http3)) => {
                return Err(table.error("a WebSocket needs HTTP/1.1"));
            }
            Some(WebSocketTable { send, receive }) => Form::WebSocket {
                receive: receive.map_or(send.len(), usize::from),
                send: send.iter().map(fill).collect::<Result<_, _>>()?,
            },
            None => table.protocol.unwrap_or(defaults.protocol).into(),
        };
        Ok(request)
    }

    fn raw_request(&self, raw: String, request: Request) -> Result<Request, ConfigError> {
        let table = &self.request;
        let has_parts = table.method.is_some() || table.body.is_some() || !table.headers.is_empty();
        if has_parts || table.protocol.is_some() || table.websocket.is_some() || self.origin.is_some() {
            return Err(
                table.error("`raw` is the whole request; only `url` may stand beside it, and no `origin`")
            );
        }
        let mut words = raw.split_ascii_whitespace();
        let (method, target) = (words.next().unwrap_or("").into(), words.next().unwrap_or("").into());
        Ok(Request { method, target, form: Form::Raw(raw.into()), ..request })
    }
}
