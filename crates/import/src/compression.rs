//! `gzip`, `brotli` and `zstd`.

use std::collections::BTreeSet;

use crate::{
    condition::{Condition, raw_string},
    pcre::Regex,
    scope::Scope,
    syntax::Place,
    table::{Reason, Served, Table},
    toml, value,
};

/// A zone's `compression` table.
#[derive(Clone)]
pub(crate) struct Compression {
    pub(crate) place: Place,
    pub(crate) keys: String,
    /// The responses that NGINX compresses, whatever their type and size.
    pub(crate) when: Condition,
}

pub(crate) fn add(scope: &Scope, served: &mut Served) -> Result<(), Reason> {
    let codings = [("zstd", 1, 9), ("brotli", 6, 6), ("gzip", 1, 9)];
    let (mut names, mut levels, mut smallest) = (Vec::new(), Vec::new(), u64::MAX);
    let (mut types, mut switch) = (BTreeSet::from(["text/html".to_owned()]), None);
    for (name, usual, highest) in codings {
        let Some(line) = scope.set_to(name, "on") else { continue };
        let number = |key: &str, default| match scope.get(&format!("{name}_{key}")) {
            Some(line) => value::bytes(line.arg(0)).ok_or_else(|| Reason::new(line, "this is not a number")),
            None => Ok(default),
        };
        levels.push(format!("{name} = {}", number("comp_level", usual)?.clamp(1, highest)));
        smallest = smallest.min(number("min_length", 20)?);
        for line in scope.list(&[&format!("{name}_types")]) {
            // NGINX has no wildcard but `*`, and compares no parameters, so other entries match nothing.
            types.extend(
                line.args.iter().filter(|it| *it == "*" || is_type(it)).map(|it| it.to_ascii_lowercase()),
            );
        }
        names.push(name.to_owned());
        switch = Some(line);
    }
    let Some(switch) = switch else { return Ok(()) };
    if types.len() > 256 {
        return Err(Reason::new(switch, "it has over 256 types"));
    }
    for line in scope.list(&["gzip_disable"]) {
        for pattern in &line.args {
            let regex = Regex::new(if pattern == "msie6" { "MSIE [4-6]" } else { pattern }, true);
            let when = regex.map(|it| format!("http.user_agent matches {}", raw_string(&it.text)));
            let when = when.and_then(|when| Condition::Other(when).if_valid());
            let when = when.ok_or_else(|| Reason::new(line, "the regex has no exact translation"))?;
            served.exceptions.push((when, Reason::new(line, "these user agents")));
        }
    }
    let mut when = Condition::other("http.response.code in {200 403 404}");
    if scope.set_to("gzip_http_version", "1.0").is_none() {
        when = when.and(Condition::other(r#"http.request.version ne "HTTP/1.0""#));
    }
    let keys = format!(
        "encodings = {}\nlevels = {{ {} }}\ntypes = {}\nmin_size = {}\n",
        toml::list(&names),
        levels.join(", "),
        toml::list(&types),
        smallest.clamp(1, 1 << 40),
    );
    served.compression = Some(Compression { place: switch.place.clone(), keys, when });
    served.notes.push(Reason::new(switch, DIFFERENCES));
    if names != ["gzip"] {
        let why = "all encodings share their types, the least min_length, and gzip's statuses; \
            the level is at most 6 for brotli and 9 for zstd";
        served.notes.push(Reason::new(switch, why));
    }
    Ok(())
}

fn is_type(text: &str) -> bool {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte))
    };
    text.split_once('/').is_some_and(|(kind, subtype)| is_name(kind) && is_name(subtype))
}

/// A zone has one table, so the entries with other settings than most have stay on NGINX.
pub(crate) fn unify(table: &mut Table) {
    let is_like = |a: &Compression, b: &Compression| (&a.keys, &a.when) == (&b.keys, &b.when);
    let all: Vec<_> = table.served().filter_map(|(_, served)| served.compression.clone()).collect();
    let Some(usual) = all.iter().max_by_key(|one| all.iter().filter(|it| is_like(it, one)).count()) else {
        return;
    };
    for entry in &mut table.entries {
        if entry
            .outcome
            .as_ref()
            .is_ok_and(|it| it.compression.as_ref().is_some_and(|own| !is_like(own, usual)))
        {
            let text = "its compression settings differ from the rest of the server's".into();
            entry.outcome = Err(Reason { place: entry.place.clone(), text });
        }
    }
}

const DIFFERENCES: &str = "the listed types always get Vary: Accept-Encoding; no-transform and q values are obeyed; \
    the compressed bytes differ";
