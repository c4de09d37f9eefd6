//! The few protobuf messages of OTLP that an exporter of spans needs. The numbers are those of
//! `opentelemetry/proto/trace/v1/trace.proto` and the files that it imports.

use std::time::Duration;

/// A `Span` that is being written.
pub(super) struct Span(Vec<u8>);

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Internal = 1,
    Server = 2,
    Client = 3,
}

impl Span {
    /// `times` are its start and end, since the Unix epoch.
    pub(crate) fn new(name: &str, kind: Kind, trace: u128, id: u64, times: [Duration; 2]) -> Self {
        let mut span = Vec::with_capacity(512);
        bytes(1, &trace.to_be_bytes(), &mut span);
        bytes(2, &id.to_be_bytes(), &mut span);
        bytes(5, name.as_bytes(), &mut span);
        number(6, kind as u64, &mut span);
        for (field, time) in [7, 8].into_iter().zip(times) {
            span.push(field << 3 | FIXED_64);
            span.extend((time.as_nanos() as u64).to_le_bytes());
        }
        Self(span)
    }

    pub(crate) fn parent(&mut self, id: u64) -> &mut Self {
        bytes(4, &id.to_be_bytes(), &mut self.0);
        self
    }

    pub(crate) fn state(&mut self, state: &str) -> &mut Self {
        bytes(3, state.as_bytes(), &mut self.0);
        self
    }

    pub(crate) fn text(&mut self, key: &str, value: &str) -> &mut Self {
        text_attribute(9, key, value, &mut self.0);
        self
    }

    pub(crate) fn number(&mut self, key: &str, value: u64) -> &mut Self {
        nested(9, &mut self.0, |pair| {
            bytes(1, key.as_bytes(), pair);
            nested(2, pair, |any| number(3, value, any));
        });
        self
    }

    pub(crate) fn failed(&mut self, kind: &str, message: &str) -> &mut Self {
        nested(15, &mut self.0, |status| {
            bytes(2, cut(message), status);
            number(3, STATUS_ERROR, status);
        });
        self.text("error.type", kind)
    }

    /// Appends it as one of the `spans` of a `ScopeSpans`.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        bytes(2, &self.0, out);
    }
}

/// An `ExportTraceServiceRequest` around what [`Span::write`] wrote.
pub(super) fn export_request(resource: &[(&str, &str)], spans: &[u8]) -> Vec<u8> {
    let mut request = Vec::with_capacity(spans.len() + 1024);
    nested(1, &mut request, |resource_spans| {
        nested(1, resource_spans, |out| {
            resource.iter().for_each(|(key, it)| text_attribute(1, key, it, out))
        });
        nested(2, resource_spans, |scope_spans| {
            nested(1, scope_spans, |scope| bytes(1, b"phasegate", scope));
            scope_spans.extend_from_slice(spans);
        });
    });
    request
}

/// `partial_success.rejected_spans` of an `ExportTraceServiceResponse`. Each is its message's first field.
pub(super) fn rejected_spans(response: &[u8]) -> Option<u64> {
    let length = response.strip_prefix(&[1 << 3 | DELIMITED])?;
    let (_, partial_success) = read_varint(length)?;
    Some(read_varint(partial_success.strip_prefix(&[1 << 3 | VARINT])?)?.0)
}

fn text_attribute(field: u8, key: &str, value: &str, out: &mut Vec<u8>) {
    nested(field, out, |pair| {
        bytes(1, key.as_bytes(), pair);
        nested(2, pair, |any| bytes(1, cut(value), any));
    });
}

/// A string that is not UTF-8 would make a collector refuse the whole batch.
fn cut(text: &str) -> &[u8] {
    &text.as_bytes()[..text.floor_char_boundary(MAX_TEXT)]
}

/// The length comes first but is known last, so it is appended and then turned to the front.
fn nested(field: u8, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(field << 3 | DELIMITED);
    let start = out.len();
    write(out);
    let end = out.len();
    varint((end - start) as u64, out);
    let prefix = out.len() - end;
    out[start..].rotate_right(prefix);
}

fn bytes(field: u8, value: &[u8], out: &mut Vec<u8>) {
    out.push(field << 3 | DELIMITED);
    varint(value.len() as u64, out);
    out.extend_from_slice(value);
}

fn number(field: u8, value: u64, out: &mut Vec<u8>) {
    out.push(field << 3 | VARINT);
    varint(value, out);
}

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn read_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = bytes.split_at(bytes.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1);
    Some((digits.iter().rev().fold(0, |sum, digit| sum << 7 | u64::from(digit & 0x7f)), rest))
}

// Wire types. Every field here has a number below 16, and so a key of one byte.
const VARINT: u8 = 0;
const FIXED_64: u8 = 1;
const DELIMITED: u8 = 2;

const STATUS_ERROR: u64 = 2;
const MAX_TEXT: usize = 1024;
