//! Tokens, and how their values are escaped.

use phasegate_module::{
    config::{ConfigError, Setup},
    stage::{self, Stage},
};
use phasegate_rules::{Escape, Template};

use crate::common::{Zones, get, spanned};

fn compile<S: Stage>(source: &str, escape: Escape) -> Result<Template, ConfigError> {
    Template::compile::<S>(&spanned(source), escape, &mut Setup::new(&mut Zones::default()))
}

fn render(source: &str, escape: Escape, target: &str) -> String {
    compile::<stage::Error>(source, escape).unwrap().render(get(target).facts())
}

#[test]
fn each_token_has_its_value() {
    let source = "{{method}} {{scheme}}://{{host}}{{ path }}?{{Query}} {{raw_path}} {{ip}} {{request_id}}";
    assert_eq!(render(source, Escape::Plain, "/%61?b"), "GET http://shop.example/a?b /%61 192.0.2.1 r1");
    assert_eq!(render("{{{status}}} {{reason}}", Escape::Plain, "/"), "{502} Bad Gateway");
}

#[test]
fn what_a_client_sent_stays_text() {
    let target = "/%3Cb%3E%22'&%20%0d%0a?a=\"\\;&b";
    for (escape, source, expected) in [
        (Escape::Html, "{{path}}", "/&lt;b&gt;&quot;&#x27;&amp; %0D%0A"),
        (Escape::Json, "{{path}} {{query}}", r#"/\u003cb\u003e\"\u0027\u0026 %0D%0A a=\"\\;\u0026b"#),
        (Escape::Header, "{{path}} {{query}}", "/%3Cb%3E%22'&%20%0D%0A a=%22%5C%3B&b"),
        (Escape::Url, "/é{{path}}?{{query}}", "/%C3%A9/%3Cb%3E%22'&%20%0D%0A?a=%22%5C;&b"),
        (Escape::Url, "/?next={{path}}", "/?next=/%3Cb%3E%22%27%26%20%250D%250A"),
        (Escape::Url, "/{{query}}?q={{query}}", "/a%3D%22%5C%3B%26b?q=a%3D%22%5C%3B%26b"),
    ] {
        assert_eq!(render(source, escape, target), expected, "{escape:?}");
    }
}

#[test]
fn a_value_is_never_expanded_again() {
    assert_eq!(render("{{path}} {{ip}}", Escape::Html, "/{{ip}}"), "/{{ip}} 192.0.2.1");
}

#[test]
fn a_mistake_in_the_config_is_an_error() {
    let error = |source: &str| compile::<stage::Answer>(source, Escape::Html).err().unwrap();
    assert_eq!(error("a {{pth}}").to_string(), r#"unknown token "pth"; did you mean "path"?"#);
    assert_eq!(error("a {{pth}}").span_within(), Some(2..9));
    assert!(error("{{path}").to_string().contains("lacks its closing }}"));
    assert!(error("{{status}}").to_string().contains("no response yet"));
    assert!(error(&"{{ip}}".repeat(65)).to_string().contains("64 tokens"));
}

#[test]
fn other_braces_are_text() {
    let source = r#"{"a":{"b":1}} {{}} {{ a + b }}"#;
    assert_eq!(compile::<stage::Error>(source, Escape::Json).unwrap().as_constant(), Some(source));
}

#[test]
fn a_fetched_page_keeps_what_is_not_ours() {
    let render = |page: &str| Template::lenient(page, Escape::Html).render(get("/").facts());
    assert_eq!(render("{{user}} {{path} {{request_id}}"), "{{user}} {{path} r1");
    assert_eq!(render(&"{{path}}".repeat(65)), "/".repeat(64) + "{{path}}");
}
