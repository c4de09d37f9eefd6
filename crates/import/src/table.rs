//! A server's behaviour as an ordered list: the first entry whose condition holds takes the request.

use crate::{
    cache::Cache,
    compression::Compression,
    condition::Condition,
    files::Files,
    limits::Limit,
    logins::Login,
    proxy::Proxy,
    syntax::{Directive, Place},
};

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) entries: Vec<Entry>,
}

pub(crate) struct Entry {
    pub(crate) when: Condition,
    /// The location or server that it comes from.
    pub(crate) place: Place,
    pub(crate) outcome: Result<Served, Reason>,
}

/// Why requests stay on NGINX.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Reason {
    pub(crate) place: Place,
    pub(crate) text: String,
}

/// What Phasegate does with the requests of an entry.
pub(crate) struct Served {
    pub(crate) action: Action,
    pub(crate) rewrite: Option<Rewrite>,
    pub(crate) added: Vec<AddedHeader>,
    pub(crate) limits: Vec<Limit>,
    pub(crate) logins: Vec<Login>,
    pub(crate) cache: Option<Cache>,
    pub(crate) compression: Option<Compression>,
    /// The keys of the header rule for `expires`.
    pub(crate) expires: Option<String>,
    /// How its answers differ from NGINX's.
    pub(crate) notes: Vec<Reason>,
    /// The largest request body, in bytes.
    pub(crate) body_limit: u64,
    /// Those of its requests that go to NGINX after all.
    pub(crate) exceptions: Vec<(Condition, Reason)>,
}

pub(crate) enum Action {
    Proxy(Box<Proxy>),
    Files(Box<Files>),
    /// The rows of a map, each with its redirect.
    Redirects(Vec<(Condition, Action)>),
    Redirect {
        to: String,
        status: u16,
        preserve_query: bool,
    },
    /// Without a type and a body, it stands for one of NGINX's built-in pages.
    Respond {
        status: u16,
        body: Option<(String, String)>,
    },
    Deny,
}

/// The keys of a rule of the `rewrites` module.
#[derive(Clone, Default)]
pub(crate) struct Rewrite {
    pub(crate) prefix: Option<String>,
    pub(crate) regex: Option<String>,
    pub(crate) path: String,
    pub(crate) query: Option<String>,
    pub(crate) drops_query: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct AddedHeader {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) always: bool,
}

impl Reason {
    pub(crate) fn new(directive: &Directive, why: &str) -> Self {
        let quoted: String = directive.to_string().chars().take(72).collect();
        Self { place: directive.place.clone(), text: format!("`{quoted}`: {why}") }
    }
}

impl Served {
    pub(crate) fn proxy(&self) -> Option<&Proxy> {
        if let Action::Proxy(proxy) = &self.action { Some(proxy) } else { None }
    }
}

impl Table {
    pub(crate) fn push(&mut self, when: Condition, block: &Directive, outcome: Result<Served, Reason>) {
        let is_covered = |earlier: &Entry| earlier.when.given(&when) == Condition::ALWAYS;
        if when != Condition::NEVER && !self.entries.iter().any(is_covered) {
            self.entries.push(Entry { when, place: block.place.clone(), outcome });
        }
    }

    pub(crate) fn served(&self) -> impl Iterator<Item = (usize, &Served)> {
        self.entries.iter().enumerate().filter_map(|(at, entry)| Some((at, entry.outcome.as_ref().ok()?)))
    }

    /// Holds for the requests that the `wanted` entries take, and for none that the `unwanted` ones take. What
    /// it says of the others is left open, which keeps it short.
    pub(crate) fn select(&self, wanted: &[usize], unwanted: &[usize]) -> Condition {
        if unwanted.is_empty() {
            return Condition::Constant(!wanted.is_empty());
        }
        Condition::any(wanted.iter().map(|&at| {
            let own = &self.entries[at].when;
            let earlier =
                unwanted.iter().filter(|&&other| other < at).map(|&other| &self.entries[other].when);
            own.and(Condition::all(earlier.filter(|it| !it.excludes(own)).map(|it| !it.given(own))))
        }))
    }
}
