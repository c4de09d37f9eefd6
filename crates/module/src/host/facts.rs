//! What `phasegate-rules` reads through [`Facts`].

use core::{net::IpAddr, time::Duration};

use super::{FieldTest, PublishedField};
use crate::{
    HeadersRef, Version,
    input::{BodyPrefix, Facts},
};

/// Each method gives what the input of the same name does. A module that called them would hide from the graph what it reads.
pub trait ReadFacts<'r> {
    fn method(self) -> &'r str;
    fn host(self) -> &'r str;
    fn path(self) -> &'r str;
    fn raw_path(self) -> &'r str;
    fn query(self) -> &'r str;
    fn target(self) -> &'r str;
    fn received_target(self) -> &'r str;
    fn version(self) -> Version;
    fn request_headers(self) -> HeadersRef<'r>;
    fn client_ip(self) -> IpAddr;
    fn client_certificate(self) -> Option<&'r str>;
    fn secure(self) -> bool;
    fn request_id(self) -> &'r str;
    fn now(self) -> Duration;
    fn status(self) -> Option<u16>;
    fn response_headers(self) -> HeadersRef<'r>;
    fn body(self) -> BodyPrefix<'r>;
    fn any_of_field(self, field: &PublishedField, key: &str, test: FieldTest<'_>) -> bool;
}

impl<'r> ReadFacts<'r> for Facts<'r> {
    #[inline]
    fn method(self) -> &'r str {
        &self.exchange.request.method
    }

    #[inline]
    fn host(self) -> &'r str {
        &self.exchange.host
    }

    #[inline]
    fn path(self) -> &'r str {
        &self.exchange.path
    }

    #[inline]
    fn raw_path(self) -> &'r str {
        self.exchange.request.raw_path()
    }

    #[inline]
    fn query(self) -> &'r str {
        self.exchange.request.query().unwrap_or("")
    }

    #[inline]
    fn target(self) -> &'r str {
        &self.exchange.request.target
    }

    #[inline]
    fn received_target(self) -> &'r str {
        self.exchange.received_target()
    }

    #[inline]
    fn version(self) -> Version {
        self.exchange.request.version
    }

    #[inline]
    fn request_headers(self) -> HeadersRef<'r> {
        HeadersRef::new(&self.exchange.request.headers)
    }

    #[inline]
    fn client_ip(self) -> IpAddr {
        self.exchange.client_ip
    }

    #[inline]
    fn client_certificate(self) -> Option<&'r str> {
        self.exchange.client_certificate.as_deref()
    }

    #[inline]
    fn secure(self) -> bool {
        self.exchange.secure
    }

    #[inline]
    fn request_id(self) -> &'r str {
        &self.exchange.id
    }

    #[inline]
    fn now(self) -> Duration {
        self.exchange.now
    }

    #[inline]
    fn status(self) -> Option<u16> {
        Some(self.exchange.response.status).filter(|&status| status != 0)
    }

    #[inline]
    fn response_headers(self) -> HeadersRef<'r> {
        HeadersRef::new(&self.exchange.response.headers)
    }

    #[inline]
    fn body(self) -> BodyPrefix<'r> {
        BodyPrefix::of(self.exchange)
    }

    fn any_of_field(self, field: &PublishedField, key: &str, test: FieldTest<'_>) -> bool {
        self.values.is_some_and(|values| field.any(values, key, test))
    }
}
