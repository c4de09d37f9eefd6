//! For each file in `configs`, NGINX alone and the imported config in front of NGINX give the same answers.
//!
//! A `# GET` comment on a location's line is an ordinary request for it. One on a line of its own only seeds
//! generated requests. In `products`, `# OURS` and `# LEGACY` also say who must serve. `IMPORT_SEED` and `IMPORT_REQUESTS` make a longer or another run.

use std::{fs, io::Read, path::Path};

use fastrand::Rng;
use phasegate_testbed::{Message, eventually};

use crate::import::{
    requests::{Request, echo, header_lines},
    rig::Site,
};

#[test]
fn imported_configs_answer_as_nginx_does_and_serve_most_proxy_locations() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/import/configs");
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let mut total = Tally::default();
    for file in &files {
        compare(&file.display().to_string(), &fs::read_to_string(file).unwrap(), &mut total);
    }
    let Tally { locations, served_locations, requests, served_requests, differences } = total;
    println!(
        "{} configs; {served_requests} of {requests} generated and ordinary requests served",
        files.len()
    );
    println!(
        "{served_locations} of {locations} proxy locations served by Phasegate ({}%)",
        100 * served_locations / locations
    );
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.join("\n"));
    assert!(files.len() >= 20 && 100 * served_locations >= 70 * locations);
}

#[test]
fn products_answer_as_nginx_does_and_are_served_by_whom_their_files_say() {
    let mut total = Tally::default();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/import/products")).unwrap() {
        let file = entry.unwrap().path();
        compare(&file.display().to_string(), &fs::read_to_string(&file).unwrap(), &mut total);
    }
    assert!(total.differences.is_empty(), "{}", total.differences.join("\n"));
    assert!(total.served_requests * 3 > total.requests, "too few were served to tell");
}

#[test]
fn generated_trees_of_locations_are_searched_as_nginx_does() {
    let (mut rng, mut total) = (Rng::with_seed(setting("IMPORT_SEED", 1)), Tally::default());
    for _ in 0..8 {
        let text = format!("server {{ listen 80;\n{}}}\n", locations(&mut rng, "", 0));
        let mut own = Tally::default();
        compare("generated", &text, &mut own);
        if !own.differences.is_empty() {
            total.differences.push(format!("{text}\n{}", own.differences.join("\n")));
        }
        total.requests += own.requests;
        total.served_requests += own.served_requests;
    }
    assert!(total.differences.is_empty(), "{}", total.differences.join("\n\n"));
    assert!(total.served_requests * 5 > total.requests, "too few were served to tell");
}

/// Locations within the prefix `parent`, each of which names itself in its answers.
fn locations(rng: &mut Rng, parent: &str, depth: u8) -> String {
    let literals = ["/", "/a", "/a/", "/a/b/", "/a/b", "/ab", "/7/"]
        .map(|path| format!("{}{path}", parent.trim_end_matches('/')));
    let literals = literals.iter().filter(|path| path.len() > parent.len());
    let prefixes = literals.clone().map(|path| (*rng.choice(&["", "", "^~"]).unwrap(), path.as_str()));
    let mut choices: Vec<_> = prefixes.collect();
    choices.extend(literals.map(|path| ("=", path.as_str())));
    choices.extend([("~", r"\.css$"), ("~*", "png$"), ("~", "^/a/b"), ("~", r"\d")]);
    rng.shuffle(&mut choices);
    let mut text = String::new();
    for (sign, path) in choices.into_iter().take(if depth == 0 { 7 } else { 2 }) {
        let is_prefix = matches!(sign, "" | "^~");
        let uri = if sign.starts_with('~') { "" } else { rng.choice(["", "", "/", "/a/", "/x"]).unwrap() };
        let extra = rng.choice(["", "", "", "deny 127.0.0.3;", "charset utf-8;"]).unwrap();
        let example = if sign.starts_with('~') { "/a/b/7.css" } else { path };
        text += &format!(
            "location {sign} {path} {{ {extra} add_header X-In {} always; proxy_pass http://127.0.0.1:3001{uri}; # GET http://a{example}\n",
            rng.u32(..)
        );
        if is_prefix && depth < 2 && rng.bool() {
            text += &locations(rng, path, depth + 1);
        }
        text += "}\n";
    }
    text
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[derive(Default)]
struct Tally {
    locations: usize,
    served_locations: usize,
    requests: usize,
    served_requests: usize,
    differences: Vec<String>,
}

fn compare(file: &str, text: &str, total: &mut Tally) {
    let origins = [echo("one"), echo("two")];
    let [one, two] = origins.each_ref().map(|origin| origin.address().to_string());
    let site = Site::new(
        &text.replace("127.0.0.1:3002", "@TWO@").replace("127.0.0.1:3001", &one).replace("@TWO@", &two),
    );
    let (alone, migrated) = (site.alone(), site.migrated());

    let comments = text.lines().filter_map(|line| line.split_once("# GET "));
    let ordinary = comments.clone().filter(|(before, _)| before.contains("location"));
    let ordinary: Vec<_> = ordinary.map(|(_, url)| Request::get(url)).collect();
    let marked = |mark, is_ours| {
        let urls =
            text.lines().filter_map(move |line| line.strip_prefix(mark)).flat_map(|urls| urls.split(' '));
        urls.map(move |url| (Request::get(url), Some(is_ours)))
    };
    let marked: Vec<_> = marked("# OURS ", true).chain(marked("# LEGACY ", false)).collect();
    let is_complete = ordinary.len() == text.matches("proxy_pass ").count();
    assert!(is_complete || !marked.is_empty(), "{file}: a location lacks its # GET");
    let seeds = comments.flat_map(|(_, urls)| urls.split(' ')).map(Request::get);
    let seeds: Vec<_> = seeds.chain(marked.iter().map(|(request, _)| request.clone())).collect();
    let is_path = |word: &&str| word.starts_with('/') && !word.contains(['$', ';', '\\']);
    let paths: Vec<_> = text.split_whitespace().filter(is_path).chain(["/"]).collect();
    let mut rng = Rng::with_seed(setting("IMPORT_SEED", 1) + text.len() as u64);
    let generated = (0..setting("IMPORT_REQUESTS", 150))
        .map(|_| Request::generate(&mut rng, &seeds, &paths, site.has_tls()));

    let (mut served, mut differences) = (0, Vec::new());
    let unmarked = |request| (request, None);
    let requests = ordinary.iter().cloned().map(unmarked).chain(marked).chain(generated.map(unmarked));
    for (at, (request, is_ours)) in requests.enumerate() {
        let (expected, got) = (request.send(&site, alone.front), request.send(&site, migrated.front));
        // NGINX names itself in every answer, and an imported config hides the origin's name.
        let is_served = got.header("server").is_none();
        if is_ours.is_some_and(|is_ours| is_ours != is_served) {
            differences
                .push(format!("{file}: the other proxy served {request:?}\n{}", migrated.imported.stderr));
        }
        served += usize::from(is_served);
        total.served_locations += usize::from(is_served && at < ordinary.len());
        total.requests += 1;
        let is_built_in = is_served && is_built_in(&expected);
        let (expected, got) = (essence(&expected, is_built_in), essence(&got, is_built_in));
        let report = if is_served { &*migrated.imported.stderr } else { "" };
        let (expected, got) = (less_reported(expected, report), less_reported(got, report));
        let is_refused_alike = match (expected.0, got.0) {
            (400, 400) => request.target.contains("%00"),
            // The zone's firewall and login come before the hand-over.
            (400, 401 | 403) => true,
            (405, 401 | 403) => request.method == "TRACE",
            (_, 401) => request.target.starts_with("/open/..;"),
            // Any refusal wins, and one reading keeps an escaped slash, whose 2 is a digit.
            (_, 403) => {
                let path = request.target.split('?').next().unwrap();
                text.contains(r"~ \d { deny 127.0.0.3;") && request.client == 3 && path.contains("%2F")
            }
            _ => false,
        };
        if expected != got && !is_refused_alike {
            let request = Request { body: String::new(), ..request };
            differences.push(format!("{file}: {request:?}\n  NGINX     {expected:?}\n  Phasegate {got:?}"));
        }
    }
    let counted = || {
        let metrics = migrated.proxy.metrics();
        let lines = metrics
            .lines()
            .filter(|it| it.starts_with("phasegate_requests_total") && it.contains("served_by=\"self\""));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    eventually("the metrics agree on who served", || (counted() == served as f64).then_some(()));
    total.locations += ordinary.len();
    total.served_requests += served;
    total.differences.extend(differences.into_iter().take(3));
}

/// NGINX signs its own pages.
fn is_built_in(answer: &Message) -> bool {
    let has_text = !answer.body.is_empty() && !unpacked(answer).contains("<center>nginx");
    answer.status() >= 300 && answer.header("content-type") == Some("text/html") && !has_text
}

/// What `docs/guides/import.md` calls the same answer.
fn essence(answer: &Message, is_built_in: bool) -> (u16, Vec<String>, String) {
    // Only files have an `ETag` here, and ours is a digest.
    let mut ignored = vec!["server", "date", "connection", "transfer-encoding", "etag"];
    if is_built_in {
        ignored.extend(["content-type", "content-length", "content-encoding"]);
    }
    (
        answer.status(),
        header_lines(answer, &ignored),
        if is_built_in { String::new() } else { unpacked(answer) },
    )
}

/// Without the differences that `report` names.
fn less_reported(
    (status, mut lines, body): (u16, Vec<String>, String),
    report: &str,
) -> (u16, Vec<String>, String) {
    let is_relative = lines.iter().any(|line| line == "cache-control: max-age=5400");
    lines.retain(|line| match line.as_str() {
        "vary: Accept-Encoding" => !report.contains("always get Vary: Accept-Encoding"),
        "content-length: 0" => !(status == 204 && report.contains("a 204 is sent without it")),
        _ => {
            !(is_relative
                && line.starts_with("expires: ")
                && (report.is_empty() || report.contains("no Expires")))
        }
    });
    if report.contains("the challenge names a charset") {
        lines.iter_mut().for_each(|line| *line = line.replace(r#", charset="UTF-8""#, ""));
    }
    (status, lines, body)
}

fn unpacked(answer: &Message) -> String {
    if answer.header("content-encoding") != Some("gzip") || answer.body.is_empty() {
        return answer.text();
    }
    let mut text = String::new();
    flate2::read::GzDecoder::new(&answer.body[..]).read_to_string(&mut text).unwrap();
    text
}
