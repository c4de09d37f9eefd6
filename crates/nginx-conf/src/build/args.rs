//! The usual forms of a directive's arguments.

use std::{
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use ipnet::IpNet;

use super::{Outcome, Problem, invalid};
use crate::{syntax::Directive, units};

pub(super) fn one(directive: &Directive) -> Outcome<&str> {
    match &directive.args[..] {
        [only] => Ok(only),
        _ => invalid("it takes one argument"),
    }
}

pub(super) fn two(directive: &Directive) -> Outcome<(&str, &str)> {
    match &directive.args[..] {
        [first, second] => Ok((first, second)),
        _ => invalid("it takes two arguments"),
    }
}

pub(super) fn flag(directive: &Directive) -> Outcome<bool> {
    choice(directive, &[("on", true), ("off", false)])
}

pub(super) fn choice<T: Copy>(directive: &Directive, choices: &[(&str, T)]) -> Outcome<T> {
    choice_in(one(directive)?, choices)
}

pub(super) fn choice_in<T: Copy>(word: &str, choices: &[(&str, T)]) -> Outcome<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    chosen.map(|(_, value)| *value).ok_or_else(|| Problem::Invalid(format!("expected one of: {}", names())))
}

pub(super) fn number(directive: &Directive) -> Outcome<u64> {
    number_in(one(directive)?)
}

pub(super) fn number_in(word: &str) -> Outcome<u64> {
    units::number(word).ok_or_else(|| Problem::Invalid(format!("{word:?} is not a number")))
}

pub(super) fn size(directive: &Directive) -> Outcome<u64> {
    size_in(one(directive)?)
}

pub(super) fn size_in(word: &str) -> Outcome<u64> {
    units::size(word).ok_or_else(|| Problem::Invalid(format!("{word:?} is not a size")))
}

pub(super) fn time(directive: &Directive) -> Outcome<Duration> {
    time_in(one(directive)?)
}

pub(super) fn time_in(word: &str) -> Outcome<Duration> {
    units::time(word).ok_or_else(|| Problem::Invalid(format!("{word:?} is not a time")))
}

pub(super) fn status_in(word: &str, allowed: std::ops::RangeInclusive<u16>) -> Outcome<u16> {
    let wrong = || {
        Problem::Invalid(format!("{word:?} is not a status from {} to {}", allowed.start(), allowed.end()))
    };
    word.parse().ok().filter(|status| allowed.contains(status)).ok_or_else(wrong)
}

pub(super) fn network_in(word: &str) -> Option<IpNet> {
    word.parse::<IpNet>()
        .ok()
        .or_else(|| Some(word.parse::<IpAddr>().ok()?.into()))
        .map(|network| network.trunc())
}

/// The addresses of a host, which may have a port. Like NGINX, we ask the system once, when the config is read.
pub(super) fn look_up(word: &str, default_port: u16) -> Outcome<Vec<SocketAddr>> {
    let found =
        if word.contains(':') { word.to_socket_addrs() } else { (word, default_port).to_socket_addrs() };
    found
        .map(Vec::from_iter)
        .map_err(|error| Problem::Unsupported(format!("cannot resolve {word:?}: {error}")))
}

/// The value of an argument such as `zone=NAME`.
pub(super) fn parameter<'a>(directive: &'a Directive, name: &str) -> Option<&'a str> {
    directive.args.iter().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
}

/// Checks that a header may have this name.
pub(super) fn header_name(word: &str) -> Outcome<&str> {
    let is_token = !word.is_empty()
        && word.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"(),/:;<=>?@[\\]{}".contains(&byte));
    if is_token { Ok(word) } else { super::unsupported("this is not a header's name") }
}
