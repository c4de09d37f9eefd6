//! The engine's side of the module API. Not for modules, and not covered by any stability promise.
#![allow(missing_docs)]

mod draft;
mod erased;
mod facts;
mod fields;
mod slots;

use alloc::{boxed::Box, string::String, vec::Vec};
use core::{
    cell::RefCell,
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

pub use crate::effect::{call::Called, compute::Compute};
pub use draft::*;
pub use erased::{Compiler, Erased, Parts, Pending, PhaseInfo, Port, PortKind, RulePlaces, short_name};
pub use facts::ReadFacts;
pub use fields::{FieldInfo, FieldKind, FieldTest, FieldValue, PublishedField, Read};
pub use phasegate_http_head::{Headers, RequestHead, ResponseHead};
pub use slots::{Owner, Slot, Slots};

use crate::{
    Bytes, HeaderName, HeaderValue, Text,
    cache::UseCache,
    effect::{Count, Counted, Failed, Fetch, Fetched, FindFile, Verify},
    input::Source,
    output::InternalRedirect,
};

/// All that is known of one request. A host fills it in; inputs read from it.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub request: RequestHead,
    /// The target as the client wrote it, once `request` has another. Empty until then.
    pub replaced_target: String,
    /// In normal form.
    pub host: String,
    /// In normal form. Left empty in a zone without modules.
    pub path: String,
    pub client_ip: IpAddr,
    pub client_certificate: Option<Text>,
    pub secure: bool,
    /// Kept only where some zone reads it.
    pub hello: Option<alloc::sync::Arc<crate::input::Hello>>,
    pub id: String,
    pub now: Duration,
    /// What has been read of the request body for phases that asked.
    pub body: Vec<u8>,
    pub body_ended: bool,
    /// How much of `body` the running phase may see.
    pub body_limit: usize,
    /// How a module wants the request cached.
    pub cache: Option<UseCache>,
    /// A module has emitted `Authenticated`, or has removed the client's `Authorization`.
    pub had_credentials: bool,
    /// How many internal redirects have led to this target.
    pub reentries: u8,
    /// Its status is zero until there is a response.
    pub response: ResponseHead,
    pub source: Source,
    /// The rules that have matched, each as its list and its position. Empty unless the host tracks rules.
    pub matched: RefCell<Vec<(usize, usize)>>,
    /// Set if the zone stands on a module that drafts its own messages.
    pub link: Option<alloc::sync::Arc<Link>>,
    pub draft: RefCell<Draft>,
    /// `request` is the drafted one, and the draft holds the client's.
    pub is_drafted: bool,
}

impl Exchange {
    #[inline]
    pub fn received_target(&self) -> &str {
        if self.replaced_target.is_empty() { &self.request.target } else { &self.replaced_target }
    }

    /// Makes `request` the drafted one, or the client's again.
    #[inline]
    pub fn turn_to_draft(&mut self, is_drafted: bool) {
        if core::mem::replace(&mut self.is_drafted, is_drafted) != is_drafted {
            core::mem::swap(&mut self.request, &mut self.draft.get_mut().request);
        }
    }

    /// The target, for changing.
    pub fn target_mut(&mut self) -> &mut String {
        if self.replaced_target.is_empty() {
            self.replaced_target.push_str(&self.request.target);
        }
        &mut self.request.target
    }
}

impl Default for Exchange {
    fn default() -> Self {
        Self {
            request: RequestHead::default(),
            replaced_target: String::new(),
            host: String::new(),
            path: String::new(),
            client_ip: Ipv4Addr::UNSPECIFIED.into(),
            client_certificate: None,
            secure: false,
            hello: None,
            id: String::new(),
            now: Duration::ZERO,
            body: Vec::new(),
            body_ended: false,
            body_limit: 0,
            cache: None,
            had_credentials: false,
            reentries: 0,
            response: ResponseHead::default(),
            source: Source::Proxy,
            matched: RefCell::default(),
            link: None,
            draft: RefCell::default(),
            is_drafted: false,
        }
    }
}

/// What a phase reads from.
#[derive(Clone, Copy)]
pub struct View<'r> {
    pub exchange: &'r Exchange,
    pub values: &'r Slots,
}

/// What a phase writes to. The engine empties it after each phase.
#[derive(Default)]
pub struct Outbox {
    pub actions: Vec<Action>,
    pub published: Vec<Slot>,
    /// See [`Owner`].
    pub is_top_level: bool,
    pub pending: Option<(Ask, Pending)>,
    pub carry: Option<Slot>,
    /// Emptied slots of earlier requests, so that values and carries do not allocate.
    pub spare: Slots,
}

pub enum Action {
    Respond { status: u16, headers: Vec<(HeaderName, HeaderValue)>, body: Option<(HeaderValue, Bytes)> },
    SetPath(String),
    SetRawPath(String),
    SetQuery(String),
    UseUpstream(Text),
    UseOrigin(crate::config::Url),
    Authenticated,
    Dispatch(Box<Fetch>),
    InternalRedirect(InternalRedirect),
    UseCache(UseCache),
    Fallback,
    RequestHeader(Edit),
    ResponseHeader(Edit),
    Transform(crate::output::TransformBody),
    Compress(crate::output::Compress),
    Drafted(Drafted),
    Metric(&'static str),
    LogField(&'static str, Text),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    Set(HeaderName, HeaderValue),
    Add(HeaderName, HeaderValue),
    Remove(HeaderName),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ask {
    Fetch(Fetch),
    Count(Count),
    Verify(Verify),
    FindFile(FindFile),
    Compute(Compute),
    Call(Called),
    Errand(Errand),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Fetched(Fetched),
    Counted(Counted),
    Verified(bool),
    Computed(Bytes),
    /// In JSON.
    Called(Bytes),
    Looked(Looked),
    Failed(Failed),
}
