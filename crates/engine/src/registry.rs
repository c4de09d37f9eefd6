//! The list of a binary's modules, and the order in which their phases run.

use std::sync::Arc;

use phasegate_config_reader::Node;
use phasegate_module::{
    Fail, Module,
    config::{ConfigError, Setup},
    host::{Erased, PhaseInfo, Port, PortKind},
    lists::PhaseList,
};
use serde::Deserialize;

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
            on_failure: M::ON_FAILURE,
            compile: |node, setup| Ok(Arc::new(M::compile(M::Config::deserialize(node)?, setup)?)),
            guarded_headers: |settings| settings.downcast_ref().map(Guard::all_of::<M>).unwrap_or_default(),
        });
        self
    }

    /// Checks the list and settles the order of its phases.
    #[doc(hidden)]
    pub fn into_registry(mut self) -> Result<Arc<Registry>, RegistryError> {
        for (at, module) in self.modules.iter().enumerate() {
            let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
            if module.name.is_empty() || !module.name.bytes().all(is_plain) {
                return Err(RegistryError::BadName(module.name));
            }
            if self.modules[..at].iter().any(|earlier| earlier.name == module.name) {
                return Err(RegistryError::ListedTwice(module.name));
            }
        }
        self.phases.sort_by_key(|phase| phase.info.stage);
        let mut order = Vec::new();
        for at in 0..self.phases.len() {
            place(at, &self.phases, &mut Vec::new(), &mut order)?;
        }
        let phases: Vec<_> = self.phases.into_iter().map(Arc::new).collect();
        Ok(Arc::new(Registry {
            modules: self.modules,
            phases: order.iter().map(|&at| phases[at].clone()).collect(),
        }))
    }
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
}

pub(crate) struct ModuleEntry {
    pub(crate) name: &'static str,
    pub(crate) on_failure: Fail,
    pub(crate) compile: fn(Node<'_>, &mut Setup<'_>) -> Result<Arc<Erased>, ConfigError>,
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
    /// Phases of one stage wait for each other's values.
    #[error("module values form a cycle: {0}")]
    Cycle(String),
}
