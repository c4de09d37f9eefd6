//! Follows docs/guides/migration-to-toml.md from top to bottom with a real NGINX, and runs the examples in docs/guides/shadow.md.

use std::process::Command;

use phasegate_testbed::{Origin, Proxy, Site, eventually, one_zone};
use tempfile::TempDir;

use crate::{
    binary,
    migration::rig::{Nginx, causes_after, read, response, unused_address},
};

#[test]
fn the_guide_leads_from_day_one_to_turning_nginx_off() {
    let origin = Origin::new().answering(|request| {
        response(200, "", if request.header("x-request-id").is_some() { "by Phasegate" } else { "by NGINX" })
    });
    let (address, folder) = (unused_address(), TempDir::new().unwrap());
    let page = read("docs/guides/migration-to-toml.md")
        .replace("127.0.0.1:8080", &address.to_string())
        .replace("127.0.0.1:3000", &origin.address().to_string())
        .replace("127.0.0.1:9901", "127.0.0.1:0")
        .replace(" :80 ", " 127.0.0.1:0 ")
        .replace("\":80\"", "\"127.0.0.1:0\"");
    let mut blocks = blocks(&page);
    let mut next = |language: &str| {
        let (its, text) = blocks.next().expect("the guide ends early");
        assert_eq!(its, language, "{text}");
        text
    };
    let start_nginx = |server: &str| {
        let temporary = read("flamingo-tests/legacy-vs-new/targets/lua-edge/temp-paths.conf");
        let config =
            format!("daemon off; pid pid; events {{}}\nhttp {{ access_log off;\n{temporary}{server}}}");
        Nginx::start(folder.path(), &config, address)
    };
    let get = |proxy: &Proxy, target| proxy.connect().get("shop.example", target);

    // 1. Put Phasegate in front.
    let mut server = next("nginx").to_owned();
    let nginx = start_nginx(&server);
    let proxy = start(Site::new(binary(), ""), next("sh"));
    assert_eq!((&*get(&proxy, "/").text(), get(&proxy, "/admin").status()), ("by NGINX", 403));
    drop((proxy, nginx));

    // 2. Tell NGINX who the client is.
    apply(&mut server, next("diff"));
    let nginx = start_nginx(&server);
    let mut config = next("toml").to_owned();
    let proxy = start(Site::new(binary(), &config), next("sh"));
    assert_eq!(get(&proxy, "/").text(), "by NGINX");
    let mut edit = |diff| {
        apply(&mut config, diff);
        proxy.write("phasegate.toml", &config);
    };

    // 3. Shadow a zone.
    edit(next("diff"));
    run(&proxy, next("console"));
    assert_eq!(["/", "/admin"].map(|target| get(&proxy, target).status()), [200, 403]);
    causes_after(&proxy, 2);

    // 4. Remove the mismatches.
    run(&proxy, next("console"));
    edit(next("diff"));
    run(&proxy, next("console"));
    assert_eq!(["/", "/admin"].map(|target| get(&proxy, target).status()), [200, 403]);
    assert_eq!(causes_after(&proxy, 4), [""; 0]);

    // 5. Serve a share.
    edit(next("diff"));
    run(&proxy, next("console"));
    run(&proxy, next("console"));
    assert_eq!(get(&proxy, "/").text(), "by NGINX");

    // 6. Serve everything.
    run(&proxy, next("console"));
    assert_eq!(get(&proxy, "/").text(), "by Phasegate");

    // 7. Turn NGINX off.
    edit(next("diff"));
    run(&proxy, next("console"));
    drop(nginx);
    assert_eq!((&*get(&proxy, "/").text(), get(&proxy, "/admin").status()), ("by Phasegate", 403));
    assert_eq!(proxy.connect().get("other.example", "/").status(), 404);
    assert_eq!(blocks.next(), None);
}

#[test]
fn the_reference_shows_what_the_commands_print() {
    let legacy = Origin::new().answering(|_| response(403, "", ""));
    let page = read("docs/guides/shadow.md").replace("127.0.0.1:8080", &legacy.address().to_string());
    let blocks: Vec<_> = blocks(&page).collect();
    let [("toml", shadow), ("console", mismatches), ("toml", cohorts), ("console", cohort)] = blocks[..]
    else {
        panic!("{blocks:?}")
    };
    let config = |example: &str| {
        let (tables, zone) = example.split_once("[zones.shop]\n").unwrap();
        one_zone(&legacy.url(), tables) + zone
    };
    let proxy = Proxy::start(binary(), &config(shadow));
    proxy.connect().get("shop.example", "/admin?token=abc");
    causes_after(&proxy, 1);
    run(&proxy, mismatches);
    let proxy = Proxy::start(binary(), &config(cohorts));
    proxy.status();
    run(&proxy, cohort);
}

/// The language and text of each fenced block.
pub(super) fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// Each run of `+` lines replaces the `-` lines before it, or else goes at the end.
fn apply(text: &mut String, diff: &str) {
    let mut at = text.len();
    for line in diff.lines() {
        let (sign, line) = (&line[..1], format!("{}\n", &line[1..]));
        if sign == "-" {
            at = text.find(&line).unwrap_or_else(|| panic!("no {line:?} in {text}"));
            text.replace_range(at..at + line.len(), "");
        } else {
            text.insert_str(at, &line);
            at += line.len();
        }
    }
}

fn command(site: &Site, line: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(line.strip_prefix("phasegate ").unwrap().split_whitespace()).current_dir(site.path(""));
    command
}

fn start(site: Site, line: &str) -> Proxy {
    let command = command(&site, line);
    let proxy = site.start_with(command);
    eventually("the metrics are served", || proxy.metrics().contains("phasegate_").then_some(()));
    proxy
}

#[track_caller]
fn run(site: &Site, console: &str) {
    let transcript = |line| {
        let output = command(site, line).output().unwrap();
        format!("$ {line}\n{}", String::from_utf8([output.stderr, output.stdout].concat()).unwrap())
    };
    let real: String = console.lines().filter_map(|line| line.strip_prefix("$ ")).map(transcript).collect();
    assert_eq!(real, console);
}
