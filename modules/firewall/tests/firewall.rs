//! The firewall, from its TOML to what a client gets.

use phasegate_engine::kit::{Request, Test};
use phasegate_firewall::Firewall;

const ADMIN: &str = r#"
    [[rules]]
    when = 'ip.src in {10.0.0.0/8}'
    action = "allow"
    name = "office"

    [[rules]]
    when = 'starts_with(http.request.uri.path, "/admin")'
    action = "block"
"#;

#[test]
fn a_blocked_request_never_reaches_the_upstream() {
    let mut test = Test::new::<Firewall>(ADMIN);
    let blocked = test.get("/admin");
    assert_eq!((blocked.status, blocked.forwarded.is_none(), blocked.metrics), (403, true, vec!["blocked"]));
    assert_eq!(blocked.log_fields, [("firewall.blocked".into(), "2".into())]);
    let other = test.get("/cart");
    assert_eq!((other.status, other.metrics), (200, vec![]));
}

#[test]
fn no_spelling_of_a_path_gets_past_its_rule() {
    let mut test = Test::new::<Firewall>(ADMIN);
    for target in
        ["/x/../%61dmin", "//admin", "/a%2F..%2Fadmin", "/x/..;/admin", "/x\\..\\admin", "/%2561dmin"]
    {
        assert_eq!(test.get(target).status, 403, "{target}");
    }
}

#[test]
fn allow_ends_the_search() {
    let allowed = Test::new::<Firewall>(ADMIN).send(Request::get("/admin").ip("10.1.2.3"));
    assert_eq!((allowed.status, allowed.metrics), (200, vec!["allowed"]));
    assert_eq!(allowed.log_fields, [("firewall.allowed".into(), "office".into())]);
}

#[test]
fn log_goes_on_to_later_rules() {
    let rules = r#"rules = [
        { action = "log", name = "all" },
        { action = "log" },
        { action = "block", status = 404, body = "No {{path}} ({{request_id}})" },
        { action = "log" },
    ]"#;
    let outcome = Test::new::<Firewall>(rules).get("/a%0Ab");
    assert_eq!((outcome.status, &*outcome.body), (404, "No /a%0Ab (r1)"));
    assert_eq!(outcome.header("content-type"), Some("text/plain; charset=utf-8"));
    assert_eq!(outcome.metrics, ["logged", "logged", "blocked"]);
    assert_eq!(outcome.log_fields[1], ("firewall.logged".into(), "all,2".into()));
}

#[test]
fn an_error_shows_its_place_within_the_expression() {
    let error = Test::try_new::<Firewall>("[[rules]]\nwhen = 'ssl and http.hots eq \"a\"'\naction = 'block'");
    let expected = r#"unknown field "http.hots"; did you mean "http.host"?
 --> test.toml:2:17
  |
2 | when = 'ssl and http.hots eq "a"'
  |                 ^^^^^^^^^"#;
    assert_eq!(error.err().unwrap(), expected);
}

#[test]
fn no_mistake_turns_a_rule_off() {
    for (rule, words) in [
        ("action = 'blok'", r#"did you mean "block"?"#),
        ("when = 'ssl'", r#""action" is missing"#),
        ("action = 'allow', wehn = 'ssl'", r#"did you mean "when"?"#),
        ("action = 'allow', when = ''", "the expression is empty"),
        ("action = 'block', when = 'http.response.code eq 200'", "no response yet"),
        ("action = 'log', status = 403", "no effect"),
        ("action = 'allow', body = 'no'", "no effect"),
    ] {
        let error = Test::try_new::<Firewall>(&format!("rules = [{{ {rule} }}]")).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_raw_field_sees_the_dots_that_the_client_wrote() {
    let rule = r#"rules = [{ when = 'raw.http.request.uri.path contains "../"', action = "block" }]"#;
    let mut test = Test::new::<Firewall>(rule);
    assert_eq!(test.get("/a/../b").status, 403);
    assert_eq!(test.get("/b?back=../a").status, 200);
}

const SCRIPT: &str = r#"{ when = 'lower(http.request.body.raw) contains "<script"', action = "block" }"#;

fn post(body: &str) -> Request {
    Request::post("/").body(body)
}

#[test]
fn rules_on_the_body_keep_their_place_in_the_order() {
    // The padding makes the list long enough for an index.
    for padding in [0, 100] {
        let pad = |n| {
            format!(
                "{{ when = 'http.request.body.raw contains \"pad-{n};\"', action = 'block', status = 410 }},"
            )
        };
        let mut test = Test::new::<Firewall>(&format!(
            r#"rules = [
                {{ action = "log", name = "first" }},
                {{ when = 'ip.src in {{10.0.0.0/8}}', action = "allow" }},
                {{ when = 'http.request.body.raw contains "signed"', action = "allow" }},
                {{ action = "log", name = "second" }},
                {SCRIPT}, {}
                {{ when = 'http.request.method eq "PUT"', action = "block", status = 405 }},
            ]"#,
            (0..padding).map(pad).collect::<String>()
        ));
        let blocked = test.send(post("a <SCRIPT>"));
        assert_eq!((blocked.status, blocked.metrics), (403, vec!["logged", "logged", "blocked"]));
        let fields = [("firewall.blocked", "5"), ("firewall.logged", "first,second")];
        assert_eq!(blocked.log_fields, fields.map(|(key, value)| (key.into(), value.into())));
        assert_eq!(test.send(post("<script>").ip("10.0.0.1")).status, 200);
        assert_eq!(test.send(post("a pad-7; b")).status, if padding > 0 { 410 } else { 200 });
        let statuses = ["signed <script>", "<script>", "plain"]
            .map(|it| test.send(Request::new("PUT", "/").body(it)).status);
        assert_eq!(statuses, [200, 403, 405]);
    }
}

#[test]
fn the_head_decides_where_it_can() {
    // A body over the limit gets 413 exactly if the rule had to read it.
    for (when, on_a, on_b) in [
        ("BODY and PATH", 413, 200),
        ("BODY or PATH", 403, 413),
        ("not (not BODY or not PATH)", 413, 200),
        ("BODY xor PATH", 413, 413),
        (r#"PATH and any(http.request.body.form["a"][*] eq "b")"#, 413, 200),
        ("PATH and len(http.request.body.raw) gt 9", 413, 200),
    ] {
        let when = when.replace("BODY", r#"http.request.body.raw contains "x""#);
        let when = when.replace("PATH", r#"http.request.uri.path eq "/a""#);
        let mut test = Test::new::<Firewall>(&format!(
            "body.limit = 1\nrules = [{{ when = '{when}', action = 'block' }}]"
        ));
        assert_eq!(
            ["/a", "/b"].map(|path| test.send(Request::post(path).body("12")).status),
            [on_a, on_b],
            "{when}"
        );
    }
}

#[test]
fn a_body_that_rules_cannot_read_is_blocked_unless_the_zone_says_otherwise() {
    let gzip = |body| post(body).header("Content-Encoding", "identity").header("Content-Encoding", "GZIP");
    let mut strict = Test::new::<Firewall>(&format!("body.limit = 8\nrules = [{SCRIPT}]"));
    assert_eq!(["12345678", "123456789"].map(|body| strict.send(post(body)).status), [200, 413]);
    let encoded = strict.send(gzip("a"));
    assert_eq!((encoded.status, encoded.header("accept-encoding")), (415, Some("identity")));
    assert_eq!(strict.send(gzip("")).status, 200);

    let truncated = "{ when = 'http.request.body.truncated', action = 'log' }";
    let policy = "body = { limit = 8, on_larger = 'inspect', on_encoded = 'inspect' }";
    let mut lenient = Test::new::<Firewall>(&format!("{policy}\nrules = [{truncated}, {SCRIPT}]"));
    assert_eq!(lenient.send(post("<script> and more")).metrics, ["logged", "blocked"]);
    assert_eq!(lenient.send(post("12345678<script>")).metrics, ["logged"]);
    assert_eq!(lenient.send(gzip("a")).status, 200);
}

#[test]
fn a_rule_that_only_logs_refuses_no_body() {
    let mut test =
        Test::new::<Firewall>(&format!("body.limit = 8\nrules = [{}]", SCRIPT.replace("block", "log")));
    let outcome = test.send(post("<script> and more"));
    assert_eq!((outcome.status, outcome.metrics), (200, vec!["logged"]));
}

#[test]
fn a_form_is_read_whenever_an_origin_might_read_one() {
    let rule = r#"rules = [{ when = 'any(url_decode(http.request.body.form["role"][*]) eq "admin")', action = "block" }]"#;
    let mut test = Test::new::<Firewall>(rule);
    const FORM: &str = "Application/X-WWW-Form-Urlencoded; charset=utf-8";
    for (types, status) in
        [(&[FORM][..], 403), (&[], 403), (&["text/plain", FORM], 415), (&["text/plain"], 200)]
    {
        let request =
            types.iter().fold(post("role=user&%72ole=%61dmin"), |it, kind| it.header("Content-Type", kind));
        assert_eq!(test.send(request).status, status, "{types:?}");
    }
}

#[test]
fn a_json_object_is_a_form_whatever_its_type() {
    let rule =
        r#"rules = [{ when = 'any(http.request.body.form["role"][*] eq "admin")', action = "block" }]"#;
    let mut test = Test::new::<Firewall>(rule);
    for kind in [None, Some("text/plain"), Some("application/x-www-form-urlencoded"), Some("image/png")] {
        for (body, status) in [
            (r#"{"role":"admin"}"#, 403),
            ("\u{feff} {\"a\": 1,\n\"role\": [\"admin\"]}\n", 403),
            (r#"{"role":"guest"}"#, 200),
            ("{\"a\":1}\n{\"a\":2}\n", 200),
            ("{ not JSON", 200),
        ] {
            let request = kind.iter().fold(post(body), |it, kind| it.header("Content-Type", kind));
            assert_eq!(test.send(request).status, status, "{kind:?} {body}");
        }
    }
}

#[test]
fn a_body_setting_without_effect_is_refused() {
    for (config, words) in [
        ("body.limit = 1\nrules = [{ action = 'log' }]".into(), "no rule reads"),
        (format!("body.limit = '17MiB'\nrules = [{SCRIPT}]"), "16MiB"),
        ("rules = [{ when = 'http.request.body.truncated', action = 'log' }]".into(), "on_larger"),
    ] {
        let error = Test::try_new::<Firewall>(&config).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}
