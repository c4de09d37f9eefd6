//! Bulk redirects, from a CSV file to what a client gets.

use phasegate_bulk_redirects::BulkRedirects;
use phasegate_engine::{
    Modules, Need, Run,
    config::{RulesAt, Source, ZoneCompiler},
    kit::Test,
};

fn load(keys: &str, csv: &str) -> Result<Test, String> {
    Test::try_with_files::<BulkRedirects>(
        &format!("[[rules]]\nfile = 'r.csv'\n{keys}"),
        &[("r.csv", csv.as_bytes())],
    )
}

/// The status and any location.
fn answer(test: &mut Test, target: &str) -> String {
    let outcome = test.get(target);
    format!("{} {}", outcome.status, outcome.header("location").unwrap_or("-"))
}

#[test]
fn the_most_specific_row_answers() {
    let csv = "/a,/any\nTest.Example/a,/host,302\n/a?id=1,/query\n/d/*,/short/*\n/d/e/*,/long\n/d/e/f,/exact\n\
               https://old.example/*,https://new.example/*,308\n/café menu,/thé menu";
    let mut test = load("", csv).unwrap();
    for (target, expected) in [
        ("http://else.example/a", "301 /any"),
        ("/%61?x", "302 /host"),
        ("/a?id=1", "301 /query"),
        ("/d/x%20y/z", "301 /short/x%20y/z"),
        ("/d/", "301 /short/"),
        ("/d/e/g", "301 /long"),
        ("/d/e/f", "301 /exact"),
        ("http://old.example/x", "308 https://new.example/x"),
        ("/caf%C3%A9%20menu", "301 /th%C3%A9%20menu"),
        ("/dx", "200 -"),
        ("/a/", "200 -"),
    ] {
        assert_eq!(answer(&mut test, target), expected, "{target}");
    }
}

#[test]
fn the_query_is_kept_as_the_row_or_else_the_rule_says() {
    let mut test = load("preserve_query = true\nstatus = 307", "/a,/x?own=1#top\n/b,/y,,FALSE").unwrap();
    assert_eq!(["/a?q=1", "/b?q=1"].map(|it| answer(&mut test, it)), ["307 /x?own=1&q=1#top", "307 /y"]);
    assert_eq!(answer(&mut load("", "/a,/x").unwrap(), "/a?q=1"), "301 /x");
    assert_eq!(answer(&mut load("when = 'ssl'", "/a,/x").unwrap(), "/a"), "200 -");
}

#[test]
fn the_rest_of_a_path_cannot_choose_the_site() {
    let mut test = load("", "/old/*,/*").unwrap();
    for (target, location) in [
        ("/old//other.example", "/other.example"),
        ("/old/\\other.example", "/other.example"),
        ("/old/a/..//other.example", "/other.example"),
        ("/old/%2Fother.example", "/%2Fother.example"),
        ("/old/;x/other.example", "/;x/other.example"),
        ("/old/%09/a%0d%0a%3F", "/%09/a%0d%0a%3F"),
    ] {
        assert_eq!(answer(&mut test, target), format!("301 {location}"));
    }
}

#[test]
fn the_rest_of_a_path_keeps_the_clients_spelling() {
    let mut test = load("", "/old/*,/new/*").unwrap();
    for rest in ["docs%3Bold/", "a%2Fb", "a;v=1", "100%2525", "a//b"] {
        assert_eq!(answer(&mut test, &format!("/%6Fld/{rest}")), format!("301 /new/{rest}"));
    }
}

#[test]
fn an_accent_that_was_saved_apart_matches_in_both_spellings() {
    let csv = "/cafe\u{301},/the\u{301}\n/a\u{301},/one\n/\u{e1},/two\n/o\u{301},/\u{f3}";
    let mut test = load("", csv).unwrap();
    for (target, expected) in [
        ("/caf%C3%A9", "301 /th%C3%A9"),
        ("/cafe%CC%81", "301 /th%C3%A9"),
        ("/a%CC%81", "301 /one"),
        ("/%C3%A1", "301 /two"),
        ("/o%CC%81", "301 /%C3%B3"),
        ("/%C3%B3", "200 -"),
    ] {
        assert_eq!(answer(&mut test, target), expected, "{target}");
    }
}

#[test]
fn a_column_is_passed_over_if_it_is_a_note_or_empty_or_the_rule_says_so() {
    let csv = ",from,to,Added by,Locale,Type,status\n0,/a,/x,us,,page,302";
    assert_eq!(answer(&mut load("ignore_columns = ['type']", csv).unwrap(), "/a"), "302 /x");
    assert_eq!(answer(&mut load("", "# none").unwrap(), "/a"), "200 -");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for csv in [
        "\"/a,b\",/x,302\n/c,/y",
        "\u{feff}Source,Target,Status\r\n\"/a,b\",/x,302\r\n,,\r\n\r\n/c,/y,\r\n",
        "Old URL;New URL;Code\n/a,b;/x;302,0\n/c;/y;\n",
        "/a,b\t/x\t302\r/c\t/y\r",
        "oldUrl,newUrl,Redirect Type\n\"/a,b\",/x,302\n/c,/y",
        "sep=;\n/a,b;/x;302\n/c;/y",
        "# moved; in, May\nnotes,to,from,status\n\"a \"\"b\"\"\nc\", /x , \"/a,b\" ,302.0\n,/y,/c",
    ] {
        let mut test = load("", csv).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(["/a,b", "/c"].map(|it| answer(&mut test, it)), ["302 /x", "301 /y"], "{csv}");
    }
}

#[test]
fn a_mistake_names_its_file_and_line() {
    for (csv, words) in [
        ("/a,/x\n\n/%61,/y", r#"r.csv:3: the source "/%61" is also on line 1"#),
        ("/b,/x\n/a,/a?b", "r.csv:2: a loop"),
        ("/a/*,/a/new/*", "r.csv:1: a loop"),
        ("/a/*,/a/index", "r.csv:1: a loop"),
        ("http://a.example/x,https://a.example/x", "r.csv:1: a loop"),
        (
            "/z,/a\n/a,/b\n/b,/c\n/c,/a",
            "r.csv:2: a loop: the target \"/b\" leads back to this row by way of line 3",
        ),
        (
            "from,to,note\n/a,/x,\"two\nlines\"\n/b,\"/y\n/c,/z",
            "r.csv:4: the quote that opens here never closes",
        ),
        (" \n", "r.csv:1: the file is empty"),
        ("from,to,enabled\n/a,/x,no", r#"r.csv:2: the column "enabled" is not understood"#),
        ("from,to,type\n/a,/x,temporary", "is not the status"),
        ("/a,/x,200", "r.csv:1: \"200\" is not the status"),
        ("/a,/x\n/b", "r.csv:2: a row needs a source and a target"),
        ("source,target\n/a,/x,y", "r.csv:2: this row has 3 cells"),
        ("source,target,stauts\n", r#"did you mean "status"?"#),
        ("Redirects of May\n/a,/x", "r.csv:1: this is neither"),
        ("/a,//other.example", "must start with one /"),
        ("/a,other.example/x", "must start with / or with https://"),
        ("/a,\"/x\nSet-Cookie: a\"", "control character"),
        ("/a*,/x", "may only end the path"),
        ("/a,/x/*", "its source does not"),
        ("old/page,/x", "neither a path"),
    ] {
        let error = load("", csv).err().unwrap_or_else(|| panic!("{csv} was accepted"));
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_chain_is_no_loop_and_a_request_is_not_sent_to_itself() {
    let mut test = load("", "/a,/b\n/b,/c\n/x,/p/k\n/p/*,/q/*\n/q/,/x\n/s,https://test.example/s").unwrap();
    assert_eq!(answer(&mut test, "/a"), "301 /b");
    assert_eq!(answer(&mut test, "/s"), "301 https://test.example/s");
    assert_eq!(answer(&mut test, "https://test.example/s"), "200 -");
}

#[test]
fn every_row_of_a_large_file_is_found() {
    let mut test =
        load("", &(0..20_000).map(|n| format!("/old/{n},/new/{n}\n")).collect::<String>()).unwrap();
    for n in 0..20_000 {
        assert_eq!(answer(&mut test, &format!("/old/{n}")), format!("301 /new/{n}"));
    }
}

#[test]
fn a_host_that_explains_hears_the_rows_file_and_line() {
    let mut compiler = ZoneCompiler::new(Modules::new().module::<BulkRedirects>().into_registry().unwrap());
    compiler.track_rules();
    let source = Source::new("z.toml", "hosts = ['*']\nmodules.bulk_redirects.rules = [{ file = 'r.csv' }]");
    let mut read = |path: &str| {
        Ok(phasegate_engine::config::FileBytes { name: path.into(), bytes: "from,to\n/a,/x\n\n/b,/y".into() })
    };
    let zone = compiler.compile("z", source.parse().unwrap().root(), &mut read).unwrap();

    let mut run = Run::default();
    run.exchange.request.target = "/b".into();
    run.start(&zone.plan);
    assert_eq!(run.advance(&zone.plan), Need::Send);

    let [(list, line)] = run.exchange.matched.take()[..] else { panic!("not one match") };
    assert!(matches!(&compiler.tracked_rules()[list].at, RulesAt::File(name) if name == "r.csv"));
    assert_eq!(line, 4);
}
