//! The left side of a comparison: fields, and functions of them.

use alloc::{boxed::Box, format};

use crate::published::{Published, ReadVisitor};
use crate::{
    array::Array,
    field::Field,
    value::{Buffer, Case, Decode, Scope, Test},
};
use phasegate_module::host::ReadFacts;
use phasegate_module::host::{Parts, Read};

/// An expression that yields a string.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Text {
    Field(Field),
    Folded(Field, Case),
    Derived(Box<Derived>),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Derived {
    Constant(Box<[u8]>),
    /// `array[n]`
    Nth(Array, usize),
    /// `array[*]`
    Element,
    Published(Published),
    Folded(Text, Case),
    Decoded(Text, Decode),
    /// The value, and what it decodes to.
    EitherSpelling(Text),
    Digits(Number),
    Concat(Box<[Text]>),
}

impl Text {
    /// Whether `test` accepts a value of this expression.
    #[inline]
    pub(crate) fn any(&self, scope: &Scope<'_>, test: &mut impl FnMut(&[u8]) -> bool) -> bool {
        if let Self::Field(field) = self
            && let Some(value) = field.stored(scope.facts)
        {
            return test(value.as_bytes());
        }
        self.any_computed(scope, test)
    }

    fn any_computed(&self, scope: &Scope<'_>, test: Test<'_>) -> bool {
        match self {
            Self::Field(field) => field.any(scope.facts, test),
            Self::Folded(field, case) => field.any(scope.facts, &mut |value| case.lend(value, test)),
            Self::Derived(derived) => derived.any(scope, test),
        }
    }

    pub(crate) fn folded(self, case: Case) -> Self {
        match self {
            Self::Field(field) | Self::Folded(field, _) => Self::Folded(field, case),
            Self::Derived(_) => Derived::Folded(self, case).into(),
        }
    }

    /// The expression without any outer `lower` or `upper`.
    pub(crate) fn unfolded(&self) -> Self {
        match self {
            Self::Field(field) | Self::Folded(field, _) => Self::Field(*field),
            Self::Derived(derived) => match &**derived {
                Derived::Folded(inner, _) => inner.unfolded(),
                _ => self.clone(),
            },
        }
    }

    pub(crate) fn each_read(&self, visitor: ReadVisitor<'_>) {
        let derived = match self {
            Self::Field(field) | Self::Folded(field, _) => return visitor(Read::Parts(field.parts())),
            Self::Derived(derived) => derived,
        };
        match &**derived {
            Derived::Published(published) => visitor(published.read()),
            Derived::Nth(array, _) => array.each_read(visitor),
            Derived::Folded(inner, _) | Derived::Decoded(inner, _) | Derived::EitherSpelling(inner) => {
                inner.each_read(visitor)
            }
            Derived::Digits(number) => number.each_read(visitor),
            Derived::Concat(parts) => parts.iter().for_each(|part| part.each_read(visitor)),
            Derived::Constant(_) | Derived::Element => {}
        }
    }

    /// An argument, or a case of one, both as written and decoded. `role=%61dmin` must not get past `eq "admin"`.
    pub(crate) fn in_either_spelling(self) -> Self {
        match &self {
            Self::Derived(derived) if let Derived::Folded(inner, case) = &**derived => {
                inner.clone().in_either_spelling().folded(*case)
            }
            _ => Derived::EitherSpelling(self).into(),
        }
    }

    /// How many values are joined in this one.
    pub(crate) fn parts(&self) -> usize {
        let Self::Derived(derived) = self else { return 1 };
        match &**derived {
            Derived::Folded(inner, _) | Derived::Decoded(inner, _) => inner.parts(),
            Derived::Digits(Number::Length(inner)) => inner.parts(),
            Derived::Concat(parts) => parts.iter().map(Self::parts).sum(),
            _ => 1,
        }
    }
}

impl From<Derived> for Text {
    fn from(derived: Derived) -> Self {
        Self::Derived(Box::new(derived))
    }
}

impl Derived {
    fn any(&self, scope: &Scope<'_>, test: Test<'_>) -> bool {
        match self {
            Self::Constant(value) => test(value),
            Self::Nth(array, position) => array.nth(*position, scope.facts, test),
            Self::Published(published) => published.any_text(scope.facts, test),
            Self::Element => scope.element.is_some_and(test),
            Self::Folded(inner, case) => inner.any_computed(scope, &mut |value| case.lend(value, test)),
            Self::Decoded(inner, decode) => inner.any_computed(scope, &mut |value| decode.lend(value, test)),
            Self::EitherSpelling(inner) => inner.any_computed(scope, &mut |value| {
                test(value) || Decode::Once.lend(value, &mut |decoded| decoded != value && test(decoded))
            }),
            Self::Digits(number) => number.any(scope, |value| test(format!("{value}").as_bytes())),
            Self::Concat(parts) => {
                let mut joined = Buffer::new();
                for part in parts {
                    part.any_computed(scope, &mut |value| {
                        joined.extend_from_slice(value);
                        false
                    });
                }
                test(&joined)
            }
        }
    }
}

/// An expression that yields an integer.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Number {
    Status,
    Timestamp,
    Length(Text),
    Count(Box<Array>),
    Published(Box<Published>),
}

impl Number {
    pub(crate) fn each_read(&self, visitor: ReadVisitor<'_>) {
        match self {
            Self::Length(text) => text.each_read(visitor),
            Self::Count(array) => array.each_read(visitor),
            Self::Published(published) => visitor(published.read()),
            Self::Status => visitor(Read::Parts(Parts::STATUS)),
            Self::Timestamp => {}
        }
    }

    pub(crate) fn any(&self, scope: &Scope<'_>, mut test: impl FnMut(i64) -> bool) -> bool {
        match self {
            Self::Status => scope.facts.status().is_some_and(|status| test(status.into())),
            Self::Timestamp => test(scope.facts.now().as_secs().try_into().unwrap_or(i64::MAX)),
            Self::Length(text) => text.any_computed(scope, &mut |value| test(value.len() as i64)),
            Self::Count(array) => test(array.count(scope.facts)),
            Self::Published(published) => published.any_integer(scope.facts, &mut test),
        }
    }
}
