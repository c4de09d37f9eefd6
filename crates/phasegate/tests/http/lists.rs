use crate::http::rig::site;

const SERVER: &str = "[server]\nworkers = 1\n[[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n";

/// A zone for the host `name` that answers 403 if `when` holds, and else 404.
fn zone(name: &str, list: &str, when: &str) -> String {
    format!(
        "[zones.{name}]\nhosts = ['{name}']\nlists.mine = {{ {list} }}\n\
         modules.firewall.rules = [{{ when = '{when}', action = 'block' }}]\n"
    )
}

#[test]
fn one_rule_means_each_zones_own_list_as_of_the_last_reload() {
    let config = |b: &str| {
        let zones = [("a", "file = 'a.txt'"), ("b", b)];
        SERVER.to_owned() + &zones.map(|(name, list)| zone(name, list, "ip.src in $mine")).concat()
    };
    let site = site(&config("items = ['192.0.2.1']"));
    site.write("a.txt", "127.0.0.0/8");
    let proxy = site.start();
    let statuses = || ["a", "b"].map(|host| proxy.connect().get(host, "/").status());
    assert_eq!(statuses(), [403, 404]);
    proxy.write("a.txt", "");
    assert_eq!(proxy.cli("reload", &[]).code, 1);
    assert_eq!(statuses(), [403, 404]);
    proxy.write("a.txt", "# nobody\n").write("phasegate.toml", config("items = ['127.0.0.1']"));
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    assert_eq!(statuses(), [404, 403]);
}

#[test]
fn a_list_of_strings_is_compared_as_its_field_is() {
    let list = "kind = 'string', items = ['A', '/x']";
    let hosts = zone("a", "kind = 'string', items = ['A']", "http.host in $mine");
    let proxy = site(&[SERVER, &hosts, &zone("b", list, "http.request.uri.query in $mine")].concat()).start();
    let status = |(host, target)| proxy.connect().get(host, target).status();
    assert_eq!([("a", "/"), ("b", "/?A"), ("b", "/?a")].map(status), [403, 403, 404]);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let files = [
        ("a.txt", "", "\u{feff}# ours\r\n\r\n192.0.2.1\r\n 127.0.0.1  # here\r\n"),
        ("b.txt", "", "; a feed\r2001:db8::/32 ; one\r127.0.0.0..127.0.0.9 ; two\r"),
        ("c.csv", "", "Why,IP address\n\"a, b\",\"127.0.0.0/24\"\n,\n"),
        ("d.csv", "", "first;127.0.0.1\nsecond;::1\n"),
        ("e.csv", ", column = 'network'", "Why\tNetwork\nspam\t::ffff:127.0.0.1\n"),
        ("f.txt", ", column = 2", "1,127.0.0.1\n"),
        ("g.csv", "", "Network,Prefix length,Added by\n127.0.0.0,24,us\n::1,,\n"),
        ("h.csv", "", "netmask;ip\n255.255.0.0;127.0.0.0\n"),
        ("i.csv", ", column = 'start_ip'", "start_ip,end_ip,score\n127.0.0.0,127.0.0.9,7\n"),
        ("j.csv", ", column = 1", "127.0.0.1,5\n"),
    ];
    let zones =
        files.map(|(name, keys, _)| zone(&name[..1], &format!("file = '{name}'{keys}"), "ip.src in $mine"));
    let site = site(&(SERVER.to_owned() + &zones.concat()));
    for (name, _, text) in files {
        site.write(name, text);
    }
    let proxy = site.start();
    assert_eq!(files.map(|(name, ..)| proxy.connect().get(&name[..1], "/").status()), [403; 10]);
}

#[test]
fn a_mistake_names_its_place() {
    let (address, path) = ("ip.src in $mine", "http.request.uri.path in $mine");
    for (list, text, when, words) in [
        ("file = 'l.txt'", "::1\n\n10.0.0.300\n", address, r#"l.txt:3: "10.0.0.300" is not an IP address"#),
        ("file = 'l.txt'", "10.0.0.1/8", address, "write 10.0.0.0/8"),
        ("file = 'l.txt'", "10.0.0.1;10.0.0.2", address, "one on each line"),
        ("file = 'l.csv'", "l0.0.0.1,typo", address, "l.csv:1: "),
        ("file = 'l.csv'", "10.0.0.1,10.0.0.9", address, "in two columns"),
        ("file = 'l.csv'", "10.0.0.0,24", address, r#"is "24" a prefix length?"#),
        ("file = 'l.csv'", "ip,mask\n10.0.0.0,255.0.255.0", address, "neither a prefix length nor a netmask"),
        (
            "file = 'l.csv'",
            "ip,action\n::1,allow",
            address,
            r#"l.csv:2: the column "action" is not understood"#,
        ),
        ("file = 'l.csv'", "Not Found", address, "is no address"),
        ("file = 'l.txt'", "", address, "write a comment in it"),
        ("file = 'l.csv'", "\u{feff} \r\n", address, "the file is empty"),
        ("file = 'l.txt', kind = 'string'", "<!DOCTYPE html>\n<p>Sorry", path, "is a web page"),
        ("file = 'l.csv', column = 'adress'", "address\n::1", address, r#"did you mean "address"?"#),
        ("file = 'l.csv', kind = 'string'", "/a", path, "is this a header row?"),
        ("items = []", "", "ip.src in $mnie", r#"did you mean "mine"?"#),
        ("items = []", "", path, "this list holds addresses"),
        ("items = ['admin'], kind = 'string'", "", path, "can never match"),
        ("", "", address, "a list needs"),
    ] {
        let site = site(&(SERVER.to_owned() + &zone("a", list, when)));
        let ran = site.write("l.txt", text).write("l.csv", text).cli("check", &[]);
        assert!(ran.code == 1 && ran.stderr.contains(words), "{list}: {}", ran.stderr);
    }
}
