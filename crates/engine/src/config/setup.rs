//! What stands behind the `Setup` that a module is compiled with.

use std::{any::TypeId, ops::Range, sync::Arc};

use phasegate_module::{
    Bytes, Text,
    host::{Compiler, Erased, Parts, PublishedField, Read, RulePlaces},
    stage::StageId,
};
use phasegate_rules::Lists;

use super::{ReadFile, RuleList, Source, ZoneCompiler};
use crate::own_upstream_name;

pub(super) struct ZoneSetup<'a> {
    pub(super) zone: &'a str,
    pub(super) module: Option<&'static str>,
    pub(super) lists: Option<&'a Lists>,
    pub(super) compiler: &'a mut ZoneCompiler,
    pub(super) read: ReadFile<'a>,
}

impl Compiler for ZoneSetup<'_> {
    fn zone(&self) -> &str {
        self.zone
    }

    fn upstreams(&self) -> &[Text] {
        if self.compiler.is_tcp { &self.compiler.tcp_upstreams } else { &self.compiler.upstreams }
    }

    fn use_upstream(&mut self, name: &Text) -> Result<(), String> {
        let compiler = &mut *self.compiler;
        let zone = self.zone;
        if compiler.is_tenant && !compiler.grants.has_upstream(zone, name) {
            return Err(compiler.grants.upstream_refusal(zone, name));
        }
        compiler.named_upstreams.insert(name.clone());
        Ok(())
    }

    fn is_folder(&self, name: &str) -> bool {
        self.compiler.folders.contains(name)
    }

    fn reads_header(&mut self, name: &[u8]) -> bool {
        self.module.is_some_and(|module| self.compiler.reading.note_header(module, name))
    }

    fn own_upstream(&self, name: &str) -> Option<Text> {
        self.compiler.own_upstreams.iter().any(|own| own == name).then(|| own_upstream_name(self.zone, name))
    }

    fn fields(&self) -> &[Arc<PublishedField>] {
        &self.compiler.registry.fields
    }

    fn note_read(&mut self, stage: StageId, read: Read<'_>, at: Range<usize>) {
        let reading = &mut self.compiler.reading;
        let parts = match read {
            Read::Field(field) => return reading.note_field(self.module, stage, field.name, at),
            Read::Header(_) => Parts::REQUEST_HEADERS,
            Read::Parts(parts) => parts,
        };
        if let Some(module) = self.module.filter(|_| self.compiler.tracked.is_some()) {
            reading.note_parts(module, stage, parts);
        }
    }

    fn is_tcp(&self) -> bool {
        self.compiler.is_tcp
    }

    fn find_shared(&mut self, kind: TypeId, key: &[u8]) -> Option<Arc<Erased>> {
        let hash = self.compiler.hash(key);
        self.compiler.shared.find(kind, hash)
    }

    fn keep_shared(&mut self, kind: TypeId, key: &[u8], value: &Arc<Erased>) {
        let hash = self.compiler.hash(key);
        self.compiler.shared.keep(kind, hash, value);
    }

    fn read(&mut self, path: &str) -> Result<(String, String), String> {
        let source = (self.read)(path).and_then(|file| file.decode());
        source.map(Source::into_parts).map_err(|error| error.to_string())
    }

    fn read_bytes(&mut self, path: &str) -> Result<Bytes, String> {
        (self.read)(path).map(|file| file.bytes).map_err(|error| error.to_string())
    }

    fn lists(&self) -> Option<&Erased> {
        self.lists.map(|lists| lists as &Erased)
    }

    fn track(&mut self, rules: RulePlaces<'_>) -> Option<usize> {
        let tracked = self.compiler.tracked.as_mut()?;
        tracked.push(RuleList { zone: self.zone.into(), module: self.module, at: rules.into() });
        Some(tracked.len() - 1)
    }
}
