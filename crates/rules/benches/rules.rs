//! What it costs to find that an ordinary request matches no rule.
#![allow(missing_docs)]

#[path = "../tests/common/mod.rs"]
mod common;

use std::{hint::black_box, net::Ipv4Addr};

use common::{Request, Zones, get};
use criterion::{Criterion, criterion_group, criterion_main};
use phasegate_module::host::ReadFacts;
use phasegate_module::{
    config::{Setup, Spanned},
    stage,
};
use phasegate_rules::{BodyRules, RuleSet};

fn browser() -> Request {
    get("/products/walking-boots?colour=brown&size=42")
        .header("Host", "shop.example")
        .header("User-Agent", "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0")
        .header("Accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8")
        .header("Accept-Language", "en-US,en;q=0.5")
        .header("Accept-Encoding", "gzip, deflate, br")
        .header("Referer", "https://search.example/results?q=walking+boots")
        .header("Cookie", "session=4f9c2d7e8a1b4c6d9e0f1a2b3c4d5e6f; theme=dark")
}

/// Ten kinds of rule, each with a literal of its own.
fn rule(n: usize) -> String {
    match n % 10 {
        0 => format!("ip.src in {{10.{}.{}.0/24}}", n / 256 % 256, n % 256),
        1 => format!(r#"http.request.uri.path eq "/old/{n}""#),
        2 => format!(r#"http.request.uri.path contains "/.git{n}""#),
        3 => format!(r#"ends_with(http.request.uri.path, ".php{n}")"#),
        4 => format!(r#"lower(http.user_agent) contains "scanbot{n}""#),
        5 => format!(r#"http.request.uri.query matches "(?i)drop{n}.+table""#),
        6 => format!(r#"starts_with(http.request.uri.path, "/admin{n}") and not ip.src in {{10.0.0.0/8}}"#),
        7 => format!(r#"http.referer contains "spam{n}.example""#),
        8 => format!(r#"http.cookie contains "banned={n}""#),
        _ => format!(r#"http.request.uri.path matches "^/(backup|export)/{n}-[0-9]+[.]zip$""#),
    }
}

fn lists(criterion: &mut Criterion) {
    let request = browser();
    for (name, zones, rules) in
        [("10 rules", 1, 10), ("1000 rules", 1, 1000), ("10 rules, 1000 zones", 1000, 10)]
    {
        let mut compiler = Zones::default();
        let list = |zone| compiler.rules(&(zone * rules..(zone + 1) * rules).map(rule).collect::<Vec<_>>());
        let lists: Vec<RuleSet> = (0..zones).map(list).collect();
        assert_eq!(lists[0].first_match(get("/old/1").facts()), Some(1));
        assert!(lists.iter().all(|list| list.first_match(request.facts()).is_none()));
        let mut random = fastrand::Rng::with_seed(1);
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| lists[random.usize(..zones)].first_match(black_box(request.facts())));
        });
    }
}

fn bodies(criterion: &mut Criterion) {
    let mut request = browser();
    request.0.body = "name=walking+boots&colour=brown&".repeat(32).into();
    (request.0.body_limit, request.0.body_ended) = (1024, true);
    for count in [10, 1000] {
        let rule = |n| {
            Spanned::new(common::spanned(&format!(r#"http.request.body.raw contains "{n}-probe""#)), 0..0)
        };
        let (rules, mut zones): (Vec<_>, _) = ((0..count).map(rule).collect(), Zones::default());
        let rules =
            BodyRules::compile::<stage::Protect, _>(&rules, Some, &mut Setup::new(&mut zones)).unwrap();
        let facts = request.facts();
        assert_eq!(rules.with_body(0, facts, facts.body()).next(), None);
        criterion.bench_function(&format!("{count} rules on a body of 1 KiB"), |bencher| {
            bencher.iter(|| rules.with_body(0, black_box(facts), facts.body()).next());
        });
    }
}

fn networks(criterion: &mut Criterion) {
    let mut random = fastrand::Rng::with_seed(1);
    for count in [10, 1_000_000] {
        let bases: Vec<Ipv4Addr> = (0..count).map(|_| (random.u32(..) & !15).into()).collect();
        let members: String = bases.iter().map(|base| format!("{base}/28 ")).collect();
        let set = common::when(&format!("ip.src in {{{members}}}")).unwrap();
        let mut request = browser().ip(&bases[0].to_string());
        assert!(set.holds(request.facts()));
        criterion.bench_function(&format!("{count} networks"), |bencher| {
            bencher.iter(|| {
                request.0.client_ip = Ipv4Addr::from(random.u32(..)).into();
                set.holds(request.facts())
            });
        });
    }
}

criterion_group!(benches, lists, bodies, networks);
criterion_main!(benches);
