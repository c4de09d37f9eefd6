//! What one client gets must not reach another, and what one sends must not decide what another gets.

use phasegate_engine::{
    Modules, Run,
    config::{Source, ZoneCompiler, no_files},
};
use phasegate_module::prelude::*;
use phasegate_testbed::Origin;

use crate::cache::rig::*;

const FORCED: &str = "force_lifetime = { any = '1h' }";

#[test]
fn private_responses_go_to_no_later_client_and_no_waiting_one() {
    for private in [
        "Cache-Control: private",
        "Cache-Control: no-store",
        "Set-Cookie: id=1",
        "Vary: *",
        "CDN-Cache-Control: no-store",
        "Surrogate-Control: no-store",
        "X-Accel-Expires: 0",
    ] {
        let (origin, proxy) = by_hand(FORCED);
        let mut first = ask(&proxy, "/", "");
        let mut upstream = fetched(&origin);
        let mut waiting = ask_and_wait(&proxy, "/", "");
        // The waiter is released by the head alone.
        upstream
            .send(format!("HTTP/1.1 200 OK\r\n{private}\r\nConnection: close\r\nContent-Length: 6\r\n\r\n"));
        fetched(&origin).send(reply(200, &format!("{private}\r\nConnection: close\r\n"), "own"));
        assert_eq!(waiting.response().text(), "own");
        upstream.send("secret");
        assert_eq!(first.response().text(), "secret");

        let mut later = ask(&proxy, "/", "");
        fetched(&origin).send(reply(200, "", "later"));
        assert_eq!(later.response().text(), "later");
    }
}

#[test]
fn a_configured_lifetime_keeps_users_apart_until_the_key_says_which_cookies_count() {
    let users =
        ["Cookie: id=ann\r\n", "Cookie: id=bob\r\n", "", "X-API-Key: ann\r\n", "Cookie: id=ann\r\n", ""];
    let bodies = |keys, headers| {
        let rig = Rig::counting(&format!("default_lifetime = '1h'\n{keys}"), headers);
        users.map(|who| rig.get("/", who).text())
    };
    assert_eq!(bodies("", ""), ["1", "2", "3", "4", "1", "3"]);
    assert_eq!(bodies("key.cookies = []", ""), ["1", "1", "1", "2", "1", "1"]);
    assert_eq!(bodies("", "Cache-Control: public\r\n"), ["1"; 6]);
}

#[test]
fn a_configured_lifetime_keeps_users_apart_by_any_header_that_is_named_like_a_secret() {
    for name in ["Private-Token", "X-Session-Id", "X_Auth_Token", "Ocp-Apim-Subscription-Key"] {
        let rig = Rig::counting("default_lifetime = '1h'", "");
        let [ann, bob] = ["ann", "bob"].map(|user| format!("{name}: {user}\r\n"));
        let bodies = [&*ann, "", &bob, &ann, "X-Theme: dark\r\n"].map(|who| rig.get("/", who).text());
        assert_eq!(bodies, ["1", "2", "3", "1", "2"], "{name}");
    }
}

#[test]
fn targets_that_an_upstream_could_tell_apart_share_nothing() {
    let rig = Rig::new("", |request, _| reply(200, FRESH, request.target()));
    let targets =
        ["/a/b", "/a%2Fb", "/a%2fb", "/a//b", "/a/b;c", "/a/b%3Bc", "/a/%62", "/a/%2562", "/a/b?", "/A/b"];
    for _ in 0..2 {
        assert_eq!(targets.map(|target| rig.get(target, "").text()), targets);
    }
    assert_eq!(rig.seen().len(), targets.len());
}

#[test]
fn credentials_share_only_what_is_marked_public_even_after_a_module_removes_them() {
    for modules in ["", "[[zones.shop.modules.headers.request]]\nremove = ['authorization']"] {
        let rig = Rig::new(&format!("{FORCED}\n{modules}"), |request, number| {
            reply(200, if request.target() == "/" { FRESH } else { "Cache-Control: public\r\n" }, number)
        });
        let (ann, bob) = ("Authorization: ann\r\n", "Authorization: bob\r\n");
        assert_eq!([ann, bob, "", "", ann].map(|who| rig.get("/", who).text()), ["1", "2", "3", "3", "4"]);
        assert_eq!([ann, bob].map(|who| rig.get("/logo", who).text()), ["5", "5"]);
    }
}

#[test]
fn what_forward_auth_lets_through_has_credentials_and_a_rate_limit_gives_none() {
    let service = Origin::new()
        .answering(|asked| reply(if asked.header("x-key").is_some() { 200 } else { 403 }, "", ""));
    let modules = format!(
        "{FORCED}\n[[zones.shop.modules.rate_limit.rules]]\nrequests = 99\nper = '1h'\n\
         [[zones.shop.modules.forward_auth.rules]]\nwhen = 'http.request.uri.path ne \"/open\"'\n\
         url = '{}'\nrequest_headers = ['x-key']\ntimeout = '30s'",
        service.url()
    );
    let rig = Rig::new(&modules, |request, number| {
        reply(200, if request.target() == "/logo" { "Cache-Control: public\r\n" } else { FRESH }, number)
    });
    let bodies = |target| ["X-Key: ann\r\n", "X-Key: bob\r\n"].map(|who| rig.get(target, who).text());
    assert_eq!(["/me", "/logo", "/open"].map(bodies), [["1", "2"], ["3", "3"], ["4", "4"]]);
    assert_eq!(rig.get("/logo", "").status(), 403);
}

#[derive(Deserialize)]
struct SignIn {}

impl Module for SignIn {
    const NAME: &str = "sign_in";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Self;
    type Phases = (NameUser,);

    fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(config)
    }
}

struct NameUser;

impl Phase for NameUser {
    type Module = SignIn;
    type Stage = stage::Protect;
    type Inputs = ();
    type Outputs = (RequestHeader, Authenticated);

    fn run(_: &SignIn, mut cx: Cx<Self>) {
        cx.emit(RequestHeader::set(HeaderName::from_static("x-user"), HeaderValue::from_static("ann")));
        cx.emit(Authenticated);
    }
}

#[test]
fn a_request_is_a_users_if_a_module_says_so_and_not_for_a_header_alone() {
    let had_credentials = |table: &str| {
        let modules = Modules::new().module::<SignIn>().module::<phasegate::modules::Headers>();
        let source = Source::new("shop.toml", &format!("hosts = ['a']\n{table}"));
        let mut compiler = ZoneCompiler::new(modules.into_registry().unwrap());
        let zone = compiler.compile("shop", source.parse().unwrap().root(), &mut no_files).unwrap();
        let mut run = Run::default();
        run.advance(&zone.plan);
        assert!(run.exchange.request.headers.get("x-user").is_some());
        run.exchange.had_credentials
    };
    assert!(had_credentials("[modules.sign_in]"));
    assert!(!had_credentials("[[modules.headers.request]]\nset = { x-user = 'all' }"));
}

#[test]
fn what_the_upstream_may_take_for_the_url_is_in_the_key() {
    let rig = Rig::counting("", FRESH);
    let odd = [
        "Host: a:666\r\n\r\n",
        "Host: b\r\n\r\n",
        "Host: a\r\nX-HTTP-Method-Override: HEAD\r\n\r\n",
        "Host: a\r\nContent-Length: 3\r\n\r\nq=1",
        "Host: a\r\n\r\n",
    ];
    let bodies =
        odd.map(|rest| rig.proxy.connect().send(format!("GET / HTTP/1.1\r\n{rest}")).response().text());
    assert_eq!(bodies, ["1", "2", "3", "4", "5"]);
    let forged = "GET / HTTP/1.1\r\nHost: a\r\nX-Original-URL: /admin\r\nX_Forwarded_Scheme: http\r\n\r\n";
    assert_eq!(rig.proxy.connect().send(forged).response().text(), "5", "these never reach the upstream");
}

#[test]
fn the_scheme_the_forwarded_host_and_the_chosen_upstream_are_in_the_key() {
    let origin = Origin::new().answering(|request| {
        let [scheme, host] =
            ["x-forwarded-proto", "x-forwarded-host"].map(|name| request.header(name).unwrap());
        reply(200, FRESH, format!("{scheme}://{host}"))
    });
    let beta = Origin::new().answering(|_| reply(200, FRESH, "beta"));
    let routes =
        "[[zones.shop.modules.routes.rules]]\nwhen = 'http.user_agent eq \"tester\"'\nupstream = 'beta'";
    let config = config(&origin, &format!("{routes}\n[upstreams.beta]\nservers = ['{}']", beta.url()));
    let proxy = site(&config.replace("[server]", "[server]\ntrusted_proxies = ['127.0.0.1']")).start();
    let asked = ["User-Agent: tester\r\n", "X-Forwarded-Proto: https\r\n", "X-Forwarded-Host: b\r\n", ""];
    let bodies = asked.map(|headers| ask(&proxy, "/", headers).response().text());
    assert_eq!(bodies, ["beta", "https://a", "http://b", "http://a"]);
}

#[test]
fn a_body_that_may_be_cut_short_is_never_stored() {
    for (framing, is_visibly_short) in [
        ("Content-Length: 10\r\n\r\nhalf", true),
        ("Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", true),
        ("\r\nhalf", false),
    ] {
        let (origin, proxy) = by_hand("");
        let mut client = ask(&proxy, "/", "");
        fetched(&origin).send(format!("HTTP/1.1 200 OK\r\n{FRESH}{framing}"));
        assert_eq!(client.try_response().is_err(), is_visibly_short, "{framing}");
        let mut next = ask(&proxy, "/", "");
        fetched(&origin).send(reply(200, FRESH, "whole"));
        assert_eq!(next.response().text(), "whole");
    }
}

#[test]
fn trailers_reach_the_client_and_keep_the_response_out() {
    let rig = Rig::new("", |_, number| {
        format!(
            "HTTP/1.1 200 OK\r\n{FRESH}Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nx-n: {number}\r\n\r\n"
        )
    });
    assert_eq!([0; 2].map(|_| rig.get("/", "").trailers), ["x-n: 1\r\n", "x-n: 2\r\n"]);
}

#[test]
fn a_folders_redirect_gives_no_client_the_query_of_another() {
    let rest = format!("{FORCED}\nkey = {{ query = 'ignored' }}\n[upstreams.site]\nfolder = 'public'");
    let site = site(&config(
        &Origin::new(),
        &format!("{rest}\n[[zones.shop.modules.routes.rules]]\nupstream = 'site'"),
    ));
    std::fs::create_dir_all(site.path("public/docs")).unwrap();
    site.write("public/docs/index.html", "");
    let proxy = site.start();
    for query in ["?token=ann", "", "?token=bob"] {
        let got = ask(&proxy, &format!("/docs{query}"), "").response();
        assert_eq!(got.header("location"), Some(&*format!("/docs/{query}")));
    }
}
