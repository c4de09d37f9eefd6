use phasegate_engine::{Modules, kit::Test};
use phasegate_module::prelude::*;

module!(Leave {} "leave" Open (HandOver,));
phase!(HandOver: Leave in Rewrite, (Query,) => (Fallback,), |_, mut cx| {
    assert!(cx.get(Query) != "panic", "as asked");
    if cx.get(Query) == "old" {
        cx.emit(Fallback);
    }
});

module!(Guard {} "guard" Closed (Block, Greet));
phase!(Block: Guard in Protect, (Path,) => (Respond,), |_, mut cx| {
    assert!(cx.get(Path) != "/panic", "as asked");
    if cx.get(Path) == "/admin" {
        cx.emit(Respond::new(403));
    }
});
phase!(Greet: Guard in Answer, () => (Respond,), |_, mut cx| cx.emit(Respond::new(204)));

fn zone() -> Test {
    Test::with_modules(Modules::new().module::<Leave>().module::<Guard>(), "[leave]\n[guard]")
}

#[test]
fn asking_or_panicking_while_failing_open_falls_back_and_only_for_that_request() {
    let mut test = zone();
    test.legacy();
    for (target, faults) in [("/?old", &[][..]), ("/?panic", &["leave: as asked"])] {
        let outcome = test.get(target);
        assert!(outcome.fell_back && outcome.forwarded.is_none(), "{target}");
        assert_eq!(outcome.faults, faults);
        let next = test.get("/");
        assert_eq!((next.status, next.fell_back), (204, false));
    }
}

#[test]
fn no_fallback_gets_past_protection() {
    let mut test = zone();
    test.legacy();
    for (target, status) in [("/admin?old", 403), ("/admin?panic", 403), ("/panic", 500), ("/panic?old", 500)]
    {
        let outcome = test.get(target);
        assert_eq!((outcome.status, outcome.fell_back), (status, false), "{target}");
    }
}

#[test]
fn without_a_legacy_proxy_a_fallback_is_a_500() {
    let outcome = zone().get("/?old");
    assert_eq!((outcome.status, outcome.fell_back), (500, false));
    assert_eq!(outcome.faults, ["leave: asked to fall back, but the config has no [legacy] proxy"]);
}
