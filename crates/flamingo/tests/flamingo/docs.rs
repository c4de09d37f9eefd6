//! The examples of the manual.

use super::{Desk, free_address, repository};

fn block(page: &str, start: &str) -> String {
    let page = std::fs::read_to_string(repository().join("docs").join(page)).unwrap();
    page.split_once(start).unwrap().1.split_once("```").unwrap().0.into()
}

#[test]
fn the_first_example_prints_what_the_page_shows() {
    let example = block("guides/flamingo.md", "```console\n$ flamingo ");
    let (command, shown) = example.split_once('\n').unwrap();
    let desk = Desk::with("unused", "");
    std::os::unix::fs::symlink(repository().join("flamingo-tests"), desk.path("flamingo-tests")).unwrap();
    let ran = desk.flamingo(command);
    // Times differ from run to run, and counts as the suites grow.
    let words = |text: &str| text.replace(|c: char| c.is_ascii_digit() || c == ' ', "");
    assert_eq!((ran.code, words(&ran.text)), (0, words(shown)), "{}", ran.text);
}

#[test]
fn the_example_suite_passes_against_the_origin() {
    let (desk, origin) =
        (Desk::with("suite.toml", block("reference/suites.md", "```toml\n# suite.toml")), free_address());
    desk.flamingo(&format!("run suite.toml --origin {origin} --target {origin}")).assert(0, "2 passed");
}
