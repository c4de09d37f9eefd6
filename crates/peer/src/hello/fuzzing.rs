//! The fuzz target for TLS ClientHellos.

use phasegate_http_head::host;

use super::Reader;

/// A ClientHello gives the same name however it arrives, and that name is in normal form.
pub fn hello(input: &[u8]) -> bool {
    if let Some(offered) = super::read(input) {
        assert!(2 * offered.ciphers.len() + 4 * offered.extensions.len() < input.len());
    }
    let at_once = |input: &[u8]| Reader::default().read(input).ok().flatten();
    let mut reader = Reader::default();
    let step = 1 + input.len() % 61;
    let mut ends = (1..input.len()).step_by(step).chain([input.len()]);
    let settled = ends.find_map(|end| Some((end, reader.read(&input[..end]).transpose()?)));
    let Some((end, Ok(name))) = settled else {
        assert_eq!(at_once(input), None);
        return false;
    };
    // What follows the hello may be wrong, and is seen only if it arrives with it.
    assert_eq!(at_once(&input[..end]).as_ref(), Some(&name));
    assert!(at_once(input).is_none_or(|whole| whole == name));
    let mut again = String::new();
    assert!(host::normalize(name.as_bytes(), &mut again).is_ok() && again == name, "{name:?}");
    true
}
