//! Runs a real NGINX with the library. `PHASEGATE_LIBRARY` names a build of the stock one, for the tests that
//! need no other module; `PHASEGATE_BINARY` and `FLAMINGO_BINARY` choose other builds too.

mod cooperation;
mod effects;
mod endings;
mod loading;
mod phases;
mod rig;
mod suites;
