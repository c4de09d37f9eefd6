//! Writes a copy of nginx.conf for an NGINX that behaves behind Phasegate as it did alone.

use std::fmt::Write;

use phasegate_nginx_conf::{
    Conf, Socket,
    syntax::{Body, Directive},
};

use crate::moves::{Fate, Moves, has_usual_port};

/// `main` is the whole config, with its includes in place.
pub(crate) fn write(mut main: Directive, conf: &Conf, moves: &Moves) -> String {
    let is_all_moved =
        moves.fates.iter().zip(&conf.addresses).all(|(fate, it)| *fate != Fate::Stays || it.is_stream);
    for block in children(&mut main) {
        if block.name == "pid" {
            block.args = conf.process.pid_behind().iter().map(|path| path.display().to_string()).collect();
        } else if block.name == "stream" {
            free_streams(block, conf, moves);
        } else if block.name == "http" {
            let servers = children(block).iter_mut().filter(|it| it.name == "server");
            servers.enumerate().for_each(|(at, server)| move_server(server, at, conf, moves));
            if is_all_moved {
                name_public_address(block);
            }
        }
    }
    let mut out = crate::copy::head(&main.place.file, conf, moves);
    main.block().iter().for_each(|directive| print(directive, 0, &mut out));
    out
}

fn children(block: &mut Directive) -> &mut [Directive] {
    if let Body::Block(children) = &mut block.body { children } else { &mut [] }
}

fn retain(block: &mut Directive, keep: impl FnMut(&Directive) -> bool) {
    if let Body::Block(children) = &mut block.body {
        children.retain(keep);
    }
}

/// The position of the address that a `listen` names, if Phasegate can take it.
fn address_of(listen: &Directive, conf: &Conf) -> Option<usize> {
    let socket = (listen.name == "listen").then(|| Socket::of_listen(listen))??;
    conf.addresses.iter().position(|address| address.socket == socket)
}

fn is_given_up(listen: &Directive, conf: &Conf, moves: &Moves) -> bool {
    address_of(listen, conf).is_some_and(|at| moves.fates[at] != Fate::Stays)
}

fn free_streams(stream: &mut Directive, conf: &Conf, moves: &Moves) {
    children(stream).iter_mut().for_each(|server| retain(server, |it| !is_given_up(it, conf, moves)));
    retain(stream, |it| it.name != "server" || it.children("listen").next().is_some());
}

/// `server` is the one at `at` among [`Conf::servers`].
fn move_server(server: &mut Directive, at: usize, conf: &Conf, moves: &Moves) {
    let own = &conf.servers[at].addresses;
    if own.iter().all(|&address| moves.fates[address] == Fate::Stays) {
        return;
    }
    let mut lines: Vec<Vec<&str>> = Vec::new();
    let mut sources = Vec::new();
    for &position in own {
        let Fate::Behind(new) = &moves.fates[position] else { continue };
        let address = &conf.addresses[position];
        let flags = [
            (address.has_tls, "ssl"),
            (address.default_server == at, "default_server"),
            (true, "proxy_protocol"),
        ];
        let flags = flags.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag);
        lines.push(["listen", new].into_iter().chain(flags).collect());
        sources.push(source(new));
    }
    if lines.is_empty() && own.iter().all(|&address| moves.fates[address] != Fate::Stays) {
        // No request reaches it any more, and without a `listen` it would take port 80.
        server.name.clear();
        return;
    }
    sources.dedup();
    lines.extend(sources.into_iter().map(|source| vec!["set_real_ip_from", source]));
    lines.push(vec!["real_ip_header", "proxy_protocol"]);
    // NGINX can name its own port in a redirect or none, and off the usual ports both are wrong.
    let is_usual = own.iter().all(|&address| has_usual_port(&conf.addresses[address]));
    let redirects = if is_usual { "port_in_redirect" } else { "absolute_redirect" };
    lines.push(vec![redirects, "off"]);

    retain(server, |it| !is_given_up(it, conf, moves));
    remove_within(server, &["set_real_ip_from", "real_ip_header", "real_ip_recursive", redirects]);
    name_public_address(server);
    let place = server.place.clone();
    let make = |words: Vec<&str>| {
        let args = words[1..].iter().map(|word| (*word).into()).collect();
        Directive { name: words[0].into(), args, body: Body::None, place: place.clone() }
    };
    if let Body::Block(block) = &mut server.body {
        block.splice(0..0, lines.into_iter().map(make));
    }
}

/// Where Phasegate's connections to `legacy` come from.
fn source(legacy: &str) -> &str {
    match legacy.rsplit_once(':').map_or(legacy, |(host, _)| host) {
        host if host.starts_with("unix") => "unix:",
        host if host.starts_with("127.") => "127.0.0.1",
        host => host.trim_matches(['[', ']']),
    }
}

fn remove_within(block: &mut Directive, names: &[&str]) {
    retain(block, |it| !names.contains(&&*it.name));
    children(block).iter_mut().for_each(|child| remove_within(child, names));
}

/// `$server_port` and `$server_addr` would be NGINX's new ones. The PROXY header has those that the client used.
fn name_public_address(block: &mut Directive) {
    for word in block.args.iter_mut().filter(|word| word.contains("server_")) {
        for name in ["server_port", "server_addr"] {
            *word = word.replace(&format!("${{{name}}}"), &format!("${{proxy_protocol_{name}}}"));
            let mut parts = word.split(&format!("${name}")).map(String::from).collect::<Vec<_>>().into_iter();
            let start = parts.next().unwrap_or_default();
            *word = parts.fold(start, |done, rest| {
                let is_longer_name = rest.starts_with(|it: char| it.is_ascii_alphanumeric() || it == '_');
                format!("{done}${}{name}{rest}", if is_longer_name { "" } else { "proxy_protocol_" })
            });
        }
    }
    children(block).iter_mut().for_each(name_public_address);
}

/// A block without a name is left out.
fn print(directive: &Directive, depth: usize, out: &mut String) {
    if directive.name.is_empty() && matches!(directive.body, Body::Block(_)) {
        return;
    }
    let indent = "    ".repeat(depth);
    let words: Vec<_> =
        [&directive.name].into_iter().chain(&directive.args).map(|word| quote(word)).collect();
    _ = write!(out, "{indent}{}", words.join(" "));
    match &directive.body {
        Body::None => out.push_str(";\n"),
        Body::Lua(code) => _ = writeln!(out, " {{{code}}}"),
        Body::Block(block) => {
            out.push_str(" {\n");
            block.iter().for_each(|child| print(child, depth + 1, out));
            _ = writeln!(out, "{indent}}}");
        }
    }
}

fn quote(word: &str) -> String {
    if !word.is_empty() && !word.contains(|it: char| it.is_whitespace() || "\"'\\;{}#".contains(it)) {
        return word.into();
    }
    format!(
        "\"{}\"",
        word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('\r', r"\r")
    )
}
