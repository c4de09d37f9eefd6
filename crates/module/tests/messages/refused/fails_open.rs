include!("../shop.rs");

struct Blocklist;

impl Module for Blocklist {
    const NAME: &str = "blocklist";
    const ON_FAILURE: Fail = Fail::Open;
    type Config = ();
    type Phases = (Block,);

    fn compile((): (), _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(Self)
    }
}

struct Block;

impl Phase for Block {
    type Module = Blocklist;
    type Stage = stage::Protect;
    type Inputs = ();
    type Outputs = ();

    fn run(_: &Blocklist, _: Cx<Self>) {}
}

fn main() {
    // What adding the module to a binary's list does.
    <<Blocklist as Module>::Phases as phasegate_module::lists::PhaseList<Blocklist>>::phases();
}
