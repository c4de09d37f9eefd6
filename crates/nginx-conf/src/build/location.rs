//! Servers, and the locations within them.

use std::sync::Arc;

use super::{Builder, Outcome, args, invalid, unsupported};
use crate::{
    Alias, Handler, Location, Otherwise, Pattern, Protocol, Regex, Replacement, Scope, Server, Target,
    Template, TryFiles, syntax::Directive,
};

/// What a `location` matches.
enum Matcher<'a> {
    Exact(&'a str),
    Prefix { path: &'a str, stops_regexes: bool },
    Regex(Arc<Regex>),
    Named(&'a str),
}

impl Builder {
    pub(super) fn server(&mut self, block: &Directive, outer: &Arc<Scope>) {
        let mut scope = outer.clone();
        let is_inherited =
            |it: &&Directive| !matches!(&*it.name, "listen" | "server_name" | "ssl") && !is_of_one_block(it);
        self.apply(&mut scope, block.block().iter().filter(is_inherited));
        let line = self.line(block);
        let names = block.children("server_name").flat_map(|directive| &directive.args);
        let spell = |name: &String| match &**name {
            "$hostname" => self.conf.host_name.clone(),
            _ if name.starts_with('~') => name.clone(),
            _ => name.to_ascii_lowercase(),
        };
        let mut server = Server {
            names: names.map(spell).collect(),
            line,
            script: Vec::new(),
            locations: vec![Location { line, scope, ..Location::default() }],
            named: Vec::new(),
            captures_host: false,
            has_tls: false,
            addresses: Vec::new(),
        };
        if server.names.is_empty() {
            server.names.push(String::new());
        }
        self.bind_server(&mut server, block);
        server.script = self.script(block, None, &mut server);
        self.fill(&mut server, 0, block, "");
        server.leave_error_pages_to_nginx();
        self.conf.servers.push(server);
    }

    /// Gives the server's names to each address that it listens on.
    fn bind_server(&mut self, server: &mut Server, block: &Directive) {
        let position = self.conf.servers.len();
        let mut addresses = Vec::new();
        for listen in block.children("listen") {
            let outcome = self.listen(listen, position);
            addresses.extend(self.judge(listen, outcome));
        }
        if block.children("listen").next().is_none() {
            addresses.push(self.listen_by_default(block, position));
        }
        for name in &server.names {
            let Some(pattern) = name.strip_prefix('~') else {
                addresses.iter().for_each(|&at| self.conf.addresses[at].names.add(name, position));
                continue;
            };
            let regex = self.regex(pattern, pattern.contains(|it: char| it.is_ascii_uppercase()));
            // Without it, nobody can tell which server a request is for.
            let regex =
                regex.map_err(|_| super::Problem::Blocks(format!("the name {name:?} is not supported")));
            if let Some(regex) = self.judge(block, regex) {
                server.captures_host |= regex.has_groups;
                addresses
                    .iter()
                    .for_each(|&at| self.conf.addresses[at].names.regexes.push((regex.clone(), position)));
            }
        }
        for &at in &addresses {
            self.conf.addresses[at].has_tls |= block.children("ssl").any(|directive| directive.has("on"));
        }
        server.addresses = addresses;
    }

    /// Reads what only the location at `at` has, and then the locations within it. `path` is what it matches.
    fn fill(&mut self, server: &mut Server, at: usize, block: &Directive, path: &str) {
        for directive in block.block() {
            let outcome = match &*directive.name {
                "try_files" => {
                    self.try_files(directive).map(|it| server.locations[at].try_files = Some(it.into()))
                }
                _ => self.content(&mut server.locations[at], directive, path),
            };
            if self.judge(directive, outcome).is_none() {
                Arc::make_mut(&mut server.locations[at].scope).is_unsupported = true;
            }
        }
        if block.block().iter().any(|it| matches!(&*it.name, "location" | "if" | "limit_except")) {
            settle_redirects(&mut server.locations[at]);
        }
        if at > 0 {
            server.locations[at].script = self.script(block, Some(at), server);
        }
        for directive in block.children("limit_except") {
            let mut methods: Vec<_> =
                directive.args.iter().map(|method| method.to_ascii_uppercase()).collect();
            methods.extend(directive.has("GET").then(|| "HEAD".into()));
            server.locations[at].limit_except = Some((methods, self.variant(server, at, directive)));
        }
        for directive in block.children("location") {
            let outcome = self.location(server, at, directive);
            // We cannot tell which requests are for it.
            if self.judge(directive, outcome).is_none() {
                server.locations[at].hides_a_location = true;
            }
        }
        let location = &mut server.locations[at];
        location.exact.sort();
        location.prefixes.sort();
    }

    /// Adds the location that an `if` or a `limit_except` makes of the one at `outer`.
    pub(super) fn variant(&mut self, server: &mut Server, outer: usize, block: &Directive) -> usize {
        let Location { scope, handler, .. } = &server.locations[outer];
        let mut location = Location {
            line: self.line(block),
            scope: scope.clone(),
            handler: handler.clone(),
            ..Location::default()
        };
        self.apply(&mut location.scope, block.block().iter().filter(|it| !is_of_one_block(it)));
        for directive in block.block() {
            let outcome = self.content(&mut location, directive, "");
            if self.judge(directive, outcome).is_none() {
                Arc::make_mut(&mut location.scope).is_unsupported = true;
            }
        }
        server.locations.push(location);
        server.locations.len() - 1
    }

    fn location(&mut self, server: &mut Server, outer: usize, block: &Directive) -> Outcome {
        let matcher = self.matcher(block)?;
        let path = match matcher {
            Matcher::Exact(path) | Matcher::Prefix { path, .. } => path,
            Matcher::Regex(_) | Matcher::Named(_) => "",
        };
        let mut scope = server.locations[outer].scope.clone();
        self.apply(&mut scope, block.block().iter().filter(|it| !is_of_one_block(it) && it.name != "alias"));
        for directive in block.children("alias") {
            let scope = Arc::make_mut(&mut scope);
            let root = args::one(directive).and_then(|written| self.root(written));
            match self.judge(directive, root) {
                Some(root) => {
                    let files = Arc::make_mut(&mut scope.files);
                    files.root = root;
                    files.alias =
                        Some(if path.is_empty() { Alias::OfAll } else { Alias::OfPrefix(path.len()) });
                }
                None => scope.is_unsupported = true,
            }
        }

        let at = server.locations.len();
        server.locations.push(Location {
            line: self.line(block),
            scope,
            stops_regexes: matches!(matcher, Matcher::Prefix { stops_regexes: true, .. }),
            adds_slash: path.ends_with('/') && block.block().iter().any(|it| it.name.ends_with("_pass")),
            ..Location::default()
        });
        let outer = &mut server.locations[outer];
        match matcher {
            Matcher::Exact(_) => outer.exact.push((path.as_bytes().into(), at)),
            Matcher::Prefix { .. } => outer.prefixes.push((path.as_bytes().into(), at)),
            Matcher::Regex(regex) => outer.regexes.push((regex, at)),
            Matcher::Named(name) => server.named.push((name.into(), at)),
        }
        self.fill(server, at, block, path);
        Ok(())
    }

    fn matcher<'a>(&mut self, block: &'a Directive) -> Outcome<Matcher<'a>> {
        let (mark, path) = match &block.args[..] {
            [mark, path] => (mark.as_str(), path.as_str()),
            [word] => word.split_at(
                ["=", "~*", "~"].iter().find(|mark| word.starts_with(**mark)).map_or(0, |mark| mark.len()),
            ),
            _ => return invalid("it takes a path, and perhaps =, ^~, ~ or ~* before it"),
        };
        match mark {
            "=" => Ok(Matcher::Exact(path)),
            "~" | "~*" => self.regex(path, mark == "~*").map(Matcher::Regex),
            "" if path.starts_with('@') => Ok(Matcher::Named(path)),
            "" | "^~" => Ok(Matcher::Prefix { path, stops_regexes: mark == "^~" }),
            _ => invalid(format!("{mark:?} is not one of =, ^~, ~ and ~*")),
        }
    }

    /// Takes `directive` if it says what answers.
    fn content(&mut self, location: &mut Location, directive: &Directive, path: &str) -> Outcome {
        if directive.name == "empty_gif" {
            location.handler = Some(Handler::EmptyGif);
        } else if directive.name == "stub_status" {
            self.conf.reads_connections = true;
            location.handler = Some(Handler::Connections);
        } else if let Some((protocol, "pass")) = self.family_of(&directive.name) {
            location.handler =
                Some(Handler::Pass(self.pass(directive, protocol, &location.scope, path)?.into()));
        }
        Ok(())
    }

    fn try_files(&mut self, directive: &Directive) -> Outcome<TryFiles> {
        let Some((last, names @ [_, ..])) = directive.args.split_last() else {
            return invalid("it takes at least a file and a URI");
        };
        let candidate =
            |name: &String| Ok((self.template(name.strip_suffix('/').unwrap_or(name))?, name.ends_with('/')));
        let candidates = names.iter().map(candidate).collect::<Outcome<_>>()?;
        let otherwise =
            match last.strip_prefix('=').map(|status| args::status_in(status, 0..=999)).transpose()? {
                Some(..200) => return unsupported("a status below 200 is not supported"),
                Some(status) => Otherwise::Status(status),
                None => Otherwise::Redirect(self.template(last)?),
            };
        Ok(TryFiles { line: self.line(directive), candidates, otherwise })
    }
}

/// Whether it holds for the block that has it, and for none within.
fn is_of_one_block(directive: &Directive) -> bool {
    matches!(
        &*directive.name,
        "location"
            | "if"
            | "limit_except"
            | "set"
            | "rewrite"
            | "return"
            | "break"
            | "try_files"
            | "empty_gif"
            | "stub_status"
            | "proxy_pass"
            | "fastcgi_pass"
            | "uwsgi_pass"
            | "grpc_pass"
    )
}

impl Server {
    /// Once an upstream has had a request, NGINX cannot be given it too. So a location whose `error_page` may lead to an
    /// unsupported one is NGINX's from the start.
    fn leave_error_pages_to_nginx(&mut self) {
        if !self.locations.iter().any(Location::needs_nginx) {
            return;
        }
        let leads_to_nginx = |target: &crate::Template| {
            let Some(target) = target.literal() else { return true };
            let at = match self.named.iter().find(|(name, _)| **name == *target) {
                Some((_, at)) => Some(*at),
                None if !target.starts_with('/') => return false,
                None => {
                    let uri = target.split('?').next().unwrap_or_default().as_bytes();
                    self.search(uri, &mut |regex| regex.find(uri, &mut Vec::new()))
                        .ok()
                        .and_then(|found| found.location())
                }
            };
            at.is_none_or(|at| self.locations[at].needs_nginx())
        };
        let is_affected = |location: &Location| {
            matches!(location.handler, Some(Handler::Pass(_)))
                && location.scope.error_pages.iter().any(|page| leads_to_nginx(&page.target))
        };
        let affected: Vec<_> =
            (0..self.locations.len()).filter(|&at| is_affected(&self.locations[at])).collect();
        affected
            .into_iter()
            .for_each(|at| Arc::make_mut(&mut self.locations[at].scope).is_unsupported = true);
    }
}

/// The blocks within a location inherit what `proxy_redirect default` means there, even if they have another `proxy_pass`.
fn settle_redirects(location: &mut Location) {
    let Some(Handler::Pass(pass)) = &location.handler else { return };
    let (Protocol::Http, Target::Fixed { url, written, location: path, .. }) = (pass.protocol, &pass.target)
    else {
        return;
    };
    let (old, new) =
        if url.uri.is_empty() { (format!("{written}/"), "/") } else { (written.to_string(), &**path) };
    let default =
        Replacement { pattern: Pattern::Text(Template::of_text(&old)), with: Template::of_text(new) };
    let settings = Arc::make_mut(&mut Arc::make_mut(&mut location.scope).passes[Protocol::Http as usize]);
    for rule in settings.redirects.get_or_insert_with(|| vec![None]) {
        rule.get_or_insert_with(|| default.clone());
    }
}
