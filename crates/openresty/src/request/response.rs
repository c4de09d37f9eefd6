//! The response: NGINX's, as the filters show it, or a module's own.

use phasegate_engine::Event;
use phasegate_http_head::{Headers, Known};
use phasegate_module::input::Source;

use super::{Host, Request, State, edits};
use crate::{
    nginx::{self, Edit, Level, Nginx, Side},
    step::{Hook, Step},
};

impl Request {
    /// Takes the head of NGINX's response, and runs the phases on it.
    pub(crate) fn take_head<'a>(
        &mut self,
        host: Host<'_>,
        status: u16,
        headers: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Step<'_> {
        let plan = &self.site.zone.plan;
        // It lists every server tried, with "-" for one that sent no head.
        let is_upstreams =
            || host.nginx.variable("upstream_header_time").last().is_some_and(u8::is_ascii_digit);
        if self.state == State::Arrived && self.site.has_access_phases && is_upstreams() {
            let advice = "call phasegate.access() in every location, and do not use `satisfy any`";
            let message = format_args!("{} went upstream past its modules; {advice}", self.title());
            nginx::log(Some(host.nginx), Level::Error, message);
        }
        if self.hook == Hook::ErrorPage {
            // The body is gone, so there is the proxy's line of text unless a module has better.
            self.run.refuse(plan, status);
        } else {
            self.run.take_response(plan);
            self.run.exchange.response.reset(status);
            self.run.answer = None;
            self.run.transforms = Default::default();
        }
        let exchange = &mut self.run.exchange;
        exchange.source = if status < 400 || is_upstreams() { Source::Upstream } else { Source::Proxy };

        self.given.clear();
        for (name, value) in headers.filter(|(name, _)| !Known::find(name).is_some_and(Known::is_hop_by_hop))
        {
            self.given.append(name, value);
        }
        name_server(&mut self.given);
        self.given.iter().for_each(|header| exchange.response.headers.append(header.name, header.value));
        self.given_status = status;
        self.drive(host)
    }

    /// Gives NGINX the response's head, once the phases are through with it.
    pub(super) fn send(&mut self, nginx: Nginx) -> Step<'_> {
        let sends_body = self.hook.can_wait();
        self.state = if sends_body { State::Answered } else { State::Filtering };
        if self.given_status == 0 {
            self.given.clear();
            name_server(&mut self.given);
        }
        if sends_body && !self.run.transforms.is_empty() {
            let body = self.run.answer.take().unwrap_or_default();
            let Step::Write { piece, .. } = self.transform(&body, true) else { return Step::Broken };
            let body = piece.to_vec();
            self.run.exchange.response.headers.set_known(Known::ContentLength, body.len().to_string());
            self.run.answer = Some(body.into());
            self.run.transforms = Default::default();
        }
        let response = &self.run.exchange.response;
        let is_replaced = self.run.answer.is_some() && !sends_body;
        // NGINX would go on to tunnel.
        if is_replaced && self.given_status == 101 {
            return Step::Broken;
        }
        let mut edited = edits::apply(nginx, Side::Response, &self.given, &response.headers);
        // NGINX keeps a file's date where Lua cannot list it.
        if is_replaced && response.headers.get("last-modified").is_none() {
            edited = edited.and_then(|()| nginx.edit(Side::Response, b"Last-Modified", Edit::Remove));
        }
        if edited.is_err() {
            return Step::Broken;
        }
        match response.status {
            status if sends_body => {
                Step::Answer { status, body: self.run.answer.as_deref().unwrap_or_default() }
            }
            status if status != self.given_status => Step::Status(status),
            _ => Step::Done,
        }
    }

    /// What becomes of the piece of body that the filter has.
    pub(super) fn next_piece(&mut self) -> Step<'_> {
        match (self.run.answer.is_some(), self.run.transforms.is_empty()) {
            (false, true) => Step::Done,
            (false, false) => Step::Piece,
            // The body that it replaces may never end, so it does not wait for that.
            (true, true) => {
                Step::Write { piece: self.run.answer.as_deref().unwrap_or_default(), is_last: true }
            }
            (true, false) => {
                let body = self.run.answer.take().unwrap_or_default();
                self.transform(&body, true)
            }
        }
    }

    pub(crate) fn transform(&mut self, piece: &[u8], is_last: bool) -> Step<'_> {
        match self.run.transforms.apply(piece, is_last) {
            Ok(piece) => Step::Write { piece, is_last },
            Err(failed) => {
                self.run.events.push((failed.module, Event::Panicked(failed.message)));
                Step::Broken
            }
        }
    }
}

/// NGINX adds its name after the filters. A module can only remove a header that is there.
pub(super) fn name_server(headers: &mut Headers) {
    if headers.get("server").is_none() {
        headers.append("Server", "nginx");
    }
}
