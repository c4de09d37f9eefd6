//! The variables of a request, read back from both protocols.

use std::collections::BTreeMap;

use phasegate_gateway::{
    Call, Script, TooLarge,
    fastcgi::{self, Afterwards},
    uwsgi,
};
use phasegate_http_head::{RequestHead, Version};
use proptest::prelude::*;

#[test]
fn a_script_gets_the_variables_of_cgi() {
    let request = head("/app.php/a%20b?x=2", &[("Host", "Shop.example:8443"), ("Content-Length", "3")]);
    let script = Script { root: Some(b"/srv"), name: b"/app.php", path_info: b"/a b" };
    let call =
        Call { received_target: "/old?x=1", is_secure: true, body_length: 3, script, ..call(&request) };
    let lines: Vec<_> = over_fastcgi(&call).iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(
        lines,
        [
            "CONTENT_LENGTH=3",
            "CONTENT_TYPE=",
            "DOCUMENT_ROOT=/srv",
            "DOCUMENT_URI=/app.php/a b",
            "GATEWAY_INTERFACE=CGI/1.1",
            "HTTPS=on",
            "HTTP_HOST=Shop.example:8443",
            "PATH_INFO=/a b",
            "QUERY_STRING=x=2",
            "REDIRECT_STATUS=200",
            "REMOTE_ADDR=2001:db8::7",
            "REMOTE_PORT=5000",
            "REQUEST_METHOD=GET",
            "REQUEST_SCHEME=https",
            "REQUEST_URI=/old?x=1",
            "SCRIPT_FILENAME=/srv/app.php",
            "SCRIPT_NAME=/app.php",
            "SERVER_ADDR=192.0.2.1",
            "SERVER_NAME=shop.example",
            "SERVER_PORT=8443",
            "SERVER_PROTOCOL=HTTP/1.1",
            "SERVER_SOFTWARE=Phasegate (like nginx)",
        ]
    );
}

#[test]
fn repeated_headers_are_joined_and_lookalikes_are_dropped() {
    let request = head(
        "/",
        &[
            ("Cookie", "a=1"),
            ("X_User", "forged"),
            ("X-User", "ann"),
            ("X.User", "forged"),
            ("cookie", ""),
            ("COOKIE", "b=2"),
            ("x-user", "bob"),
            ("Proxy", "http://elsewhere.example"),
            ("Content_Length", "9"),
            ("Transfer-Encoding", "chunked"),
            ("Content-Type", "text/plain"),
        ],
    );
    let mut variables = over_fastcgi(&call(&request));
    variables.retain(|name, _| name.starts_with("HTTP") || name.starts_with("CONTENT"));
    let expected = [
        ("CONTENT_LENGTH", "0"),
        ("CONTENT_TYPE", "text/plain"),
        ("HTTP_COOKIE", "a=1; b=2"),
        ("HTTP_X_USER", "ann, bob"),
    ];
    assert_eq!(variables, expected.map(|(name, value)| (name.into(), value.into())).into());
}

#[test]
fn the_port_is_that_of_the_url() {
    for (host, is_secure, port) in
        [("a", false, "80"), ("a:", true, "443"), ("[::1]", false, "80"), ("[::1]:81", true, "81")]
    {
        let request = head("/", &[("Host", host)]);
        assert_eq!(over_fastcgi(&Call { is_secure, ..call(&request) })["SERVER_PORT"], port, "{host}");
    }
}

#[test]
fn dots_that_the_proxy_resolved_stay_resolved() {
    let request = head("/cart", &[]);
    let call = Call { received_target: "/admin/../cart", ..call(&request) };
    assert_eq!(over_fastcgi(&call)["REQUEST_URI"], "/cart");
}

#[test]
fn configured_variables_replace_ours_and_the_clients() {
    let request = head("/", &[("X-Tier", "forged")]);
    let configured = [("HTTP_X_TIER".into(), "gold".into()), ("SERVER_PORT".into(), "1".into())];
    let variables = over_uwsgi(&Call { configured: &configured, ..call(&request) });
    assert_eq!([&variables["HTTP_X_TIER"], &variables["SERVER_PORT"]], ["gold", "1"]);
}

#[test]
fn only_uwsgi_hears_of_an_upgrade_and_only_fastcgi_of_http2() {
    let mut request = head("/", &[("Upgrade", "websocket"), ("Connection", "keep-alive, upgrade")]);
    request.version = Version::Http2;
    let variables = over_uwsgi(&call(&request));
    assert_eq!([&variables["HTTP_UPGRADE"], &variables["HTTP_CONNECTION"]], ["websocket", "Upgrade"]);
    assert_eq!(variables["SERVER_PROTOCOL"], "HTTP/1.1");
    let variables = over_fastcgi(&call(&request));
    assert!(!variables.contains_key("HTTP_UPGRADE") && !variables.contains_key("HTTP_CONNECTION"));
    assert_eq!(variables["SERVER_PROTOCOL"], "HTTP/2.0");
}

#[test]
fn variables_over_64_kib_are_refused_and_leave_nothing_behind() {
    let with_cookie = |length| head("/", &[("Cookie", &"c".repeat(length))]);
    let room = 65_535 - uwsgi::write_request(&call(&with_cookie(0)), &mut Vec::new()).unwrap();
    assert_eq!(over_uwsgi(&call(&with_cookie(room)))["HTTP_COOKIE"].len(), room);

    let mut out = b"before".to_vec();
    assert_eq!(uwsgi::write_request(&call(&with_cookie(room + 1)), &mut out), Err(TooLarge));
    assert_eq!(
        fastcgi::write_request(&call(&with_cookie(65_536)), Afterwards::Close, &mut out),
        Err(TooLarge)
    );
    assert_eq!(out, b"before");
}

#[test]
fn a_body_of_any_size_ends_only_at_its_end() {
    let mut out = Vec::new();
    fastcgi::write_body(b"", &mut out);
    fastcgi::write_body(&[7; 70_000], &mut out);
    fastcgi::write_end(&mut out);
    assert_eq!(records(&out), [(5, &[7; 65_535][..]), (5, &[7; 4465]), (5, &[])]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn both_protocols_carry_each_plain_header_and_no_other(
        lines in prop::collection::vec(("[aAb_.-]{1,3}|c{120,130}", "[!-~]{1,200}"), 0..40)
    ) {
        let mut expected = BTreeMap::<String, String>::new();
        for (name, value) in lines.iter().filter(|(name, _)| !name.contains(['_', '.'])) {
            expected
                .entry(format!("HTTP_{}", name.to_uppercase().replace('-', "_")))
                .and_modify(|earlier| *earlier += &format!(", {value}"))
                .or_insert(value.clone());
        }
        let lines: Vec<_> = lines.iter().map(|(name, value)| (&**name, &**value)).collect();
        let request = head("/", &lines);
        let mut variables = over_fastcgi(&call(&request));
        prop_assert_eq!(&variables, &over_uwsgi(&call(&request)));
        variables.retain(|name, _| name.starts_with("HTTP_"));
        prop_assert_eq!(variables, expected);
    }
}

fn head(target: &str, headers: &[(&str, &str)]) -> RequestHead {
    let mut head = RequestHead::default();
    head.method = "GET".into();
    head.target = target.into();
    headers.iter().for_each(|(name, value)| head.headers.append(name, value));
    head
}

fn call(request: &RequestHead) -> Call<'_> {
    Call {
        given: None,
        request,
        received_target: &request.target,
        host: "shop.example",
        is_secure: false,
        client_ip: "2001:db8::7".parse().unwrap(),
        client_port: Some(5000),
        server_ip: Some("192.0.2.1".parse().unwrap()),
        body_length: 0,
        script: Script::default(),
        configured: &[],
    }
}

type Variables = BTreeMap<String, String>;

fn over_fastcgi(call: &Call<'_>) -> Variables {
    let mut out = Vec::new();
    fastcgi::write_request(call, Afterwards::Close, &mut out).unwrap();
    let [(1, [0, 1, 0, 0, 0, 0, 0, 0]), (4, mut pairs), (4, [])] = records(&out)[..] else {
        panic!("{}", out.escape_ascii());
    };
    let mut variables = Variables::new();
    while !pairs.is_empty() {
        let lengths = [(); 2].map(|()| match pairs[0] {
            ..128 => usize::from(take(&mut pairs, 1)[0]),
            _ => u32::from_be_bytes(take(&mut pairs, 4).try_into().unwrap()) as usize - (1 << 31),
        });
        add(&mut variables, lengths.map(|length| take(&mut pairs, length)));
    }
    variables
}

fn over_uwsgi(call: &Call<'_>) -> Variables {
    let mut out = Vec::new();
    let size = uwsgi::write_request(call, &mut out).unwrap();
    let (header, mut pairs) = out.split_at(4);
    assert_eq!(header, [0, size as u8, (size >> 8) as u8, 0]);
    assert_eq!(pairs.len(), size);
    let mut variables = Variables::new();
    while !pairs.is_empty() {
        let pair = [(); 2].map(|()| {
            let length = u16::from_le_bytes(take(&mut pairs, 2).try_into().unwrap());
            take(&mut pairs, length.into())
        });
        add(&mut variables, pair);
    }
    variables
}

fn add(variables: &mut Variables, pair: [&[u8]; 2]) {
    let [name, value] = pair.map(|text| String::from_utf8(text.into()).unwrap());
    assert_eq!(variables.insert(name, value), None, "a name comes twice");
}

/// The type and the content of each.
fn records(mut bytes: &[u8]) -> Vec<(u8, &[u8])> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let &[1, kind, 0, 1, high, low, 0, 0] = take(&mut bytes, 8) else { panic!("a bad header") };
        records.push((kind, take(&mut bytes, u16::from_be_bytes([high, low]).into())));
    }
    records
}

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> &'a [u8] {
    bytes.split_off(..length).unwrap()
}
