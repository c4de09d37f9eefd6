//! What NGINX's `otel` and `acme` modules ask of other servers.

use phasegate_module::config::Url;

use crate::{
    Error,
    hosts::{self, Port},
    syntax::Directive,
    table::Reason,
    toml::{self, quote},
};

/// The `[tracing]` table and how it differs, if every request is traced. Ours cannot be set by location.
pub(crate) fn tracing(http: &Directive) -> Option<(String, Reason)> {
    let switch = http.children("otel_trace").find(|line| line.has("on"))?;
    let endpoint = http.children("otel_exporter").next()?.children("endpoint").next()?.arg(0);
    let (scheme, address) = endpoint.split_once("://").unwrap_or(("http", endpoint));
    let url = format!("{scheme}://{}:4318", address.rsplit_once(':').map_or(address, |(host, _)| host));
    let is_everywhere = http.descendants().iter().all(|it| it.name != "otel_trace" || it.has("on"));
    url.parse::<Url>().ok().filter(|_| is_everywhere)?;
    let name = http.children("otel_service_name").next().map_or("unknown_service:nginx", |it| it.arg(0));
    let why = format!(
        "spans go to {url} by OTLP/HTTP, not gRPC, so check the port and any headers; they have our names and \
         attributes; traceparent is always read and passed on"
    );
    Some((
        format!("\n[tracing]\nendpoint = {}\nservice_name = {}\n", quote(&url), quote(name)),
        Reason::new(switch, &why),
    ))
}

/// The `[acme]` table and how it differs, if a server of the TLS port has an `acme_certificate`.
pub(crate) fn acme(http: &Directive, port: &Port) -> Result<Option<(String, Reason)>, Error> {
    let (mut first, mut names) = (None::<&Directive>, Vec::new());
    let refuse =
        |line: &Directive, why: &str| Error::at(&line.place, format!("{why}; or leave out --listen-tls"));
    for (server, _) in &port.servers {
        let Some(line) = server.children("acme_certificate").next() else { continue };
        if first.get_or_insert(line).arg(0) != line.arg(0) {
            return Err(refuse(line, "Phasegate has one ACME issuer, so use one"));
        }
        let listed: Vec<_> = line.args.iter().skip(1).filter(|it| !it.contains('=')).collect();
        let own = server.children("server_name").flat_map(|it| &it.args).collect();
        for name in if listed.is_empty() { own } else { listed } {
            let name = name.to_ascii_lowercase();
            let is_address = name.parse::<std::net::IpAddr>().is_ok();
            if !hosts::is_host(&name) || !name.contains('.') || name.contains(['*', '_']) || is_address {
                return Err(refuse(
                    line,
                    &format!("Phasegate cannot order a certificate for {name:?}, so list other names"),
                ));
            } else if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    let Some(line) = first else { return Ok(None) };
    let issuer = http.children("acme_issuer").find(|it| it.arg(0) == line.arg(0));
    let issuer = issuer.ok_or_else(|| refuse(line, "define this acme_issuer"))?;
    let get = |name| issuer.children(name).next();
    let directory = get("uri").ok_or_else(|| refuse(issuer, "give the issuer a uri"))?;
    if get("accept_terms_of_service").is_none() {
        return Err(refuse(
            issuer,
            "only you can accept the authority's terms: add accept_terms_of_service if you do",
        ));
    } else if let Some(key) = get("external_account_key") {
        return Err(refuse(key, "import without this line, and write acme.external_account yourself"));
    }
    let contact: Vec<_> =
        issuer.children("contact").map(|it| it.arg(0).trim_start_matches("mailto:").to_owned()).collect();
    let mut table = format!(
        "\n[acme]\ndirectory = {}\naccept_terms = true # as in {}\ncontact = {}\nnames = {}\n",
        quote(directory.arg(0)),
        issuer.place,
        toml::list(&contact),
        toml::list(&names),
    );
    if let Some(ca) = get("ssl_trusted_certificate") {
        table += &format!("ca = {}\n", quote(&port.folder.join(ca.arg(0)).to_string_lossy()));
    }
    let why = "Phasegate orders a P-256 certificate of its own for each name, with a new account, and a name's \
        handshakes fail until it has come; NGINX can renew its own by http-01 only";
    Ok(Some((table, Reason::new(issuer, why))))
}
