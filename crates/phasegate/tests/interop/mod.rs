//! Real clients and servers on both sides of the real binary. `PHASEGATE_BINARY` names another build to test.

mod browser;
mod git;
mod grpc;
mod h2spec;
mod peers;
mod websocket;
