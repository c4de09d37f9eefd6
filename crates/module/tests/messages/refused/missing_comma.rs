#![allow(unused_parens)]

include!("../shop.rs");

struct Blocklist;

impl Module for Blocklist {
    const NAME: &str = "blocklist";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = ();
    type Phases = (Block);

    fn compile((): (), _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(Self)
    }
}

struct Block;

impl Phase for Block {
    type Module = Blocklist;
    type Stage = stage::Protect;
    type Inputs = (Path);
    type Outputs = (Respond);

    fn run(_: &Blocklist, _: Cx<Self>) {}
}

fn main() {}
