//! A zone's table as rules of the stock modules.

use crate::{
    condition::Condition,
    table::{Action, Served},
    toml::{self, quote},
    upstream::Upstream,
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
    let mut writer = Writer { zone, out: out + &format!("max_body_size = {}\n", toml::size(body_limit)) };
    writer.legacy_when()?;
    writer.rewrites()?;
    writer.gates()?;
    writer.answers()?;
    writer.routes(upstreams)?;
    writer.requests()?;
    writer.responses()?;
    Ok(writer.out)
}

struct Writer<'a> {
    zone: &'a Zone,
    out: String,
}

/// The keys of a rule, and the entries that it is for.
type Rules = Vec<(String, Vec<usize>)>;

impl Writer<'_> {
    fn legacy_when(&mut self) -> Result<(), String> {
        let clauses: Vec<_> = self.zone.legacy_clauses().iter().map(Condition::to_string).collect();
        let text = clauses.join("\n  or ");
        Condition::other(&text).compile()?;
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
        // An odd path meets the firewall even on its way to NGINX, so a block must spare NGINX's locations too.
        let table = &self.zone.table;
        let legacy: Vec<_> =
            (0..table.entries.len()).filter(|&at| table.entries[at].outcome.is_err()).collect();
        for (keys, holders) in blocks {
            let (served, spared) = (self.after_rewrites(&holders, |_| true), self.select(&holders, &legacy));
            self.rule("firewall.rules", &holders, served.and(spared), &keys)?;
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

    fn answers(&mut self) -> Result<(), String> {
        let passes_firewall = |served: &Served| !matches!(served.action, Action::Deny);
        let redirects = self.collect(|served| match &served.action {
            Action::Redirect { to, status, preserve_query } => {
                vec![format!("to = {}\nstatus = {status}\npreserve_query = {preserve_query}\n", quote(to))]
            }
            _ => Vec::new(),
        });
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
            let Some(proxy) = served.proxy() else { return Vec::new() };
            let known = upstreams.iter().position(|(_, upstream)| *upstream == proxy.upstream);
            let at = known.unwrap_or_else(|| {
                let name = toml::fresh_name(&proxy.upstream.label, upstreams.iter().map(|(name, _)| name));
                upstreams.push((name, proxy.upstream.clone()));
                upstreams.len() - 1
            });
            let mappings = proxy
                .redirects
                .iter()
                .map(|(from, to)| format!("{{ from = {}, to = {} }}", quote(from), quote(to)));
            let mappings = mappings.collect::<Vec<_>>().join(", ");
            vec![format!("upstream = {}\nredirects = [{mappings}]\n", quote(&upstreams[at].0))]
        });
        self.rules("routes.rules", routes, is_proxied)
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
            .any(|(keys, _)| keys.contains("\"location\"") || keys.contains("\"content-type\""));
        self.rules("headers.response", hidden, |served| !is_harmless || is_proxied(served))?;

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
        if when != Condition::ALWAYS {
            when.compile()?;
            self.out += &format!("when = {}\n", quote(&when.to_string()));
        }
        self.out += keys;
        Ok(())
    }
}

fn is_proxied(served: &Served) -> bool {
    served.proxy().is_some()
}

const ADD_HEADER_STATUSES: &str = "http.response.code in {200 201 204 206 301..304 307 308}";

/// An upstream's own 502 keeps its body. Ours is a line of text, and gets its `Date` only when it is sent.
const OUR_OWN_ERROR: &str = r#"not len(http.response.headers["date"]) ge 0 and http.response.headers["content-type"][0] eq "text/plain; charset=utf-8" and http.response.headers["content-length"][0] in {"16" "20"}"#;
