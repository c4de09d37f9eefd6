//! The one list of stock modules, for the `phasegate` binary and the library that runs inside NGINX.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.

#![forbid(unsafe_code)]

use phasegate_engine::Modules;

/// The stock modules.
pub mod modules {
    pub use phasegate_basic_auth::BasicAuth;
    pub use phasegate_bulk_redirects::BulkRedirects;
    pub use phasegate_cache::Cache;
    pub use phasegate_compression::Compression;
    pub use phasegate_cors::Cors;
    pub use phasegate_custom_errors::CustomErrors;
    pub use phasegate_firewall::Firewall;
    pub use phasegate_forward_auth::ForwardAuth;
    pub use phasegate_geoip::{GeoIp, Location};
    pub use phasegate_headers::Headers;
    pub use phasegate_ja4::{Fingerprint, Ja4};
    pub use phasegate_jwt::Jwt;
    pub use phasegate_maintenance::Maintenance;
    pub use phasegate_mirror::Mirror;
    pub use phasegate_normalization::Normalization;
    pub use phasegate_rate_limit::RateLimit;
    pub use phasegate_redirects::Redirects;
    pub use phasegate_responses::Responses;
    pub use phasegate_rewrites::Rewrites;
    pub use phasegate_routes::Routes;
}

/// Adds all of [`modules`]. The firewall comes before the rate limiter, so blocked requests are not counted.
/// CORS comes before maintenance and logins, since a page can only read their answers if its preflight has passed.
pub fn add(list: Modules) -> Modules {
    list.module::<modules::GeoIp>()
        .module::<modules::Ja4>()
        .module::<modules::Normalization>()
        .module::<modules::Rewrites>()
        .module::<modules::Firewall>()
        .module::<modules::RateLimit>()
        .module::<modules::Cors>()
        .module::<modules::Maintenance>()
        .module::<modules::BasicAuth>()
        .module::<modules::Jwt>()
        .module::<modules::ForwardAuth>()
        .module::<modules::Redirects>()
        .module::<modules::BulkRedirects>()
        .module::<modules::Responses>()
        .module::<modules::Routes>()
        .module::<modules::Cache>()
        .module::<modules::Headers>()
        .module::<modules::Mirror>()
        .module::<modules::CustomErrors>()
        .module::<modules::Compression>()
}
