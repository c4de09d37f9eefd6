//! Real clients and servers on both sides of the real binary.

mod browser;
mod git;
mod grpc;
mod h2spec;
mod peers;
mod websocket;
