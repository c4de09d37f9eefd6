//! Refuses paths that cannot have been meant.

use phasegate_module::config::{ConfigError, Spanned};

/// A blank path, as an unset variable in a template leaves, would name the config's own folder.
pub(super) fn refuse_blank_path(written: &Spanned<String>) -> Result<(), ConfigError> {
    if written.trim().is_empty() {
        return Err(written.error("this is empty; give a path, or leave the key out"));
    }
    Ok(())
}

/// What was meant as a keyword must not become the name of a log file.
pub(super) fn refuse_near_keyword(written: &Spanned<String>) -> Result<(), ConfigError> {
    let text = written.to_ascii_lowercase();
    let word = text.trim().trim_end_matches(['.', ',', ';']);
    let is_near = ["off", "stdout", "stderr", "on", "none", "true", "false", "-"].contains(&word);
    if is_near && text != "off" && text != "stdout" {
        return Err(written.error(format!(r#"write "off", "stdout", or a path such as "./{word}""#)));
    }
    Ok(())
}
