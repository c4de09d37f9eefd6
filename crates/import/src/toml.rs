//! The little of TOML that is written here.

/// A string in the most readable form that holds `text` exactly.
pub(crate) fn quote(text: &str) -> String {
    let is_one_line = !text.contains(char::is_control);
    if !text.contains(['"', '\\']) && is_one_line {
        format!("\"{text}\"")
    } else if !text.contains('\'') && is_one_line {
        format!("'{text}'")
    } else {
        // TOML has all of JSON's escapes, and needs one more.
        serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
    }
}

pub(crate) fn list<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    format!("[{}]", items.into_iter().map(|item| quote(item)).collect::<Vec<_>>().join(", "))
}

/// A number of bytes, in the largest unit that holds it exactly.
pub(crate) fn size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("\"{}{unit}\"", bytes >> shift),
        None => bytes.to_string(),
    }
}

/// A bare key like `label` that is not among `taken`.
pub(crate) fn fresh_name<'a>(label: &str, taken: impl Iterator<Item = &'a String> + Clone) -> String {
    let label = label.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' });
    let label: String = label.take(48).collect();
    let base = Some(label.trim_matches('_')).filter(|base| !base.is_empty()).unwrap_or("default");
    let mut names =
        (1..).map(|number| if number == 1 { base.to_owned() } else { format!("{base}_{number}") });
    names.find(|name| !taken.clone().any(|other| other == name)).unwrap_or_default()
}
