//! Modules that hold for every zone, and secrets that no tenant can read.

use phasegate_testbed::Origin;

use super::{config, site, zone};

const OPERATOR: &str = r#"
[modules]
firewall.rules = [{ when = 'http.request.uri.path eq "/.env"', action = 'block' }]
headers.response = [{ set = { x-edge = 'ours' } }]
"#;
const TENANT: &str = r#"
[modules]
firewall.rules = [{ when = 'http.request.uri.path ne "/own"', action = 'allow' }, { action = 'block' }]
headers.response = [{ set = { x-edge = 'theirs', x-own = 'theirs' } }]
"#;

#[test]
fn a_tenant_adds_to_the_top_level_and_cannot_undo_it() {
    let (origin, site) = (Origin::saying("ok"), site(OPERATOR));
    site.write("zones/a.toml", zone("a", &origin) + TENANT).write("zones/b.toml", zone("b", &origin));
    let proxy = site.start();
    let statuses = |host| ["/", "/.env", "/own"].map(|path| proxy.connect().get(host, path).status());
    assert_eq!((statuses("a.example"), statuses("b.example")), ([200, 403, 403], [200, 403, 200]));
    let response = proxy.connect().get("a.example", "/");
    assert_eq!((response.header("x-edge"), response.header("x-own")), (Some("ours"), Some("theirs")));

    proxy.write("phasegate.toml", config(&OPERATOR.replace("/.env", "/")));
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    assert_eq!(statuses("b.example"), [403, 200, 200]);
}

#[test]
fn a_secret_comes_from_the_environment_or_a_credential_for_the_operator_alone() {
    const USERS: &str = "ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=";
    let origin = Origin::saying("ok");
    for source in ["env:USERS", "credential:users"] {
        let login = format!("[modules]\nbasic_auth.rules = [{{ users_file = '{source}' }}]");
        let site = site(&login);
        site.write("credentials/users", USERS).write("zones/a.toml", zone("a", &origin));
        let missing = site.cli("check", &[]);
        assert!(missing.code == 1 && missing.stderr.to_lowercase().contains("users"), "{missing}");

        site.write("zones/b.toml", zone("b", &origin) + &login);
        let mut command = site.command("run");
        command.env("USERS", USERS).env("CREDENTIALS_DIRECTORY", site.path("credentials"));
        let proxy = site.start_with(command);
        let status = |host, login| {
            proxy
                .connect()
                .send(format!("GET / HTTP/1.1\r\nHost: {host}\r\nAuthorization: Basic {login}\r\n\r\n"))
                .response()
                .status()
        };
        assert_eq!([status("a.example", "YW5uOnBhc3N3b3Jk"), status("a.example", "YW5uOng=")], [200, 401]);
        assert_ne!(status("b.example", "YW5uOnBhc3N3b3Jk"), 200);
        proxy.wait_for_log("zones/b.toml");
    }
}

#[test]
fn the_top_level_judges_the_headers_that_the_client_sent() {
    let operator = r#"[modules]
        firewall.rules = [{ when = 'http.user_agent contains "bad"', action = 'block' }]"#;
    let (origin, site) = (Origin::saying("ok"), site(operator));
    let login = "basic_auth.rules = [{ when = 'ssl', users = { ann = '{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=' }, user_header = 'User-Agent' }]";
    let rewrite = "rewrites.rules = [{ prefix = '/a', path = '/b', headers = { user-agent = 'fine' } }]";
    site.write("zones/a.toml", format!("{}modules.{login}", zone("a", &origin)))
        .write("zones/b.toml", format!("{}modules.{rewrite}", zone("b", &origin)));
    let proxy = site.start();
    for host in ["a.example", "b.example"] {
        let status = |agent| {
            proxy
                .connect()
                .send(format!("GET /a HTTP/1.1\r\nHost: {host}\r\nUser-Agent: {agent}\r\n\r\n"))
                .response()
                .status()
        };
        assert_eq!(["good", "bad"].map(status), [200, 403], "{host}");
    }
}

#[test]
fn a_zones_copy_has_the_top_levels_edits() {
    let (origin, copy, site) = (
        Origin::saying("ok"),
        Origin::new(),
        site("[modules]\nheaders.request = [{ remove = ['x-internal'] }]"),
    );
    site.write(
        "zones/a.toml",
        format!("{}modules.mirror.rules = [{{ url = '{}' }}]", zone("a", &origin), copy.url()),
    );
    let proxy = site.start();
    proxy.connect().send("GET /a HTTP/1.1\r\nHost: a.example\r\nX-Internal: 1\r\n\r\n").response();
    let copied = copy.accept().request();
    assert_eq!((copied.target(), copied.header("x-internal")), ("/a", None));
}

#[test]
fn at_a_shared_upstream_a_tenant_neither_poses_as_another_zone_nor_takes_its_keys() {
    let origin = Origin::new().answering(|request| {
        format!(
            "HTTP/1.1 {} OK\r\nContent-Length: 0\r\n\r\n",
            if request.header("x-api-key").is_some() { 201 } else { 200 }
        )
    });
    let users = "users = { ann = '{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=' }";
    let site = site(&format!(
        "[upstreams.shared]\nservers = ['{}']\nzones = ['*']\n[zones.open]\nhosts = ['open.example']\nupstream = 'shared'\n\
         [zones.closed]\nhosts = ['closed.example']\nupstream = 'shared'\nmodules.basic_auth.rules = [{{ {users} }}]",
        origin.url()
    ));
    for (name, module) in [
        ("a", "headers.request = [{ set = { host = 'Closed.example:80' } }]".into()),
        ("b", "headers.request = [{ set = { x-forwarded-host = 'closed.example' } }]".into()),
        ("c", "headers.request = [{ set = { host = 'open.example' } }]".into()),
        ("d", format!("basic_auth.rules = [{{ {users}, user_header = 'X-Api-Key' }}]")),
    ] {
        site.write(
            &format!("zones/{name}.toml"),
            format!("hosts = ['{name}']\nupstream = 'shared'\nmodules.{module}"),
        );
    }
    let proxy = site.start();
    let status = |host| {
        proxy
            .connect()
            .send(format!("GET / HTTP/1.1\r\nHost: {host}\r\nX-Api-Key: k\r\n\r\n"))
            .response()
            .status()
    };
    assert_eq!(["a", "b", "c", "open.example"].map(status), [403, 403, 201, 201]);
}
