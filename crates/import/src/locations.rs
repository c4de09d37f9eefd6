//! NGINX's search for a location, unrolled into the order of a [`Table`].

use crate::{
    answer,
    condition::Condition,
    pcre::{self, Regex},
    scope::Scope,
    script,
    syntax::Directive,
    table::{Reason, Table},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Exact,
    Prefix { stops_regexes: bool },
    Regex { ignores_case: bool },
    Named,
}

/// A location's kind, and its path or pattern.
pub(crate) fn parse(location: &Directive) -> (Kind, &str) {
    let modifiers = [
        ("=", Kind::Exact),
        ("^~", Kind::Prefix { stops_regexes: true }),
        ("~*", Kind::Regex { ignores_case: true }),
        ("~", Kind::Regex { ignores_case: false }),
        ("@", Kind::Named),
    ];
    let first = location.arg(0);
    match modifiers.iter().find_map(|(sign, kind)| Some((*kind, first.strip_prefix(sign)?))) {
        Some((kind, "")) => (kind, location.arg(1)),
        Some(joined) => joined,
        None => (Kind::Prefix { stops_regexes: false }, first),
    }
}

/// Adds all that the server of `scope` does for requests that meet `when`.
pub(crate) fn add_server(table: &mut Table, scope: &Scope, when: &Condition) {
    let server = scope.server();
    if server.descendants().len() > MAX_DIRECTIVES {
        let reason = Reason::new(server, "it has over 4,000 directives");
        return table.push(when.clone(), server, Err(reason));
    }
    if script::run(table, scope, when) {
        search(table, scope, when);
        settle(table, scope, when);
        answer::add_content(table, scope, when, None);
    }
}

/// The matches that end the search: exact ones and regexes, those within the longest prefix first.
fn search(table: &mut Table, scope: &Scope, when: &Condition) {
    let locations: Vec<_> = scope.own().children("location").map(|it| (it, parse(it))).collect();
    let literals =
        || locations.iter().filter(|(_, (kind, _))| matches!(kind, Kind::Exact | Kind::Prefix { .. }));
    for (location, (_, path)) in literals().filter(|(_, (kind, _))| *kind == Kind::Exact) {
        enter(table, &scope.enter(location), &when.and(exact(path)));
    }
    for (location, (_, path)) in literals() {
        let bare = path.strip_suffix('/').filter(|bare| !literals().any(|(_, (_, other))| other == bare));
        let may_pass =
            location.children("proxy_pass").next().is_some() || scope.enter(location).check().is_err();
        if let Some(bare) = bare.filter(|_| may_pass) {
            // Whichever of the two asks for the redirect, an exact location of the same path makes it.
            let maker =
                literals().find(|(_, parsed)| *parsed == (Kind::Exact, *path)).map_or(location, |it| &it.0);
            table.push(when.and(exact(bare)), maker, answer::add_slash(&scope.enter(maker), path));
        }
    }

    let (prefixes, mut outside_stops) = (prefixes(scope), when.clone());
    for &(location, path) in &prefixes {
        let longer = prefixes.iter().filter(|(_, other)| other.len() > path.len() && other.starts_with(path));
        let is_longest = prefix(path).and(Condition::all(longer.map(|(_, other)| !prefix(other))));
        search(table, &scope.enter(location), &when.and(is_longest.clone()));
        if parse(location).0 == (Kind::Prefix { stops_regexes: true }) {
            outside_stops = outside_stops.and(!is_longest);
        }
    }
    for (location, (kind, pattern)) in &locations {
        let Kind::Regex { ignores_case } = *kind else { continue };
        if let Some(matches) = Regex::new(pattern, ignores_case).and_then(|regex| regex.on_path()) {
            let (scope, when) = (scope.enter(location), outside_stops.and(matches));
            search(table, &scope, &when);
            enter(table, &scope, &when);
        } else {
            let when = outside_stops.and(pcre::superset(pattern, ignores_case));
            table.push(when, location, Err(Reason::new(location, "the regex has no exact translation")));
        }
    }
}

/// The prefixes, which count only once no regex has matched.
fn settle(table: &mut Table, scope: &Scope, when: &Condition) {
    for (location, path) in prefixes(scope) {
        let (scope, when) = (scope.enter(location), when.and(prefix(path)));
        settle(table, &scope, &when);
        enter(table, &scope, &when);
    }
}

fn enter(table: &mut Table, scope: &Scope, when: &Condition) {
    if let Err(reason) = scope.check() {
        table.push(when.clone(), scope.own(), Err(reason));
    } else if script::run(table, scope, when) {
        answer::add_content(table, scope, when, None);
    }
}

/// Longest first.
fn prefixes<'a>(scope: &Scope<'a>) -> Vec<(&'a Directive, &'a str)> {
    let locations = scope.own().children("location").filter(|it| matches!(parse(it).0, Kind::Prefix { .. }));
    let mut prefixes: Vec<_> = locations.map(|location| (location, parse(location).1)).collect();
    prefixes.sort_by_key(|(_, path)| std::cmp::Reverse(path.len()));
    prefixes
}

// A literal that no path in normal form has is met only by odd paths, and those all go to NGINX.
fn exact(path: &str) -> Condition {
    Condition::Path(path.into()).if_valid().unwrap_or(Condition::NEVER)
}

fn prefix(path: &str) -> Condition {
    match path {
        "/" | "" => Condition::ALWAYS,
        _ => Condition::Prefix(path.into()).if_valid().unwrap_or(Condition::NEVER),
    }
}

/// The work for one server grows with the square of its size.
const MAX_DIRECTIVES: usize = 4000;
