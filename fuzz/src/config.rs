use crate::{
    request::bearer,
    zone::{PROBES, World, compile},
};

/// A zone's keys are refused with the file's name, or serve requests without a fault.
pub fn config(input: &[u8]) -> bool {
    let zone = compile(input, FILES).inspect_err(|error| {
        assert!(error.to_string().contains("zone.toml"), "{error}");
        #[cfg(test)]
        println!("{error}");
    });
    zone.map(|zone| PROBES.map(|probe| World::default().probe(&zone, probe))).is_ok()
}

/// A data file is refused with its name, or serves requests without a fault; so does a fetched page or key set.
/// A byte order mark and CRLF change nothing. The first byte chooses what reads the rest.
pub fn files(input: &[u8]) -> bool {
    let [reader, file @ ..] = input else { return false };
    let Some((_, keys)) = READERS.iter().find(|(letter, _)| letter == reader) else { return false };
    let toml = format!("hosts = ['*']\nupstream = 'app'\n{keys}");
    let text = str::from_utf8(file).unwrap_or("");

    let mut credentials = ["HS256", "RS256", "ES256", "EdDSA"]
        .map(|algorithm| {
            bearer(format!(r#"{{"alg":"{algorithm}"}}~{{"exp":1800000000}}~{:64}"#, "").as_bytes())
        })
        .to_vec();
    // A hash that states its cost may take seconds.
    if !text.is_empty() && !text.contains("$2") && !text.contains("rounds=") {
        credentials.push("Basic YWRhOnNlY3JldA==".into());
    }
    let signed = credentials.iter().map(|value| format!("GET / HTTP/1.0\nAuthorization: {value}\n\n"));
    let probes: Vec<_> = PROBES.map(String::from).into_iter().chain(signed).collect();
    let statuses = |file: &[u8]| {
        // Where a secret's file is expected, errors redact a name without an ending.
        let names = ["data", "data.csv", "data.txt"].map(|name| (name, file));
        let zone = compile(toml.as_bytes(), &names).inspect_err(|error| {
            // A string that can never match is the fault of the comparison, which names the list.
            assert!(["data", "in $a, "].iter().any(|name| error.to_string().contains(name)), "{error}");
            #[cfg(test)]
            println!("{error}");
        });
        let (zone, world) = (zone.ok()?, World { page: file, is_trusting: false });
        Some(probes.iter().map(|probe| world.probe(&zone, probe).response.status).collect::<Vec<_>>())
    };
    let clean = statuses(file);
    if keys.contains("'data") && !text.is_empty() && !text.contains('\r') {
        assert_eq!(statuses(format!("\u{feff}{}", text.replace('\n', "\r\n")).as_bytes()), clean);
    }
    clean.is_some()
}

const READERS: [(u8, &str); 10] = [
    (b'a', "lists.a.file = 'data'\nmodules.firewall.rules = [{ when = 'ip.src in $a', action = 'block' }]"),
    (b'b', "modules.bulk_redirects.rules = [{ file = 'data.csv' }]"),
    (
        b'c',
        "lists.a.file = 'data.csv'\nmodules.firewall.rules = [{ when = 'ip.src in $a', action = 'block' }]",
    ),
    (
        b'e',
        "modules.custom_errors.rules = [{ url = 'http://pages.example/' }]\nmodules.firewall.rules = [{ when = 'true', action = 'block' }]",
    ),
    (b'f', "modules.jwt.rules = [{ jwks_url = 'https://login.example/' }]"),
    (b'h', "modules.jwt.rules = [{ secret_file = 'data.txt' }]"),
    (b'k', "modules.jwt.rules = [{ keys_file = 'data.txt' }]"),
    (b'p', "modules.responses.rules = [{ file = 'data', content_type = 'text/html' }]"),
    (
        b's',
        "lists.a = { kind = 'string', file = 'data', column = 'host' }\nmodules.firewall.rules = [{ when = 'http.host in $a', action = 'block' }]",
    ),
    (b'u', "modules.basic_auth.rules = [{ users_file = 'data.txt' }]"),
];

/// What a zone's keys may name.
pub(crate) const FILES: &[(&str, &[u8])] = &[
    ("blocked.txt", b"198.51.100.0/24\n"),
    ("redirects.csv", b"/old,/new\n/page.php?id=7,/about\n/blog/*,https://blog.example/*,308,true\n"),
    ("secret", b"a secret of at least thirty-two bytes\n"),
    ("sorry.html", b"<p>{{path}}</p>\n"),
];
