//! A location, and the script that `set`, `if`, `rewrite` and `return` make.

use std::sync::Arc;

use crate::{Line, Pass, Regex, Scope, Template};

/// A `location`, or an `if` or `limit_except` in one, or a server's own settings. Others are named by their positions in
/// [`Server::locations`](crate::Server::locations).
#[derive(Default)]
pub struct Location {
    pub line: Line,
    pub scope: Arc<Scope>,
    pub script: Vec<Step>,
    pub try_files: Option<Box<TryFiles>>,
    /// What answers, unless that is a file.
    pub handler: Option<Handler>,
    /// The methods that `limit_except` lists, and the location for the others.
    pub limit_except: Option<(Vec<String>, usize)>,
    /// Those within it that have `=`, sorted.
    pub exact: Vec<(Box<[u8]>, usize)>,
    /// Sorted.
    pub prefixes: Vec<(Box<[u8]>, usize)>,
    pub regexes: Vec<(Arc<Regex>, usize)>,
    /// One of the regexes within it is not supported.
    pub hides_a_location: bool,
    /// It has `^~`.
    pub stops_regexes: bool,
    /// Its path without the closing slash is redirected to it.
    pub adds_slash: bool,
}

impl Location {
    /// The location within this one that has the longest prefix of `uri`, and that prefix's length.
    pub fn longest_prefix(&self, mut uri: &[u8]) -> Option<(usize, usize)> {
        let mut candidates = &self.prefixes[..];
        loop {
            let ((prefix, location), earlier) =
                candidates[..candidates.partition_point(|(prefix, _)| **prefix <= *uri)].split_last()?;
            let shared = prefix.iter().zip(uri).take_while(|(one, other)| one == other).count();
            if shared == prefix.len() {
                return Some((*location, shared));
            }
            uri = &uri[..shared];
            candidates = earlier;
        }
    }
}

#[derive(Clone)]
pub enum Handler {
    Pass(Arc<Pass>),
    EmptyGif,
    /// `stub_status`
    Connections,
}

pub struct TryFiles {
    pub line: Line,
    /// Each with whether it must be a folder.
    pub candidates: Vec<(Template, bool)>,
    pub otherwise: Otherwise,
}

pub enum Otherwise {
    Status(u16),
    /// A URI, or the name of a location.
    Redirect(Template),
}

/// One step of a script. The steps within an `if` follow it in the same list.
pub struct Step {
    pub line: Line,
    pub operation: Operation,
}

pub enum Operation {
    Set(Settable, Template),
    Rewrite(Box<Rewrite>),
    Return(u16, Option<Template>),
    Break,
    If {
        condition: Condition,
        is_negated: bool,
        /// The settings that hold from then on. A server's `if` has none.
        location: Option<usize>,
        /// The first step after its block.
        end: usize,
    },
    /// Only NGINX can go on from here.
    Unsupported,
}

#[derive(Clone, Copy)]
pub enum Settable {
    Defined(usize),
    Args,
    LimitRate,
}

pub enum Condition {
    /// It is neither empty nor `0`.
    IsSet(Template),
    Equals(Template, Template),
    Matches(Template, Arc<Regex>),
    File(FileTest, Template),
}

#[derive(Clone, Copy)]
pub enum FileTest {
    IsFile,
    IsFolder,
    Exists,
    IsExecutable,
}

pub struct Rewrite {
    pub regex: Arc<Regex>,
    /// For a redirect, the whole URL.
    pub path: Template,
    /// What follows the replacement's first `?`, unless it is a redirect.
    pub args: Option<Template>,
    pub has_question_mark: bool,
    pub keeps_args: bool,
    pub then: AfterRewrite,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AfterRewrite {
    GoOn,
    Last,
    Break,
    Redirect(u16),
}
