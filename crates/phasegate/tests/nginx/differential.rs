//! For each file in `configs`, and for generated configs, NGINX and Phasegate give the same answers and send the same
//! requests on.
//!
//! A `# GET` comment has ordinary requests, from which more are generated. `NGINX_SEED`, `NGINX_CONFIGS` and
//! `NGINX_REQUESTS` make a longer or another run.

use std::{fs, io::Read, path::Path};

use fastrand::Rng;
use phasegate_testbed::Message;

use crate::nginx::{
    gateways, generator,
    requests::{Request, echo, header_lines},
    rig::Site,
};

#[test]
fn written_configs_answer_as_nginx_does() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/nginx/configs");
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let compared = |file: &Path| compare(&file.display().to_string(), &fs::read_to_string(file).unwrap());
    let differences: Vec<_> = files.flat_map(|file| compared(&file)).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn generated_configs_answer_as_nginx_does() {
    let first = setting("NGINX_SEED", 1);
    let failures: Vec<_> = (first..first + setting("NGINX_CONFIGS", 12))
        .filter_map(|seed| {
            let text = generator::config(&mut Rng::with_seed(seed));
            let differences = compare(&format!("seed {seed}"), &text);
            (!differences.is_empty()).then(|| format!("{text}\n{}", differences.join("\n")))
        })
        .take(5)
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Returns the first few differences.
fn compare(name: &str, text: &str) -> Vec<String> {
    let origins = [echo("one"), echo("two")];
    let addresses = [origins[0].address(), origins[1].address(), gateways::echo()];
    let marked = text.replace("127.0.0.1:300", "@ORIGIN@");
    let placed = addresses.iter().zip(1..).fold(marked, |text, (address, number)| {
        text.replace(&format!("@ORIGIN@{number}"), &address.to_string())
    });
    let site = Site::new(&placed);
    let (nginx, ours) = (site.nginx(), site.ours());
    assert_eq!(ours.behind.is_some(), text.contains("_by_lua"), "{name} needs NGINX:\n{}", ours.proxy.log());

    let comments = text.lines().filter_map(|line| line.split_once("# GET "));
    let seeds: Vec<_> = comments.flat_map(|(_, urls)| urls.split(' ')).map(Request::get).collect();
    let is_path = |word: &&str| word.starts_with('/') && !word.contains(['$', ';', '\\', '#']);
    let paths: Vec<_> = text.split_whitespace().filter(is_path).chain(["/"]).collect();
    let mut rng = Rng::with_seed(setting("NGINX_SEED", 1) + text.len() as u64);
    let generated = (0..setting("NGINX_REQUESTS", 150))
        .map(|_| Request::generate(&mut rng, &seeds, &paths, site.has_tls()));
    let differ = |request: Request| {
        let [expected, got] = [nginx.front, ours.front].map(|front| essence(&request.send(&site, front)));
        let request = Request { body: String::new(), ..request };
        // NGINX refuses a target before it knows the server. Behind us on an unusual port, it redirects by paths.
        let is_excused = expected.0 == got.0 && (got.0 == 400 || got.0 == 301 && ours.behind.is_some());
        // For a few configs, NGINX itself never answers a request with a body.
        (expected != got && !is_excused && expected.0 != 0)
            .then(|| format!("{name}: {request:?}\n  NGINX     {expected:?}\n  Phasegate {got:?}"))
    };
    // The guide lists these two among the differences.
    let generated = generated.filter(|it| !(it.target.contains("%0d%0a") && text.contains("$uri")));
    let generated = generated.filter(|it| it.body.is_empty() || !it.headers.contains("Upgrade"));
    seeds.iter().cloned().chain(generated).filter_map(differ).take(3).collect()
}

/// What `docs/guides/nginx.md` calls the same answer.
pub(crate) fn essence(answer: &Message) -> (u16, Vec<String>, String) {
    let mut ignored = vec!["server", "date", "connection", "keep-alive"];
    let body = unpacked(answer);
    let is_signature = |line: &&str| line.starts_with("<hr><center>");
    // The built-in pages name their maker, and so differ in length.
    let may_be_built_in = answer.status() >= 300 && body.is_empty();
    if may_be_built_in || body.lines().any(|line| is_signature(&line)) {
        ignored.extend(["content-length", "content-encoding", "transfer-encoding"]);
    }
    // A second may pass between the two. `epoch` and `max` are fixed.
    if answer.header("expires").is_some_and(|date| !date.contains("1970") && !date.contains("2037")) {
        ignored.push("expires");
    }
    let body = body.split_inclusive('\n').filter(|line| !is_signature(line)).collect();
    (answer.status(), header_lines(answer, &ignored), body)
}

fn unpacked(answer: &Message) -> String {
    if answer.header("content-encoding") != Some("gzip") || answer.body.is_empty() {
        return answer.text();
    }
    let mut text = String::new();
    flate2::read::GzDecoder::new(&answer.body[..]).read_to_string(&mut text).unwrap();
    text
}
