//! NGINX searches anew for the location of an index or a fallback page, and a folder just serves the file.
//!
//! The two agree only if that search ends where the first did. Otherwise the file may be a script's source, or
//! have a password.

use phasegate_module::{host::Exchange, input::Facts};

use crate::{
    condition::Condition,
    locations::{self, Kind},
    pcre::Regex,
    scope::Scope,
    syntax::Directive,
    table::Reason,
    variables,
};

/// The folders whose index `name` something else may take.
pub(crate) fn of_index(scope: &Scope, name: &str) -> Vec<(Condition, Reason)> {
    let any_folder = || Condition::other(r#"ends_with(http.request.uri.path, "/")"#);
    let why = format!("folders whose {name} it may take");
    if !is_prefix(scope) {
        return vec![(any_folder(), Reason::new(scope.own(), "folders, whose index has another location"))];
    }
    let taken = rivals(scope).filter_map(|(rival, kind, pattern)| {
        let (folder, last) = pattern.split_at(pattern.rfind('/').map_or(0, |slash| slash + 1));
        let when = match kind {
            Kind::Exact if last == name => Condition::Path(folder.into()).if_valid()?,
            Kind::Prefix { .. } if !last.is_empty() && name.starts_with(last) => {
                Condition::Path(folder.into()).if_valid()?
            }
            Kind::Regex { .. } if Regex::new(pattern, false).is_none_or(|it| it.may_end_in(name)) => {
                any_folder()
            }
            _ => return None,
        };
        Some((when, Reason::new(rival, &why)))
    });
    taken.collect()
}

/// Whether the block of `scope` is sure to serve `path` as a file.
pub(crate) fn stays(scope: &Scope, path: &str) -> bool {
    let own = locations::parse(scope.own()).1;
    let exchange = Exchange { path: path.into(), ..Exchange::default() };
    let takes = |(_, kind, pattern): (_, Kind, &str)| match kind {
        Kind::Exact => pattern == path,
        Kind::Prefix { .. } => path.starts_with(pattern) && pattern.len() >= own.len(),
        Kind::Regex { ignores_case } => Regex::new(pattern, ignores_case)
            .and_then(|regex| regex.on_path()?.compile().ok())
            .is_none_or(|when| when.holds(Facts::new(&exchange))),
        Kind::Named => false,
    };
    is_prefix(scope) && path.starts_with(own) && !rivals(scope).any(takes)
}

fn is_prefix(scope: &Scope) -> bool {
    scope.blocks.iter().all(|block| matches!(locations::parse(block).0, Kind::Prefix { .. }))
}

/// The server's other locations, and the steps on the way here that read the path. An `if` may take any.
fn rivals<'a>(scope: &Scope<'a>) -> impl Iterator<Item = (&'a Directive, Kind, &'a str)> {
    const REGEX: Kind = Kind::Regex { ignores_case: false };
    let (http, own) = (scope.http(), scope.own());
    let others = scope.server().descendants().into_iter();
    let others = others.filter(move |it| it.name == "location" && !std::ptr::eq(*it, own));
    let reads_uri = move |word: &String| {
        let variable = word.trim_matches(['(', ')']);
        let source = variables::definition(http, "map", variable).map_or(variable, |map| map.arg(0));
        ["$uri", "$args", "$query_string"].contains(&source)
    };
    let steps = scope.server().block.iter().chain(&own.block).filter_map(move |step| match &*step.name {
        "rewrite" => Some((step, REGEX, step.arg(0))),
        "if" if step.args.iter().any(reads_uri) => Some((step, REGEX, "^.*$")),
        _ => None,
    });
    others.map(|it| (it, locations::parse(it).0, locations::parse(it).1)).chain(steps)
}
