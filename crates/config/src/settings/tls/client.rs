//! The `tls` table of an upstream or a service, and whose certificates it trusts.

use std::sync::{Arc, LazyLock};

use crate::source::ReadSecret;
use phasegate_module::config::{ConfigError, Spanned};
use phasegate_net::{TlsClient, Trust};
use rustls::sign::SingleCertAndKey;
use serde::Deserialize;

use super::{certificates, certified_key, roots};
use crate::source::digest;

/// An upstream's `tls` table.
#[derive(Default, Deserialize)]
pub(crate) struct UpstreamTlsConfig {
    /// In place of the system's authorities.
    ca: Option<Spanned<String>>,
    server_name: Option<Spanned<String>>,
    /// On unless turned off.
    verify: Option<Spanned<bool>>,
    cert: Option<Spanned<String>>,
    key: Option<Spanned<String>>,
}

impl UpstreamTlsConfig {
    /// Trusts `ca`, or else the system's authorities.
    pub(crate) fn trusting(ca: Option<Spanned<String>>) -> Self {
        Self { ca, ..Self::default() }
    }

    /// The default, of which thousands of zones share one.
    pub(crate) fn shared_default() -> Result<TlsClient, ConfigError> {
        static SHARED: LazyLock<Result<TlsClient, &'static str>> = LazyLock::new(system_tls);
        SHARED.clone().map_err(ConfigError::new)
    }

    pub(crate) fn verifies(&self) -> bool {
        self.verify.as_deref() != Some(&false)
    }

    pub(crate) fn build(&self, files: &dyn ReadSecret) -> Result<TlsClient, ConfigError> {
        let authorities = self.ca.as_ref().map(|ca| certificates(ca, files)).transpose()?;
        let own = match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Some(certified_key(cert, key, files)?),
            (Some(alone), None) | (None, Some(alone)) => {
                return Err(alone.error("give both cert and key, or neither"));
            }
            (None, None) => None,
        };
        let parse = |name: &Spanned<String>| {
            name.to_string().try_into().map_err(|_| name.error("this is not a host name"))
        };
        let server_name = self.server_name.as_ref().map(parse).transpose()?;
        let id = digest((&authorities, own.as_ref().map(|own| &own.cert), &server_name, self.verifies()));

        let trust = match self.ca.as_ref().zip(authorities) {
            Some((ca, _)) if !self.verifies() => return Err(ca.error("a ca has no use with verify = false")),
            Some((ca, authorities)) => {
                Trust::own(roots(ca, authorities.clone())?, authorities).map_err(|error| ca.error(error))?
            }
            None if self.verifies() => system_trust().map_err(ConfigError::new)?,
            None => Trust::Anyone,
        };
        let builder = trust.verifying();
        let config = match own {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        };
        Ok(TlsClient { config: config.into(), server_name, id })
    }
}

/// TLS that trusts the system's authorities, for fetches.
pub fn system_tls() -> Result<TlsClient, &'static str> {
    let config = system_trust()?.verifying().with_no_client_auth();
    Ok(TlsClient { config: config.into(), server_name: None, id: 0 })
}

fn system_trust() -> Result<Trust, &'static str> {
    Trust::system().ok_or("the system has no certificate authorities; install ca-certificates, or set tls.ca")
}
