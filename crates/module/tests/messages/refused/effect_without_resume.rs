include!("../shop.rs");

struct Block;

impl Phase for Block {
    type Module = Shop;
    type Stage = stage::Protect;
    type Inputs = ();
    type Outputs = (Fetch,);

    fn run(_: &Shop, _: Cx<Self>) {}
}

fn main() {}
