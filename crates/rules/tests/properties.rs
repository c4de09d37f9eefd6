//! The fast paths against slow and plain ones, and arbitrary input against panics.

use phasegate_module::{config::Setup, stage};
use phasegate_rules::{Escape, Selector, Template};
use proptest::{collection::vec, prelude::*, sample::select};
use regex_automata::{meta, util::syntax};

use crate::common::{Request, Zones, get, seeded, spanned, when};

/// Few letters, so that literals often overlap and often match.
const WORD: &str = "[abA]{0,4}";
const REGEX: &str = r"(\(\?i\))?\^?(a|b|A|ab|\.|\[ab\]|a\*|b\?|\(a\|bb\)|\(ab\)\+|\\b|\|){0,4}\$?";

fn text_comparison(subject: impl Strategy<Value = &'static str>) -> impl Strategy<Value = String> {
    (subject, 0..10, WORD, WORD, REGEX).prop_map(|(subject, operator, a, b, regex)| match operator {
        0 => format!("{subject} eq {a:?}"),
        1 => format!("{subject} ne {a:?}"),
        2 => format!("{subject} contains {a:?}"),
        3 => format!("starts_with({subject}, {a:?})"),
        4 => format!("ends_with({subject}, {a:?})"),
        5 => format!("{subject} in {{{a:?} {b:?}}}"),
        6 => format!("{subject} wildcard \"{a}*a{b}*\""),
        7 => format!("{subject} strict wildcard \"{a}*{b}\""),
        8 => format!("lower({subject}) contains {:?}", a.to_lowercase()),
        _ => format!("{subject} matches \"{regex}\""),
    })
}

fn condition() -> impl Strategy<Value = String> {
    let subjects = &["http.user_agent", "http.request.uri.query", r#"http.request.headers["x"][1]"#];
    let elements = &[r#"http.request.headers["x"][*]"#, r#"concat(http.request.headers["x"][*], "a")"#];
    let comparison = prop_oneof![
        8 => text_comparison(select(subjects)),
        2 => (select(&["any", "all"]), text_comparison(select(elements))).prop_map(|(f, inner)| format!("{f}({inner})")),
        1 => (0..3, 0..3).prop_map(|(a, b)| format!("ip.src in {{10.{a}.0.0/16 10.0.{b}.0..10.{a}.2.0 ::{b}}}")),
        1 => select(&["true", "false", "ssl", "len(http.user_agent) gt 2"]).prop_map(String::from),
    ];
    comparison.prop_recursive(2, 6, 2, |inner| {
        let operator = select(&["and", "and", "or", "xor", "and not"]);
        (inner.clone(), operator, inner).prop_map(|(a, operator, b)| format!("({a}) {operator} ({b})"))
    })
}

fn request() -> impl Strategy<Value = Request> {
    let headers = vec((select(&["User-Agent", "x"]), "[abAB]{0,6}"), 0..5);
    ("[abAB]{0,6}", headers, r"10\.[0-2]\.[0-2]\.[01]|::[0-2]").prop_map(|(query, headers, ip)| {
        headers
            .iter()
            .fold(get(&format!("/?{query}")).ip(&ip), |request, (name, value)| request.header(name, value))
    })
}

/// Pieces of the language, to splice into valid expressions.
const PIECES: &[&str] = &[
    "",
    "(",
    ")",
    "{",
    "}",
    "[",
    "]",
    "[*]",
    "[0]",
    "\"",
    "r#\"",
    "\"#",
    "\\",
    "\\x",
    ",",
    "..",
    "/",
    "::",
    "*",
    "%",
    "é",
    "\u{a0}",
    "-",
    "$",
    " not ",
    " or ",
    " in ",
    " eq ",
    " strict ",
    "any(",
    "len(",
    "concat(",
    "99999999999999999999",
    "http.host",
    "http.request.full_uri",
    "http.request.uri.path",
    "http.request.cookies",
    "ip.src",
    "://",
    "?",
];

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn an_indexed_list_matches_what_its_rules_do_one_by_one(
        sources in vec(condition(), 33..60), requests in vec(request(), 40), start in 0..40usize
    ) {
        let mut zones = Zones::default();
        let list = zones.rules(&sources);
        let alone: Vec<_> = sources.iter().map(|source| zones.when(source).unwrap()).collect();
        for facts in requests.iter().map(Request::facts) {
            let mut expected: Vec<usize> = (0..alone.len()).filter(|&rule| alone[rule].holds(facts)).collect();
            prop_assert_eq!(list.first_match(facts), expected.first().copied());
            prop_assert_eq!(&list.matches(facts).collect::<Vec<_>>(), &expected);
            expected.retain(|&rule| rule >= start);
            prop_assert_eq!(list.matches_from(start, facts).collect::<Vec<_>>(), expected);
        }
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn matchers_agree_with_a_plain_regex(a in WORD, b in WORD, regex in REGEX, values in vec("[abA]{0,7}", 20)) {
        for (source, plain) in [
            (format!("http.referer matches \"{regex}\""), regex),
            (format!("http.referer contains {a:?}"), a.clone()),
            (format!("ends_with(http.referer, {a:?})"), format!("{a}$")),
            (format!("http.referer in {{{a:?} {b:?}}}"), format!("^({a}|{b})$")),
            (format!("http.referer wildcard \"{a}*b*{b}\""), format!("(?i)^{a}.*b.*{b}$")),
        ] {
            let config = syntax::Config::new().unicode(false).utf8(false);
            let (ours, plain) = (when(&source).unwrap(), meta::Builder::new().syntax(config).build(&plain).unwrap());
            for value in &values {
                let holds = ours.holds(get("/").header("Referer", value).facts());
                prop_assert_eq!(holds, plain.is_match(value), "{} on {:?}", source, value);
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn any_text_compiles_or_points_into_itself(
        mut source in prop_oneof![4 => condition(), 1 => ".{0,20}"],
        splices in vec((0..200usize, 0..20usize, select(PIECES)), 0..4),
        request in request(),
    ) {
        for (at, length, piece) in splices {
            let start = source.floor_char_boundary(at % (source.len() + 1));
            source.replace_range(start..source.floor_char_boundary(start + length), piece);
        }
        match Selector::compile::<stage::Error>(&spanned(&source), &mut Setup::new(&mut Zones::default())) {
            Ok(selector) => selector.select(request.facts(), |_| ()),
            Err(error) => prop_assert!(source.get(error.span_within().unwrap_or(0..0)).is_some(), "{}", error),
        }
    }

    #[test]
    fn a_url_is_printable_whatever_goes_into_it(
        source in r"(\{\{|\}\}|\{|path|raw_path|query|\?|#| |é|\\|\n){0,10}", target in "/.{0,12}"
    ) {
        let url = Template::lenient(&source, Escape::Url).render(get(&target).facts());
        prop_assert!(url.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\'), "{}", url);
    }
}
