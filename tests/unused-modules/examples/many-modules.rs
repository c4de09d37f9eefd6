//! A proxy with 130 modules.

fn main() -> std::process::ExitCode {
    phasegate_unused_modules::proxy().main()
}
