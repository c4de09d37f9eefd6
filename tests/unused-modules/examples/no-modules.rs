//! A proxy without modules.

fn main() -> std::process::ExitCode {
    phasegate::Phasegate::new().main()
}
