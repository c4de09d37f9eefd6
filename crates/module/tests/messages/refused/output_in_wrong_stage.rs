include!("../shop.rs");

struct Block;

impl Phase for Block {
    type Module = Shop;
    type Stage = stage::Log;
    type Inputs = ();
    type Outputs = (Respond,);

    fn run(_: &Shop, _: Cx<Self>) {}
}

fn main() {}
