//! Strings with variables, and `map`, `geo` and `split_clients`.

use std::{cmp::Reverse, collections::BTreeMap, net::Ipv4Addr};

use foldhash::HashMap;

use super::{Builder, Outcome, args, invalid, unsupported};
use crate::{Builtin, Defined, Geo, Map, Names, Part, Split, Template, Variable, regex, syntax::Directive};

#[derive(Default)]
pub(super) struct Declared {
    /// Positions in [`Conf::variables`](crate::Conf::variables), for the block that is being read.
    by_name: HashMap<String, usize>,
    /// For each of those.
    needs: Vec<Needs>,
    are_maps_done: bool,
}

impl Declared {
    /// Those of the block that is being read, but for what only NGINX can compute.
    pub(super) fn computable_names(&self) -> HashMap<String, usize> {
        let computable = self.by_name.iter().filter(|(_, at)| !self.needs[**at].nginx);
        computable.map(|(name, at)| (name.clone(), *at)).collect()
    }
}

/// What it takes to evaluate a string.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Needs {
    pub(super) nginx: bool,
    pub(super) response: bool,
    pub(super) real_root: bool,
}

impl Needs {
    fn or(self, other: Self) -> Self {
        Self {
            nginx: self.nginx || other.nginx,
            response: self.response || other.response,
            real_root: self.real_root || other.real_root,
        }
    }
}

/// Whether it gives a value that we cannot compute to the variable in its first argument.
pub(super) fn defines_foreign_variable(name: &str) -> bool {
    matches!(name, "js_set" | "js_var" | "perl_set")
}

impl Builder {
    /// Finds every variable that `block` defines, at any depth, and builds its maps.
    pub(super) fn define_variables(&mut self, block: &Directive) {
        self.variables.by_name.clear();
        self.variables.are_maps_done = false;
        self.declare_within(block);
        let mut maps = Vec::new();
        for directive in block.block() {
            let built = match &*directive.name {
                "map" => self.map(directive).map(|map| Defined::Map(map.into())),
                "geo" => self.geo(directive).map(|geo| Defined::Geo(geo.into())),
                "split_clients" => self.split(directive).map(Defined::Split),
                _ => continue,
            };
            let Some(name) = directive.args.last().and_then(|name| name.strip_prefix('$')) else {
                self.judge::<()>(directive, invalid("its last argument must be a variable"));
                continue;
            };
            let at = self.declare_variable(name);
            match self.judge(directive, built) {
                Some(defined) => self.conf.variables[at] = defined,
                None => self.variables.needs[at].nginx = true,
            }
            maps.push(at);
        }
        // Maps may read each other in any order.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &at in &maps {
                let needs = self.needs_of_map(at).or(self.variables.needs[at]);
                has_changed |= std::mem::replace(&mut self.variables.needs[at], needs) != needs;
            }
        }
        self.variables.are_maps_done = true;
    }

    fn declare_within(&mut self, block: &Directive) {
        for directive in block.block() {
            let written = match &*directive.name {
                "map" | "geo" | "split_clients" => directive.args.last(),
                "set" | "auth_request_set" => directive.args.first(),
                name if name.starts_with("set_") || defines_foreign_variable(name) => directive.args.first(),
                _ => None,
            };
            if let Some(name) =
                written.and_then(|name| name.strip_prefix('$')).filter(|name| !self.is_built_in(name))
            {
                let at = self.declare_variable(name);
                self.variables.needs[at].nginx |= defines_foreign_variable(&directive.name);
            }
            for pattern in
                [&directive.name].into_iter().chain(&directive.args).filter(|word| word.contains("(?"))
            {
                regex::group_names(pattern).iter().for_each(|name| _ = self.declare_variable(name));
            }
            self.declare_within(directive);
        }
    }

    pub(super) fn is_built_in(&self, name: &str) -> bool {
        matches!(
            Variable::built_in(&name.to_ascii_lowercase(), self.is_in_stream),
            Some(Variable::Builtin(_))
        )
    }

    pub(super) fn declare_variable(&mut self, name: &str) -> usize {
        *self.variables.by_name.entry(name.to_ascii_lowercase()).or_insert_with_key(|name| {
            self.conf.variables.push(Defined::Set(Variable::built_in(name, self.is_in_stream)));
            self.variables.needs.push(Needs::default());
            self.conf.variables.len() - 1
        })
    }

    /// For a string that may need no more than the request and the response.
    pub(super) fn template(&mut self, text: &str) -> Outcome<Template> {
        let template = self.any_template(text)?;
        match self.needs(&template) {
            _ if !self.variables.are_maps_done => Ok(template),
            Needs { real_root: true, .. } => {
                unsupported("$realpath_root is only supported in what is sent upstream")
            }
            _ => Ok(template),
        }
    }

    /// The caller must look at its [needs](Self::needs).
    pub(super) fn any_template(&mut self, text: &str) -> Outcome<Template> {
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            parts.extend((!before.is_empty()).then(|| Part::Text(before.into())));
            if let Some(digit @ b'1'..=b'9') = after.bytes().next() {
                parts.push(Part::Group((digit - b'0').into()));
                rest = &after[1..];
                continue;
            }
            let name;
            (name, rest) = match after.strip_prefix('{') {
                Some(inner) => inner.split_once('}').unwrap_or_default(),
                None => after.split_at(
                    after.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(after.len()),
                ),
            };
            parts.push(Part::Variable(self.variable(name)?));
        }
        parts.extend((!rest.is_empty()).then(|| Part::Text(rest.into())));
        Ok(Template(parts))
    }

    fn variable(&mut self, written: &str) -> Outcome<Variable> {
        if written.is_empty() {
            return invalid("a variable's name is missing after $");
        }
        // The cache asks for slices by itself, and needs the client's range for that.
        let name = written.to_ascii_lowercase();
        let name = if name == "slice_range" { "http_range".into() } else { name };
        self.conf.reads_upstream |=
            name.starts_with("upstream_") || matches!(&*name, "msec" | "request_time");
        self.conf.reads_request_body |= name == "request_body";
        self.conf.reads_connections |= name.starts_with("connections_");
        match self.variables.by_name.get(&name) {
            Some(&at) if self.variables.are_maps_done && self.variables.needs[at].nginx => {
                unsupported(format!("only NGINX can compute ${written}"))
            }
            Some(&at) => Ok(Variable::Defined(at)),
            None => match Variable::built_in(&name, self.is_in_stream) {
                Some(variable) => Ok(variable),
                None => unsupported(format!("the variable ${written} is not supported")),
            },
        }
    }

    pub(super) fn needs(&self, template: &Template) -> Needs {
        use Builtin::*;
        let of_part = |part: &Part| match part {
            Part::Variable(Variable::Defined(at)) => self.variables.needs[*at],
            Part::Variable(Variable::Builtin(RealpathRoot)) => Needs { real_root: true, ..Needs::default() },
            Part::Variable(
                Variable::UpstreamHeader(_)
                | Variable::UpstreamCookie(_)
                | Variable::SentHeader(_)
                | Variable::Builtin(UpstreamStatus | Status),
            ) => Needs { response: true, ..Needs::default() },
            _ => Needs::default(),
        };
        template.0.iter().map(of_part).fold(Needs::default(), Needs::or)
    }

    fn needs_of_map(&self, at: usize) -> Needs {
        let templates: Vec<&Template> = match &self.conf.variables[at] {
            Defined::Map(map) => map.values.iter().chain([&map.source, &map.default]).collect(),
            Defined::Geo(geo) => geo.source.iter().collect(),
            Defined::Split(split) => vec![&split.source],
            Defined::Set(_) => Vec::new(),
        };
        templates.into_iter().map(|template| self.needs(template)).fold(Needs::default(), Needs::or)
    }

    fn map(&mut self, directive: &Directive) -> Outcome<Map> {
        let mut map = Map {
            source: self.template(args::two(directive)?.0)?,
            names: Names::default(),
            values: Vec::new(),
            default: Template::default(),
            has_host_names: false,
            is_volatile: false,
        };
        for entry in directive.block() {
            match (&*entry.name, &entry.args[..]) {
                ("hostnames", []) => map.has_host_names = true,
                ("volatile", []) => map.is_volatile = true,
                ("default", [value]) => map.default = self.template(value)?,
                (key, [value]) => {
                    let at = map.values.len();
                    map.values.push(self.template(value)?);
                    let plain = key.strip_prefix('\\').unwrap_or(key);
                    match self.marked_regex(key)? {
                        Some(regex) => map.names.regexes.push((regex, at)),
                        None if map.has_host_names => map.names.add(plain, at),
                        None => map.names.add_exact(plain, at),
                    }
                }
                _ => return invalid(format!("the entry at {} needs a key and one value", entry.place)),
            }
        }
        Ok(map)
    }

    fn geo(&mut self, directive: &Directive) -> Outcome<Geo> {
        let source = (directive.args.len() == 2).then(|| self.template(directive.arg(0))).transpose()?;
        let mut geo = Geo { source, ..Geo::default() };
        let mut networks = BTreeMap::<Reverse<u8>, BTreeMap<_, Box<str>>>::new();
        for entry in directive.block() {
            let range = |word: &str| {
                let number = |address: &str| address.parse::<Ipv4Addr>().ok().map(u32::from);
                let (first, last) = word.split_once('-')?;
                number(first).zip(number(last)).filter(|(first, last)| first <= last)
            };
            match (&*entry.name, &entry.args[..]) {
                ("ranges", []) => {}
                ("proxy_recursive", []) => geo.is_recursive = true,
                ("default", [value]) => geo.default = value.as_str().into(),
                ("proxy", [word]) if let Some(network) = args::network_in(word) => geo.proxies.push(network),
                ("delete", [word]) if let Some(network) = args::network_in(word) => {
                    networks.entry(Reverse(network.prefix_len())).or_default().remove(&network);
                }
                (key, [value]) if let Some(network) = args::network_in(key) => {
                    networks
                        .entry(Reverse(network.prefix_len()))
                        .or_default()
                        .insert(network, value.as_str().into());
                }
                // NGINX deletes only a whole range.
                ("delete", [word]) if let Some((first, last)) = range(word) => {
                    if geo.ranges.get(&first).is_some_and(|(end, _)| *end == last) {
                        geo.clear_range(first, last);
                    }
                }
                (key, [value]) if let Some((first, last)) = range(key) => {
                    geo.clear_range(first, last);
                    geo.ranges.insert(first, (last, value.as_str().into()));
                }
                _ => return unsupported(format!("the entry at {} is not supported", entry.place)),
            }
        }
        geo.networks =
            networks.into_iter().map(|(length, list)| (length.0, list.into_iter().collect())).collect();
        Ok(geo)
    }

    fn split(&mut self, directive: &Directive) -> Outcome<Split> {
        let mut split = Split { source: self.template(args::two(directive)?.0)?, parts: Vec::new() };
        let mut sum = 0u64;
        let mut bound = 0u64;
        for entry in directive.block() {
            let percent = entry.name.strip_suffix('%').and_then(|number| number.parse::<f64>().ok());
            let below = match percent.filter(|percent| (0.01..=100.0).contains(percent)) {
                Some(percent) => {
                    let hundredths = (percent * 100.0).round() as u64;
                    sum += hundredths;
                    bound += hundredths * u64::from(u32::MAX) / 10_000;
                    Some(bound as u32)
                }
                None if entry.name == "*" => None,
                None => return invalid(format!("{:?} is not a percentage", entry.name)),
            };
            split.parts.push((below, args::one(entry)?.into()));
        }
        if sum > 10_000 { invalid("its parts add up to more than 100%") } else { Ok(split) }
    }
}
