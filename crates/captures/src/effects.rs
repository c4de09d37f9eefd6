//! Where the results of effects come from when nothing may be performed.

use std::time::Duration;

use phasegate_http_head::Headers;
use phasegate_module::host::Compute;
use phasegate_module::{
    effect::{Counted, Failed, Fetch, Fetched, FindFile},
    host::{Ask, Reply},
};
use phasegate_redact::{Form, could_be, redact};
use serde::{Deserialize, Serialize};

use super::inputs::{Message, Octets};

/// An effect that was performed.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Effect {
    /// Who asked.
    pub module: String,
    /// For what, in the words of the trace.
    pub asks: String,
    /// What came back.
    pub result: EffectResult,
}

impl Effect {
    /// Whether this was recorded when `module` asked in these words. Only the record has been redacted.
    pub fn is_for(&self, module: &str, asks: &str) -> bool {
        self.module == module && could_be(&redact(Form::Words, &self.asks), &redact(Form::Words, asks))
    }
}

/// What an effect gave.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each stands for the reply of the same name")]
pub enum EffectResult {
    Fetched(Message),
    Counted {
        count: u64,
        resets_in: Duration,
    },
    Verified(bool),
    /// The bytes are left out, since they may be secret.
    Computed,
    /// A file's bytes are left out too.
    Looked(phasegate_module::host::Looked),
    Unreachable,
    TimedOut,
    TooLarge,
    Refused,
}

impl EffectResult {
    pub fn of(reply: &Reply) -> Self {
        match reply {
            Reply::Fetched(page) => Self::Fetched(Message {
                status: page.status,
                headers: page
                    .headers()
                    .iter()
                    .map(|(name, value)| Octets([name, b": ", value].concat()))
                    .collect(),
                body: Some(page.body[..].into()),
            }),
            Reply::Counted(counted) => Self::Counted { count: counted.count, resets_in: counted.resets_in },
            Reply::Verified(holds) => Self::Verified(*holds),
            Reply::Computed(_) => Self::Computed,
            Reply::Looked(found) => Self::Looked(found.clone()),
            // As a page, it is redacted like one.
            Reply::Called(json) => Self::Fetched(Message {
                status: 200,
                headers: vec![b"Content-Type: application/json"[..].into()],
                body: Some(json[..].into()),
            }),
            Reply::Failed(Failed::Unreachable) => Self::Unreachable,
            Reply::Failed(Failed::TimedOut) => Self::TimedOut,
            Reply::Failed(Failed::TooLarge) => Self::TooLarge,
            Reply::Failed(_) => Self::Refused,
        }
    }

    pub fn to_reply(&self, ask: &Ask) -> Reply {
        match (self, ask) {
            (Self::Fetched(page), Ask::Fetch(fetch)) => fetched(page, fetch),
            (Self::Fetched(file), Ask::FindFile(_)) => {
                FindFile::reply((file.status == 200).then(|| file.body.clone().unwrap_or_default().0.into()))
            }
            (Self::Fetched(reply), Ask::Call(_)) => {
                Reply::Called(reply.body.clone().unwrap_or_default().0.into())
            }
            (Self::Fetched(head), Ask::Errand(_)) => {
                let mut headers = Headers::default();
                head.add_headers_to(&mut headers);
                Reply::Fetched(Fetched::new(
                    head.status,
                    headers,
                    head.body.clone().unwrap_or_default().0.into(),
                ))
            }
            (Self::Looked(found), _) => Reply::Looked(found.clone()),
            (Self::Computed, _) => by_default(ask).0,
            (Self::Counted { count, resets_in }, _) => Reply::Counted(Counted::new(*count, *resets_in)),
            (Self::Verified(holds), _) => Reply::Verified(*holds),
            (Self::Unreachable, _) => Reply::Failed(Failed::Unreachable),
            (Self::TimedOut, _) => Reply::Failed(Failed::TimedOut),
            (Self::TooLarge, _) => Reply::Failed(Failed::TooLarge),
            (Self::Refused | Self::Fetched(_), _) => Reply::Failed(Failed::Refused),
        }
    }
}

/// Results that the user has chosen. They count over recorded ones.
#[derive(Clone, Debug, Default)]
pub struct Assumptions {
    /// For every counter, this request included.
    pub count: Option<u64>,
    /// For every password and signature.
    pub verify: Option<bool>,
    /// For the URLs that start so. The first that fits counts.
    pub fetches: Vec<(String, EffectResult)>,
    /// For the binary's own effects, by name: the reply in JSON.
    pub calls: Vec<(String, String)>,
}

impl Assumptions {
    pub fn reply(&self, ask: &Ask) -> Option<Reply> {
        match ask {
            Ask::Count(count) => self.count.map(|sum| Reply::Counted(Counted::new(sum, count.window()))),
            Ask::FindFile(_) | Ask::Compute(_) | Ask::Errand(_) => None,
            Ask::Call(call) => self
                .calls
                .iter()
                .find(|(name, _)| name == call.name)
                .map(|(_, json)| Reply::Called(json.clone().into())),
            Ask::Verify(_) => self.verify.map(Reply::Verified),
            Ask::Fetch(fetch) => {
                let fits = |(start, _): &&(String, _)| fetch.url.to_string().starts_with(start);
                self.fetches.iter().find(fits).map(|(_, result)| result.to_reply(ask))
            }
        }
    }
}

/// The result when none was chosen or recorded, with a word on where it is from.
pub fn by_default(ask: &Ask) -> (Reply, &'static str) {
    match ask {
        Ask::Count(count) => (Reply::Counted(Counted::new(1, count.window())), "assumed"),
        Ask::Verify(verify) => (Reply::Verified(phasegate_host_services::verify(verify)), "computed"),
        Ask::FindFile(_) => (FindFile::reply(None), "assumed"),
        Ask::Compute(Compute::Random(count @ ..=1024)) => {
            (Reply::Computed(vec![0; *count].into()), "assumed")
        }
        Ask::Compute(ask) => (phasegate_host_services::compute(ask), "computed"),
        Ask::Call(_) | Ask::Errand(_) => (Reply::Failed(Failed::Unreachable), "assumed"),
        Ask::Fetch(fetch) => (fetched(&Message { status: 200, ..Message::default() }, fetch), "assumed"),
    }
}

/// A body that is not known names its URL, so that two pages do not pass for one.
fn fetched(page: &Message, fetch: &Fetch) -> Reply {
    let body = match &page.body {
        Some(body) if body.0.len() > fetch.max_size && fetch.drops_large_body => Vec::new(),
        Some(body) if body.0.len() > fetch.max_size => return Reply::Failed(Failed::TooLarge),
        Some(body) => body.0.clone(),
        None => format!("(the page at {})", fetch.url).into(),
    };
    let mut headers = Headers::default();
    page.add_headers_to(&mut headers);
    Reply::Fetched(Fetched::new(page.status, headers, body.into()))
}
