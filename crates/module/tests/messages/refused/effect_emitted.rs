include!("../shop.rs");

struct Block;

impl Phase for Block {
    type Module = Shop;
    type Stage = stage::Protect;
    type Inputs = ();
    type Outputs = (Count,);

    fn run(_: &Shop, mut cx: Cx<Self>) {
        cx.emit(Count::per(Duration::from_secs(1)));
    }
}

impl Resume<Count> for Block {
    type Carry = ();

    fn resume(_: &Shop, _: Cx<Self>, (): (), _: Counted) {}
}

fn main() {}
