//! A zone's table as rules of the stock modules.

mod products;

use crate::{
    condition::Condition,
    table::{Action, Served},
    toml::{self, quote},
    upstream::Upstream,
    variables::Split,
    zone::Zone,
};

/// The upstreams that zones use so far, by their names in the config.
pub(crate) type Upstreams = Vec<(String, Upstream)>;

/// The zone as TOML. It fails if a rule is over a limit of the rules language.
pub(crate) fn zone(zone: &Zone, upstreams: &mut Upstreams) -> Result<String, String> {
    let out = format!("\n[zones.{}]\nhosts = {}\n", zone.name, toml::list(&zone.hosts));
    let Some(body_limit) = zone.table.served().map(|(_, served)| served.body_limit).max() else {
        return Ok(out + "mode = \"legacy\"\n");
    };
    let mut writer = Writer {
        zone,
        lists: Vec::new(),
        out: out + &format!("max_body_size = {}\n", toml::size(body_limit)),
    };
    writer.legacy_when()?;
    writer.rewrites()?;
    writer.gates()?;
    writer.logins()?;
    writer.answers()?;
    writer.routes(upstreams)?;
    writer.cache()?;
    writer.requests()?;
    writer.responses()?;
    writer.folders()?;
    writer.compression()?;
    writer.lists();
    Ok(writer.out)
}

/// The quoted name that `upstream` has in the config, from now on if it had none.
pub(crate) fn name_of(upstream: &Upstream, upstreams: &mut Upstreams) -> String {
    let at = upstreams.iter().position(|(_, known)| known == upstream).unwrap_or_else(|| {
        let name = toml::fresh_name(&upstream.label, upstreams.iter().map(|(name, _)| name));
        upstreams.push((name, upstream.clone()));
        upstreams.len() - 1
    });
    quote(&upstreams[at].0)
}

pub(crate) fn upstreams(upstreams: &Upstreams) -> String {
    upstreams.iter().map(|(name, upstream)| format!("\n[upstreams.{name}]\n{}", upstream.keys)).collect()
}

struct Writer<'a> {
    zone: &'a Zone,
    /// The long sets of addresses so far.
    lists: Vec<Vec<String>>,
    out: String,
}

/// The keys of a rule, and the entries that it is for.
type Rules = Vec<(String, Vec<usize>)>;

impl Writer<'_> {
    fn legacy_when(&mut self) -> Result<(), String> {
        let clauses = self.zone.legacy_clauses();
        Condition::other(clauses.iter().map(Condition::to_string).collect::<Vec<_>>().join(" or "))
            .compile()?;
        let text = clauses.iter().map(|clause| self.text(clause)).collect::<Vec<_>>().join("\n  or ");
        let fits_quotes = !text.contains("'''") && !text.contains(|c: char| c.is_control() && c != '\n');
        let text = if fits_quotes { format!("'''\n  {text}\n'''") } else { quote(&text) };
        self.out += &format!("legacy_when = {text}\n");
        Ok(())
    }

    fn rewrites(&mut self) -> Result<(), String> {
        let table = &self.zone.table;
        for (at, served) in table.served() {
            let Some(rewrite) = &served.rewrite else { continue };
            let others: Vec<_> =
                table.served().map(|(other, _)| other).filter(|&other| other != at).collect();
            let optional =
                [("prefix", &rewrite.prefix), ("regex", &rewrite.regex), ("query", &rewrite.query)];
            let mut keys = format!("path = {}\n", quote(&rewrite.path));
            for (key, value) in optional.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))) {
                keys += &format!("{key} = {}\n", quote(value));
            }
            if rewrite.drops_query {
                keys += "preserve_query = false\n";
            }
            self.rule("rewrites.rules", &[at], table.select(&[at], &others), &keys)?;
        }
        Ok(())
    }

    fn gates(&mut self) -> Result<(), String> {
        let blocks: Rules = self.collect(|it| {
            Vec::from_iter(matches!(it.action, Action::Deny).then(|| "action = \"block\"\n".into()))
        });
        for (keys, holders) in blocks {
            self.rule("firewall.rules", &holders, self.guarded(&holders), &keys)?;
        }
        let limits = self.collect(|served| {
            let limits = served.limits.iter().map(|limit| {
                let (zone, requests, time, status) = (quote(&limit.zone), limit.requests, limit.milliseconds, limit.status);
                format!("requests = {requests} # close to the zone {zone}\nper = \"{time}ms\"\nstatus = {status}\n")
            });
            limits.collect()
        });
        if limits.len() > 64 {
            return Err("it has over 64 rate limits".into());
        }
        self.rules("rate_limit.rules", limits, |_| true)
    }

    /// An odd path meets `protect` even on its way to NGINX, so a refusal must spare NGINX's locations too.
    fn guarded(&self, holders: &[usize]) -> Condition {
        let table = &self.zone.table;
        let legacy: Vec<_> =
            (0..table.entries.len()).filter(|&at| table.entries[at].outcome.is_err()).collect();
        self.after_rewrites(holders, |_| true).and(self.select(holders, &legacy))
    }

    fn answers(&mut self) -> Result<(), String> {
        let passes_firewall = |served: &Served| !matches!(served.action, Action::Deny);
        let keys = |action: &Action| match action {
            Action::Redirect { to, status, preserve_query } => {
                Some(format!("to = {}\nstatus = {status}\npreserve_query = {preserve_query}\n", quote(to)))
            }
            _ => None,
        };
        for (at, served) in self.zone.table.served() {
            let Action::Redirects(rows) = &served.action else { continue };
            // A row's own source says more than the set of them all, which need not be repeated for each.
            let whole = &self.zone.table.entries[at].when;
            let rest = self.after_rewrites(&[at], passes_firewall).given(whole.last_factor());
            for (source, action) in rows {
                self.rule(
                    "redirects.rules",
                    &[],
                    source.and(rest.clone()),
                    &keys(action).unwrap_or_default(),
                )?;
            }
        }
        let redirects = self.collect(|served| Vec::from_iter(keys(&served.action)));
        self.rules("redirects.rules", redirects, passes_firewall)?;
        let responses = self.collect(|served| match &served.action {
            Action::Respond { status, body: None } => vec![format!("status = {status}\n")],
            Action::Respond { status, body: Some((content_type, body)) } => {
                vec![format!(
                    "status = {status}\ncontent_type = {}\nbody = {}\n",
                    quote(content_type),
                    quote(body)
                )]
            }
            _ => Vec::new(),
        });
        self.rules("responses.rules", responses, passes_firewall)
    }

    fn routes(&mut self, upstreams: &mut Upstreams) -> Result<(), String> {
        let routes = self.collect(|served| {
            let mapping = |from: &str, to: &str| format!("{{ from = {}, to = {} }}", quote(from), quote(to));
            let (choice, mappings) = match &served.action {
                Action::Files(files) => {
                    let mappings = Vec::from_iter((files.site != "/").then(|| mapping("/", &files.site)));
                    (format!("upstream = {}\n", name_of(&files.upstream, upstreams)), mappings)
                }
                Action::Proxy(proxy) => (
                    choice(&proxy.upstreams, upstreams),
                    proxy.redirects.iter().map(|(from, to)| mapping(from, to)).collect(),
                ),
                _ => return Vec::new(),
            };
            vec![format!("{choice}redirects = [{}]\n", mappings.join(", "))]
        });
        self.rules("routes.rules", routes, is_routed)
    }

    fn requests(&mut self) -> Result<(), String> {
        let requests = self.collect(|served| {
            let Some(proxy) = served.proxy() else { return Vec::new() };
            let removed =
                proxy.request_headers.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name);
            let set = proxy.request_headers.values().flatten();
            let set: Vec<_> =
                set.map(|(name, value)| format!("{} = {}", quote(name), quote(value))).collect();
            vec![format!("remove = {}\nset = {{ {} }}\n", toml::list(removed), set.join(", "))]
        });
        self.rules("headers.request", requests, is_proxied)
    }

    fn responses(&mut self) -> Result<(), String> {
        let hidden = self.collect(|served| {
            let hidden = served.proxy().map(|proxy| &proxy.hidden).filter(|hidden| !hidden.is_empty());
            Vec::from_iter(hidden.map(|hidden| format!("remove = {}\n", toml::list(hidden))))
        });
        // Our own answers have only these headers to lose.
        let is_harmless = !hidden
            .iter()
            .any(|(keys, _)| ["\"location\"", "\"content-type\""].iter().any(|name| keys.contains(name)));
        self.rules("headers.response", hidden, |served| !is_harmless || is_routed(served))?;
        for (keys, holders) in self.groups(|served| served.expires.clone()) {
            let when = Condition::other(ADD_HEADER_STATUSES).and(self.after_rewrites(&holders, |_| true));
            self.rule("headers.response", &holders, when, &keys)?;
        }

        let added = self.groups(|served| Some(served.added.clone()));
        for (headers, holders) in &added {
            for header in headers {
                let status =
                    if header.always { Condition::ALWAYS } else { Condition::other(ADD_HEADER_STATUSES) };
                let keys = format!("add = {{ {} = {} }}\n", quote(&header.name), quote(&header.value));
                self.rule(
                    "headers.response",
                    holders,
                    status.and(self.after_rewrites(holders, |_| true)),
                    &keys,
                )?;
            }
        }
        for (pages, holders) in self.groups(|served| Some(served.proxy()?.pages.clone())) {
            for page in pages {
                let is_ours =
                    Condition::Other(format!("http.response.code eq {} and {OUR_OWN_ERROR}", page.failure));
                let keys =
                    format!("content_type = {}\nbody = {}\n", quote(&page.content_type), quote(&page.body));
                self.rule(
                    "custom_errors.rules",
                    &holders,
                    is_ours.and(self.after_rewrites(&holders, |_| true)),
                    &keys,
                )?;
            }
        }
        Ok(())
    }

    fn groups<T: PartialEq>(&self, key: impl Fn(&Served) -> Option<T>) -> Vec<(T, Vec<usize>)> {
        self.collect(|served| Vec::from_iter(key(served)))
    }

    /// Each different thing that entries ask for, with the entries that do.
    fn collect<T: PartialEq>(&self, mut wishes: impl FnMut(&Served) -> Vec<T>) -> Vec<(T, Vec<usize>)> {
        let mut found: Vec<(T, Vec<usize>)> = Vec::new();
        for (at, served) in self.zone.table.served() {
            for wish in wishes(served) {
                match found.iter_mut().find(|(known, _)| *known == wish) {
                    Some((_, holders)) => holders.push(at),
                    None => found.push((wish, vec![at])),
                }
            }
        }
        found
    }

    fn rules(&mut self, list: &str, rules: Rules, gets_here: impl Fn(&Served) -> bool) -> Result<(), String> {
        rules.iter().try_for_each(|(keys, holders)| {
            self.rule(list, holders, self.after_rewrites(holders, &gets_here), keys)
        })
    }

    /// The condition for the entries `wanted`, among those whose requests get as far as the rule.
    fn after_rewrites(&self, wanted: &[usize], gets_here: impl Fn(&Served) -> bool) -> Condition {
        let here = self.zone.table.served().filter(|(_, served)| gets_here(served)).map(|(at, _)| at);
        let (wanted, unwanted): (Vec<_>, Vec<_>) = here.partition(|at| wanted.contains(at));
        if unwanted.is_empty() { Condition::ALWAYS } else { self.select(&wanted, &unwanted) }
    }

    /// NGINX chooses a location by the request as it came, so a rule that runs after the rewrites must too.
    fn select(&self, wanted: &[usize], unwanted: &[usize]) -> Condition {
        let table = &self.zone.table;
        let when = table.select(wanted, unwanted);
        if table.served().any(|(_, served)| served.rewrite.is_some()) { when.before_rewrites() } else { when }
    }

    fn rule(&mut self, list: &str, holders: &[usize], when: Condition, keys: &str) -> Result<(), String> {
        let mut places: Vec<_> =
            holders.iter().map(|&at| self.zone.table.entries[at].place.to_string()).collect();
        places.dedup();
        let comment =
            if matches!(places.len(), 1..=4) { format!(" # {}", places.join(", ")) } else { String::new() };
        self.out += &format!("\n[[zones.{}.modules.{list}]]{comment}\n", self.zone.name);
        self.keys(&when, keys)
    }

    fn keys(&mut self, when: &Condition, keys: &str) -> Result<(), String> {
        if *when != Condition::ALWAYS {
            when.compile()?;
            let text = self.text(when);
            self.out += &format!("when = {}\n", quote(&text));
        }
        self.out += keys;
        Ok(())
    }
}

/// The keys of a route that name its upstreams.
fn choice(split: &Split, upstreams: &mut Upstreams) -> String {
    if let [(only, _)] = &split.shares[..] {
        return format!("upstream = {}\n", name_of(only, upstreams));
    }
    let shares = split
        .shares
        .iter()
        .map(|(it, weight)| format!("{{ upstream = {}, weight = {weight} }}", name_of(it, upstreams)));
    let sticky = split.by.as_ref().map_or(String::new(), |by| format!("sticky = {{ by = {} }}\n", quote(by)));
    format!("split = [{}]\n{sticky}", shares.collect::<Vec<_>>().join(", "))
}

fn is_routed(served: &Served) -> bool {
    matches!(served.action, Action::Proxy(_) | Action::Files(_))
}

fn is_proxied(served: &Served) -> bool {
    served.proxy().is_some()
}

const ADD_HEADER_STATUSES: &str = "http.response.code in {200 201 204 206 301..304 307 308}";

/// An upstream's own 502 keeps its body. Ours is a line of text, and gets its `Date` only when it is sent.
const OUR_OWN_ERROR: &str = r#"not len(http.response.headers["date"]) ge 0 and http.response.headers["content-type"][0] eq "text/plain; charset=utf-8" and http.response.headers["content-length"][0] in {"16" "20"}"#;
