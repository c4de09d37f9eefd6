//! A compiled zone, and the plan of phases that its requests run.

use std::sync::Arc;

use crate::Destinations;
use crate::{order::Reads, top_level::Joined};
use arc_swap::ArcSwapOption;
use phasegate_module::config::Url;
use phasegate_module::{
    Text,
    config::{ByteSize, Spanned},
    host::Erased,
    stage::StageId,
};
use serde::Deserialize;

use crate::{GuardedHeaders, HostPattern, Migration, guarded_headers::Guard, registry::PhaseEntry};

/// One tenant's hosts and settings, compiled.
#[non_exhaustive]
pub struct Zone {
    /// Its key under `zones`, or its file's name.
    pub name: Text,
    /// The hosts that it serves.
    pub hosts: Vec<Spanned<HostPattern>>,
    /// Where its requests go unless a module answers or routes them.
    pub upstream: Option<Text>,
    /// Whether it takes TCP connections, and no requests.
    pub is_tcp: bool,
    /// Whether it comes from `zones_dir` or etcd, and so reaches only what the main file grants it.
    pub is_tenant: bool,
    /// Its own limit on request bodies, in bytes.
    pub max_body_size: Option<u64>,
    /// Whether and how it asks clients for certificates.
    pub client_certificates: Option<Box<ClientCertificates>>,
    /// How it shares its traffic with the legacy proxy, if it does.
    pub migration: Option<Box<Migration>>,
    /// Where its clients may open tunnels to with `CONNECT`.
    pub connect: Option<Arc<Destinations>>,
    /// Its phases.
    pub plan: Plan,
    /// What the host has made of its `upstreams` table.
    pub own_upstreams: Option<Arc<Erased>>,
    /// The server of nginx.conf to which it adds its modules.
    pub nginx_server: Option<Box<Spanned<String>>>,
    /// The settings of its [base](crate::Base), if it has one.
    pub base: Option<Arc<Erased>>,
    pub(crate) joined: ArcSwapOption<Joined>,
}

/// What plans and hosts call the upstream that `zone` has as `name`. No name in the main file starts with `@`.
pub fn own_upstream_name(zone: &str, name: &str) -> Text {
    format!("@{zone}/{name}").into()
}

/// What a run calls the server that a module has chosen with `UseOrigin`.
pub(crate) fn origin_name(url: &Url) -> Text {
    format!("@{}", url.origin()).into()
}

/// The server that a run's upstream stands for, if a module has chosen it with `UseOrigin`.
pub fn chosen_origin(upstream: &str) -> Option<Url> {
    upstream.strip_prefix('@')?.parse().ok()
}

/// A zone's `client_certificates` table.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct ClientCertificates {
    /// A PEM file with the authorities that may sign them.
    pub ca: Spanned<String>,
    /// Lets clients without a certificate in, for rules to judge. Off by default.
    #[serde(default)]
    pub optional: bool,
}

/// The phases that one zone uses, in running order. Modules that it does not use cost it nothing.
#[derive(Default)]
pub struct Plan {
    pub(crate) steps: Box<[Step]>,
    /// The first step that comes after the target has had its last change.
    pub(crate) protect_at: usize,
    /// The first step after `protect`.
    pub(crate) answer_at: usize,
    /// The first step after `route`.
    pub(crate) forward_at: usize,
    /// The first step that has a response.
    pub(crate) response_at: usize,
    /// The first step that runs after the response is sent.
    pub(crate) log_at: usize,
    guarded_headers: Option<Arc<GuardedHeaders>>,
    has_identity_headers: bool,
    pub(crate) uses_cache: bool,
    /// Whether an internal redirect could lead anywhere.
    pub(crate) can_reenter: bool,
    pub(crate) has_top_level: bool,
    /// Set if the zone can change a request's headers before the top level has judged them.
    pub(crate) top_level_view: Option<Box<TopLevelView>>,
    /// The first step of its [base](crate::Base), if it has one.
    pub(crate) base_at: Option<usize>,
    /// The step after the one in which the base drafts a request.
    pub(crate) pass_at: usize,
}

#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) phase: Arc<PhaseEntry>,
    pub(crate) settings: Arc<Erased>,
    pub(crate) reads: Option<Arc<Reads>>,
    pub(crate) is_top_level: bool,
}

/// What the top level itself takes out of the request that it judges.
pub(crate) struct TopLevelView {
    pub(crate) identity: Option<Arc<GuardedHeaders>>,
}

impl Step {
    pub(crate) fn emits(&self, output: &str) -> bool {
        self.phase.info.outputs.iter().any(|port| port.name == output)
    }

    pub(crate) fn stage(&self) -> StageId {
        self.phase.info.stage
    }
}

impl Plan {
    pub(crate) fn new(steps: Vec<Step>, guarded: Vec<Guard>) -> Self {
        let first_at = |stage| steps.partition_point(|step| step.phase.info.stage < stage);
        let emits =
            |name| steps.iter().flat_map(|step| &step.phase.info.outputs).any(|port| port.name == name);
        let drafts = |step: &Step| step.phase.info.outputs.iter().any(|port| port.name == "Drafted");
        Self {
            base_at: steps.iter().position(drafts),
            pass_at: steps
                .iter()
                .position(|step| drafts(step) && step.stage() == StageId::Forward)
                .map_or(0, |at| at + 1),
            forward_at: first_at(StageId::Forward),
            protect_at: first_at(StageId::Protect),
            answer_at: first_at(StageId::Answer),
            response_at: first_at(StageId::Error),
            log_at: first_at(StageId::Log),
            uses_cache: emits("UseCache"),
            can_reenter: emits("UseUpstream") || emits("InternalRedirect"),
            top_level_view: None,
            has_top_level: steps.iter().any(|step| step.is_top_level),
            steps: steps.into(),
            has_identity_headers: guarded.iter().any(|guard| guard.is_identity),
            guarded_headers: GuardedHeaders::new(guarded),
        }
    }

    /// What a request's trailers may not have, if anything.
    #[inline]
    pub fn guarded_headers(&self) -> Option<&Arc<GuardedHeaders>> {
        self.guarded_headers.as_ref()
    }

    /// The same, if any of them [says who the client is](GuardedHeaders::is_identity).
    #[inline]
    pub fn identity_headers(&self) -> Option<&Arc<GuardedHeaders>> {
        self.guarded_headers.as_ref().filter(|_| self.has_identity_headers)
    }

    /// Whether any phase is in stage `protect`.
    pub fn protects(&self) -> bool {
        self.protect_at < self.answer_at
    }

    /// The same, without the top level's.
    pub fn protects_itself(&self) -> bool {
        self.steps[self.protect_at..self.answer_at].iter().any(|step| !step.is_top_level)
    }

    /// Whether any phase is in stage `log`.
    #[inline]
    pub fn logs(&self) -> bool {
        self.log_at < self.steps.len()
    }

    /// Whether any phase has the `TlsHello` input.
    pub fn reads_hello(&self) -> bool {
        self.steps.iter().flat_map(|step| &step.phase.info.inputs).any(|port| port.name == "TlsHello")
    }

    /// The names of the fields that its phases publish, each with its stage.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, StageId)> {
        self.steps.iter().flat_map(|step| step.phase.fields().map(|field| (field, step.stage())))
    }

    /// The first module that chooses an upstream.
    pub(crate) fn router(&self) -> Option<&'static str> {
        self.steps.iter().find(|step| step.stage() == StageId::Route).map(|step| step.phase.module)
    }

    /// Whether no phase runs.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}

/// A `max_body_size`, in bytes. NGINX reads zero as "no limit", so zero is refused and not taken to forbid bodies.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "ByteSize")]
pub struct BodyLimit(pub u64);

impl TryFrom<ByteSize> for BodyLimit {
    type Error = &'static str;

    fn try_from(ByteSize(size): ByteSize) -> Result<Self, Self::Error> {
        if size == 0 {
            Err(r#"it cannot be zero; for no real limit, write "1000TiB""#)
        } else {
            Ok(Self(size))
        }
    }
}
