//! Instances of the real binary, which `PHASEGATE_BINARY` can replace, around a real etcd and a real Redis.

mod config;
mod limits;
mod outages;
mod relay;
mod rig;
mod servers;
mod under_load;
mod zones;
