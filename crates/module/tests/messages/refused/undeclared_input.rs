include!("../shop.rs");

struct ListsNone;

impl Phase for ListsNone {
    type Module = Shop;
    type Stage = stage::Protect;
    type Inputs = ();
    type Outputs = ();

    fn run(_: &Shop, cx: Cx<Self>) {
        cx.get(ClientIp);
    }
}

struct ListsOne;

impl Phase for ListsOne {
    type Module = Shop;
    type Stage = stage::Protect;
    type Inputs = (Path,);
    type Outputs = ();

    fn run(_: &Shop, cx: Cx<Self>) {
        cx.get(ClientIp);
    }
}

struct ListsTwo;

impl Phase for ListsTwo {
    type Module = Shop;
    type Stage = stage::Protect;
    type Inputs = (Path, Host);
    type Outputs = ();

    fn run(_: &Shop, cx: Cx<Self>) {
        cx.get(ClientIp);
    }
}

fn main() {}
