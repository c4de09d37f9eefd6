//! Published fields with their types erased, so that any rule can read any module's.

use alloc::{boxed::Box, vec::Vec};
use core::any::{Any, TypeId};

use super::{Parts, Slots};
use crate::{Field, ModuleValue, stage::StageId};

/// One name, with every value of the binary that gives it.
#[derive(Debug)]
pub struct PublishedField {
    pub name: &'static str,
    pub kind: FieldKind,
    /// The earliest in which any module publishes it.
    pub stage: StageId,
    pub sources: Box<[FieldInfo]>,
}

/// One entry of a value's [`ModuleValue::FIELDS`].
#[derive(Clone, Copy, Debug)]
pub struct FieldInfo {
    pub name: &'static str,
    pub kind: FieldKind,
    holds: TypeId,
    position: usize,
    any: fn(&dyn Any, usize, &str, FieldTest<'_>) -> bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    Text,
    Code,
    Integer,
    Bool,
    Map,
}

#[derive(Clone, Copy)]
pub enum FieldValue<'a> {
    Text(&'a str),
    Integer(i64),
    Bool(bool),
}

/// Takes one of a field's values, and says whether it is the one looked for.
pub type FieldTest<'a> = &'a mut dyn FnMut(FieldValue<'_>) -> bool;

/// Something that a rule or a template reads, of all that a module could change.
#[derive(Clone, Copy)]
pub enum Read<'a> {
    Parts(Parts),
    /// The request header of this name.
    Header(&'a [u8]),
    Field(&'a PublishedField),
}

impl PublishedField {
    /// Whether `test` accepts what the newest value that has this field gives for it. Only a map looks at `key`.
    pub fn any(&self, values: &Slots, key: &str, test: FieldTest<'_>) -> bool {
        let source_of = |holds| self.sources.iter().find(|source| source.holds == holds);
        let Some(slot) = values.newest(|holds| source_of(holds).is_some()) else { return false };
        source_of(slot.holds()).is_some_and(|source| (source.any)(slot.as_any(), source.position, key, test))
    }
}

impl FieldInfo {
    pub(crate) fn all_of<V: ModuleValue>() -> Vec<Self> {
        let describe = |(position, field): (usize, &Field<V>)| {
            let (name, kind) = match *field {
                Field::Text(name, _) => (name, FieldKind::Text),
                Field::Code(name, _) => (name, FieldKind::Code),
                Field::Integer(name, _) => (name, FieldKind::Integer),
                Field::Bool(name, _) => (name, FieldKind::Bool),
                Field::Map(name, _) => (name, FieldKind::Map),
            };
            Self { name, kind, holds: TypeId::of::<V>(), position, any: any::<V> }
        };
        V::FIELDS.iter().enumerate().map(describe).collect()
    }
}

fn any<V: ModuleValue>(content: &dyn Any, position: usize, key: &str, test: FieldTest<'_>) -> bool {
    let Some(Some(value)) = content.downcast_ref::<Option<V>>() else { return false };
    match V::FIELDS[position] {
        Field::Text(_, read) | Field::Code(_, read) => {
            read(value).is_some_and(|text| test(FieldValue::Text(text)))
        }
        Field::Integer(_, read) => read(value).is_some_and(|number| test(FieldValue::Integer(number))),
        Field::Bool(_, read) => test(FieldValue::Bool(read(value))),
        Field::Map(_, read) => read(value, key).iter().any(|text| test(FieldValue::Text(text))),
    }
}
