include!("../shop.rs");

struct Block;

impl Phase for Block {
    type Module = Shop;
    type Stage = stage::Protect;
    type Inputs = (Status,);
    type Outputs = ();

    fn run(_: &Shop, _: Cx<Self>) {}
}

struct Audit;

impl Phase for Audit {
    type Module = Shop;
    type Stage = stage::Log;
    type Inputs = (Path, Body);
    type Outputs = ();

    fn run(_: &Shop, _: Cx<Self>) {}
}

fn main() {}
