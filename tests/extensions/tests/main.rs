//! What a user builds on Phasegate: a binary of their own, the tutorial, and the check that a module does no IO.

mod no_io;
mod sockets;
mod tutorial;
