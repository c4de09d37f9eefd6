//! Prometheus's text format.

use std::collections::BTreeMap;

use super::Series;

pub(super) fn parse(page: &str) -> Result<Vec<Series>, String> {
    let lines = page.lines().map(str::trim).enumerate();
    lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(index, line)| series(line).ok_or_else(|| format!("line {} is not a metric", index + 1)))
        .collect()
}

fn series(line: &str) -> Option<Series> {
    let (name, mut rest) = line.split_at(line.find(['{', ' ', '\t'])?);
    let mut labels = BTreeMap::new();
    if let Some(inside) = rest.trim_start().strip_prefix('{') {
        rest = inside.trim_start();
        while !rest.starts_with('}') {
            let (label, after) = rest.split_once('=')?;
            let (value, after) = quoted(after.trim_start())?;
            labels.insert(label.trim().into(), value);
            rest = after.trim_start_matches([',', ' ']);
        }
        rest = &rest[1..];
    }
    Some(Series { name: name.into(), labels, value: rest.split_whitespace().next()?.parse().ok()? })
}

fn quoted(text: &str) -> Option<(String, &str)> {
    let (mut chars, mut value) = (text.strip_prefix('"')?.chars(), String::new());
    loop {
        match chars.next()? {
            '"' => return Some((value, chars.as_str())),
            '\\' => value.push(chars.next().map(|c| if c == 'n' { '\n' } else { c })?),
            c => value.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_may_hold_anything() {
        let labels = [("a".into(), "x\"} 1\n".into()), ("b".into(), "é,=".into())].into();
        let parsed = parse("# HELP m\r\nm{a=\"x\\\"} 1\\n\", b=\"é,=\",} 2e3 1700000000\r\n");
        assert_eq!(parsed, Ok(vec![Series { name: "m".into(), labels, value: 2000.0 }]));
    }

    #[test]
    fn other_pages_are_refused() {
        for page in ["ok", "<html> <body>", "m{a=\"1} 2", "m{ 1", "m{a=\"\\"] {
            assert_eq!(parse(page), Err("line 1 is not a metric".into()), "{page}");
        }
    }
}
