//! The pages print what they show. A block whose first line is `# NAME` is that file.

use std::process::Command;

use phasegate_testbed::Site;

use crate::{binary, explain::run, workspace};

#[test]
fn the_commands_on_the_pages_print_what_they_show() {
    for page in ["docs/guides/explain.md", "docs/guides/diff.md"] {
        let (markdown, site) =
            (std::fs::read_to_string(workspace().join(page)).unwrap(), Site::new(binary(), ""));
        let blocks = markdown.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
        let mut consoles = 0;
        for (language, text) in blocks {
            if let Some(name) = text.lines().next().and_then(|line| line.strip_prefix("# ")) {
                site.write(name, text);
            } else if language == "console" {
                let commands = text.lines().filter_map(|line| line.strip_prefix("$ "));
                let real: String = commands.map(|line| format!("$ {line}\n{}", shell(&site, line))).collect();
                assert!(lasting(&real) == lasting(text), "{page} should show:\n{real}");
                consoles += 1;
            }
        }
        assert!(consoles > 0);
    }
}

/// Without the lists of what a zone leaves out, and the columns' widths. Both grow with the stock modules.
fn lasting(text: &str) -> Vec<Vec<&str>> {
    let paragraphs = text.split("\n\n").filter(|paragraph| !paragraph.contains("  not used: "));
    paragraphs.flat_map(str::lines).map(|line| line.split_whitespace().collect()).collect()
}

fn shell(site: &Site, line: &str) -> String {
    let script = format!("exec 2>&1; phasegate() {{ \"$0\" \"$@\"; }}; {line}");
    run(Command::new("sh").args(["-c", &script]).arg(binary()).current_dir(site.path(""))).stdout
}
