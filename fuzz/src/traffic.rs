use std::{
    io::{self, Read},
    ops::ControlFlow,
};

use phasegate_http_head::syntax;
use phasegate_recordings::{Options, Recorded, Skip, is_credential, is_safe_method, read};

/// A log, a list or a HAR file reads the same a byte at a time, and gives only requests that are safe to send.
pub fn traffic(input: &[u8]) -> bool {
    let whole = entries(input);
    // How much of a damaged gzip stream is read before the damage shows depends on the size of the reads.
    if let (Some(whole), Some(trickled)) = (&whole, entries(Trickle(input))) {
        assert_eq!(*whole, trickled);
    }
    whole.is_some_and(|entries| !entries.is_empty() && entries.iter().all(Result::is_ok))
}

fn entries(input: impl Read) -> Option<Vec<Result<Recorded, Skip>>> {
    let mut entries = Vec::new();
    let result = read(input, Options::default(), |entry| {
        entry.request.iter().for_each(assert_safe);
        entries.push(entry.request);
        if entries.len() < 1000 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    result.ok().map(|()| entries)
}

fn assert_safe(request: &Recorded) {
    let (target, host) = (&request.url.target, request.url.authority.as_deref().unwrap_or(""));
    assert!(is_safe_method(&request.method) && (target.starts_with(b"/") || target == b"*"), "{request:?}");
    assert!(target.iter().chain(host.as_bytes()).all(|&byte| byte > b' ' && byte != 0x7f), "{request:?}");
    for (name, value) in &request.headers {
        assert!(syntax::is_token(name.as_bytes()) && syntax::is_header_value(value), "{request:?}");
        assert!(!is_credential(name) && !name.eq_ignore_ascii_case("content-length"), "{request:?}");
    }
}

struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(1).read(out)
    }
}
