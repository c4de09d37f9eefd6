//! `ja4`, on the example of its specification and on real handshakes.

use std::process::Command;

use phasegate::{
    Modules,
    kit::{Request, Test},
    modules::{Headers, Ja4},
};
use phasegate_module::input::Hello;
use phasegate_testbed::{Authority, program};

use super::{origin, site};

const SHOW: &str = "headers.request = [{ set = { x-seen = '{{tls.ja4}}' } }]\nja4 = {}";

#[test]
fn the_published_example_has_its_published_fingerprint() {
    let list = |digits: &str| digits.split(' ').map(|it| u16::from_str_radix(it, 16).unwrap()).collect();
    let mut hello = Hello::default();
    hello.versions = list("7a7a 0304 0303");
    hello.ciphers = list("1a1a 1301 1302 1303 c02b c02f c02c c030 cca9 cca8 c013 c014 009c 009d 002f 0035");
    hello.extensions =
        list("fafa 001b 0000 0033 0010 4469 0017 002d 000d 0005 0023 0012 002b ff01 000b 000a 0015");
    hello.signature_algorithms = list("0403 0804 0401 0503 0805 0501 0806 0601");
    hello.protocols = vec![b"h2".into(), b"http/1.1".into()];

    let mut test = Test::with_modules(Modules::default().module::<Headers>().module::<Ja4>(), SHOW);
    let forwarded = test.send(Request::get("/").hello(hello)).forwarded.unwrap();
    assert_eq!(forwarded.header("x-seen"), Some("t13d1516h2_8daaf6152771_e5627efa2ab1"));
}

#[test]
fn a_real_handshake_gives_one_and_plain_http_none() {
    let origin = origin();
    let listener = "\n[[listeners]]\nname = 'https'\naddress = '127.0.0.1:0'\ncertificates = [{ cert = 'a.pem', key = 'a.key' }]";
    let (site, identity) = (site(&origin, &format!("{SHOW}{listener}")), Authority::new("ca").issue(&["a"]));
    site.write("a.pem", identity.cert).write("a.key", identity.key);
    let proxy = site.start();
    let curl = |flags: &str| {
        let mut curl = Command::new(program("curl", "apt-get install curl"));
        let ran = curl
            .args(["-sk", "--noproxy", "*"])
            .args(flags.split(' '))
            .arg(format!("https://{}", proxy.address("https")))
            .output();
        String::from_utf8(ran.unwrap().stdout).unwrap()
    };
    let new = curl("--http2");
    assert!(new.starts_with("t13i") && new[8..].starts_with("h2_") && new.len() == 36, "{new}");
    // The SHA-256 of "c02b", or of "00ff,c02b" from an OpenSSL that signals secure renegotiation as a cipher.
    let old = curl("--http1.1 --tls-max 1.2 --ciphers ECDHE-ECDSA-AES128-GCM-SHA256");
    assert!(
        old.starts_with("t12i0")
            && ["h1_648b5c445417_", "h1_6d4732649639_"].iter().any(|it| old[8..].starts_with(it)),
        "{old}"
    );
    assert_eq!(proxy.connect().get("a", "/").text(), "");
}
