//! Carries out what a phase emitted.

use phasegate_http_head::{
    Headers, Known,
    path::{self, Reading},
    reason_phrase,
};
use phasegate_module::{
    Bytes, HeaderName, HeaderValue,
    host::{Action, Edit},
    input::Source,
};

use super::{Event, FallbackCause, Run, reentry::Pause};
use crate::Plan;

/// Why the rest of what a phase emitted is not carried out.
enum Stop {
    /// The module asked for this, which cannot be done.
    Misbehaved(String),
    /// The new path has a `..` or a NUL. Modules build paths from the client's, so the request is at fault.
    BadPath,
}

/// A new path has a `..` or a NUL.
pub(super) struct BadPath;

impl From<BadPath> for Stop {
    fn from(_: BadPath) -> Self {
        Self::BadPath
    }
}

impl From<String> for Stop {
    fn from(reason: String) -> Self {
        Self::Misbehaved(reason)
    }
}

impl Run {
    /// An error says what the module asked for that cannot be done.
    pub(super) fn apply_actions(&mut self, plan: &Plan, module: &'static str) -> Result<(), String> {
        let mut actions = std::mem::take(&mut self.outbox.actions);
        let result = actions.drain(..).try_for_each(|action| self.apply(plan, module, action));
        self.outbox.actions = actions;
        match result {
            Ok(()) => {}
            Err(Stop::BadPath) => self.refuse(plan, 400),
            Err(Stop::Misbehaved(reason)) => return Err(reason),
        }
        Ok(())
    }

    fn apply(&mut self, plan: &Plan, module: &'static str, action: Action) -> Result<(), Stop> {
        match action {
            Action::Respond { status: 300..400, .. } if self.only_prepares(plan) => {}
            Action::Respond { status: status @ 200..600, headers, body } => {
                if self.exchange.response.status == 0 {
                    self.answered_by = Some(module);
                }
                self.respond(plan, Source::Module, status, body);
                let response = &mut self.exchange.response.headers;
                headers.iter().try_for_each(|(name, _)| editable(name).map(|name| response.remove(name)))?;
                headers.iter().for_each(|(name, value)| response.append(name.as_str(), value.as_bytes()));
            }
            Action::Respond { status, .. } => {
                return Err(format!("responded with the status {status}").into());
            }
            Action::SetPath(new) => self.set_path(new)?,
            Action::SetRawPath(new) => self.set_raw_path(plan, &new)?,
            Action::SetQuery(new) => self.set_query(&new),
            Action::UseUpstream(name) => self.upstream = Some(name),
            Action::UseOrigin(url) => self.upstream = Some(crate::plan::origin_name(&url)),
            Action::Authenticated => self.exchange.had_credentials = true,
            Action::Dispatch(fetch) => self.dispatch(module, *fetch)?,
            Action::InternalRedirect(redirect) => self.pause(0, Pause::Redirect(module, redirect)),
            Action::UseCache(_) if self.reentry.is_uncached => {}
            Action::UseCache(cache) => self.exchange.cache = Some(cache),
            Action::Fallback if self.can_fall_back => _ = self.fallback.get_or_insert(FallbackCause::Module),
            Action::Fallback => {
                return Err(Stop::Misbehaved(
                    "asked to fall back, but the config has no [legacy] proxy".into(),
                ));
            }
            Action::RequestHeader(edit) => {
                self.note_credentials(&edit);
                edit_request(&mut self.exchange.request.headers, &edit)?;
                if self.outbox.is_top_level && self.other_headers.is_some() {
                    self.swap_view();
                    _ = edit_request(&mut self.exchange.request.headers, &edit);
                    self.swap_view();
                }
            }
            Action::ResponseHeader(edit) => edit_response(&mut self.exchange.response.headers, &edit)?,
            Action::Transform(transform) => {
                self.transforms.add(module, transform, &mut self.exchange.response)?
            }
            Action::Compress(compress) => self.transforms.compress(module, compress),
            Action::Drafted(drafted) => self.apply_draft(plan, module, drafted)?,
            Action::Metric(name) => {
                let event = (module, Event::Metric(name));
                if !self.events.iter().take(self.reentry.earlier_events).any(|earlier| *earlier == event) {
                    self.events.push(event);
                }
            }
            Action::LogField(key, value) => self.log_field(module, key, value),
        }
        Ok(())
    }

    pub(super) fn respond(
        &mut self,
        plan: &Plan,
        source: Source,
        status: u16,
        body: Option<(HeaderValue, Bytes)>,
    ) {
        let response = &mut self.exchange.response;
        // In a 416 it tells the size of what was asked for, by which a client sees that its download is complete.
        let keeps_range = response.status == 416 && status == 416;
        response.status = status;
        response.reason.clear();
        response.headers.retain(|header| {
            !describes_body(header.name)
                || (keeps_range && header.name.eq_ignore_ascii_case(b"content-range"))
        });
        // The client of a tunnel is told 407 where a login says 401.
        let told = if status == 401 && self.exchange.request.method == "CONNECT" { 407 } else { status };
        let default_body = || (HeaderValue::TEXT, format!("{told} {}\n", reason_phrase(told)).into());
        let (content_type, mut body) = body.unwrap_or_else(default_body);
        if response.forbids_body() {
            body.clear();
        } else {
            response.headers.append("Content-Type", content_type.as_bytes());
            response.headers.set_known(Known::ContentLength, body.len().to_string());
        }
        self.answer = Some(body);
        self.exchange.source = source;
        self.enter_response(plan);
    }

    /// With the prefix `/files`, `/files..` would climb out of wherever a rewrite leads. The new path is decoded,
    /// so two pieces that join to `.%2e` would too.
    fn set_path(&mut self, mut new: String) -> Result<(), Stop> {
        if path::normalize(&format!("/{new}"), &mut new) != Reading::Clear {
            return Err(Stop::BadPath);
        }
        let mut raw = String::new();
        path::encode(&new, &mut raw);
        self.replace_path(&raw, &new);
        Ok(())
    }

    pub(super) fn set_raw_path(&mut self, plan: &Plan, new: &str) -> Result<(), BadPath> {
        let mut raw = String::from("/");
        for byte in new.strip_prefix('/').unwrap_or(new).bytes() {
            if byte.is_ascii_graphic() && !b"?#".contains(&byte) {
                raw.push(byte.into());
            } else {
                path::push_escape(byte, &mut raw);
            }
        }
        let mut meaning = String::new();
        let is_invalid = path::normalize(&raw, &mut meaning) == Reading::Invalid;
        if is_invalid || (path::climbs(&raw) && !self.only_prepares(plan)) {
            return Err(BadPath);
        }
        self.replace_path(&raw, &meaning);
        Ok(())
    }

    pub(super) fn replace_path(&mut self, raw: &str, normal: &str) {
        self.needs_readings = true;
        normal.clone_into(&mut self.exchange.path);
        let written = self.exchange.request.raw_path().len();
        self.exchange.target_mut().replace_range(..written, raw);
    }

    pub(super) fn set_query(&mut self, new: &str) {
        self.needs_readings = true;
        let path_length = self.exchange.request.raw_path().len();
        let target = self.exchange.target_mut();
        target.truncate(path_length);
        if !new.is_empty() {
            target.push('?');
        }
        for byte in new.bytes() {
            if byte.is_ascii_graphic() && !b"#\"<>".contains(&byte) {
                target.push(byte.into());
            } else {
                path::push_escape(byte, target);
            }
        }
    }
}

fn edit_request(headers: &mut Headers, edit: &Edit) -> Result<(), String> {
    if let Edit::Set(name, _) | Edit::Remove(name) = edit {
        headers.remove_lookalikes(editable(name)?);
    }
    if let Edit::Set(name, value) | Edit::Add(name, value) = edit {
        headers.append(editable(name)?, value.as_bytes());
    }
    Ok(())
}

fn edit_response(headers: &mut Headers, edit: &Edit) -> Result<(), String> {
    match edit {
        Edit::Set(name, value) => headers.set(editable(name)?, value.as_bytes()),
        Edit::Add(name, value) => headers.append(editable(name)?, value.as_bytes()),
        Edit::Remove(name) => headers.remove(editable(name)?),
    }
    Ok(())
}

fn editable(name: &HeaderName) -> Result<&str, String> {
    if name.is_reserved() {
        return Err(format!("edited {:?}, which frames the message or the connection", name.as_str()));
    }
    Ok(name.as_str())
}

/// Whether a header of this name would be untrue of a replacement body.
pub(super) fn describes_body(name: &[u8]) -> bool {
    DESCRIBE_BODY.into_iter().any(|known| name.eq_ignore_ascii_case(known))
}

const DESCRIBE_BODY: [&[u8]; 15] = [
    b"accept-ranges",
    b"content-digest",
    b"content-disposition",
    b"content-encoding",
    b"content-language",
    b"content-length",
    b"content-location",
    b"content-md5",
    b"content-range",
    b"content-type",
    b"digest",
    b"etag",
    b"last-modified",
    b"repr-digest",
    b"trailer",
];
