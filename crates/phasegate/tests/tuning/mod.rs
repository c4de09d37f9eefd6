//! Each socket setting, seen from outside the process.

mod listeners;
mod machine;
mod rig;
mod sources;
mod spreading;
mod workers;
