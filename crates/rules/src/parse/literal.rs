//! Strings, wildcards, regexes, integers and addresses.

use alloc::{format, vec, vec::Vec};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use phasegate_module::config::ConfigError;
use regex_syntax::hir::{Hir, HirKind};

use super::{
    Parser, Result,
    cursor::Token,
    shape::{Letters, Shape},
};
use crate::matcher::{AddressRange, Pattern, Place, Regex};

impl Parser<'_, '_> {
    pub(super) fn literal(&mut self, place: Place, shape: Shape) -> Result<Pattern> {
        Ok(Pattern::literal(place, &self.fitted_string(place, shape)?))
    }

    /// Reads a string that can stand at `place` in a value of `shape`.
    pub(super) fn fitted_string(&mut self, place: Place, shape: Shape) -> Result<Vec<u8>> {
        let quoted = self.cursor.string()?;
        let mut bytes = quoted.bytes()?;
        shape.fit(&mut bytes, place).map_err(|why| quoted.inner.error(why))?;
        Ok(bytes)
    }

    pub(super) fn wildcard(&mut self, shape: Shape) -> Result<Pattern> {
        let quoted = self.cursor.string()?;
        let mut pieces = between_stars(&quoted.bytes()?).map_err(|why| quoted.inner.error(why))?;
        let last = pieces.len() - 1;
        for (at, piece) in pieces.iter_mut().enumerate() {
            shape.fit(piece, Place::new(at == 0, at == last)).map_err(|why| quoted.inner.error(why))?;
        }
        Ok(Pattern::wildcard(pieces))
    }

    /// A regex has escapes of its own, `\"` among them, so its text is taken as written.
    pub(super) fn regex(&mut self, shape: Shape) -> Result<Pattern> {
        let written = self.cursor.string()?.inner;
        let regex = self.setup.shared([&shape.key(), written.text.as_bytes()].concat(), |_| {
            let ignores_case = matches!(shape.letters, Letters::Ignored(_));
            let hir = parse_regex(written, ignores_case)?;
            check_literals(&hir, shape, written)?;
            Regex::new(written.text, ignores_case, &hir).map_err(|error| written.error(error))
        })?;
        self.setup.count_regex_bytes(regex.memory_usage()).map_err(|error| written.error(error))?;
        Ok(Pattern::regex(regex))
    }
}

fn between_stars(pattern: &[u8]) -> core::result::Result<Vec<Vec<u8>>, &'static str> {
    let mut pieces = vec![];
    let mut piece = vec![];
    let mut bytes = pattern.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'*' if piece.is_empty() && !pieces.is_empty() => {
                return Err("write * for **: it matches slashes too");
            }
            b'*' => pieces.push(core::mem::take(&mut piece)),
            b'\\' => {
                let escaped = bytes.next().filter(|byte| matches!(byte, b'*' | b'\\'));
                piece.push(escaped.ok_or(r"in a wildcard, only \* and \\ are escapes")?);
            }
            _ => piece.push(byte),
        }
    }
    pieces.push(piece);
    Ok(pieces)
}

fn parse_regex(written: Token<'_>, ignores_case: bool) -> Result<Hir> {
    Regex::parse(written.text, ignores_case).map_err(|error| {
        let (why, span): (&dyn core::fmt::Display, _) = match &*error {
            regex_syntax::Error::Parse(error) => (error.kind(), error.span()),
            regex_syntax::Error::Translate(error) => (error.kind(), error.span()),
            other => return written.error(format!("invalid regex: {other}")),
        };
        let bytes = written.start + span.start.offset..written.start + span.end.offset;
        ConfigError::new(format!("invalid regex: {why}")).within(bytes)
    })
}

/// Holds each run of plain text in a regex to the same checks as a `contains`.
fn check_literals(hir: &Hir, shape: Shape, written: Token<'_>) -> Result<()> {
    match hir.kind() {
        HirKind::Literal(literal) => {
            shape.fit(&mut literal.0.to_vec(), Place::Anywhere).map_err(|why| written.error(why))
        }
        other => other.subs().iter().try_for_each(|part| check_literals(part, shape, written)),
    }
}

pub(super) fn integer(written: Token<'_>) -> Result<i64> {
    written.text.parse().map_err(|_| written.error(format!("{:?} is not an integer", written.excerpt())))
}

/// An integer, or `FIRST..LAST`.
pub(super) fn integers(written: Token<'_>) -> Result<(i64, i64)> {
    let (first, last) = ends(written);
    in_order(integer(first)?, integer(last)?, written)
}

/// An address, `FIRST..LAST`, or a network. IPv4 in IPv6 form becomes IPv4, as the client's address does.
pub(super) fn addresses(written: Token<'_>) -> Result<AddressRange> {
    let (first, last) = match written.text.split_once('/') {
        Some((base, length)) => network(address(Token { text: base, ..written })?, length, written)?,
        None => {
            let (first, last) = ends(written);
            (address(first)?, address(last)?)
        }
    };
    in_order(first, last, written)?;
    match ((first.to_canonical(), last.to_canonical()), (first, last)) {
        ((IpAddr::V4(first), IpAddr::V4(last)), _) => Ok(AddressRange::V4(first.into(), last.into())),
        (_, (IpAddr::V6(first), IpAddr::V6(last))) => Ok(AddressRange::V6(first.into(), last.into())),
        _ => Err(written.error("both ends of a range must be IPv4, or both IPv6")),
    }
}

fn network(base: IpAddr, length: &str, written: Token<'_>) -> Result<(IpAddr, IpAddr)> {
    let (bits, width, from_bits): (u128, u32, fn(u128) -> IpAddr) = match base {
        IpAddr::V4(base) => (base.to_bits().into(), 32, |bits| Ipv4Addr::from_bits(bits as u32).into()),
        IpAddr::V6(base) => (base.to_bits(), 128, |bits| Ipv6Addr::from_bits(bits).into()),
    };
    let Some(free) = length.parse().ok().and_then(|length| width.checked_sub(length)) else {
        return Err(written.error(format!("the length after the slash must be from 0 to {width}")));
    };
    let mask = u128::MAX.unbounded_shl(free);
    if bits & mask != bits {
        let advice = format!("write {}/{length} for the network, or {base} alone", from_bits(bits & mask));
        return Err(written.error(format!("{:?} has bits set past its prefix; {advice}", written.excerpt())));
    }
    Ok((base, from_bits(bits | !mask)))
}

fn address(written: Token<'_>) -> Result<IpAddr> {
    written.text.parse().map_err(|_| written.error(format!("{:?} is not an IP address", written.excerpt())))
}

/// The two sides of `..`, or the whole twice.
fn ends(written: Token<'_>) -> (Token<'_>, Token<'_>) {
    let Some((first, last)) = written.text.split_once("..") else { return (written, written) };
    (Token { text: first, ..written }, Token { text: last, start: written.start + first.len() + 2 })
}

fn in_order<T: Ord>(first: T, last: T, written: Token<'_>) -> Result<(T, T)> {
    if first > last {
        return Err(written.error(format!("the range {:?} ends before it starts", written.excerpt())));
    }
    Ok((first, last))
}
