//! Private parsers, for the fuzz targets. Each function panics if its rule is broken, and returns whether the input
//! was accepted.

pub use crate::{
    acme::fuzzing::certificate, config::fuzzing::last_good_zones, etcd::fuzzing::etcd, tcp::fuzzing::hello,
    trace::fuzzing::collector,
};
