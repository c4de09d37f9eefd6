//! Each form by example, and all of them on generated text.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;

use super::*;

/// Each secret is written between `«` and `»`.
#[track_caller]
fn assert_hides(form: Form, marked: &str) {
    let (text, expected) = plain_and_masked(marked);
    assert_eq!(redact(form, &text), expected);
    assert_eq!(redact(form, &expected), expected, "a replay is redacted again");
}

fn plain_and_masked(marked: &str) -> (String, String) {
    let parts = marked.split(['«', '»']).enumerate();
    (marked.replace(['«', '»'], ""), parts.map(|(at, part)| if at % 2 == 1 { MASK } else { part }).collect())
}

#[test]
fn names_tell_credentials_from_what_only_resembles_them() {
    for name in ["Authorization", "x_api_key", "apiKey", "X-Functions-Key", "user[pass]", "X-Origin-Verify"] {
        assert!(is_credential(name), "{name}");
    }
    for name in
        ["Sec-WebSocket-Key", "Access-Control-Allow-Credentials", "author", "bypass", "keyword", "code"]
    {
        assert!(!is_credential(name), "{name}");
    }
}

#[test]
fn a_url_keeps_all_but_its_secrets() {
    for url in [
        "/a?b=1&access_token=«x;y\"z»&c#id_token=«x»",
        "/a;jsessionid=«1»?b=2&code=«3»",
        "/in?to=%2F%3Fsig%3D«x%20y»%26a%3D1&b=%253Fpwd%253D«x»",
        "/in?to=http%3A%2F%2F«u%3Ap»%40a.example&user%5Bpass%5D=«x»",
        "https://«u:p@ss»@a.example/b@c//d@e",
        "/in/«eyJh.eyJz.c2ln»?t=«eyJh.eyJz.c2ln»&u=eyJh",
        "/password/reset/«0123456789abcdef»/edit/0123456789abcdef",
    ] {
        assert_hides(Form::Url, url);
    }
    assert_hides(Form::Words, "\"redis://«:p»@a\" and /b?sig=«c»: the token: timed out");
    assert_hides(
        Form::Words,
        "no file -----BEGIN PRIVATE KEY-----«\\nMIIE\\n-----END »PRIVATE KEY----- here",
    );
    assert_eq!(without_arguments("//u:p@a/b?c=d&e&ZQ=="), "//REDACTED@a/b?c=REDACTED&REDACTED&REDACTED");
}

#[test]
fn headers_keep_their_shape() {
    for line in [
        "Authorization: Bearer «abc»",
        "Proxy-Authorization: «abc def»",
        "Cookie: a=«1»; b=«x=y»;«nameless»",
        "Set-Cookie: a=«1»; Path=/",
        "x_api_key:«1»",
        "Link: </a?sig=«b»>, <//«u:p»@d/>",
        "Sec-WebSocket-Protocol: «bearer, abc»",
        "Accept:*/*",
    ] {
        assert_hides(Form::Header, line);
    }
}

#[test]
fn fields_of_bodies_are_found_in_each_format() {
    for body in [
        "user=a&user%5Bpassword%5D=«b+c»&d=e",
        r#"{"a":{"token":"«x\"y»"},"secrets":["«p»",{"q":"«r»"}],"code":"c","password":"«cut»"#,
        "--b\r\nX: y; name=\"password\"\r\n\r\n«p q»\r\n--b\r\nX: y; name=\"a\"\r\n\r\n1\r\n--b--",
        r#"<input name="csrf" value="«a»"><input name="q" value="b"><password>«c»</password> d"#,
        r#"<wsse:Password Type="x#Text">«a b»</wsse:Password><auth:Realm>c</auth:Realm><token/>d"#,
        "<Password\n  a='1'>\n  «a»\n</Password><pwd><![CDATA[«b<c»]]></pwd><secret><v>«d»</v></secret>e",
        "  \"token\": \"«a»\", b\nAuthorization: «Bearer c»\napiKey = '«d»';",
    ] {
        assert_hides(Form::Body, body);
    }
}

#[test]
fn a_condition_keeps_what_it_does_not_compare_with_a_secret() {
    for condition in [
        r#"not http.request.headers["x-api-key"][0] in {"«a»" "«b»"} and http.host eq "shop.example""#,
        r#"http.request.headers["x-edge"][0] ne "«0123456789ab»" or http.request.headers["x-a"][0] eq "yes""#,
        r#"http.request.uri.args[\"q\"][0] eq \"\" or http.request.cookies[\"sid\"][0] eq \"«a»\""#,
    ] {
        assert_hides(Form::Condition, condition);
    }
}

#[test]
fn a_line_of_a_config_is_read_under_its_table() {
    for marked in [
        "rule = { users = { ada = \"«a»\", bo = '«b»' }, realm = 'Staff only' }",
        "[zones.a.modules.basic_auth.rules.users]\nbo = 'x'\nada = «no quotes»",
        "users = {\n  ada = \"«never closed»",
        "[[modules.headers.request]]\nset = { x-edge = \"«abcdef»\", x-a = '{{ip}}', host = 'a.example' }",
        "modules.headers.response = [{ set = { x-frame-options = 'SAMEORIGIN' } }]",
        "[tracing.headers]\nx-team = \"«abcdef»\" «# or this»",
        "[etcd]\npassword: \"«a»\"",
        "endpoints = ['http://«root:a/b#c d»@etcd:2379', '«root:p»@etcd:2379']",
        "a = { secret_file = '«/k3Jx+9/Qw==»', password_file = '«hunter2»', keys_file = '/etc/keys' }",
        "redis = { password_file = 'redis.pw', tls = { key = 'a.key' } }",
    ] {
        let (text, expected) = plain_and_masked(marked);
        let start = text.rfind('\n').map_or(0, |at| at + 1);
        let excerpt = ConfigExcerpt::new(&text, start..text.len(), start..text.len(), "");
        assert_eq!(excerpt.line, expected.rsplit('\n').next().unwrap());
        assert_eq!(excerpt.marked, 0..excerpt.line.len());
    }
}

#[test]
fn an_error_still_points_at_its_place_and_quotes_no_secret() {
    let text = "a = { url = 'http://u:long/password@a', b = 1 }";
    let at = text.find("b =").unwrap();
    let excerpt =
        ConfigExcerpt::new(text, 0..text.len(), at..at + 1, r#""http://u:long/password@a" is wrong"#);
    assert_eq!(&excerpt.line[excerpt.marked], "b");
    assert_eq!(excerpt.message, r#""http://REDACTED@a" is wrong"#);
}

#[test]
fn a_secret_in_place_of_its_file_is_not_in_the_message() {
    let text = "secret_file = 'Zm9v/YmFy+42'";
    let excerpt =
        ConfigExcerpt::new(text, 0..text.len(), 14..text.len(), "cannot read etc/Zm9v/YmFy+42: gone");
    assert_eq!(excerpt.message, "cannot read etc/REDACTED: gone");
}

#[test]
fn who_it_is_stays_only_if_a_module_has_checked_it() {
    let hidden = |verdict, line: &str| Redactor::with_verdict(verdict).hide_text(Form::Header, line);
    let basic = |pair: &str| format!("Authorization: Basic {}", BASE64_STANDARD.encode(pair));
    assert_eq!(hidden(Some(true), &basic("ada:pw")), basic("ada:REDACTED"));
    assert_eq!(hidden(Some(false), &basic("ada:pw")), basic("REDACTED:REDACTED"));
    let token = "Authorization: Bearer eyJh.eyJz.c2ln";
    assert_eq!(hidden(Some(false), token), "Authorization: Bearer eyJh.eyJz.REDACTED");
    assert_eq!(hidden(None, token), "Authorization: Bearer REDACTED");
}

#[test]
fn a_forwarded_header_is_a_secret_if_the_request_does_not_explain_it() {
    let mut redactor = Redactor::default();
    let claims = BASE64_STANDARD.encode(r#"{"sub":"lovelace"}"#);
    redactor.know(format!("GET /check%6Fut HTTP/1.1\r\nHost: shop.example\r\nX-Id: a.{claims}.b").as_bytes());
    for line in
        ["x-url: http://shop.example/checkout", "x-user: lovelace", "Via: 1.1 phasegate", "x-a: «ab-cd-ef»"]
    {
        let (text, expected) = plain_and_masked(line);
        assert_eq!(redactor.hide_text(Form::ForwardedHeader, &text), expected);
    }
}

#[test]
fn a_mask_stands_for_one_word_and_no_more() {
    assert!(could_be("the REDACTED is REDACTED", "the password is REDACTED"));
    assert!(could_be("unREDACTEDly", "unexpectedly"));
    for text in ["a=REDACTED&b=1", "a=", "a=yes", "b=REDACTED"] {
        assert!(!could_be("a=REDACTED", text), "{text}");
    }
}

const FORMS: [Form; 6] =
    [Form::Url, Form::Words, Form::Header, Form::ForwardedHeader, Form::Body, Form::Condition];

#[test]
fn a_secret_is_gone_from_where_it_was_named_and_from_every_copy() {
    let places = [
        (Form::Url, "/a?NAME=SECRET&kept"),
        (Form::Url, "/a?to=%2Fb%3FNAME%3DSECRET&kept"),
        (Form::Words, "cannot fetch \"https://user:SECRET@kept/\""),
        (Form::Header, "Cookie: kept=1; NAME=SECRET"),
        (Form::Header, "x-kept-NAME: SECRET"),
        (Form::Body, "{\"a\": [{\"NAME\": \"SECRET\"}], \"b\": \"kept\"}"),
        (Form::Body, "kept\n<NAME>SECRET</NAME>"),
        (Form::Condition, "http.request.headers[\"NAME\"][0] eq \"SECRET\" or kept"),
    ];
    let mut random = Rng::with_seed(7);
    for _ in 0..1000 {
        let (form, place) = random.choice(places).unwrap();
        let name = random.choice(["token", "api_key", "PASS", "clientSecret", "x-sig"]).unwrap();
        let secret: String = (0..random.usize(6..40)).map(|_| random.alphanumeric()).collect();
        let text = place.replace("NAME", name).replace("SECRET", &secret);
        let alone = redact(form, &text);
        assert!(!alone.contains(&secret) && alone.contains("kept"), "{alone}");

        let mut redactor = Redactor::default();
        redactor.learn(form, text.as_bytes());
        let copy = format!("x-echo: {}{secret}{}", noise(&mut random), noise(&mut random));
        let hidden = redactor.hide_text(random.choice(FORMS).unwrap(), &copy);
        assert!(!hidden.contains(&secret), "{text} then {hidden}");
    }
}

#[test]
fn no_text_makes_it_panic() {
    let mut random = Rng::with_seed(6);
    for _ in 0..3000 {
        let text = noise(&mut random);
        for form in FORMS {
            let mut redactor = Redactor::with_verdict(Some(true));
            redactor.know(text.as_bytes());
            redactor.learn(form, text.as_bytes());
            redactor.hide(form, text.as_bytes());
            assert!(str::from_utf8(&redact_bytes(form, text.as_bytes())).is_ok(), "{text:?}");
        }
        let start = text.rfind('\n').map_or(0, |at| at + 1);
        let mut marks = [0; 2].map(|_| text.floor_char_boundary(random.usize(start..=text.len())));
        marks.sort();
        let excerpt = ConfigExcerpt::new(&text, start..text.len(), marks[0]..marks[1], &text);
        assert!(excerpt.line.get(excerpt.marked.clone()).is_some(), "{text:?} gives {excerpt:?}");
    }
}

fn noise(random: &mut Rng) -> String {
    let pieces =
        "{|}|[|]|\"|'''|\\|:|token|users|when|=|%3D|%2|%C3|é| | name=\"|\r\n\r\n|;|?|,|#|1|/|://|@|<|>|eyJ|.";
    let pieces: Vec<_> = pieces.split('|').collect();
    (0..random.usize(..14)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}
