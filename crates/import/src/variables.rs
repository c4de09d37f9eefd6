//! The variables that `geo`, `map` and `split_clients` define, in the uses that have a counterpart.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::{
    answer,
    condition::{Condition, raw_string, string},
    pcre::Regex,
    scope::Scope,
    syntax::Directive,
    table::{Action, Reason, Served, Table},
    upstream::Upstream,
};

/// The block of this `kind` that alone gives `variable` its value.
pub(crate) fn definition<'a>(outer: &'a Directive, kind: &str, variable: &str) -> Option<&'a Directive> {
    let is_it = |name: &str| name.eq_ignore_ascii_case(variable);
    let mut blocks = outer.children(kind).filter(|it| it.args.last().is_some_and(|name| is_it(name)));
    let (block, again) = (blocks.next()?, blocks.next());
    let is_set = outer.descendants().iter().any(|it| it.name.contains("set") && is_it(it.arg(0)));
    (again.is_none() && !is_set).then_some(block)
}

pub(crate) fn network(text: &str) -> Option<IpNet> {
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok().map(|it| it.trunc())
}

/// The clients for which a `geo` variable has a value that `holds`. The narrowest network decides.
pub(crate) fn geo(http: &Directive, variable: &str, holds: impl Fn(&str) -> bool) -> Option<Condition> {
    let block =
        definition(http, "geo", variable).filter(|it| it.args.len() == 1 || it.arg(0) == "$remote_addr")?;
    let (mut default, mut rows) = (holds(""), Vec::new());
    for row in &block.block {
        match row.name.as_str() {
            "default" => default = holds(row.arg(0)),
            name => rows.push((network(name)?, holds(row.arg(0)))),
        }
    }
    // In this order a network follows those around it. Of two rows for one network, the last counts.
    let rows: std::collections::BTreeMap<_, _> = rows.into_iter().collect();
    // Each layer holds the exceptions to the one before.
    let mut layers: Vec<Vec<String>> = Vec::new();
    let mut around: Vec<(IpNet, bool)> = Vec::new();
    for (network, value) in rows {
        around.retain(|(outer, _)| outer.contains(&network));
        if value != around.last().map_or(default, |(_, outer)| *outer) {
            layers.resize(layers.len().max(around.len() + 1), Vec::new());
            layers[around.len()].push(network.to_string());
            around.push((network, value));
        }
    }
    let differs =
        layers.into_iter().rfold(Condition::NEVER, |inner, layer| Condition::Addresses(layer).and(!inner));
    (if default { !differs } else { differs }).if_valid()
}

/// `if ($new) { return 301 $new; }` with a `map` of paths. It says whether `branch` is that.
pub(crate) fn add_redirects(
    table: &mut Table,
    scope: &Scope,
    when: &Condition,
    branch: &Directive,
    variable: &str,
) -> bool {
    let (Some(map), [step]) = (definition(scope.http(), "map", variable), &branch.block[..]) else {
        return false;
    };
    let field = match map.arg(0) {
        "$uri" => "original.http.request.uri.path",
        "$request_uri" => "raw.http.request.uri",
        _ => return false,
    };
    let Ok(status @ (301 | 302 | 303 | 307 | 308)) = step.arg(0).parse() else { return false };
    let is_unset = |row: &Directive| matches!(row.arg(0), "" | "0");
    let is_understood =
        |row: &Directive| row.name.starts_with(['/', '~']) || (row.name == "default" && is_unset(row));
    if step.name != "return"
        || step.arg(1) != variable
        || map.block.len() > MAX_ROWS
        || !map.block.iter().all(is_understood)
    {
        return false;
    }
    let (mut rows, mut sources, mut others, mut first) = (Vec::new(), Vec::new(), Vec::new(), None);
    for row in map.block.iter().filter(|row| !is_unset(row)) {
        // A map ignores the letter case of its plain keys.
        let source = string(&row.name.to_ascii_lowercase());
        let matches = match row.name.strip_prefix('~') {
            Some(pattern) => {
                Regex::new(pattern.strip_prefix('*').unwrap_or(pattern), pattern.starts_with('*'))
                    .map(|regex| format!("{field} matches {}", raw_string(&regex.text)))
            }
            None => Some(format!("lower({field}) eq {source}")),
        };
        let Some(matches) = matches.and_then(|it| Condition::Other(it).if_valid()) else { return false };
        match answer::redirect(scope, row, row.arg(0), status) {
            Ok(mut served) if row.name.starts_with('/') => {
                rows.push((matches, std::mem::replace(&mut served.action, Action::Deny)));
                sources.push(source);
                first.get_or_insert(served);
            }
            _ => others.push(matches),
        }
    }
    if let Some(served) = first {
        let is_listed = Condition::Other(format!("lower({field}) in {{{}}}", sources.join(" ")));
        table.push(
            when.and(is_listed),
            scope.own(),
            Ok(Served { action: Action::Redirects(rows), ..served }),
        );
    }
    let reason = Reason::new(map, "its rows with a regex, or with a target that has no exact translation");
    table.push(when.and(Condition::any(others)), scope.own(), Err(reason));
    true
}

/// The upstreams of a `proxy_pass http://$variable`.
pub(crate) struct Split {
    /// With weights in hundredths of a percent.
    pub(crate) shares: Vec<(Upstream, u32)>,
    /// The expression that names a client.
    pub(crate) by: Option<String>,
}

pub(crate) fn split(scope: &Scope, pass: &Directive, variable: &str) -> Result<(Split, Reason), Reason> {
    let block = definition(scope.http(), "split_clients", variable);
    let block =
        block.ok_or_else(|| Reason::new(pass, "of variables, only that of a split_clients is translated"))?;
    let inexact =
        || Reason::new(block, "only upstream blocks, split by address, cookie or request id, are translated");
    let sources = block.arg(0).split('$').skip(1).map(|piece| {
        piece
            .trim_start_matches('{')
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .next()
            .unwrap_or("")
    });
    let by = match sources.collect::<Vec<_>>()[..] {
        ["request_id"] => None,
        ["remote_addr" | "binary_remote_addr"] => Some("ip.src".into()),
        [name] => Some(format!(
            "http.request.cookies[{}]",
            string(name.strip_prefix("cookie_").ok_or_else(inexact)?)
        )),
        _ => return Err(inexact()),
    };
    let (mut shares, mut left) = (Vec::<(Upstream, u32)>::new(), 10_000_u32);
    for row in &block.block {
        let percent = row.name.strip_suffix('%').and_then(|it| it.parse::<f64>().ok());
        let weight =
            if row.name == "*" { left } else { (percent.ok_or_else(inexact)? * 100.0).round() as u32 };
        left = left.checked_sub(weight).ok_or_else(inexact)?;
        scope.http().children("upstream").find(|it| it.arg(0) == row.arg(0)).ok_or_else(inexact)?;
        let upstream = Upstream::new(scope, pass, row.arg(0))?;
        match shares.iter_mut().find(|(known, _)| *known == upstream) {
            Some((_, share)) => *share += weight,
            None => shares.push((upstream, weight)),
        }
    }
    if left > 0 || shares.len() > 64 {
        return Err(inexact());
    }
    let why = "the shares are the same, but a client may be in another than on NGINX, also for its requests that \
        still go there; one without the cookie is placed anew each time";
    Ok((Split { shares, by }, Reason::new(block, why)))
}

const MAX_ROWS: usize = 10_000;
