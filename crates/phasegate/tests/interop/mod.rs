//! Real clients and servers on both sides of the real binary.

pub(crate) mod browser;
mod git;
mod grpc;
mod h2spec;
pub(crate) mod peers;
mod websocket;
