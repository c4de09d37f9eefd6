//! The fuzz target for the journal of last good zones.

use std::{fs, path::Path};

use super::journal::{Appender, Journal};
use crate::source::Fingerprint;

/// Whatever a crash left at `path`, a zone can be added, and all that could be read before is still there.
pub fn last_good_zones(path: &Path, input: &[u8]) -> bool {
    const ADDED: &str = "added after the crash";
    fs::write(path, input).unwrap();
    let Ok((mut appender, before)) = Appender::open(path) else { return false };
    appender.keep(ADDED, &Fingerprint::default(), "text").unwrap();
    appender.finish().unwrap();
    let after = Journal::read(path).unwrap();
    assert_eq!(after.text(ADDED).as_deref(), Some("text"));
    for name in before.names().filter(|name| *name != ADDED) {
        assert_eq!((after.digest(name), after.text(name)), (before.digest(name), before.text(name)));
    }
    before.names().next().is_some()
}
