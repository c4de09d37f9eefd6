//! Gives rules and templates the JA4 fingerprint of a client's TLS handshake, as `tls.ja4`. FoxIO has defined the method.
//!
//! ```toml
//! [modules.ja4]
//! ```
//!
//! One phase: [`TakePrint`], at `normalize`, publishes the [`Fingerprint`].

#![no_std]
#![forbid(unsafe_code)]

use phasegate_module::{effect::hex, prelude::*};

/// The `ja4` table, which has no keys.
#[derive(Deserialize)]
pub struct Ja4 {}

impl Module for Ja4 {
    const NAME: &str = "ja4";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Self;
    type Phases = (TakePrint,);

    fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(config)
    }
}

/// A fingerprint such as `t13d1516h2_8daaf6152771_e5627efa2ab1`.
pub struct Fingerprint(pub String);

impl ModuleValue for Fingerprint {
    type Producer = TakePrint;
    const FIELDS: &[Field<Self>] = &[Field::Text("tls.ja4", |print| Some(&print.0))];

    fn show(&self) -> Option<String> {
        Some(self.0.clone())
    }
}

/// Writes the summary of the hello, and then a hash of its ciphers and one of its extensions.
#[doc(hidden)]
pub struct TakePrint;

impl Phase for TakePrint {
    type Module = Ja4;
    type Stage = stage::Normalize;
    type Inputs = (TlsHello,);
    type Outputs = (Digest, Publish<Fingerprint>);

    fn run(_: &Ja4, cx: Cx<Self>) {
        let Some(hello) = cx.get(TlsHello) else { return };
        let mut extensions = sorted(real(&hello.extensions).filter(|it| ![SERVER_NAME, ALPN].contains(it)));
        let algorithms = joined(real(&hello.signature_algorithms));
        if !extensions.is_empty() && !algorithms.is_empty() {
            extensions = format!("{extensions}_{algorithms}");
        }
        hash_next(cx, summary(hello), vec![extensions, sorted(real(&hello.ciphers))]);
    }
}

impl Resume<Digest> for TakePrint {
    /// The fingerprint so far, and the lists that are still to hash, the next one last.
    type Carry = (String, Vec<String>);

    fn resume(_: &Ja4, cx: Cx<Self>, (start, lists): Self::Carry, digest: Bytes) {
        hash_next(cx, format!("{start}_{}", hex(&digest[..6])), lists);
    }
}

fn hash_next(mut cx: Cx<TakePrint>, start: String, mut lists: Vec<String>) {
    match lists.pop() {
        None => cx.emit(Publish(Fingerprint(start))),
        Some(list) if list.is_empty() => hash_next(cx, start + "_000000000000", lists),
        Some(list) => cx.ask(Digest::sha256(list), (start, lists)),
    }
}

fn summary(hello: &Hello) -> String {
    let version = match real(&hello.versions).max() {
        Some(0x0304) => "13",
        Some(0x0303) => "12",
        Some(0x0302) => "11",
        Some(0x0301) => "10",
        Some(0x0300) => "s3",
        _ => "00",
    };
    let destination = if hello.extensions.contains(&SERVER_NAME) { 'd' } else { 'i' };
    let [ciphers, extensions] = [&hello.ciphers, &hello.extensions].map(|list| real(list).count().min(99));
    let protocol = match hello.protocols.first().and_then(|name| name.first().zip(name.last())) {
        None => "00".into(),
        Some((&first, &last)) if first.is_ascii_alphanumeric() && last.is_ascii_alphanumeric() => {
            format!("{}{}", char::from(first), char::from(last))
        }
        Some((first, last)) => format!("{:x}{:x}", first >> 4, last & 15),
    };
    let transport = if hello.extensions.contains(&QUIC_PARAMETERS) { 'q' } else { 't' };
    format!("{transport}{version}{destination}{ciphers:02}{extensions:02}{protocol}")
}

/// Without the GREASE values that clients pick at random (RFC 8701).
fn real(list: &[u16]) -> impl Iterator<Item = u16> {
    list.iter().copied().filter(|value| value & 0x0f0f != 0x0a0a || value >> 8 != value & 0xff)
}

fn sorted(values: impl Iterator<Item = u16>) -> String {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    joined(values.into_iter())
}

fn joined(values: impl Iterator<Item = u16>) -> String {
    values.map(|value| format!("{value:04x}")).collect::<Vec<_>>().join(",")
}

const SERVER_NAME: u16 = 0;
const ALPN: u16 = 16;
const QUIC_PARAMETERS: u16 = 57;
