//! A proxy as a user would build it, with the test modules and the layer that `LAYER` names.

mod layers;
mod modules;
mod roam;

use std::{env, process::ExitCode};

use modules::{Crash, Inspect, Leave, Shout, Steer};
use phasegate::{Phasegate, modules::Firewall};

fn main() -> ExitCode {
    let proxy = Phasegate::new().module::<Crash>().module::<Inspect>().module::<Steer>().module::<Shout>();
    let proxy = proxy.module::<Leave>().module::<roam::Roam>().module::<Firewall>();
    match env::var("LAYER") {
        Ok(name) => layers::add(proxy, &name).main(),
        Err(_) => proxy.main(),
    }
}
