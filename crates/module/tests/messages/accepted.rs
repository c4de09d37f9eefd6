include!("shop.rs");

struct Blocklist;

impl Module for Blocklist {
    const NAME: &str = "blocklist";
    const ON_FAILURE: Fail = Fail::Closed;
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
    type Inputs = (Path, ClientIp);
    type Outputs = (Respond,);

    fn run(_: &Blocklist, mut cx: Cx<Self>) {
        if cx.get(Path) == "/admin" && !cx.get(ClientIp).is_loopback() {
            cx.emit(Respond::new(403));
        }
    }
}

fn main() {
    // What adding the module to a binary's list does.
    <<Blocklist as Module>::Phases as phasegate_module::lists::PhaseList<Blocklist>>::phases();
}
