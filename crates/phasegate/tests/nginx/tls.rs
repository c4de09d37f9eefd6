//! Certificates of servers and of clients, made by OpenSSL as users make them.

use std::process::Command;

use phasegate_testbed::program;

use crate::nginx::{
    requests::Request,
    rig::{Front, Site, phasegate},
    state::statuses,
};

fn run_script(site: &Site, script: &str) {
    program("openssl", "apt-get install openssl");
    let made = Command::new("sh").args(["-ec", script]).current_dir(site.path("")).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
}

#[test]
fn each_server_has_its_own_certificate_and_an_unknown_host_is_the_default_servers() {
    let site = Site::new(
        "server { listen 80; listen 443 ssl; server_name other.example; ssl_certificate other.pem; ssl_certificate_key other.key; return 410; }
         server { listen 443; server_name site.example; ssl_certificate site.pem; ssl_certificate_key site.key;
           ssl_protocols TLSv1.2 TLSv1.3; return 200 \"$scheme $https $ssl_server_name\"; }",
    );
    // The client names `site.example` in the handshake, and trusts only a certificate for that.
    let requests =
        ["https://site.example/", "https://other.example/", "https://third.example/"].map(Request::get);
    assert_eq!(statuses(&site, &requests), [200, 410, 410]);
}

#[test]
fn a_certificate_of_version_1_is_taken_only_with_its_own_key() {
    let check = |key: &str| {
        let site = Site::new(&format!(
            "server {{ listen 443 ssl; ssl_certificate old.pem; ssl_certificate_key {key}; }}"
        ));
        run_script(
            &site,
            "openssl req -new -key site.key -subj /CN=a | openssl x509 -req -signkey site.key -out old.pem",
        );
        site.place("nginx", Front::unused());
        phasegate(&site.path(""), &["check", "--nginx", "nginx.conf"]).code
    };
    assert_eq!(["site.key", "other.key"].map(check), [0, 1]);
}

#[test]
fn the_same_client_certificates_pass() {
    let site = Site::new(
        r#"ssl_certificate site.pem; ssl_certificate_key site.key; ssl_client_certificate ca.pem;
           add_header X-Client "$ssl_client_verify $ssl_client_s_dn" always;
           server { listen 80; listen 443 ssl; server_name open.example; return 204; }
           server { listen 443; server_name strict.example; ssl_verify_client on; ssl_crl revoked.crl; return 204; }
           server { listen 443; server_name lax.example; ssl_verify_client optional_no_ca; return 204; }"#,
    );
    run_script(
        &site,
        r"new='openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
          for name in ca stranger; do $new -x509 -subj /CN=$name -keyout $name.key -out $name.pem; done
          for name in ada revoked; do
            $new -subj /CN=$name -keyout $name.key | openssl x509 -req -CA ca.pem -CAkey ca.key -out $name.pem
          done
          printf '[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=1\n' >ca.cnf
          : >index
          openssl ca -config ca.cnf -cert ca.pem -keyfile ca.key -revoke revoked.pem
          openssl ca -config ca.cnf -cert ca.pem -keyfile ca.key -gencrl -out revoked.crl",
    );
    let (nginx, ours) = (site.nginx(), site.ours());
    let ask = |front: Front, name: &str, host: &str, client: Option<&str>| {
        let mut curl = Command::new(program("curl", "apt-get install curl"));
        curl.args(["-sk", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code} %header{x-client}"]);
        curl.args(["--connect-to", &format!("::{}", front.tls), "-H", &format!("Host: {host}.example")]);
        if let Some(client) = client {
            curl.args(["--cert", &format!("{client}.pem"), "--key", &format!("{client}.key")]);
        }
        let output =
            curl.arg(format!("https://{name}.example/")).current_dir(site.path("")).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    for (name, host, client, start) in [
        ("strict", "strict", Some("ada"), "204 SUCCESS CN=ada"),
        ("strict", "strict", None, "400 NONE"),
        ("strict", "strict", Some("stranger"), "400 FAILED"),
        ("strict", "strict", Some("revoked"), "400 FAILED:certificate revoked"),
        ("lax", "lax", Some("stranger"), "204 FAILED"),
        ("lax", "lax", None, "204 NONE"),
        ("open", "strict", Some("ada"), "421"),
        ("lax", "strict", Some("stranger"), "421"),
    ] {
        for front in [nginx.front, ours.front] {
            let got = ask(front, name, host, client);
            assert!(got.starts_with(start), "{name} {host} {client:?} at {}: {got}", front.tls);
        }
    }
}
