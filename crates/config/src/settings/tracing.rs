//! The `[tracing]` table.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use phasegate_engine::networks::Network;
use phasegate_module::{
    HeaderName, HeaderValue,
    config::{ConfigError, Spanned, Url},
};
use phasegate_net::HttpClient;
use phasegate_telemetry::Tracing;
use serde::Deserialize;

use super::tls::client::UpstreamTlsConfig;
use crate::source::Files;

/// The keys of `[tracing]`.
#[derive(Deserialize)]
pub(super) struct TracingConfig {
    /// The collector's OTLP/HTTP address. Without a path, the standard one is added.
    endpoint: Spanned<Url>,
    /// From 0 to 1. Every request by default.
    sample_rate: Option<Spanned<f64>>,
    service_name: Option<Spanned<String>>,
    /// Sent to the collector.
    #[serde(default)]
    headers: BTreeMap<Spanned<HeaderName>, HeaderValue>,
    /// Clients whose `traceparent` decides whether a request is sampled. None by default, since a client could
    /// otherwise flood the collector, or hide from it.
    #[serde(default)]
    trust_sampling_from: Vec<Network>,
    tls: Option<Spanned<UpstreamTlsConfig>>,
}

impl TracingConfig {
    pub(crate) fn build(
        table: Spanned<Self>,
        files: &Files,
        warn: &mut dyn FnMut(ConfigError),
    ) -> Result<Arc<Tracing>, ConfigError> {
        let place = Spanned::new((), table.span());
        table.into_inner().check(files, warn).map(Arc::new).map_err(|error| error.at(&place))
    }

    fn check(self, files: &Files, warn: &mut dyn FnMut(ConfigError)) -> Result<Tracing, ConfigError> {
        if let Some(rate) = self.sample_rate.as_ref().filter(|rate| !(0.0..=1.0).contains(&***rate)) {
            return Err(rate.error("expected a number from 0 to 1, such as 0.05 for one request in twenty"));
        }
        if let Some(name) =
            self.service_name.as_ref().filter(|name| name.trim().is_empty() || name.len() > 255)
        {
            return Err(name.error("a service's name has from 1 to 255 bytes"));
        }
        if self.endpoint.port() == 4317 {
            warn(
                self.endpoint
                    .error("4317 is the usual port of OTLP over gRPC; spans go over HTTP, usually to 4318"),
            );
        }
        let tls = match (self.endpoint.is_secure(), &self.tls) {
            (false, Some(unused)) => {
                return Err(unused.error("tls has no use here: the endpoint is not https://"));
            }
            (false, None) => None,
            (true, None) => Some(UpstreamTlsConfig::default().build(files)?),
            (true, Some(tls)) => {
                if !tls.verifies() {
                    warn(tls.error("with verify = false, anyone on the way can pose as the collector"));
                }
                Some(tls.build(files)?)
            }
        };

        let scheme = if tls.is_some() { "https" } else { "http" };
        let target = if self.endpoint.target() == "/" { "/v1/traces" } else { self.endpoint.target() };
        let mut request = http::Request::post(format!("{scheme}://{}{target}", self.endpoint.authority()))
            .header("user-agent", concat!("phasegate/", env!("CARGO_PKG_VERSION")))
            .header("content-type", "application/x-protobuf")
            .body(())
            .map_err(|error| self.endpoint.error(error))?;
        for (name, value) in &self.headers {
            if ["content-type", "content-encoding"].iter().any(|own| name.as_str().eq_ignore_ascii_case(own))
            {
                return Err(name.error("this header describes the body, which is always plain protobuf"));
            }
            let header = http::HeaderName::try_from(name.as_str()).map_err(|error| name.error(error))?;
            request
                .headers_mut()
                .insert(header, value.as_bytes().try_into().map_err(|error| name.error(error))?);
        }
        Ok(Tracing {
            endpoint: self.endpoint.into_inner(),
            client: HttpClient::new(tls, CONNECT_TIMEOUT),
            request,
            service_name: self.service_name.map_or_else(|| "phasegate".into(), Spanned::into_inner),
            sample_rate: self.sample_rate.map_or(1.0, Spanned::into_inner),
            trusted: self.trust_sampling_from.iter().map(|network| network.0).collect(),
        })
    }
}

/// 3 s for an address, of which the last starts about 2 s after the first.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
