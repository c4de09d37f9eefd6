//! Holds README.md and docs/ to the product.
//!
//! - A `toml` block with `[[listeners]]` is a whole config. Any other is merged into a base that has a listener,
//!   `[upstreams.app]` and `[zones.shop]`. The certificates and folders that it names are made for it.
//! - A `toml` block that starts with a comment such as `# Cargo.toml` is that file, and its page's own test runs it.
//! - Each line of a `rule` block is a valid `when`.

mod getting_started;
mod page;

use page::Page;
use phasegate_testbed::{Authority, Site};

use crate::{
    binary,
    cli::{BASE, shell},
    workspace,
};

#[test]
fn every_config_passes_check() {
    assert_none(Page::all().iter().flat_map(|page| {
        let configs = page.blocks("toml").filter(|block| !is_another_file(&block.text));
        configs.map(|block| (page.place(block), refusal(&whole_config(&block.text))))
    }));
}

#[test]
fn every_rule_passes_check() {
    let config =
        |rule| format!("{BASE}[[zones.shop.modules.custom_errors.rules]]\nbody = 'x'\nwhen = '''{rule}'''");
    assert_none(Page::all().iter().flat_map(|page| {
        page.blocks("rule").flat_map(move |block| {
            let rules = block.text.lines().filter(|line| !line.trim().is_empty());
            rules.map(move |rule| (page.place(block), refusal(&config(rule.to_owned()))))
        })
    }));
}

#[test]
fn every_relative_link_resolves() {
    assert_none(Page::all().iter().flat_map(|page| {
        let relative = page.links.iter().filter(|link| !link.text.contains(':'));
        relative.map(|link| (page.place(link), page.follow(&link.text).err()))
    }));
}

#[test]
fn the_commands_on_the_configuration_page_print_what_it_shows() {
    let site = Site::new(binary(), "");
    std::os::unix::fs::symlink(workspace().join("config"), site.path("config")).unwrap();
    let page = Page::read(workspace().join("docs/reference/configuration.md"));
    assert_none(page.blocks("console").map(|block| {
        let commands = block.text.lines().filter_map(|line| line.strip_prefix("$ "));
        let real: String = commands.map(|line| format!("$ {line}\n{}", shell(&site, line).stdout)).collect();
        (page.place(block), (real != block.text).then_some(real))
    }));
}

#[test]
fn a_mistake_in_a_fragment_or_a_link_is_found() {
    assert_eq!(
        refusal(&whole_config("[upstreams.app]  # ours\nretries = 1\n[zones.shop]\nhosts = ['a']\n")),
        None
    );
    assert!(refusal(&whole_config("[upstreams.app]\nretrys = 1\n")).unwrap().contains("retrys"));
    let page = Page::read(workspace().join("docs/reference/configuration.md"));
    let links = ["#exit-codes", "../../config/minimal.toml", "#exit-code", "nowhere.md"];
    assert_eq!(links.map(|link| page.follow(link).is_ok()), [true, true, false, false]);
}

/// Takes each place that was checked, with its problem if it has one.
#[track_caller]
fn assert_none(checked: impl Iterator<Item = (String, Option<String>)>) {
    let checked: Vec<_> = checked.collect();
    assert!(!checked.is_empty(), "nothing was checked");
    let problems: Vec<_> =
        checked.into_iter().filter_map(|(place, problem)| Some(format!("{place}: {}", problem?))).collect();
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

fn is_another_file(block: &str) -> bool {
    let comment = block.lines().next().and_then(|line| line.strip_prefix("# "));
    comment.and_then(|text| text.split([' ', ':', ',']).next()).is_some_and(|name| name.ends_with(".toml"))
}

/// Adds to a fragment the tables and keys of [`BASE`] that it does not set itself.
fn whole_config(block: &str) -> String {
    if block.contains("[[listeners]]") {
        return block.into();
    }
    let mut lines: Vec<_> = block.lines().map(str::trim_start).collect();
    // The fragment's own zones may want the host.
    let base = BASE.replace("shop.example", "base.invalid");
    for table in base.split("\n\n") {
        let (header, keys) = table.split_once('\n').unwrap();
        let start = 1 + lines.iter().position(|line| line.starts_with(header)).unwrap_or_else(|| {
            lines.push(header);
            lines.len() - 1
        });
        let name = |line: &str| line.split('=').next().unwrap().trim().to_owned();
        let set: Vec<_> =
            lines[start..].iter().take_while(|it| !it.starts_with('[')).map(|it| name(it)).collect();
        lines.splice(start..start, keys.lines().filter(|key| !set.contains(&name(key))));
    }
    lines.join("\n")
}

/// What `check` says against `config`, once the files that it names are replaced with ones that exist.
fn refusal(config: &str) -> Option<String> {
    let mut local = String::new();
    for piece in config.split_inclusive(['"', '\'']) {
        let (text, quote) = piece.split_at(piece.trim_end_matches(['"', '\'']).len());
        let is_zones_dir = local.trim_end_matches(['"', '\'', '=', ' ']).ends_with("zones_dir");
        let is_folder = local.trim_end_matches(['"', '\'', '=', ' ']).ends_with("folder");
        let is_pem = [".pem", ".key"].iter().any(|end| text.ends_with(end));
        local += match () {
            () if is_zones_dir => "zones",
            () if is_folder => "public",
            () if is_pem => "both.pem",
            () if text.ends_with(".mmdb") => "geo.mmdb",
            () => text,
        };
        local += quote;
    }
    let (site, identity) = (Site::new(binary(), &local), Authority::new("docs").issue(&["shop.example"]));
    site.write("both.pem", identity.cert + &identity.key).write("zones/.keep", "").write("public/.keep", "");
    site.write("blocked.txt", "192.0.2.0/24")
        .write("redirects.csv", "/old,/new")
        .write("sorry.html", "Sorry")
        .write("tsig.txt", "c2VjcmV0");
    if local.contains("geo.mmdb") {
        crate::fields::geoip::write(&site, "geo.mmdb", 24, "2001:db8::/32 DE");
    }
    let ran = site.cli("check", &[]);
    (ran.code != 0).then_some(ran.stderr)
}
