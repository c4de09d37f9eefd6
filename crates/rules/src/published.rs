//! The fields that modules publish, as rules and templates read them.

use alloc::{boxed::Box, format, string::String, sync::Arc};
use core::cmp::Ordering;

use phasegate_module::{
    config::{ConfigError, Setup, Spanned},
    host::{FieldKind, FieldValue, PublishedField, Read, ReadFacts},
    input::Facts,
    stage::StageId,
};

use crate::value::Test;

/// A published field and, for a map, a key in it.
#[derive(Clone)]
pub(crate) struct Published {
    pub(crate) field: Arc<PublishedField>,
    pub(crate) key: Box<str>,
}

impl Published {
    pub(crate) fn named(name: &str, setup: &Setup) -> Option<Self> {
        let field = setup.fields().iter().find(|field| field.name == name)?;
        Some(Self { field: field.clone(), key: Box::default() })
    }

    /// In a template, a key follows its map's name after a dot.
    pub(crate) fn of_token(token: &str, setup: &Setup) -> Option<Self> {
        setup.fields().iter().find_map(|field| {
            let rest = token.strip_prefix(field.name)?;
            let key = match field.kind {
                FieldKind::Map => rest.strip_prefix('.').filter(|key| !key.is_empty())?,
                _ => rest.is_empty().then_some("")?,
            };
            Some(Self { field: field.clone(), key: key.into() })
        })
    }

    pub(crate) fn any_text(&self, facts: Facts<'_>, test: Test<'_>) -> bool {
        self.any(facts, |value| matches!(value, FieldValue::Text(text) if test(text.as_bytes())))
    }

    pub(crate) fn any_integer(&self, facts: Facts<'_>, test: &mut dyn FnMut(i64) -> bool) -> bool {
        self.any(facts, |value| matches!(value, FieldValue::Integer(number) if test(number)))
    }

    pub(crate) fn holds(&self, facts: Facts<'_>) -> bool {
        self.any(facts, |value| matches!(value, FieldValue::Bool(true)))
    }

    /// Its values with commas between them.
    pub(crate) fn to_text(&self, facts: Facts<'_>) -> String {
        let mut out = String::new();
        self.any(facts, |value| {
            out += if out.is_empty() { "" } else { "," };
            match value {
                FieldValue::Text(text) => out += text,
                FieldValue::Integer(number) => out += &format!("{number}"),
                FieldValue::Bool(holds) => out += &format!("{holds}"),
            }
            false
        });
        out
    }

    pub(crate) fn read(&self) -> Read<'_> {
        Read::Field(&self.field)
    }

    fn any(&self, facts: Facts<'_>, mut test: impl FnMut(FieldValue<'_>) -> bool) -> bool {
        facts.any_of_field(&self.field, &self.key, &mut test)
    }
}

/// Is called with each thing that an expression reads.
pub(crate) type ReadVisitor<'a> = &'a mut dyn FnMut(Read<'_>);

/// Tells the host what `source` reads, and returns whether that is something which a login gives. Compiled expressions are shared,
/// so this is apart from parsing, and is done for each zone.
pub(crate) fn declare(
    each_read: impl FnOnce(ReadVisitor<'_>),
    stage: StageId,
    source: &Spanned<String>,
    setup: &mut Setup,
) -> Result<bool, ConfigError> {
    let mut outcome = Ok(false);
    each_read(&mut |read| match read {
        Read::Field(field) if field.stage > stage => {
            outcome = Err(source.error(format_args!(
                "{:?} cannot be read in stage {}: it is published later, in stage {}",
                field.name,
                stage.name(),
                field.stage.name()
            )));
        }
        _ => {
            setup.note_read(stage, read, source);
            if stage <= StageId::Protect
                && setup.waits_for_logins(read)
                && let Ok(waits) = &mut outcome
            {
                *waits = true;
            }
        }
    });
    outcome
}

impl Ord for Published {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.field.name, &self.key).cmp(&(other.field.name, &other.key))
    }
}

impl PartialOrd for Published {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Published {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Published {}
