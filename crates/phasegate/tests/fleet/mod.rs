//! Instances of the real binary around a real etcd and a real Redis.

mod config;
mod limits;
mod outages;
mod relay;
pub(crate) mod rig;
pub(crate) mod servers;
mod under_load;
mod zones;
