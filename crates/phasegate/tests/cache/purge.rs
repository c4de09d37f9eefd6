use phasegate_testbed::Proxy;

use crate::cache::rig::*;

#[track_caller]
fn purge(proxy: &Proxy, line: &str) -> String {
    proxy.address("http");
    let ran = proxy.cli("purge", &line.split(' ').collect::<Vec<_>>());
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stdout
}

#[test]
fn a_purge_removes_what_it_names_and_no_more() {
    let modules = r#"key = { query = "sorted" }
        [[zones.shop.modules.rewrites.rules]]
        when = 'http.request.uri.path eq "/pretty"'
        path = "/inner"
        [zones.other]
        hosts = ["other"]
        upstream = "app"
        modules.cache = {}"#;
    let rig = Rig::new(modules, |request, number| {
        let tags = if request.target().starts_with("/img/") {
            "Surrogate-Key: art img"
        } else {
            "Cache-Tag: a,page"
        };
        reply(200, &format!("{FRESH}{tags}\r\n"), number)
    });
    let urls = ["a/p", "a/p?x=1&y=2", "a/img/%C3%A9", "a/pretty", "b/p", "other/p"];
    let missed = || {
        let is_miss = |url: &&str| {
            let (host, target) = url.split_at(url.find('/').unwrap());
            status(&rig.proxy.connect().get(host, target)) != "phasegate; hit"
        };
        urls.into_iter().filter(is_miss).collect::<Vec<_>>()
    };
    assert_eq!(missed(), urls);
    for (line, gone) in [
        ("HTTPS://A:443/p#top", &["a/p"][..]),
        ("http://a/p?y=2&x=1 http://a/img/é", &["a/p?x=1&y=2", "a/img/%C3%A9"]),
        ("http://a/pretty", &["a/pretty"]),
        ("http://a/inner", &["a/pretty"]),
        ("--zone shop /p", &["a/p", "b/p"]),
        ("--prefix http://a/img/", &["a/img/%C3%A9"]),
        ("--prefix http://a", &urls[..4]),
        ("--zone shop --tag img --tag pag", &["a/img/%C3%A9"]),
        ("--zone other --tag page", &["other/p"]),
        ("--zone shop --all", &urls[..5]),
    ] {
        let printed = purge(&rig.proxy, line);
        assert_eq!(missed(), gone, "{line}");
        assert!(printed.starts_with(&format!("purged {} response", gone.len())), "{printed}");
    }
}

#[test]
fn a_fetch_that_began_before_a_purge_is_neither_joined_nor_stored() {
    for line in ["http://a/", "--prefix http://a/", "--zone shop --tag page"] {
        let (origin, proxy) = by_hand("");
        let (mut before, mut slow) = (ask(&proxy, "/", ""), fetched(&origin));
        purge(&proxy, line);
        let mut after = ask(&proxy, "/", "");
        fetched(&origin).send(reply(200, FRESH, "new"));
        assert_eq!(after.response().text(), "new");
        slow.send(reply(200, &format!("{FRESH}Cache-Tag: page\r\n"), "old"));
        assert_eq!(before.response().text(), "old");
        assert_eq!(after.get("a", "/").text(), "new", "{line}");
    }
}

#[test]
fn a_wrong_purge_says_why_and_removes_nothing() {
    let rig = Rig::counting("[zones.other]\nhosts = ['other']\nupstream = 'app'", FRESH);
    rig.get("/", "");
    for (line, code, message) in [
        ("--zone shp --all", 1, r#"did you mean "shop"?"#),
        ("http://a/ a/b", 1, r#""a/b" is neither a URL"#),
        ("http://a/ /b", 1, "--zone"),
        ("--zone other http://a/", 1, r#"belongs to the zone "shop""#),
        ("--zone shop --tag a,b", 1, "not one tag"),
        (&["http://a/"; 257].join(" "), 1, "over the limit of 256"),
        ("--tag a", 2, "--zone"),
        ("--zone shop", 2, "required"),
    ] {
        let ran = rig.proxy.cli("purge", &line.split(' ').collect::<Vec<_>>());
        assert!(ran.code == code && ran.stderr.contains(message), "{line}: {ran:?}");
    }
    assert_eq!(rig.get("/", "").text(), "1");
}

#[test]
fn the_commands_in_the_docs_print_what_they_show() {
    let rig = Rig::new("", |request, _| {
        reply(200, &format!("{FRESH}Cache-Tag: {}\r\n", &request.target()[1..]), "")
    });
    for target in ["/cart?id=1", "/img/a", "/img/b", "/product-42", "/"] {
        rig.proxy.connect().get("shop.example", target);
    }
    let page = include_str!("../../../../docs/guides/cache.md");
    let shown = page.split("```console\n").nth(1).unwrap().split("```").next().unwrap();
    let start = "$ phasegate purge -c phasegate.toml ";
    let run = |line: &str| format!("{start}{line}\n{}", purge(&rig.proxy, &line.replace('\'', "")));
    assert_eq!(shown.lines().filter_map(|line| line.strip_prefix(start)).map(run).collect::<String>(), shown);
}

#[test]
fn a_purge_covers_every_spelling_of_a_path() {
    let rig = Rig::counting("", FRESH);
    let targets =
        ["/i/%C3%A9", "/i/%c3%a9", "//i/%C3%A9", "/%69/%C3%A9;v=1", "/i/%c3%a9?a=1", "/.x", "/other"];
    let missed = || {
        let is_miss = |target: &&str| status(&rig.get(target, "")) != "phasegate; hit";
        targets.into_iter().filter(is_miss).collect::<Vec<_>>()
    };
    assert_eq!(missed(), targets);
    for (line, gone) in [
        ("http://a/i/é", &targets[..4]),
        ("http://a/i/%c3%a9", &targets[..4]),
        ("--prefix http://a/i/", &targets[..5]),
        ("--prefix http://a/i/é?a", &targets[4..5]),
        ("--prefix http://a/.", &targets[5..6]),
    ] {
        purge(&rig.proxy, line);
        assert_eq!(missed(), gone, "{line}");
    }
    let ran = rig.proxy.cli("purge", &["http://a/i/*"]);
    assert!(ran.stdout.starts_with("purged 0") && ran.stderr.contains("no wildcard"), "{ran:?}");
}
