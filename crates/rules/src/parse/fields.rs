//! The name and type of every field.

use super::shape::{Form, Letters, Shape};
use crate::{
    array::{Array, Column, Map},
    field::Field,
    value::Case,
};

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    Text(Field),
    Map(Map),
    Names(Map),
    Values(Map),
    Address,
    Secure,
    HasCertificate,
    Truncated,
    Timestamp,
    Status,
    Constant(bool),
}

pub(super) const FIELDS: &[(&str, Meaning)] = &[
    ("http.host", Meaning::Text(Field::Host)),
    ("http.request.method", Meaning::Text(Field::Method)),
    ("http.request.version", Meaning::Text(Field::Version)),
    ("http.request.uri", Meaning::Text(Field::Uri)),
    ("http.request.uri.path", Meaning::Text(Field::Path)),
    ("http.request.uri.path.extension", Meaning::Text(Field::Extension)),
    ("http.request.uri.query", Meaning::Text(Field::Query)),
    ("http.request.full_uri", Meaning::Text(Field::FullUri)),
    ("original.http.request.uri.path", Meaning::Text(Field::OriginalPath)),
    ("raw.http.request.uri", Meaning::Text(Field::RawUri)),
    ("raw.http.request.uri.path", Meaning::Text(Field::RawPath)),
    ("raw.http.request.uri.query", Meaning::Text(Field::RawQuery)),
    ("raw.http.request.full_uri", Meaning::Text(Field::RawFullUri)),
    ("http.user_agent", Meaning::Text(Field::UserAgent)),
    ("http.referer", Meaning::Text(Field::Referer)),
    ("http.cookie", Meaning::Text(Field::Cookie)),
    ("http.x_forwarded_for", Meaning::Text(Field::ForwardedFor)),
    ("http.request.headers", Meaning::Map(Map::RequestHeaders)),
    ("http.request.headers.names", Meaning::Names(Map::RequestHeaders)),
    ("http.request.headers.values", Meaning::Values(Map::RequestHeaders)),
    ("http.request.uri.args", Meaning::Map(Map::Arguments)),
    ("http.request.uri.args.names", Meaning::Names(Map::Arguments)),
    ("http.request.uri.args.values", Meaning::Values(Map::Arguments)),
    ("http.request.cookies", Meaning::Map(Map::Cookies)),
    ("http.request.body.raw", Meaning::Text(Field::Body)),
    ("http.request.body.truncated", Meaning::Truncated),
    ("http.request.body.form", Meaning::Map(Map::Form)),
    ("http.request.body.form.names", Meaning::Names(Map::Form)),
    ("http.request.body.form.values", Meaning::Values(Map::Form)),
    ("http.request.timestamp.sec", Meaning::Timestamp),
    ("ip.src", Meaning::Address),
    ("ssl", Meaning::Secure),
    ("cf.tls_client_auth.cert_verified", Meaning::HasCertificate),
    ("cf.tls_client_auth.cert_fingerprint_sha256", Meaning::Text(Field::Fingerprint)),
    ("http.response.code", Meaning::Status),
    ("http.response.headers", Meaning::Map(Map::ResponseHeaders)),
    ("http.response.headers.names", Meaning::Names(Map::ResponseHeaders)),
    ("http.response.headers.values", Meaning::Values(Map::ResponseHeaders)),
    ("true", Meaning::Constant(true)),
    ("false", Meaning::Constant(false)),
];

/// Whether rules or templates already have this name, so that no module may publish it.
pub fn is_built_in(name: &str) -> bool {
    FIELDS.iter().any(|(known, _)| *known == name) || name.starts_with("http.") || !name.contains('.')
}

pub(super) fn shape_of_field(field: Field) -> Shape {
    let (form, letters) = match field {
        Field::Host => (Form::Host, Letters::Ignored(Case::Lower)),
        Field::Method => (Form::Token, Letters::Ignored(Case::Upper)),
        Field::Version => (Form::Version, Letters::Ignored(Case::Upper)),
        Field::Extension => (Form::Extension, Letters::Ignored(Case::Lower)),
        Field::Fingerprint => (Form::Fingerprint, Letters::Ignored(Case::Lower)),
        Field::Path | Field::OriginalPath => (Form::Path, Letters::Mixed),
        Field::Uri => (Form::Uri, Letters::Mixed),
        Field::FullUri => (Form::FullUri, Letters::Mixed),
        Field::Query | Field::RawQuery => (Form::Query, Letters::Mixed),
        Field::RawPath | Field::RawUri | Field::RawFullUri => (Form::Escaped, Letters::Mixed),
        Field::UserAgent | Field::Referer | Field::Cookie | Field::ForwardedFor | Field::Body => {
            return Shape::ANY;
        }
    };
    Shape { form, letters }
}

pub(super) fn shape_of_elements(array: &Array) -> Shape {
    let Array::OfMessage(map, column) = array else { return Shape::ANY };
    match (*map, column) {
        (map, Column::Names) if map.is_headers() => {
            Shape { form: Form::Token, letters: Letters::Ignored(Case::Lower) }
        }
        (Map::Arguments | Map::Form, Column::Values | Column::Named(_)) => {
            Shape { form: Form::Argument, ..Shape::ANY }
        }
        _ => Shape::ANY,
    }
}
