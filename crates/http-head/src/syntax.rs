//! What may stand in a header, by RFC 9110 §5.

/// Whether `text` is a token, as methods and header names must be.
pub const fn is_token(text: &[u8]) -> bool {
    let mut at = 0;
    while at < text.len() {
        let byte = text[at];
        let mark =
            matches!(byte, b'!' | b'#'..=b'\'' | b'*' | b'+' | b'-' | b'.' | b'^'..=b'`' | b'|' | b'~');
        if !mark && !byte.is_ascii_alphanumeric() {
            return false;
        }
        at += 1;
    }
    !text.is_empty()
}

/// Whether `text` may be a header's value: no control character but the tab, and no blank at either end.
pub const fn is_header_value(text: &[u8]) -> bool {
    let mut at = 0;
    while at < text.len() {
        if text[at].is_ascii_control() && text[at] != b'\t' {
            return false;
        }
        at += 1;
    }
    text.trim_ascii().len() == text.len()
}

/// Reads a number made of digits alone, as in `Content-Length`: no sign, no blank.
pub fn decimal(text: &[u8]) -> Option<u64> {
    if text.is_empty() {
        return None;
    }
    text.iter().try_fold(0u64, |sum, &byte| {
        let digit = char::from(byte).to_digit(10)?;
        sum.checked_mul(10)?.checked_add(digit.into())
    })
}
