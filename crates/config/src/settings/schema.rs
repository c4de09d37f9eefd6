//! The shapes of the main file and of a tenant's, put together from the types that read them.

use phasegate_config_reader::Shape;
use phasegate_engine::{
    Registry,
    config::{Grants, zone_shape},
};
use serde_json::Value;

use super::{MainFile, cache, own_upstreams, spool, tls::certificates::CertificateConfig};

/// A JSON Schema of the main file, with the modules of `registry`.
pub fn main_schema(registry: &Registry) -> Value {
    let zone = zone(registry);
    let main = Shape::of::<MainFile>()
        .with("version", Shape::Integer(1, 1))
        .with("cache", Shape::of::<cache::CacheConfig>())
        .with("spool", Shape::of::<spool::SpoolConfig>())
        .with("tenants", Grants::shape())
        .with("upstreams.*.zones", Shape::of::<Vec<String>>())
        .with("modules", registry.shape())
        .with("lists", zone.at_key("lists"))
        .with("zones", Shape::Map(zone.into()));
    titled("Phasegate's main file", &main)
}

/// A JSON Schema of a tenant's file, or of its value in etcd.
pub fn zone_schema(registry: &Registry) -> Value {
    titled("A zone of Phasegate", &zone(registry))
}

fn zone(registry: &Registry) -> Shape {
    zone_shape(registry)
        .with("upstreams", own_upstreams::shape())
        .with("certificates", Shape::of::<Vec<CertificateConfig>>())
}

fn titled(title: &str, shape: &Shape) -> Value {
    let mut schema = shape.to_schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = title.into();
    schema
}
