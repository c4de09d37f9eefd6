use phasegate_engine::Zone;

use crate::zone::{PROBES, World, compile};

/// As an expression, the input is the opposite of its negation, and the same in a list that is long enough to be
/// indexed. As a template, it lets no request add markup or break a header.
pub fn rules(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    if text.contains("{{") { template(text) } else { expression(text) }
}

fn expression(text: &str) -> bool {
    let rule = |when: &str, name: &str| {
        format!("[[modules.headers.response]]\nwhen = {}\nset = {{ {name} = '1' }}\n", quoted(when))
    };
    let block = format!("[[modules.firewall.rules]]\nwhen = {}\naction = 'block'\n", quoted(text));
    if text.contains("body") {
        let zone =
            zone(&format!("modules.firewall.body = {{ limit = '1KiB', on_larger = 'inspect' }}\n{block}"));
        return zone.map(|zone| PROBES.map(|probe| World::default().probe(&zone, probe))).is_some();
    }
    let Some(plain) = zone(&rule(text, "x-holds")) else { return false };
    let filler = (0..33).map(|number| format!(r#"http.referer contains "r{number}""#)).collect::<Vec<_>>();
    // Only a limit can refuse these.
    let others = zone(&(rule(&filler.join(" or "), "x-never") + &rule(text, "x-holds")))
        .zip(zone(&rule(&format!("not ({text})"), "x-holds")));
    let Some((indexed, negated)) = others else { return false };
    for probe in PROBES {
        let holds = |zone| World::default().probe(zone, probe).response.headers.get("x-holds").is_some();
        assert_eq!([holds(&indexed), !holds(&negated)], [holds(&plain); 2], "{probe}");
    }
    true
}

fn template(text: &str) -> bool {
    let value = quoted(text);
    let page = zone(&format!("modules.responses.rules = [{{ content_type = 'text/html', body = {value} }}]"));
    let others = [
        format!("modules.redirects.rules = [{{ to = {value} }}]"),
        format!("modules.headers.response = [{{ set = {{ x-value = {value} }} }}]"),
        format!("modules.responses.rules = [{{ content_type = 'application/json', body = {value} }}]"),
        format!("modules.rewrites.rules = [{{ regex = '^/app/(.*)', path = {value} }}]"),
    ];
    let others: Vec<_> = others.iter().filter_map(|keys| zone(keys)).collect();
    for probe in PROBES {
        others.iter().for_each(|zone| _ = World::default().probe(zone, probe));
        if let Some(page) = &page {
            let marks = |text: &[u8]| text.iter().filter(|byte| b"<>\"'".contains(byte)).count();
            assert_eq!(marks(&World::default().probe(page, probe).body), marks(text.as_bytes()));
        }
    }
    page.is_some()
}

fn zone(keys: &str) -> Option<Zone> {
    let lists = "lists.office.items = ['192.0.2.0/24']\nlists.names = { kind = 'string', items = ['curl'] }";
    let zone = compile(format!("hosts = ['*']\nupstream = 'app'\n{lists}\n{keys}").as_bytes(), &[]);
    #[cfg(test)]
    let zone = zone.inspect_err(|error| println!("{error}"));
    zone.ok()
}

/// As a TOML string.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
