//! A file as an editor or a person leaves it must behave like the clean one.

use phasegate_testbed::{Authority, Origin, Site};

use crate::{binary, cli::BASE};

const ZONE: &str = r#"hosts = ["blog.example"]  # café
upstream = "app"
[[modules.firewall.rules]]
when = '''
http.request.uri.path eq "/admin"
  or http.request.method eq "PUT"'''
action = "block"
"#;

type Save = fn(&str) -> Vec<u8>;

/// Ways to save a file that leave each line where it is.
const ENCODINGS: [(&str, Save); 6] = [
    ("BOM", |text| format!("\u{feff}{text}").into()),
    ("CRLF", |text| text.replace('\n', "\r\n").into()),
    ("no final newline", |text| text.trim_end().into()),
    ("stray spaces", |text| text.replace('\n', " \t\n  ").into()),
    ("UTF-16LE", |text| windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ("UTF-16BE", |text| windows(text).encode_utf16().flat_map(u16::to_be_bytes).collect()),
];

#[test]
fn every_form_serves_alike() {
    let typed: [(&str, Save); 2] = [
        ("blank lines", |text| format!("\n\n{text}\n").replace('\n', "\n\n").into()),
        ("letter case", |text| {
            let words =
                ["hosts", "listeners", "address", "firewall", "block", "example", "zones_dir", "http:"];
            words.iter().fold(text.to_owned(), |text, word| text.replace(word, &word.to_uppercase())).into()
        }),
    ];
    let origin = Origin::saying("hello");
    let main =
        format!("[server]\nzones_dir = 'zones'\n{BASE}").replace("http://127.0.0.1:3000", &origin.url());
    let main = main.replace("[upstreams.app]", "[upstreams.app]\nzones = ['blog']");
    for (form, save) in ENCODINGS.into_iter().chain(typed) {
        let site = Site::new(binary(), "");
        site.write("phasegate.toml", save(&main)).write("zones/blog.toml", save(ZONE));
        assert_eq!(site.cli("check", &["--strict"]).stderr, "", "{form}");
        let proxy = site.start();
        let asked = [("shop.example", "/admin"), ("blog.example", "/"), ("blog.example", "/admin")];
        assert_eq!(
            asked.map(|(host, path)| proxy.connect().get(host, path).status()),
            [200, 200, 403],
            "{form}"
        );
    }
}

#[test]
fn an_error_keeps_its_line() {
    let site = Site::new(binary(), "");
    for (form, save) in ENCODINGS {
        let ran = site.write("phasegate.toml", save(&format!("{BASE}upstraem = 1\n"))).cli("check", &[]);
        assert!(ran.stderr.contains("phasegate.toml:11:"), "{form}: {ran:?}");
    }
}

#[test]
fn pem_files_from_windows_load() {
    let site = Site::new(
        binary(),
        &BASE.replace("name =", "certificates = [{ cert = 'a.pem', key = 'a.key' }]\nname ="),
    );
    let identity = Authority::new("test").issue(&["shop.example"]);
    site.write("a.pem", windows(&identity.cert)).write("a.key", windows(&identity.key));
    assert_eq!(site.cli("check", &[]).stdout, "phasegate.toml: valid, 1 zone\n");
}

fn windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}
