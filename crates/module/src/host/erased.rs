//! Phases with their types erased, so that one engine can run any list of them.

use alloc::{string::String, sync::Arc, vec::Vec};
use core::{
    any::{Any, TypeId, type_name},
    ops::Range,
};

use super::{FieldInfo, PublishedField, Read};
use super::{Outbox, Reply, View};
use crate::{
    Cx, Fail, Filter, Module, Phase, Probe, Text,
    effect::{Effect, Resume},
    lists::{InputList, OutputList},
    stage::{Stage, StageId},
};

/// A value of some module's type.
pub type Erased = dyn Any + Send + Sync;

pub struct PhaseInfo {
    pub name: String,
    pub stage: StageId,
    pub stays_before_logins: bool,
    pub lets_no_user_in: bool,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub filters: Vec<&'static str>,
    pub passes_zone_filters: fn(&Erased) -> bool,
    /// Absent if the phase has no request filter.
    pub passes_request_filters: Option<fn(&Erased, View<'_>) -> bool>,
    /// The words of the first filter that does not hold. Without a request, only zone filters are tried.
    pub failed_filter: fn(&Erased, Option<View<'_>>) -> Option<&'static str>,
    /// Absent if the phase does not read the body.
    pub body_limit: Option<fn(&Erased) -> usize>,
    pub run: for<'r> fn(&Erased, View<'r>, &'r mut Outbox),
}

impl PhaseInfo {
    pub(crate) fn of<P: Phase>() -> Self {
        // Not `assert!`, whose report quotes core's source only where that is installed.
        const {
            let allowed = match (P::Stage::ID, P::Module::ON_FAILURE) {
                (StageId::Protect, Fail::Open) => None,
                _ => Some(()),
            };
            allowed.expect("a module with a `Protect` phase must use `Fail::Closed`");
        }
        let inputs = P::Inputs::ports();
        let reads_body = inputs.iter().any(|port| port.kind == PortKind::Body);
        let has_request_filter = P::FILTERS.iter().any(|filter| matches!(filter, Filter::Request(..)));
        Self {
            name: short_name::<P>(),
            stage: P::Stage::ID,
            stays_before_logins: P::STAYS_BEFORE_LOGINS,
            lets_no_user_in: P::LETS_NO_USER_IN,
            inputs,
            outputs: P::Outputs::ports(),
            filters: P::FILTERS
                .iter()
                .map(|(Filter::Zone(name, _) | Filter::Request(name, _))| *name)
                .collect(),
            passes_zone_filters: |module| {
                P::FILTERS
                    .iter()
                    .all(|filter| !matches!(filter, Filter::Zone(_, passes) if !passes(zone::<P>(module))))
            },
            passes_request_filters: has_request_filter.then_some(|module, view| {
                let zone = zone::<P>(module);
                let probe = Probe::new(view);
                P::FILTERS
                    .iter()
                    .all(|filter| !matches!(filter, Filter::Request(_, passes) if !passes(zone, &probe)))
            }),
            failed_filter: |module, view| {
                let zone = zone::<P>(module);
                P::FILTERS.iter().find_map(|filter| match (filter, view) {
                    (Filter::Zone(words, passes), None) => (!passes(zone)).then_some(*words),
                    (Filter::Request(words, passes), Some(view)) => {
                        (!passes(zone, &Probe::new(view))).then_some(*words)
                    }
                    _ => None,
                })
            },
            body_limit: reads_body.then_some(|module| P::body_limit(zone::<P>(module))),
            run: |module, view, outbox| P::run(zone::<P>(module), Cx::new(view, outbox)),
        }
    }
}

/// The way back into a phase that has asked for an effect.
#[derive(Clone, Copy)]
pub struct Pending(pub for<'r> fn(&Erased, View<'r>, &'r mut Outbox, Reply));

impl Pending {
    pub(crate) fn of<P: Resume<E>, E: Effect>() -> Self {
        Self(|module, view, outbox, reply| {
            let Some(mut slot) = outbox.carry.take() else { return };
            let Some(carry) = slot.content::<P::Carry>().and_then(Option::take) else { return };
            outbox.spare.push(slot);
            match E::from_reply(reply) {
                Ok(reply) => P::resume(zone::<P>(module), Cx::new(view, outbox), carry, reply),
                Err(why) if P::Module::ON_FAILURE == Fail::Open => {
                    P::failed(zone::<P>(module), Cx::new(view, outbox), carry, why)
                }
                // The engine has seen to the failures that a host reports. This reply does not fit the effect.
                Err(_) => outbox.actions.push(super::Action::Respond {
                    status: 503,
                    headers: Vec::new(),
                    body: None,
                }),
            }
        })
    }
}

#[inline]
fn zone<P: Phase>(module: &Erased) -> &P::Module {
    module.downcast_ref().expect("a plan pairs each phase with its own module's settings")
}

/// One entry of a phase's `Inputs` or `Outputs`.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub kind: PortKind,
    /// Those of a module value.
    pub fields: Vec<FieldInfo>,
}

impl Port {
    pub(crate) fn new(name: &str, kind: PortKind) -> Self {
        Self { name: name.into(), kind, fields: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortKind {
    /// It reads or changes these parts of the exchange.
    Parts(Parts),
    Value(TypeId),
    /// What it reads depends on the zone's rules and templates.
    Fields,
    Body,
    Effect,
    /// The binary's own effect of this name.
    Call(&'static str),
}

/// A set of the parts of an exchange that modules can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parts(u8);

impl Parts {
    pub const NONE: Self = Self(0);
    pub const TARGET: Self = Self(1);
    pub const REQUEST_HEADERS: Self = Self(2);
    pub const STATUS: Self = Self(4);
    pub const RESPONSE_HEADERS: Self = Self(8);
    pub const REQUEST: Self = Self(Self::TARGET.0 | Self::REQUEST_HEADERS.0);
    pub const RESPONSE: Self = Self(Self::STATUS.0 | Self::RESPONSE_HEADERS.0);
    pub const ALL: Self = Self(Self::REQUEST.0 | Self::RESPONSE.0);

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// What stands behind a [`Setup`](crate::config::Setup).
pub trait Compiler {
    fn zone(&self) -> &str;
    /// Sorted.
    fn upstreams(&self) -> &[Text];
    fn find_shared(&mut self, kind: TypeId, key: &[u8]) -> Option<Arc<Erased>>;
    fn keep_shared(&mut self, kind: TypeId, key: &[u8], value: &Arc<Erased>);

    /// What the host calls the zone's own upstream of this name, if the zone has one.
    fn own_upstream(&self, _name: &str) -> Option<Text> {
        None
    }

    /// The fields that the binary's modules publish, sorted by name.
    fn fields(&self) -> &[Arc<PublishedField>] {
        &[]
    }

    /// Notes what the text at these bytes of the config reads in `stage`.
    fn note_read(&mut self, _stage: StageId, _read: Read<'_>, _at: Range<usize>) {}

    /// Notes that the zone names this upstream, or says why it may not.
    fn use_upstream(&mut self, _name: &Text) -> Result<(), String> {
        Ok(())
    }

    /// Whether the upstream of this name is a folder of static files.
    fn is_folder(&self, _name: &str) -> bool {
        false
    }

    /// Notes that the module reads this request header, and says whether one of the zone's logins sets it.
    fn reads_header(&mut self, _name: &[u8]) -> bool {
        false
    }

    /// The name by which messages call the file, and its text.
    fn read(&mut self, _path: &str) -> Result<(String, String), String> {
        Err("this host reads no files".into())
    }

    fn read_bytes(&mut self, _path: &str) -> Result<crate::Bytes, String> {
        Err("this host reads no files".into())
    }

    /// The zone's `phasegate_rules::Lists`, if it has any.
    fn lists(&self) -> Option<&Erased> {
        None
    }

    /// Whether the zone takes TCP connections, and no requests.
    fn is_tcp(&self) -> bool {
        false
    }

    /// Numbers a list of rules, if the host wants to hear which ones match.
    fn track(&mut self, _rules: RulePlaces<'_>) -> Option<usize> {
        None
    }
}

/// Where the rules of one list are written.
pub enum RulePlaces<'a> {
    /// At these bytes of the zone's file.
    Config(&'a mut dyn Iterator<Item = Range<usize>>),
    /// In the file of this name. A rule's position is its line.
    File(&'a str),
}

/// The name of `T` without any module path, also inside `<>`.
pub fn short_name<T>() -> String {
    let parts = type_name::<T>().split_inclusive(['<', '>', ',', '(', ' ']);
    parts.map(|part| part.rsplit("::").next().unwrap_or(part)).collect()
}
