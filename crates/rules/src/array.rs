//! The parts of a message that are lists of names with values: headers, arguments, cookies and form fields.

use alloc::boxed::Box;

use crate::published::{Published, ReadVisitor};
use phasegate_module::host::ReadFacts;
use phasegate_module::host::{Parts, Read};
use phasegate_module::input::Facts;

use crate::{
    form,
    value::{Case, Decode, Scope, Test},
};

/// A list of strings taken from a map.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Array {
    OfMessage(Map, Column),
    Published(Published),
}

/// A part of the request or response that is a list of names with values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Map {
    RequestHeaders,
    ResponseHeaders,
    Arguments,
    Cookies,
    Form,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Column {
    Names,
    Values,
    /// The values of one name, which is in the form that [`Map::lend_name`] gives.
    Named(Box<[u8]>),
}

impl Array {
    /// Whether `test` accepts an element.
    pub(crate) fn any(&self, facts: Facts<'_>, test: Test<'_>) -> bool {
        let (map, column) = match self {
            Self::OfMessage(map, column) => (*map, column),
            Self::Published(published) => return published.any_text(facts, test),
        };
        match column {
            Column::Names => map.any(facts, |name, _| map.lend_name(name, test)),
            Column::Values => map.any(facts, |_, value| test(value)),
            Column::Named(key) if map.is_headers() => {
                map.any(facts, |name, value| name.eq_ignore_ascii_case(key) && test(value))
            }
            Column::Named(key) => {
                map.any(facts, |name, value| map.lend_name(name, &mut |name| *name == **key) && test(value))
            }
        }
    }

    /// Whether `test` accepts the scope of an element.
    ///
    /// An empty array counts as one missing element. Otherwise `all(key[*] eq "secret")` would let in, and
    /// `any(key[*] ne "secret")` would not block, a client that sends no key at all.
    pub(crate) fn any_scope(&self, facts: Facts<'_>, test: &mut dyn FnMut(&Scope<'_>) -> bool) -> bool {
        let mut is_empty = true;
        let found = self.any(facts, &mut |element| {
            is_empty = false;
            test(&Scope { facts, element: Some(element) })
        });
        found || (is_empty && test(&Scope::new(facts)))
    }

    /// Whether there is an element at `position` and `test` accepts it.
    pub(crate) fn nth(&self, position: usize, facts: Facts<'_>, test: Test<'_>) -> bool {
        let mut seen = 0;
        let mut accepted = false;
        self.any(facts, &mut |element| {
            accepted = seen == position && test(element);
            seen += 1;
            seen > position
        });
        accepted
    }

    pub(crate) fn each_read(&self, visitor: ReadVisitor<'_>) {
        visitor(match self {
            Self::OfMessage(Map::RequestHeaders, Column::Named(name)) => Read::Header(name),
            Self::OfMessage(Map::RequestHeaders | Map::Cookies | Map::Form, _) => {
                Read::Parts(Parts::REQUEST_HEADERS)
            }
            Self::OfMessage(Map::ResponseHeaders, _) => Read::Parts(Parts::RESPONSE_HEADERS),
            Self::OfMessage(Map::Arguments, _) => Read::Parts(Parts::TARGET),
            Self::Published(published) => published.read(),
        });
    }

    pub(crate) fn count(&self, facts: Facts<'_>) -> i64 {
        let mut count = 0;
        self.any(facts, &mut |_| {
            count += 1;
            false
        });
        count
    }
}

impl Map {
    pub(crate) fn is_headers(self) -> bool {
        matches!(self, Self::RequestHeaders | Self::ResponseHeaders)
    }

    /// Lends the one spelling of `name`, so that neither `X-Debug` nor `%64ebug` gets past a rule.
    pub(crate) fn lend_name(self, name: &[u8], test: Test<'_>) -> bool {
        if self.is_headers() { Case::Lower.lend(name, test) } else { Decode::Once.lend(name, test) }
    }

    fn any(self, facts: Facts<'_>, mut test: impl FnMut(&[u8], &[u8]) -> bool) -> bool {
        let test_pair = |(name, value)| test(name, value);
        match self {
            Self::RequestHeaders => facts.request_headers().iter().any(test_pair),
            Self::ResponseHeaders => facts.response_headers().iter().any(test_pair),
            Self::Arguments => form::pairs(facts.query().as_bytes(), b'&').any(test_pair),
            Self::Form => form::any(facts, &mut test),
            Self::Cookies => {
                facts.request_headers().all("cookie").flat_map(|line| form::pairs(line, b';')).any(test_pair)
            }
        }
    }
}
