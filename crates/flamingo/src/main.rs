//! The `flamingo` command.

fn main() -> std::process::ExitCode {
    phasegate_flamingo::main()
}
