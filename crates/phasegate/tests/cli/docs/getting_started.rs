//! Follows docs/getting-started.md from top to bottom, with the real `openssl` and `curl`.

use phasegate_testbed::{Origin, Site, program};

use super::page::Page;
use crate::{
    binary,
    cli::{command, shell},
    workspace,
};

#[test]
fn the_page_leads_from_an_empty_folder_to_a_protected_site() {
    program("openssl", "apt-get install openssl");
    program("curl", "apt-get install curl");
    let page = Page::read(workspace().join("docs/getting-started.md"));
    // `scripts/check-install` covers installing.
    let [_install, make_files, run] = blocks(&page, "sh");
    let [first_config, firewall, route] = blocks(&page, "toml");
    let [check, first_request, reload_and_block, last_reload] = blocks(&page, "console");

    // Serve a page over TLS.
    let mut config = first_config.replace(":8443", ":0");
    let site = Site::new(binary(), &config);
    let made = shell(&site, &format!("set -e; {make_files}"));
    assert_eq!(made.code, 0, "{made}");
    assert_prints(&site, check);
    let run = command(&site, run.strip_prefix("phasegate ").unwrap());
    let proxy = site.start_with(run);
    let port = format!(":{}", proxy.address("https").port());
    let get =
        |path| shell(&proxy, &format!("curl -sS --cacert site.pem https://localhost{port}{path}")).stdout;
    assert_prints(&proxy, &first_request.replace(":8443", &port));

    // Add a firewall rule.
    config += firewall;
    proxy.write("phasegate.toml", &config);
    assert_prints(&proxy, &reload_and_block.replace(":8443", &port));
    proxy.write("phasegate.toml", config.replace("action", "actoin"));
    let refused = proxy.cli("reload", &[]);
    assert!(refused.code == 1 && refused.stderr.contains("actoin = "), "{refused}");
    assert_eq!(get("/%61dmin"), "Staff only\n");

    // Put your application behind it.
    let application = Origin::saying("from the application");
    config += &route.replace("http://127.0.0.1:3000", &application.url());
    proxy.write("phasegate.toml", &config);
    assert_prints(&proxy, last_reload);
    assert_eq!(get("/api/cart"), "from the application");
    assert_eq!(get("/"), "Hello from Phasegate\n");
}

/// All of the page's blocks in one language, so that a new block cannot go untested.
#[track_caller]
fn blocks<'a, const N: usize>(page: &'a Page, language: &'a str) -> [&'a str; N] {
    let texts: Vec<_> = page.blocks(language).map(|block| block.text.as_str()).collect();
    texts.try_into().expect("the page has other blocks than this test follows")
}

#[track_caller]
fn assert_prints(site: &Site, console: &str) {
    let commands = console.lines().filter_map(|line| line.strip_prefix("$ "));
    let real: String = commands.map(|line| format!("$ {line}\n{}", shell(site, line).stdout)).collect();
    assert_eq!(real, console);
}
