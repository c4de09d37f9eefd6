//! There is no way round a zone's protection: not by a spelling, a rewrite, a form's encoding or the order of modules.

use base64::{Engine, prelude::BASE64_STANDARD};
use phasegate::{
    Modules,
    kit::{Request, Response, Test},
};
use proptest::{prelude::*, test_runner::RngSeed};

pub(crate) fn zone(toml: &str) -> Test {
    Test::with_modules(phasegate_stock_modules::add(Modules::new()), toml)
}

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 1000,
        ..Default::default()
    }
}

const STRIP_API: &str = "[[rewrites.rules]]\nprefix = '/api/'\npath = '/'\n";
/// Both have the password `secret`.
const USERS: &str = "users = { ada = '{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=', eve = '{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=' }\n\
                     user_header = 'X-User'\n";

fn get_as(credentials: &str, target: &str) -> Request {
    Request::get(target).header("Authorization", format!("Basic {}", BASE64_STANDARD.encode(credentials)))
}

fn block(when: &str) -> String {
    format!("[[firewall.rules]]\nwhen = '''{when}'''\naction = 'block'\n")
}

/// How an origin turns a path into the one that it routes by.
#[derive(Clone, Copy, Debug)]
enum Habit {
    Decode,
    TurnBackslashes,
    DropParameters,
    MergeSlashes,
    ResolveDots,
}

impl Habit {
    fn apply(self, path: String) -> String {
        match self {
            Self::Decode => {
                let escapes =
                    [("%2e", "."), ("%2F", "/"), ("%5C", "\\"), ("%3B", ";"), ("%61", "a"), ("%25", "%")];
                escapes.into_iter().fold(path, |path, (escape, text)| path.replace(escape, text))
            }
            Self::TurnBackslashes => path.replace('\\', "/"),
            Self::DropParameters => {
                path.split('/').map(|it| it.split(';').next().unwrap()).collect::<Vec<_>>().join("/")
            }
            Self::MergeSlashes => {
                path.split('/').filter(|it| !it.is_empty()).map(|it| format!("/{it}")).collect()
            }
            Self::ResolveDots => {
                let mut kept = Vec::new();
                for segment in path.split('/').skip(1).filter(|it| *it != ".") {
                    if segment == ".." { _ = kept.pop() } else { kept.push(segment) }
                }
                format!("/{}", kept.join("/"))
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_origin_reads_a_forwarded_path_as_a_blocked_one(
        path in r"(/api)?((/|/|/|//|%2F|\\|%5C)(admin|%61dmin|%2561dmin|x|\.\.|\.\.|%2e%2e|\.)(||;|;x|%3B)){1,4}/x",
        habits in prop::collection::vec(
            prop::sample::select(&[Habit::Decode, Habit::TurnBackslashes, Habit::DropParameters, Habit::MergeSlashes, Habit::ResolveDots][..]),
            0..6,
        ),
    ) {
        let mut zone = zone(&(block(r#"starts_with(http.request.uri.path, "/admin/")"#) + STRIP_API));
        if let Some(forwarded) = zone.get(&format!("/{path}")).forwarded {
            let read = habits.iter().fold(forwarded.target, |path, habit| habit.apply(path));
            prop_assert!(!read.starts_with("/admin/"), "the origin serves {read}");
        }
    }
}

#[test]
fn a_rule_holds_for_the_path_as_sent_and_as_rewritten() {
    for guarded in ["/api/orders", "/orders"] {
        let when = format!(r#"http.request.uri.path eq "{guarded}""#);
        assert_eq!(zone(&(block(&when) + STRIP_API)).get("/api/orders").status, 403);

        let mut login = zone(&format!("{STRIP_API}[[basic_auth.rules]]\nwhen = '{when}'\n{USERS}"));
        assert_eq!(login.get("/api/orders").status, 401);
        let forwarded = login.send(get_as("ada:secret", "/api/orders")).forwarded.unwrap();
        assert_eq!((&*forwarded.target, forwarded.header("x-user")), ("/orders", Some("ada")));
    }
}

#[test]
fn allowing_one_reading_does_not_allow_another() {
    let allow =
        "[[firewall.rules]]\nwhen = 'starts_with(http.request.uri.path, \"/public/\")'\naction = 'allow'\n";
    let mut zone = zone(&(allow.to_owned() + &block("true")));
    assert_eq!(zone.get("/public/a;b/c%2Fd").status, 200);
    for path in ["/admin/..;/public/x", "/public/..;/admin", "/public;x/a", "/public%2Fa"] {
        assert_eq!(zone.get(path).status, 403, "{path}");
    }
}

#[test]
fn a_login_can_leave_a_page_open_with_its_session_parameter() {
    let when = r#"not raw.http.request.uri.path matches r"^/login(;jsessionid=[\w.-]+)?$""#;
    let mut zone = zone(&format!("[[basic_auth.rules]]\nwhen = '{when}'\n{USERS}"));
    let paths = ["/login", "/login;jsessionid=A1.node-2", "/login;jsessionid=A1/../a", "/a;jsessionid=A1"];
    assert_eq!(paths.map(|path| zone.get(path).status), [200, 200, 401, 401]);
}

#[test]
fn a_request_with_several_readings_counts_once() {
    let mut zone = zone(&format!(
        "{STRIP_API}[[rate_limit.rules]]\nrequests = 2\nper = '1h'\n[[basic_auth.rules]]\n{USERS}"
    ));
    for _ in 0..2 {
        let outcome = zone.send(get_as("ada:secret", "/api/a;b%2Fc"));
        assert_eq!((outcome.status, outcome.metrics), (200, vec!["rewritten", "allowed"]));
    }
    assert_eq!(zone.send(get_as("ada:secret", "/api/a;b%2Fc")).status, 429);
}

#[test]
fn a_service_is_asked_about_each_reading_in_plain_form() {
    let mut zone = zone(&format!("{STRIP_API}[[forward_auth.rules]]\nurl = 'http://auth.example/'"));
    zone.page("http://auth.example/", Response::new(204));
    let mut asked_about = |target| {
        let fetches = zone.get(target).fetches;
        let lines = fetches
            .iter()
            .flat_map(|fetch| &fetch.headers)
            .filter(|(name, _)| name.as_str() == "X-Forwarded-Uri");
        lines.map(|(_, value)| value.as_bytes().escape_ascii().to_string()).collect::<Vec<_>>()
    };
    assert_eq!(asked_about("//%61dmin?a=%61"), ["/admin?a=%61"]);
    assert_eq!(asked_about("/api/admin"), ["/admin", "/api/admin"]);
}

#[test]
fn a_path_whose_readings_are_routed_or_cached_apart_is_refused() {
    let when = "when = 'starts_with(http.request.uri.path, \"/static/\")'";
    for rule in [
        format!("[[routes.rules]]\n{when}\nupstream = 'other'"),
        format!("[[headers.request]]\n{when}\nset = {{ a = 'b' }}"),
    ] {
        let mut zone = zone(&rule);
        assert_eq!(zone.get("/account/..%2Fstatic/a.css").status, 400);
        assert_eq!(zone.get("/account/../static/a.css").forwarded.unwrap().target, "/static/a.css");
        assert_eq!(zone.get("/static/a/..%2Fb.css").forwarded.unwrap().target, "/static/a/..%2Fb.css");
    }
}

#[test]
fn rules_on_the_user_run_after_the_login_and_the_others_before_it() {
    let mut zone = zone(&format!(
        "{}{}[[rate_limit.rules]]\nrequests = 1\nper = '1h'\nby = 'http.request.headers[\"x-user\"]'\n\
         [[rate_limit.rules]]\nrequests = 4\nper = '1h'\n[[basic_auth.rules]]\n{USERS}",
        block(r#"any(http.request.headers["x-user"][*] eq "eve")"#),
        block("ip.src eq 192.0.2.66"),
    ));
    assert_eq!(zone.send(get_as("ada:guess", "/").ip("192.0.2.66")).status, 403);
    let tries = ["eve:secret", "ada:secret", "ada:secret", "ada:guess", "ada:guess"];
    assert_eq!(
        tries.map(|credentials| zone.send(get_as(credentials, "/")).status),
        [403, 200, 429, 401, 429]
    );
}

#[test]
fn a_rule_that_allows_a_user_holds_the_later_ones_back() {
    let allow =
        "[[firewall.rules]]\nwhen = 'http.request.headers[\"x-user\"][0] eq \"ada\"'\naction = 'allow'\n";
    let mut zone = zone(&format!("{allow}{}[[basic_auth.rules]]\n{USERS}", block("true")));
    assert_eq!(["ada:secret", "eve:secret"].map(|user| zone.send(get_as(user, "/")).status), [200, 403]);
}

#[test]
fn any_module_that_reads_the_user_waits_for_the_login() {
    let when = "when = 'http.request.headers[\"x-user\"][0] ne \"ada\"'";
    let mut zone = zone(&format!("[maintenance]\n{when}\n[[basic_auth.rules]]\n{USERS}"));
    assert_eq!(["ada:secret", "eve:secret"].map(|user| zone.send(get_as(user, "/")).status), [200, 503]);
}

#[test]
#[should_panic = "stage rewrite comes before the logins"]
fn a_rewrite_cannot_read_the_user() {
    zone(&format!(
        "{STRIP_API}when = 'http.request.headers[\"x-user\"][0] eq \"ada\"'\n[[basic_auth.rules]]\n{USERS}"
    ));
}

#[test]
fn a_form_rule_reads_every_encoding_and_refuses_what_it_cannot() {
    let mut zone = zone(&block(r#"any(http.request.body.form["role"][*] eq "admin")"#));
    let mut post =
        |kind: &str, body: &str| zone.send(Request::post("/").header("Content-Type", kind).body(body)).status;
    let part =
        |head: &str, value: &str| format!("--b\r\nContent-Disposition: form-data; {head}\r\n\r\n{value}\r\n");
    let multipart = "multipart/form-data; boundary=b";
    let upload = part("name=\"file\"; filename=\"a;b.txt\"\r\nContent-Type: text/plain", "x\r\n-b");

    for (value, status) in [("admin", 403), ("guest", 200)] {
        assert_eq!(post("application/x-www-form-urlencoded", &format!("a=1&role={value}")), status);
        assert_eq!(post("text/plain", &format!("a=1\r\nrole={value}\r\n")), status);
        assert_eq!(post("application/json", &format!(r#"{{"role": ["{value}"], "role": 1}}"#)), status);
        assert_eq!(post(multipart, &format!("{upload}{}--b--\r\n", part("name=\"role\"", value))), status);
        assert_eq!(post("Multipart/Form-Data;boundary=\"b\"", &(part("name=role", value) + "--b--")), status);
    }
    assert_eq!(post("application/x-www-form-urlencoded", "r%6fle=%61dmin"), 403);
    assert_eq!(post("application/json", r#"{"r\u006fle": "\u0061dmin"}"#), 403);
    assert_eq!(post("image/png", "role=admin"), 200);

    for (head, value) in [
        ("name=\"a\"; name=\"role\"", "admin"),
        ("name*=utf-8''%72ole", "admin"),
        ("name=\"role\"\r\nContent-Transfer-Encoding: base64", "YWRtaW4="),
        ("name=\"role\"\r\nContent-Type: text/plain; charset=utf-16le", "a\0d\0m\0i\0n\0"),
        ("name=\"a\"", "x\n--b\nContent-Disposition: form-data; name=\"role\"\n\nadmin"),
    ] {
        assert_eq!(post(multipart, &(part(head, value) + "--b--")), 415, "{head}");
    }
    assert_eq!(
        post("multipart/form-data; boundary=c; boundary=b", &(part("name=role", "admin") + "--b--")),
        415
    );
    assert_eq!(post("application/x-www-form-urlencoded; charset=ibm037", "%99%96%93%85=%81"), 415);
}
