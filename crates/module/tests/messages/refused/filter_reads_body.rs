include!("../shop.rs");

struct Block;

impl Phase for Block {
    type Module = Shop;
    type Stage = stage::Protect;
    type Inputs = (Body,);
    type Outputs = ();
    const FILTERS: &[Filter<Self>] = &[Filter::Request("is whole", |_, cx| cx.get(Body).is_complete)];

    fn run(_: &Shop, _: Cx<Self>) {}
}

fn main() {}
