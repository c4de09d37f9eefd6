//! A user's program, written against version 1.

use std::process::ExitCode;

use phasegate::{
    Body as LayerBody, ClientAddress, Modules, Phasegate, RequestService,
    kit::{Request, Response, Test},
    modules,
};
use phasegate_module::{
    HeadersRef, Version,
    cache::CachePolicy,
    effect::{Algorithm, PasswordHash, VerifyingKey},
    prelude::*,
};
use phasegate_rules::{Addresses, BodyRules, Escape, Page, RuleSet, Selected, Selector, Template, When};
use tower::util::{MapRequestLayer, MapResponseLayer};

#[derive(Deserialize)]
struct Config {
    rules: Vec<Spanned<Rule>>,
    when: Spanned<String>,
    by: Spanned<String>,
    greeting: Spanned<String>,
    staff: Vec<Spanned<String>>,
    hashes: Spanned<String>,
    upstream: Spanned<String>,
    url: Url,
    per: TimeSpan,
    max_size: ByteSize,
    status: StatusCode,
}

#[derive(Deserialize)]
struct Rule {
    when: Option<Spanned<String>>,
}

struct Shop {
    config: Config,
    rules: RuleSet,
    body_rules: BodyRules,
    when: When,
    by: Selector,
    greeting: Template,
    page: Page,
    staff: Addresses,
    hash: Arc<Text>,
    upstream: UpstreamName,
    marks: RuleMarks,
}

const USER: HeaderName = HeaderName::from_static("x-user");

impl Module for Shop {
    const NAME: &str = "shop";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Tidy, Guard, Choose, Store, Dress, Note);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        if setup.is_tcp() {
            return Err(ConfigError::new(setup.zone()).at(&config.when));
        }
        let file: DataFile = setup.read(&config.hashes)?;
        let (line, hash) = file.lines().next().ok_or_else(|| config.hashes.error("it is empty"))?;
        PasswordHash::parse(hash).map_err(|why| file.error(line, why))?;
        let (rules, greeting) = (&config.rules, &config.greeting);
        Ok(Self {
            rules: RuleSet::compile::<stage::Protect, _>(rules, |rule| rule.when.as_ref(), setup)?,
            body_rules: BodyRules::compile::<stage::Protect, _>(rules, |rule| rule.when.as_ref(), setup)?,
            when: When::compile::<stage::Route>(Some(&config.when), setup)?,
            by: Selector::compile::<stage::Protect>(&config.by, setup)?,
            greeting: Template::compile::<stage::Response>(greeting, Escape::Plain, setup)?,
            page: Page::compile::<stage::Protect>(Some(greeting), None, None, HeaderValue::TEXT, setup)?
                .unwrap(),
            staff: Addresses::compile(&config.staff)?,
            hash: setup.shared(hash, |_| Ok::<_, ConfigError>(Text::from(hash)))?,
            upstream: setup.upstream(&config.upstream)?,
            marks: setup.file_marks(&file),
            config,
        })
    }

    fn guarded_headers(&self) -> Vec<HeaderName> {
        vec![USER]
    }
}

struct Tidy;

impl Phase for Tidy {
    type Module = Shop;
    type Stage = stage::Rewrite;
    type Inputs = (Method, Host, Path, Query, Target, RequestHeaders, Secure, ClientCertificate, Now);
    type Outputs = (SetPath, SetRawPath, SetQuery, RequestHeader, Fallback);
    const FILTERS: &[Filter<Self>] = &[
        Filter::Zone("has rules", |zone| !zone.config.rules.is_empty()),
        Filter::Request("is no preflight", |_, cx| cx.get(Method) != "OPTIONS"),
    ];

    fn run(_: &Shop, mut cx: Cx<Self>) {
        let headers: HeadersRef<'_> = cx.get(RequestHeaders);
        headers.lookalikes(&[USER]).for_each(|name| cx.emit(RequestHeader::remove(name)));
        let seen = (cx.get(Host), cx.get(Target), cx.get(Secure), cx.get(ClientCertificate), cx.get(Now));
        cx.emit(RequestHeader::add(
            HeaderName::from_static("x-seen"),
            HeaderValue::escape(format!("{seen:?}")),
        ));
        match cx.get(Path) {
            "/old" => cx.emit(SetPath("/new".into())),
            "/raw" => cx.emit(SetRawPath("/a%2Fb".into())),
            "/legacy" => cx.emit(Fallback),
            _ => {}
        }
        cx.emit(SetQuery(cx.get(Query).to_uppercase()));
    }
}

struct Visits(u64);

impl ModuleValue for Visits {
    type Producer = Guard;

    fn show(&self) -> Option<String> {
        Some(self.0.to_string())
    }
}

struct Guard;

impl Phase for Guard {
    type Module = Shop;
    type Stage = stage::Protect;
    type Inputs = (Fields, Body, ClientIp, HttpVersion);
    type Outputs = (Respond, Count, Fetch, Verify, Publish<Visits>, RequestHeader, Authenticated);

    fn body_limit(zone: &Shop) -> usize {
        zone.config.max_size.0 as usize
    }

    fn run(zone: &Shop, mut cx: Cx<Self>) {
        let (facts, body): (Facts<'_>, BodyPrefix<'_>) = (cx.get(Fields), cx.get(Body));
        assert!(body.is_complete && cx.get(HttpVersion) == Version::Http11);
        if let Some(rule) = zone.rules.first_match(facts)
            && zone.body_rules.holds(rule, facts, body)
            && !zone.staff.contains(cx.get(ClientIp))
        {
            zone.marks.matched(1, facts);
            return cx.emit(zone.page.respond(zone.config.status.into(), facts));
        }
        let count = Count::per(zone.config.per.0).shared_up_to(100);
        let count = zone.by.select(facts, |selected| match selected {
            Selected::Text(text) => count.key(text),
            _ => count,
        });
        cx.ask(count, body.bytes.to_vec());
    }
}

impl Resume<Count> for Guard {
    type Carry = Vec<u8>;

    fn resume(zone: &Shop, mut cx: Cx<Self>, password: Vec<u8>, counted: Counted) {
        cx.emit(Publish(Visits(counted.count)));
        let verify = if password.is_empty() {
            let key = VerifyingKey::Secret(Bytes::from_static(b"key"));
            Verify::signature(Algorithm::Hs256, key, Bytes::new(), Bytes::new())
        } else {
            Verify::Password { hash: Text::clone(&zone.hash), password }
        };
        cx.ask(verify, ());
    }
}

impl Resume<Verify> for Guard {
    type Carry = ();

    fn resume(zone: &Shop, cx: Cx<Self>, (): (), holds: bool) {
        if holds {
            let second = Duration::from_secs(1);
            let fetch = Fetch::get(zone.config.url.clone()).header(USER, 1.into()).timeout(second);
            cx.ask(fetch.max_size(100).cache_for(second).stale_for(second).drop_large_body(), ());
        }
    }
}

impl Resume<Fetch> for Guard {
    type Carry = ();

    fn resume(_: &Shop, mut cx: Cx<Self>, (): (), reply: Fetched) {
        match reply {
            page if page.status == 200 && page.headers().text("x-known") == Some("yes") => {
                cx.emit(RequestHeader::set(USER, HeaderValue::escape(page.body)));
                cx.emit(Authenticated);
            }
            _ => cx.emit(Respond::new(401).header(USER, 0.into()).html("who?").text("who?")),
        }
    }
}

struct Choose;

impl Phase for Choose {
    type Module = Shop;
    type Stage = stage::Route;
    type Inputs = (Fields,);
    type Outputs = (UseUpstream,);

    fn run(zone: &Shop, mut cx: Cx<Self>) {
        if zone.when.holds(cx.get(Fields)) {
            cx.emit(UseUpstream(zone.upstream.clone()));
        }
    }
}

struct Store;

impl Phase for Store {
    type Module = Shop;
    type Stage = stage::Forward;
    type Inputs = ();
    type Outputs = (UseCache,);

    fn run(_: &Shop, mut cx: Cx<Self>) {
        let mut policy = CachePolicy::default();
        policy.query.sort = true;
        policy.default_lifetimes.push((200..=299, Duration::from_secs(60)));
        cx.emit(UseCache::new(policy).key("part"));
    }
}

struct Dress;

impl Phase for Dress {
    type Module = Shop;
    type Stage = stage::Response;
    type Inputs = (Fields, Status, RequestHeaders, ResponseHeaders, Responder, Value<Visits>);
    type Outputs = (ResponseHeader, TransformBody, Compress);

    fn run(zone: &Shop, mut cx: Cx<Self>) {
        let greeting = HeaderValue::escape(zone.greeting.render(cx.get(Fields)));
        cx.emit(ResponseHeader::set(HeaderName::from_static("x-greeting"), greeting));
        if let Some(&Visits(visits)) = cx.get(Value::<Visits>) {
            cx.emit(ResponseHeader::add(HeaderName::from_static("x-visits"), visits.into()));
        }
        let is_plain = cx.get(ResponseHeaders).get("content-encoding").is_none();
        if cx.get(Responder) == Source::Upstream && cx.get(Status) == 200 && is_plain {
            cx.emit(TransformBody::new(Shout));
            let accepted = cx.get(RequestHeaders).all("accept-encoding");
            let coding = Coding::negotiate([Coding::Zstd, Coding::Brotli, Coding::Gzip], accepted);
            cx.emit(coding.map_or(Compress::vary_only(), |coding| Compress::with(coding, 1)));
        }
    }
}

struct Shout;

impl Transform for Shout {
    fn piece(&mut self, piece: &[u8], out: &mut Vec<u8>) {
        out.extend(piece.to_ascii_uppercase());
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        out.push(b'!');
    }
}

struct Note;

impl Phase for Note {
    type Module = Shop;
    type Stage = stage::Log;
    type Inputs = (RequestId,);
    type Outputs = (Metric, LogField);

    fn run(_: &Shop, mut cx: Cx<Self>) {
        cx.emit(Metric("seen"));
        cx.emit(LogField("id", cx.get(RequestId).into()));
    }
}

#[test]
fn a_module_does_what_it_did() {
    let config = r#"
        rules = [{ when = 'http.request.uri.path eq "/admin"' }]
        when = "ssl"
        by = "http.host"
        greeting = "hello from {{path}}"
        staff = ["10.0.0.0/8"]
        hashes = "hashes"
        upstream = "other"
        url = "http://users.example/me"
        per = "1m"
        max_size = "1KiB"
        status = 403
    "#;
    let hashes: &[u8] = b"{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=\n";
    let mut test = Test::try_with_files::<Shop>(config, &[("hashes", hashes)]).unwrap();
    test.legacy().upstream(Response::new(200).body("hi"));
    test.page("http://users.example/me", Response::new(200).header("x-known", "yes").body("ada"));

    let request =
        Request::post("https://shop.example/old?a").client_certificate("ab").header("X_User", "eve");
    let outcome = test.send(request.body("password"));
    assert_eq!((outcome.status, &*outcome.body, outcome.header("x-visits")), (200, "HI!", Some("1")));
    assert_eq!((outcome.metrics, outcome.faults), (vec!["seen"], vec![]));
    assert_eq!(outcome.log_fields, [("shop.id".into(), "r1".into())]);
    assert_eq!(outcome.fetches[0].url.host(), "users.example");
    assert!(outcome.cache.unwrap().policy().query.sort);
    let forwarded = outcome.forwarded.unwrap();
    assert_eq!([&*forwarded.upstream, &forwarded.method, &forwarded.target], ["other", "POST", "/new?A"]);
    assert_eq!([forwarded.header("x-user"), forwarded.header("x_user")], [Some("ada"), None]);
    let seen = r#"("shop.example", "/old?a", true, Some("ab"), 1700000000s)"#;
    assert_eq!(forwarded.header("x-seen"), Some(seen));

    assert_eq!(test.get("/admin").body, "hello from /admin");
    assert_eq!(test.send(Request::get("/admin").ip("10.0.0.1")).status, 200);
    assert_eq!(test.advance(Duration::from_secs(60)).get("/").header("x-visits"), Some("1"));
    assert!(test.get("/legacy").fell_back);
    let gzipped = test.send(Request::new("GET", "/").header("accept-encoding", "gzip"));
    assert_eq!(gzipped.body_bytes[..2], [0x1f, 0x8b]);
}

#[test]
fn the_stock_modules_keep_their_types_and_names() {
    use modules::*;
    let names = [
        BasicAuth::NAME,
        BulkRedirects::NAME,
        Cache::NAME,
        Compression::NAME,
        Cors::NAME,
        CustomErrors::NAME,
        Firewall::NAME,
        ForwardAuth::NAME,
        Headers::NAME,
        Jwt::NAME,
        Maintenance::NAME,
        Normalization::NAME,
        RateLimit::NAME,
        Redirects::NAME,
        Responses::NAME,
        Rewrites::NAME,
        Routes::NAME,
    ];
    let expected = "basic_auth bulk_redirects cache compression cors custom_errors firewall forward_auth headers \
                    jwt maintenance normalization rate_limit redirects responses rewrites routes";
    assert_eq!(names.join(" "), expected);

    let list = Modules::new().module::<Firewall>().module::<Headers>();
    assert_eq!(Test::with_modules(list, "firewall.rules = [{ action = 'block' }]").get("/").status, 403);
    assert_eq!(Test::new::<Redirects>("rules = [{ to = '/a', status = 301 }]").get("/").status, 301);
    assert!(Test::try_new::<Redirects>("rule = 1").is_err());
}

#[expect(dead_code, reason = "it would read the test's own arguments, so it is only compiled")]
fn proxy() -> ExitCode {
    let address = MapRequestLayer::new(|mut request: http::Request<LayerBody>| {
        let address = request.extensions().get::<ClientAddress>().map(|address| address.0);
        request.extensions_mut().insert(address);
        request
    });
    let body = MapResponseLayer::new(|response: http::Response<LayerBody>| response.map(LayerBody::new));
    let same = tower::layer::layer_fn(|inner: RequestService| inner);
    Phasegate::new().module::<Shop>().stock_modules().layer(address).layer(body).layer(same).main()
}
