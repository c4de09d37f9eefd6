//! The module values that a library opens to Lua. They cross as JSON.

use std::collections::BTreeMap;

use phasegate_engine::Run;
use phasegate_module::{ModuleValue, config::ConfigError};
use serde::{Serialize, de::DeserializeOwned};

#[derive(Default)]
pub(crate) struct Values {
    readers: BTreeMap<&'static str, Box<Reader>>,
    writers: BTreeMap<&'static str, Box<Writer>>,
}

type Reader = dyn Fn(&Run) -> Option<serde_json::Result<String>>;
type Writer = dyn Fn(&[u8], Option<&mut Run>) -> serde_json::Result<()>;

impl Values {
    pub(crate) fn add_reader<V: ModuleValue, T: Serialize + 'static>(
        &mut self,
        name: &'static str,
        show: fn(&V) -> T,
    ) {
        let read = move |run: &Run| Some(serde_json::to_string(&show(run.value()?)));
        assert!(
            self.readers.insert(name, Box::new(read)).is_none(),
            "two readable values are named {name:?}"
        );
    }

    pub(crate) fn add_writer<V: ModuleValue, T: DeserializeOwned + 'static>(
        &mut self,
        name: &'static str,
        make: fn(T) -> V,
    ) {
        let write = move |json: &[u8], run: Option<&mut Run>| {
            let value = make(serde_json::from_slice(json)?);
            run.map(|run| run.supply(value)).unwrap_or_default();
            Ok(())
        };
        assert!(
            self.writers.insert(name, Box::new(write)).is_none(),
            "two writable values are named {name:?}"
        );
    }

    /// There is no `run` for a request that no zone has taken.
    pub(crate) fn read(&self, name: &str, run: Option<&Run>) -> Result<Option<String>, String> {
        let json = run.and_then(find(&self.readers, "readable value", name)?).transpose();
        json.map_err(|error| format!("the value {name:?} cannot be written as JSON: {error}"))
    }

    pub(crate) fn write(&self, name: &str, json: &[u8], run: Option<&mut Run>) -> Result<(), String> {
        let write = find(&self.writers, "writable value", name)?;
        write(json, run).map_err(|error| format!("that is no value for {name:?}: {error}"))
    }
}

fn find<'a, T>(named: &'a BTreeMap<&'static str, T>, kind: &str, name: &str) -> Result<&'a T, String> {
    named.get(name).ok_or_else(|| ConfigError::unknown(kind, name, named.keys().copied()).to_string())
}
