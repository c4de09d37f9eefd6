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
