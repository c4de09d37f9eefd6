# shellcheck shell=bash
# Sourced from the repository's root. Puts the pinned tools and the project's Rust first on the PATH.

readonly rust_version=1.95.0
readonly tools=$PWD/target/tools
export PATH=$tools/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/sbin

has_our_rust() {
    [[ $(rustc --version 2>/dev/null) == "rustc ${rust_version%.*}."* ]]
}

# Lints and the compiler's messages, which tests pin, differ between versions.
has_our_rust || export RUSTUP_TOOLCHAIN=$rust_version

step() {
    printf '\n== %s\n' "$*" >&2
}
