//! The list of a binary's modules, and the order in which their phases run.

use std::sync::Arc;

use phasegate_config_reader::Node;
use phasegate_config_reader::Shape;
use phasegate_module::{
    Fail, Module,
    config::{ConfigError, Setup},
    host::{Erased, PhaseInfo, Port, PortKind},
    lists::PhaseList,
};
use phasegate_module::{
    host::{FieldInfo, PublishedField},
    stage::StageId,
};
use serde::Deserialize;
use std::collections::BTreeMap;

use crate::guarded_headers::Guard;

/// The modules of one binary. Within a stage they run in the order listed, except that the producer of a module
/// value runs before its readers.
#[derive(Default)]
pub struct Modules {
    modules: Vec<ModuleEntry>,
    phases: Vec<PhaseEntry>,
}

impl Modules {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `M` at the end.
    #[must_use]
    pub fn module<M: Module>(mut self) -> Self {
        let entry = |info| PhaseEntry { module: M::NAME, on_failure: M::ON_FAILURE, info };
        self.phases.extend(M::Phases::phases().into_iter().map(entry));
        self.modules.push(ModuleEntry {
            name: M::NAME,
            compile: |node, setup| Ok(Arc::new(M::compile(M::Config::deserialize(node)?, setup)?)),
            schema: Shape::of::<M::Config>,
            guarded_headers: |settings| settings.downcast_ref().map(Guard::all_of::<M>).unwrap_or_default(),
        });
        self
    }

    /// Checks the list and settles the order of its phases.
    #[doc(hidden)]
    pub fn into_registry(mut self) -> Result<Arc<Registry>, RegistryError> {
        for (at, module) in self.modules.iter().enumerate() {
            if !is_plain_name(module.name) {
                return Err(RegistryError::BadName(module.name));
            }
            if self.modules[..at].iter().any(|earlier| earlier.name == module.name) {
                return Err(RegistryError::ListedTwice(module.name));
            }
        }
        if let Some(phase) = self.phases.iter().find(|phase| phase.hides_a_login()) {
            return Err(RegistryError::UndeclaredLogin(phase.title()));
        }
        self.phases.sort_by_key(|phase| phase.info.stage);
        let fields = published_fields(&self.phases)?;
        let mut order = Vec::new();
        for at in 0..self.phases.len() {
            place(at, &self.phases, &mut Vec::new(), &mut order)?;
        }
        let phases: Vec<_> = self.phases.into_iter().map(Arc::new).collect();
        Ok(Arc::new(Registry {
            modules: self.modules,
            fields,
            phases: order.iter().map(|&at| phases[at].clone()).collect(),
        }))
    }
}

/// `phases` are sorted by stage.
fn published_fields(phases: &[PhaseEntry]) -> Result<Vec<Arc<PublishedField>>, RegistryError> {
    let mut by_name = BTreeMap::<_, (StageId, Vec<FieldInfo>)>::new();
    for phase in phases {
        for field in phase.info.outputs.iter().flat_map(|port| &port.fields) {
            let is_word = |word: &str| word.starts_with(char::is_alphabetic) && is_plain_name(word);
            if !field.name.split('.').all(is_word) || phasegate_rules::is_built_in(field.name) {
                return Err(RegistryError::BadField(field.name));
            }
            let (_, sources) = by_name.entry(field.name).or_insert((phase.info.stage, Vec::new()));
            if sources.iter().any(|other| other.kind != field.kind) {
                return Err(RegistryError::FieldOfTwoTypes(field.name));
            }
            sources.push(*field);
        }
    }
    let join = |(name, (stage, sources)): (_, (_, Vec<FieldInfo>))| {
        Arc::new(PublishedField { name, kind: sources[0].kind, stage, sources: sources.into() })
    };
    Ok(by_name.into_iter().map(join).collect())
}

fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_')
}

/// Appends phase `at` to `order`, after the producers of all that it reads.
fn place(
    at: usize,
    phases: &[PhaseEntry],
    path: &mut Vec<usize>,
    order: &mut Vec<usize>,
) -> Result<(), RegistryError> {
    if order.contains(&at) {
        return Ok(());
    }
    if let Some(start) = path.iter().position(|&earlier| earlier == at) {
        let names: Vec<_> = path[start..].iter().chain([&at]).map(|&at| phases[at].title()).collect();
        return Err(RegistryError::Cycle(names.join(" needs ")));
    }
    path.push(at);
    for value in phases[at].info.inputs.iter().filter(|port| matches!(port.kind, PortKind::Value(_))) {
        let unpublished =
            || RegistryError::Unpublished { reader: phases[at].title(), value: value.name.clone() };
        let producer = phases.iter().position(|phase| phase.publishes(value)).ok_or_else(unpublished)?;
        place(producer, phases, path, order)?;
    }
    path.pop();
    order.push(at);
    Ok(())
}

/// A checked list of modules, with their phases in running order.
pub struct Registry {
    pub(crate) modules: Vec<ModuleEntry>,
    pub(crate) phases: Vec<Arc<PhaseEntry>>,
    /// Sorted by name.
    pub(crate) fields: Vec<Arc<PublishedField>>,
}

impl Registry {
    /// Each effect that needs a service of the binary's own, after the module that asks for it.
    pub fn calls(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.phases.iter().flat_map(|phase| {
            phase.info.outputs.iter().filter_map(|port| match port.kind {
                PortKind::Call(effect) => Some((phase.module, effect)),
                _ => None,
            })
        })
    }

    /// The shape of a `modules` table.
    pub fn shape(&self) -> Shape {
        Shape::Table(self.modules.iter().map(|module| (module.name, (module.schema)())).collect())
    }
}

pub(crate) struct ModuleEntry {
    pub(crate) name: &'static str,
    pub(crate) compile: fn(Node<'_>, &mut Setup<'_>) -> Result<Arc<Erased>, ConfigError>,
    pub(crate) schema: fn() -> Shape,
    pub(crate) guarded_headers: fn(&Erased) -> Vec<Guard>,
}

pub(crate) struct PhaseEntry {
    pub(crate) module: &'static str,
    pub(crate) on_failure: Fail,
    pub(crate) info: PhaseInfo,
}

impl PhaseEntry {
    fn title(&self) -> String {
        format!("{}::{}", self.module, self.info.name)
    }

    /// The names of the fields that it publishes.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &'static str> {
        self.info.outputs.iter().flat_map(|port| &port.fields).map(|field| field.name)
    }

    /// Whether it does what logins do, and has not said whether it is one.
    fn hides_a_login(&self) -> bool {
        let emits = |name: &str| self.info.outputs.iter().any(|port| port.name == name);
        let calls = self.info.outputs.iter().any(|port| matches!(port.kind, PortKind::Call(_)));
        let looks_like_one = calls || ["RequestHeader", "Fetch", "Verify"].into_iter().any(emits);
        self.info.stage == StageId::Protect
            && looks_like_one
            && !emits("Authenticated")
            && !self.info.lets_no_user_in
    }

    fn publishes(&self, value: &Port) -> bool {
        self.info.outputs.iter().any(|port| port.kind == value.kind)
    }
}

/// Why a list of modules cannot run.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RegistryError {
    /// A module's `NAME` cannot be a config key and a metric label.
    #[error("the module name {0:?} may only have lower-case letters, digits and `_`")]
    BadName(&'static str),
    /// Two modules have one name.
    #[error("two modules are named {0:?}")]
    ListedTwice(&'static str),
    /// A phase reads a value whose producer is not in the list, or does not list it as an output.
    #[error(
        "{reader} reads the value `{value}`, which no listed module publishes; add its module to the list"
    )]
    Unpublished {
        /// The phase.
        reader: String,
        /// The value's type.
        value: String,
    },
    /// A field's name is malformed or taken.
    #[error(
        "{0:?} cannot name a field; use words in lower case with dots between them, which rules do not have already"
    )]
    BadField(&'static str),
    /// Two values give one name different types.
    #[error("the field {0:?} is published with two different types")]
    FieldOfTwoTypes(&'static str),
    /// A `protect` phase may be a login, and does not say.
    #[error(
        "{0} may let users in, and a cache must know: emit `Authenticated` where it does, or else set `LETS_NO_USER_IN = true`"
    )]
    UndeclaredLogin(String),
    /// Phases of one stage wait for each other's values.
    #[error("module values form a cycle: {0}")]
    Cycle(String),
}
