//! Expressions of the rules language, built so that they print short and always compile.

use std::{any::TypeId, cell::RefCell, collections::HashMap, fmt, ops::Not, sync::Arc};

use phasegate_module::{
    Text,
    config::{Setup, Spanned},
    host::{Compiler, Erased},
    stage,
};
use phasegate_rules::When;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Constant(bool),
    Tls,
    Path(String),
    Prefix(String),
    /// A regex over the path, and what each path that it matches starts with.
    Regex(String, String),
    /// The client is in one of these networks.
    Addresses(Vec<String>),
    Other(String),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl Condition {
    pub(crate) const ALWAYS: Self = Self::Constant(true);
    pub(crate) const NEVER: Self = Self::Constant(false);

    pub(crate) fn other(text: impl Into<String>) -> Self {
        Self::Other(text.into())
    }

    pub(crate) fn and(&self, other: Self) -> Self {
        Self::all([self.clone(), other])
    }

    pub(crate) fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts = parts.into_iter().flat_map(|it| if let Self::All(inner) = it { inner } else { vec![it] });
        Self::join(parts, true, Self::All)
    }

    pub(crate) fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts = parts.into_iter().flat_map(|it| if let Self::Any(inner) = it { inner } else { vec![it] });
        Self::join(parts, false, Self::Any)
    }

    fn join(parts: impl Iterator<Item = Self>, neutral: bool, make: fn(Vec<Self>) -> Self) -> Self {
        let mut kept = Vec::new();
        for part in parts {
            match part {
                Self::Constant(value) if value != neutral => return part,
                Self::Constant(_) => {}
                _ if kept.contains(&part) => {}
                _ => kept.push(part),
            }
        }
        if kept.len() > 1 { make(kept) } else { kept.pop().unwrap_or(Self::Constant(neutral)) }
    }

    fn factors(&self) -> &[Self] {
        if let Self::All(parts) = self { parts } else { std::slice::from_ref(self) }
    }

    /// What was last joined to it with `and`.
    pub(crate) fn last_factor(&self) -> &Self {
        self.factors().last().unwrap_or(self)
    }

    /// What is left of this for a request that is known to meet `known`.
    pub(crate) fn given(&self, known: &Self) -> Self {
        let rest = self.factors().iter().filter(|part| !known.factors().contains(part));
        Self::all(rest.cloned())
    }

    /// Whether no request can meet both. `false` may only mean that it is not evident.
    pub(crate) fn excludes(&self, other: &Self) -> bool {
        let is_apart = |a: &Self, b: &Self| match (a, b) {
            (Self::Not(a), b) => **a == *b,
            (Self::Path(a), Self::Path(b)) => a != b,
            (Self::Path(path), Self::Prefix(start) | Self::Regex(_, start)) => !path.starts_with(start),
            (Self::Prefix(a) | Self::Regex(_, a), Self::Prefix(b) | Self::Regex(_, b)) => {
                !a.starts_with(b) && !b.starts_with(a)
            }
            _ => false,
        };
        self.factors().iter().any(|a| other.factors().iter().any(|b| is_apart(a, b) || is_apart(b, a)))
    }

    /// The same question about the path and query that the client sent, whatever a rewrite has made of them.
    pub(crate) fn before_rewrites(&self) -> Self {
        const PATH: &str = "http.request.uri.path";
        match self {
            Self::Path(_) | Self::Prefix(_) | Self::Regex(..) => {
                Self::Other(self.to_string().replacen(PATH, &format!("original.{PATH}"), 1))
            }
            Self::Other(text) => match text.split(' ').next() {
                Some(PATH) => Self::Other(format!("original.{text}")),
                Some("http.request.uri.query") => Self::Other(format!("raw.{text}")),
                _ => self.clone(),
            },
            Self::Not(inner) => !inner.before_rewrites(),
            Self::All(parts) => Self::all(parts.iter().map(Self::before_rewrites)),
            Self::Any(parts) => Self::any(parts.iter().map(Self::before_rewrites)),
            Self::Constant(_) | Self::Tls | Self::Addresses(_) => self.clone(),
        }
    }

    /// Asks the proxy's own compiler, which also refuses what can never match.
    pub(crate) fn compile(&self) -> Result<When, String> {
        let source = Spanned::new(self.to_string(), 0..0);
        When::compile::<stage::Response>(Some(&source), &mut Setup::new(&mut NoHost))
            .map_err(|e| e.to_string())
    }

    pub(crate) fn if_valid(self) -> Option<Self> {
        self.compile().ok().map(|_| self)
    }
}

impl Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Constant(value) => Self::Constant(!value),
            Self::Not(inner) => *inner,
            other => Self::Not(Box::new(other)),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let grouped = |part: &Self| match part {
            Self::All(_) | Self::Any(_) => format!("({part})"),
            _ => part.to_string(),
        };
        let joined = |parts: &[Self], word| parts.iter().map(grouped).collect::<Vec<_>>().join(word);
        match self {
            Self::Constant(value) => write!(f, "{value}"),
            Self::Tls => f.write_str("ssl"),
            Self::Path(path) => write!(f, "http.request.uri.path eq {}", string(path)),
            Self::Prefix(start) => write!(f, "starts_with(http.request.uri.path, {})", string(start)),
            Self::Regex(regex, _) => write!(f, "http.request.uri.path matches {}", raw_string(regex)),
            Self::Addresses(networks) => write!(f, "ip.src in {{{}}}", networks.join(" ")),
            Self::Other(text) => f.write_str(text),
            Self::Not(inner) => write!(f, "not {}", grouped(inner)),
            Self::All(parts) => f.write_str(&joined(parts, " and ")),
            Self::Any(parts) => f.write_str(&joined(parts, " or ")),
        }
    }
}

pub(crate) fn string(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

pub(crate) fn raw_string(text: &str) -> String {
    let fence = "#".repeat(if text.contains('"') { text.matches('#').count() + 1 } else { 0 });
    format!("r{fence}\"{text}\"{fence}")
}

struct NoHost;

type Shared = HashMap<(TypeId, Vec<u8>), Arc<Erased>>;

thread_local! {
    /// Every zone has the same few regexes, which take longer to compile than all the rest of it.
    static SHARED: RefCell<Shared> = RefCell::default();
}

impl Compiler for NoHost {
    fn zone(&self) -> &str {
        ""
    }

    fn upstreams(&self) -> &[Text] {
        &[]
    }

    fn find_shared(&mut self, kind: TypeId, key: &[u8]) -> Option<Arc<Erased>> {
        SHARED.with_borrow(|shared| shared.get(&(kind, key.into())).cloned())
    }

    fn keep_shared(&mut self, kind: TypeId, key: &[u8], value: &Arc<Erased>) {
        SHARED.with_borrow_mut(|shared| {
            if shared.len() < 256 {
                shared.insert((kind, key.into()), value.clone());
            }
        });
    }
}
