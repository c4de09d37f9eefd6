//! The stock proxy.

use std::process::ExitCode;

use phasegate::Phasegate;

fn main() -> ExitCode {
    Phasegate::new().stock_modules().main()
}
