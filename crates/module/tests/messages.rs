//! What the compiler tells an author who breaks a rule. `TRYBUILD=overwrite` renews the `.stderr` files.

#[test]
fn mistakes_are_refused_with_our_messages() {
    let cases = trybuild::TestCases::new();
    // With a passing case trybuild builds every case, where it would only check. `fails_open` needs that.
    cases.pass("tests/messages/accepted.rs");
    cases.compile_fail("tests/messages/refused/*.rs");
}
