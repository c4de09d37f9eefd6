//! `flamingo run`: suites, their expectations and their mistakes.

use phasegate_testbed::{Authority, Site, one_zone};

use super::{Desk, always, free_address, phasegate};

#[test]
fn every_protocol_works_with_and_without_tls() {
    let suite = r#"
        [[tests]]
        name = "HTTP/2"
        request = { method = "POST", url = "/a%2Fb?c", protocol = "http2", body = "up" }
        origin = { body = "0123456789", repeat = 20000, trailers = { grpc-status = "0" } }
        expect = { trailers = { grpc-status = "0" }, upstream = { target = "/a%2Fb?c", body = "up", headers = { x-version = "2" } } }
        [[tests]]
        name = "WebSocket"
        request = { url = "/", websocket = { send = ["one", "two"] } }
        expect = { status = 101, messages = ["one", "two"] }
        [[tests]]
        name = "raw"
        request = { raw = "GET / HTTP/1.1\r\nHost : a\r\nFlamingo-Id: ${exchange}\r\n\r\n" }
        expect = { status = 400, upstream = { requests = 0 } }
    "#;
    let (origin, authority) = (free_address(), Authority::new("test"));
    let tls = "[[listeners]]\nname = 'https'\naddress = '127.0.0.1:0'\ncertificates = [{ cert = 'a.pem', key = 'a.key' }]";
    let mark =
        r#"modules.headers.request = [{ when = 'http.request.version eq "HTTP/2"', set.x-version = "2" }]"#;
    let site = Site::new(phasegate(), &format!("{}{mark}\n{tls}", one_zone(&format!("http://{origin}"), "")));
    let identity = authority.issue(&["shop.example"]);
    site.write("a.pem", identity.cert).write("a.key", identity.key);
    let (proxy, desk) = (site.start(), Desk::with("a.toml", suite));
    std::fs::write(desk.path("ca.pem"), authority.pem()).unwrap();
    let run = format!("run a.toml --host shop.example --origin {origin} --target");
    desk.flamingo(&format!("{run} http://{}", proxy.address("http"))).assert(0, "3 passed");
    desk.flamingo(&format!("{run} https://{} --ca ca.pem", proxy.address("https"))).assert(0, "3 passed");
    desk.flamingo(&format!("{run} https://{}", proxy.address("https")))
        .assert(2, "name its authority with --ca");
}

#[test]
fn a_self_signed_certificate_is_its_own_authority() {
    let origin = phasegate_testbed::Origin::saying("hello");
    let tls = "[[listeners]]\nname = 'https'\naddress = '127.0.0.1:0'\ncertificates = [{ cert = 'a.pem', key = 'a.key' }]";
    let site = Site::new(phasegate(), &format!("{}\n{tls}", one_zone(&origin.url(), "")));
    let options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a \
                   -addext subjectAltName=DNS:shop.example -out a.pem -keyout a.key";
    let mut openssl =
        std::process::Command::new(phasegate_testbed::program("openssl", "apt-get install openssl"));
    assert!(openssl.args(options.split(' ')).current_dir(site.path("")).output().unwrap().status.success());
    let (proxy, desk) =
        (site.start(), Desk::with("a.toml", "[[tests]]\nname = 'a'\nrequest.url = '/'\nexpect.status = 200"));
    let run = format!(
        "run a.toml --target https://{} --ca {}",
        proxy.address("https"),
        proxy.path("a.pem").display()
    );
    desk.flamingo(&format!("{run} --host shop.example")).assert(0, "1 passed");
    desk.flamingo(&format!("{run} --host other.example")).assert(2, "not valid for name");
}

#[test]
fn every_expectation_can_fail() {
    let expectations = [
        "status = 201",
        "headers = { a = '2' }",
        "headers_contain = { a = '2' }",
        "headers_absent = ['A']",
        "trailers = { a = '1' }",
        "body = 'n'",
        "body_contains = 'x'",
        "body_lacks = 'n'",
        "json = { n = '1' }",
        "upstream = { headers_absent = ['a'] }",
    ];
    let suite = expectations
        .map(|it| format!("[[tests]]\nname = 'a'\nrequest = {{ url = '/' }}\nexpect = {{ {it} }}\n"));
    let target = always("A: 1\r\n", r#"{"n":1}"#);
    let ran = Desk::with("a.toml", suite.concat())
        .flamingo(&format!("run a.toml --origin 127.0.0.1:0 --target {}", target.url()));
    ran.assert(1, "FAIL: 10 run, 0 passed, 10 failed");
    ran.assert(1, "status: expected 201, got 200 from target");
}

#[test]
fn messages_hold_only_for_a_websocket_that_gave_exactly_them() {
    let test = |send: &str, messages: &str| {
        let request = format!("request = {{ url = '/', websocket = {{ send = {send} }} }}");
        Desk::with("a.toml", format!("[[tests]]\nname = 'a'\n{request}\nexpect.messages = {messages}"))
    };
    let refusing = always("", "");
    test("[]", "[]")
        .flamingo(&format!("run a.toml --target {}", refusing.url()))
        .assert(1, "status: expected 101, got 200");
    for (send, messages, code) in [("[]", "[]", 0), ("['a']", "[]", 1), ("['a']", "['b']", 1)] {
        let echo = free_address();
        test(send, messages)
            .flamingo(&format!("run a.toml --origin {echo} --target http://{echo}"))
            .assert(code, "1 run");
    }
}

#[test]
fn a_captured_value_cannot_add_a_header() {
    let suite = "[[tests]]\nname = 'a'\nsteps = [{ request = { url = '/' }, capture = { a = 'body' } },
                 { request = { url = '/', headers = { a = '${a}' } } }]";
    let target = always("", "1\r\nB: 2");
    Desk::with("a.toml", suite)
        .flamingo(&format!("run a.toml --target {}", target.url()))
        .assert(2, "HTTP forbids");
}

#[test]
fn a_mistake_in_a_suite_is_shown_in_its_place() {
    for (line, message) in [
        ("expct = {}", "did you mean \"expect\"?"),
        ("request = { url = '/${uniqe}' }", "did you mean \"unique\"?"),
        ("request = { url = 'shop.example/' }", "a URL starts with"),
        ("request = { url = '/', raw = 'a', body = 'b' }", "`raw` is the whole request"),
        ("ignore = ['etag']", "written like header.etag"),
        ("steps = [{ request = { url = '/' }, expect = { upstream = {} } }]", "add --origin"),
        ("steps = [{ request = { url = '/' }, expect = { messages = [] } }]", "only a WebSocket has"),
        ("steps = [{ request = { url = '/' }, expect = { headers_absent = ['x-*'] } }]", "always be absent"),
        ("steps = [{ request = { url = '/' }, expect = { headers_absent = ['a: 1'] } }]", "always be absent"),
    ] {
        let ran = Desk::with("a.toml", format!("[[tests]]\nname = 'a'\n{line}")).flamingo("run a.toml");
        ran.assert(2, message);
        ran.assert(2, "a.toml:3:");
    }
}

#[test]
fn tags_choose_tests_and_the_rate_is_capped() {
    let test = |tag| format!("[[tests]]\nname = 'a'\ntags = ['{tag}']\nrequest = {{ url = '/' }}\n");
    let (desk, target) = (Desk::with("a.toml", test("smoke").repeat(4) + &test("slow")), always("", ""));
    let ran = desk.flamingo(&format!("run . --tag smoke --rate 10 --target {}", target.url()));
    ran.assert(0, "4 run");
    assert!(ran.json["seconds"].as_f64().unwrap() >= 0.29, "{}", ran.json);
    desk.flamingo("run . --tag smok").assert(2, "did you mean \"smoke\"?");
    desk.flamingo("run a.toml --html a.toml").assert(2, "would overwrite");
}

#[test]
fn a_target_that_does_not_start_is_shown_with_its_output() {
    let settings =
        "new = 'http://127.0.0.1:${port.a}'\nstart_new = ['sh', '-c', 'echo no such config; exit 3']";
    Desk::with("flamingo.toml", settings).flamingo("run .").assert(2, "exit status: 3\nno such config");
}
