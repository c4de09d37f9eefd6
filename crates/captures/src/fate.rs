//! What became of a request, told alike for a live one and a computed one.

use phasegate_config::Site;
use phasegate_engine::{
    Run,
    trace::{Aspect, Trace},
};
use phasegate_http1::{Framing, write_request};
use phasegate_module::input::Source;
use phasegate_telemetry::Reason;
use serde::{Deserialize, Serialize};

use super::inputs::{Failure, Message, Octets};

/// A run that has ended. Reading it allocates nothing.
#[derive(Clone, Copy)]
pub struct Fate<'a> {
    /// The request as it was forwarded, and the response's head.
    pub run: &'a Run,
    /// What its phases did.
    pub trace: &'a Trace,
    pub site: Option<&'a Site>,
    pub legacy: Option<Reason>,
    pub failure: Option<&'a Failure>,
}

impl<'a> Fate<'a> {
    /// The zone's name.
    pub fn zone(&self) -> Option<&'a str> {
        self.site.map(|site| &**site.name())
    }

    /// Who got the request.
    pub fn action(&self) -> Action {
        match () {
            () if self.legacy.is_some() => Action::Legacy,
            () if self.upstream().is_some() => Action::Forward,
            () if self.run.answered_by.is_some() => Action::Answer,
            () => Action::Refuse,
        }
    }

    /// The name of the upstream that was asked.
    pub fn upstream(&self) -> Option<&'a str> {
        let was_asked = self.trace.has_passed && (self.trace.was_forwarded || self.failure.is_some());
        let name = self.run.upstream.as_ref().or_else(|| self.site?.zone()?.upstream.as_ref());
        name.filter(|_| was_asked && self.legacy.is_none()).map(|name| &**name)
    }

    /// Why the legacy proxy got it, by the name in metrics and logs.
    pub fn fallback(&self) -> Option<&'static str> {
        self.legacy.map(Reason::label)
    }

    /// Why the legacy proxy got it, or why the proxy answered by itself.
    pub fn reason(&self) -> Option<&'a str> {
        if let Some(reason) = self.legacy {
            return Some(why_legacy(reason));
        }
        let status = self.trace.refusal?;
        Some(match (status, self.site) {
            _ if self.failure.is_some_and(|failure| failure.status == status) => &self.failure?.why,
            (404, None) => "no zone has this host",
            (404, _) => "no module answered, and the zone has no upstream",
            (503, Some(Site::Broken(_))) => "the zone's file is wrong",
            (503, _) => "an effect failed, and its module fails closed",
            (502, _) => "the upstream asked for an internal redirect that cannot be made",
            (500, _) => "a module failed",
            (400, None) => "the request is malformed",
            (400, _) => "the request is malformed, or servers could read its path in different ways",
            (403, _) => "the zone demands a client certificate",
            (421, Some(Site::Tcp(_))) => "the host belongs to a TCP zone, which takes no requests",
            (421, _) => "the TLS handshake was for another zone",
            (413, _) => "the body is over max_body_size",
            (204 | 501, _) if self.trace.has_passed => "Max-Forwards is 0",
            (501, None) => "CONNECT is not supported",
            _ => "the request cannot be served",
        })
    }

    /// All of it, for keeping.
    pub fn outcome(&self) -> Outcome {
        let exchange = &self.run.exchange;
        let action = self.action();
        let request = &exchange.request;
        let response = &exchange.response;
        let forwarded = |name: &str| {
            let mut head = Vec::new();
            if exchange.is_drafted {
                phasegate_http1::write_request_as_it_is(request, false, Framing::Empty, &mut head);
            } else {
                write_request(request, Framing::Empty, &mut head);
            }
            let headers = Octets::lines(&head).into_iter().skip(1).collect();
            Forwarded {
                name: name.into(),
                method: request.method.clone(),
                target: request.target.clone(),
                headers,
            }
        };
        let body = match &self.trace.answer {
            _ if request.method == "HEAD" || response.forbids_body() => Some(&[][..]),
            answer => answer.as_deref().filter(|_| !self.trace.is_transformed),
        };
        let answers = self.trace.deeds.iter().filter(|deed| matches!(deed.aspect, Aspect::Answer));
        let replacer = answers.skip(usize::from(action == Action::Answer)).last();
        let is_ours = action != Action::Legacy;
        Outcome {
            zone: self.zone().map(Into::into),
            action,
            answered_by: self.run.answered_by.filter(|_| is_ours).map(Into::into),
            replaced_by: replacer
                .filter(|_| is_ours && exchange.source == Source::Module)
                .map(|it| it.module.into()),
            fallback: self.fallback().map(Into::into),
            reason: self.reason().map(Into::into),
            upstream: self.upstream().map(forwarded),
            response: (is_ours && response.status != 0).then(|| Message::of(response, body)),
        }
    }
}

fn why_legacy(reason: Reason) -> &'static str {
    match reason {
        Reason::UnknownHost => "no zone has this host",
        Reason::UnknownConfig => "the zone holds something that this build does not know",
        Reason::Mode => "the zone's mode is \"legacy\"",
        Reason::Shadow => "the zone's mode is \"shadow\"",
        Reason::LegacyWhen => "the zone's legacy_when holds",
        Reason::Cohort => "it is outside the share of the zone's cohort",
        Reason::Module => "a module asked for that",
        Reason::Panic => "a module that fails open has panicked",
        Reason::MalformedRequest => "it breaks HTTP's grammar, so it is only passed on",
    }
}

/// Who gets a request in the end.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// An upstream.
    Forward,
    /// A module answers.
    Answer,
    /// The proxy answers by itself.
    Refuse,
    /// The legacy proxy.
    Legacy,
}

/// What became of a request.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Outcome {
    /// The zone of its host.
    pub zone: Option<String>,
    /// Who got it.
    pub action: Action,
    /// The module that answered before any upstream was asked.
    pub answered_by: Option<String>,
    /// The module that replaced the response.
    pub replaced_by: Option<String>,
    /// See [`Fate::fallback`].
    pub fallback: Option<String>,
    /// See [`Fate::reason`].
    pub reason: Option<String>,
    /// What the upstream got.
    pub upstream: Option<Forwarded>,
    /// What the client got, unless that was the legacy proxy's.
    pub response: Option<Message>,
}

/// A request as an upstream gets it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Forwarded {
    /// The upstream's name.
    pub name: String,
    /// The method.
    pub method: String,
    /// The path and query.
    pub target: String,
    /// Each as `Name: value`.
    pub headers: Vec<Octets>,
}
