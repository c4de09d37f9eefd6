//! A proxy as a user would build it, with the test modules and the layer that `LAYER` names.

mod layers;
mod modules;

use std::{env, process::ExitCode};

use modules::{Crash, Inspect, Shout, Steer};
use phasegate::Phasegate;

fn main() -> ExitCode {
    let proxy = Phasegate::new().module::<Crash>().module::<Inspect>().module::<Steer>().module::<Shout>();
    match env::var("LAYER") {
        Ok(name) => layers::add(proxy, &name).main(),
        Err(_) => proxy.main(),
    }
}
