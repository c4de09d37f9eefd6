include!("../shop.rs");

struct ListsNone;

impl Phase for ListsNone {
    type Module = Shop;
    type Stage = stage::Protect;
    type Inputs = ();
    type Outputs = ();

    fn run(_: &Shop, mut cx: Cx<Self>) {
        cx.emit(Metric("blocked"));
    }
}

struct ListsOne;

impl Phase for ListsOne {
    type Module = Shop;
    type Stage = stage::Protect;
    type Inputs = ();
    type Outputs = (Respond,);

    fn run(_: &Shop, mut cx: Cx<Self>) {
        cx.emit(Metric("blocked"));
    }
}

struct ListsTwo;

impl Phase for ListsTwo {
    type Module = Shop;
    type Stage = stage::Protect;
    type Inputs = ();
    type Outputs = (Respond, LogField);

    fn run(_: &Shop, mut cx: Cx<Self>) {
        cx.emit(Metric("blocked"));
    }
}

fn main() {}
