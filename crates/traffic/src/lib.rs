//! Reads recorded traffic as a stream of requests, in memory that does not grow with the file. It sends nothing.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! ```
//! use std::ops::ControlFlow;
//! use phasegate_traffic::{Options, Skip, read};
//!
//! let list = "https://shop.example/a%2Fb?x=1\nPOST /cart\n";
//! let mut seen = Vec::new();
//! read(list.as_bytes(), Options::default(), |entry| {
//!     seen.push(entry.request.map(|request| request.url.target));
//!     ControlFlow::Continue(())
//! })?;
//! assert_eq!(seen, [Ok(b"/a%2Fb?x=1".to_vec()), Err(Skip::UnsafeMethod)]);
//! # Ok::<(), phasegate_traffic::Error>(())
//! ```
//!
//! [`read`] undoes gzip, UTF-16 and byte order marks, and tells the format by the content. A HAR file gives an
//! [`Entry`] for each of its own. In any other file each line stands alone: a line of a combined or JSON access log,
//! or a URL. An entry is a [`Recorded`] request, or the [`Skip`] that says why it is not replayed.

#![forbid(unsafe_code)]

mod encoding;
mod fields;
mod har;
mod line;
mod recorded;
mod url;

use std::{
    io::{self, BufRead, BufReader, Read},
    ops::ControlFlow,
};

pub use phasegate_redact::is_credential;
pub use recorded::{Options, Recorded, Skip, is_safe_method};
pub use url::{Url, UrlError};

/// One line of a log or list, or one entry of a HAR file.
#[derive(Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The number of the line or entry, from 1.
    pub position: u64,
    /// The request, or why there is none to replay.
    pub request: Result<Recorded, Skip>,
}

/// Why the rest of a file cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Reading or decompressing failed.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// A HAR file is cut short or malformed.
    #[error("not a valid HAR file: {0}")]
    Har(#[from] serde_json::Error),
}

/// Gives each entry of `input` to `each`, in order, until that breaks. Blank lines and `#` comments are no entries.
pub fn read(
    input: impl Read,
    options: Options,
    mut each: impl FnMut(Entry) -> ControlFlow<()>,
) -> Result<(), Error> {
    let (start, text) = encoding::peek(encoding::decode(input)?, 4096)?;
    let mut emit = |position, request: Result<Recorded, Skip>| {
        each(Entry { position, request: request.and_then(|request| request.admit(options)) })
    };
    if har::starts(&start) {
        return har::read(text, &mut emit);
    }
    // Some spreadsheets end lines with CR alone.
    let end = if start.contains(&b'\r') && !start.contains(&b'\n') { b'\r' } else { b'\n' };
    let (mut text, mut line) = (BufReader::new(text), Vec::new());
    for position in 1.. {
        line.clear();
        if text.by_ref().take(MAX_LINE + 1).read_until(end, &mut line)? == 0 {
            break;
        }
        let request = if line.len() as u64 > MAX_LINE && !line.ends_with(&[end]) {
            text.skip_until(end)?;
            Err(Skip::TooLong)
        } else {
            // Files that were joined with `cat` have a mark at the start of each part.
            match line.strip_prefix(encoding::UTF8_MARK).unwrap_or(&line).trim_ascii() {
                [] | [b'#', ..] => continue,
                line if line.contains(&b'\r') => Err(Skip::Unreadable),
                line => line::parse(line),
            }
        };
        if emit(position, request).is_break() {
            break;
        }
    }
    Ok(())
}

const MAX_LINE: u64 = 256 * 1024;
