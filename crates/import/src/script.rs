//! `if`, `return`, `rewrite` and `set`, which run in the order written, before access is checked.

use crate::{
    answer,
    condition::{Condition, raw_string, string},
    pcre::{self, Group, Regex},
    scope::Scope,
    syntax::Directive,
    table::{Action, Reason, Rewrite, Served, Table},
    value, variables,
};

/// Adds the requests that the block's script ends, and says whether others go on.
pub(crate) fn run(table: &mut Table, scope: &Scope, when: &Condition) -> bool {
    let block = scope.own();
    for step in &block.block {
        let (when, outcome) = match step.name.as_str() {
            "return" => (when.clone(), answer::returned(scope, step)),
            "if" if add_idiom(table, scope, when, step) => continue,
            "if" => match test(scope, step) {
                Some(holds) => (when.and(holds), branch(scope, step)),
                None => (when.clone(), Err(Reason::new(step, "the condition has no exact translation"))),
            },
            "rewrite" => {
                add_rewrite(table, scope, when, step);
                continue;
            }
            "set" if !is_built_in(step.arg(0)) => continue,
            "set" | "break" => (when.clone(), Err(Reason::new(step, "it has no exact translation"))),
            _ => continue,
        };
        table.push(when, block, outcome);
        if step.name != "if" {
            return false;
        }
    }
    true
}

pub(crate) fn is_built_in(variable: &str) -> bool {
    let name = variable.to_ascii_lowercase();
    ["$args", "$limit_rate", "$http_", "$proxy_"].iter().any(|start| name.starts_with(start))
}

/// A map of redirects, or a test for a file, as for maintenance. It says whether `branch` is one of these.
fn add_idiom(table: &mut Table, scope: &Scope, when: &Condition, branch: &Directive) -> bool {
    match words(branch).as_deref() {
        Some([variable] | [variable, "!=", ""]) => {
            variables::add_redirects(table, scope, when, branch, variable)
        }
        Some(["-f", _]) => {
            let why = "Phasegate does not look for the file; if it switches maintenance on, remove this and use the \
                maintenance module";
            table.push(when.clone(), scope.own(), Err(Reason::new(branch, why)));
            true
        }
        _ => false,
    }
}

fn branch(scope: &Scope, branch: &Directive) -> Result<Served, Reason> {
    let steps: Vec<_> = branch.block.iter().filter(|it| it.name != "add_header").collect();
    match steps[..] {
        [only] if only.name == "return" && branch.block.len() == 1 => answer::returned(scope, only),
        [only] if only.name == "return" => answer::returned(&scope.enter(branch), only),
        _ => Err(Reason::new(branch, "only an `if` that holds a `return` and headers is translated")),
    }
}

/// The condition, without its parentheses.
fn words(branch: &Directive) -> Option<Vec<&str>> {
    let mut words = branch.words();
    let last = words.len().checked_sub(1)?;
    words[0] = words[0].strip_prefix('(')?;
    words[last] = words[last].strip_suffix(')')?;
    let words = words.iter().enumerate().filter(|(at, word)| !word.is_empty() || (*at != 0 && *at != last));
    Some(words.map(|(_, word)| *word).collect())
}

fn test(scope: &Scope, branch: &Directive) -> Option<Condition> {
    let (variable, operator, value) = match words(branch)?[..] {
        [variable] => return variables::geo(scope.http(), variable, |it| !matches!(it, "" | "0")),
        [variable, operator, value] => (variable, operator, value),
        _ => return None,
    };

    // Rules ignore the case of hosts and methods, and NGINX does not.
    let (lower, upper) = (value.to_ascii_lowercase() == value, value.to_ascii_uppercase() == value);
    let field = match variable {
        "$scheme" => "",
        "$host" if lower => "http.host",
        "$request_method" if upper => "http.request.method",
        "$uri" => "http.request.uri.path",
        "$request_uri" => "raw.http.request.uri",
        "$args" | "$query_string" => "http.request.uri.query",
        "$http_user_agent" => "http.user_agent",
        "$http_referer" => "http.referer",
        _ if matches!(operator, "=" | "!=") && !value.contains('$') => {
            return variables::geo(scope.http(), variable, |it| (it == value) == (operator == "="));
        }
        _ => return None,
    };
    let holds = match (field, operator.trim_start_matches('!'), value) {
        ("", "=", "https") => Condition::Tls,
        ("", "=", "http") => !Condition::Tls,
        (_, "=", _) if !value.contains('$') => Condition::Other(format!("{field} eq {}", string(value))),
        (_, sign @ ("~" | "~*"), _) => Condition::Other(format!(
            "{field} matches {}",
            raw_string(&Regex::new(value, sign == "~*")?.text)
        )),
        _ => return None,
    };
    (if operator.starts_with('!') { !holds } else { holds }).if_valid()
}

fn add_rewrite(table: &mut Table, scope: &Scope, when: &Condition, step: &Directive) {
    let (block, regex) = (scope.own(), Regex::new(step.arg(0), false));
    let Some((matches, regex)) = regex.and_then(|regex| Some((regex.on_path()?, regex))) else {
        let reason = Reason::new(step, "the regex has no exact translation");
        return table.push(when.and(pcre::superset(step.arg(0), false)), block, Err(reason));
    };
    let (when, to) = (when.and(matches), step.arg(1));
    let is_url = ["http://", "https://", "$scheme"].iter().any(|start| to.starts_with(start));
    match step.arg(2) {
        "permanent" => table.push(when, block, redirect(scope, step, &regex, 301)),
        flag if is_url || flag == "redirect" => table.push(when, block, redirect(scope, step, &regex, 302)),
        "break" if block.name == "location" => match rewrite(step, &regex, to) {
            Ok(rewrite) => answer::add_content(table, scope, &when, Some(rewrite)),
            Err(reason) => table.push(when, block, Err(reason)),
        },
        _ => table.push(when, block, Err(Reason::new(step, "it starts another search for a location"))),
    }
}

fn redirect(scope: &Scope, step: &Directive, regex: &Regex, status: u16) -> Result<Served, Reason> {
    let to = step.arg(1);
    let first_group = (1..=9).filter_map(|number| to.find(&format!("${number}"))).min();
    let (url, rewrite) = match first_group {
        None if to.contains('%') || (to.contains("$request_uri") && !to.ends_with('?')) => {
            return Err(Reason::new(step, "NGINX decodes this target"));
        }
        None => (to.strip_suffix('?').unwrap_or(to).to_owned(), None),
        // The groups go into the path, and the redirect is then to the request's own path.
        Some(group) => {
            let host = to.find("://").map_or(0, |at| at + 3);
            let (site, path) =
                to.split_at(to[host..].find('/').map_or(group, |slash| group.min(host + slash)));
            (format!("{site}$request_uri"), Some(rewrite(step, regex, path)?))
        }
    };
    let mut served = answer::redirect(scope, step, &url, status)?;
    if let Action::Redirect { preserve_query, .. } = &mut served.action {
        *preserve_query |= !to.ends_with('?');
    }
    served.exceptions.push(answer::unless_simple_path(step));
    Ok(Served { rewrite, ..served })
}

fn rewrite(step: &Directive, regex: &Regex, to: &str) -> Result<Rewrite, Reason> {
    let (to, drops_query) = to.strip_suffix('?').map_or((to, false), |to| (to, true));
    let (path, query) = to.split_once('?').map_or((to, None), |(path, query)| (path, Some(query)));
    let mut pieces = to.split('$').skip(1);
    let has_only_groups = pieces.all(|rest| group_at(regex, rest).is_some());
    if !has_only_groups || !value::is_plain_url(to) || query == Some("") {
        return Err(Reason::new(step, "the replacement has no exact translation"));
    } else if !stays_normal(regex, path) {
        return Err(Reason::new(step, "the new path could have // or a dot segment, which NGINX passes on"));
    }
    let (regex, query) = (Some(regex.text.clone()), query.map(String::from));
    Ok(Rewrite { prefix: None, regex, path: path.into(), query, drops_query })
}

fn group_at(regex: &Regex, text: &str) -> Option<Group> {
    regex.group(text.chars().next()?.to_digit(10)?)
}

/// Whether every path that the replacement can give is in normal form already.
fn stays_normal(regex: &Regex, path: &str) -> bool {
    let fits = |(at, _)| {
        let Some(group) = group_at(regex, &path[at + 1..]) else { return false };
        let (before, after) = (&path[..at], &path[at + 2..]);
        let left = match before.chars().last() {
            None => group.starts_with_slash,
            Some('/') => group.follows_slash || group.is_word,
            Some(_) => true,
        };
        let right = match after.chars().next() {
            Some('/') => group.precedes_slash,
            Some('$' | '.') => false,
            _ => true,
        };
        left && (right || group.is_word)
    };
    path.starts_with(['/', '$']) && value::is_plain_path(path) && path.match_indices('$').all(fits)
}
