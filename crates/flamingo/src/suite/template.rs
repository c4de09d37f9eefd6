//! Text with `${name}` in it.

use std::collections::BTreeMap;

use phasegate_module::config::{ConfigError, Spanned};

pub(crate) type Variables = BTreeMap<String, String>;

/// Replaces each `${name}` with what `lookup` gives for it, once: a value is never searched for variables.
/// `$${` stands for `${`.
pub(crate) fn expand(
    text: &Spanned<String>,
    mut lookup: impl FnMut(&str) -> Result<String, ConfigError>,
) -> Result<String, ConfigError> {
    let (mut out, mut rest) = (String::new(), text.as_str());
    while let Some((before, after)) = rest.split_once("${") {
        out.push_str(before);
        rest = after;
        if before.ends_with('$') {
            out.push('{');
            continue;
        }
        let unclosed = || text.error("\"${\" has no \"}\"; write \"$${\" for the text itself");
        let (name, after) = after.split_once('}').ok_or_else(unclosed)?;
        out.push_str(&lookup(name.trim()).map_err(|error| error.at(text))?);
        rest = after;
    }
    Ok(out + rest)
}

/// The value of `name` in the first of `scopes` that has it.
pub(crate) fn find(name: &str, scopes: &[&Variables]) -> Result<String, ConfigError> {
    scopes.iter().find_map(|scope| scope.get(name)).cloned().ok_or_else(|| {
        ConfigError::unknown(
            "variable",
            name,
            scopes.iter().flat_map(|scope| scope.keys()).map(String::as_str),
        )
    })
}

pub(crate) fn environment(name: &str) -> Result<String, ConfigError> {
    std::env::var(name).map_err(|_| ConfigError::new(format!("the environment variable {name:?} is not set")))
}
