//! Reads recorded traffic as a stream of requests, in memory that does not grow with the file. It sends nothing.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! ```
//! use std::ops::ControlFlow;
//! use phasegate_recordings::{Options, Skip, read};
//!
//! let list = "https://shop.example/a%2Fb?x=1\nPOST /cart\n";
//! let mut seen = Vec::new();
//! read(list.as_bytes(), Options::default(), |entry| {
//!     seen.push(entry.request.map(|request| request.url.target));
//!     ControlFlow::Continue(())
//! })?;
//! assert_eq!(seen, [Ok(b"/a%2Fb?x=1".to_vec()), Err(Skip::UnsafeMethod)]);
//! # Ok::<(), phasegate_recordings::Error>(())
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
pub use recorded::{Legibility, Options, Recorded, Skip, is_safe_method};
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
    /// A list of URLs has other columns too, from this line on.
    #[error("line {0} starts a table of several columns; keep only the column of URLs")]
    Table(u64),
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
    let mut text = BufReader::new(text);
    let mut line = Vec::new();
    let mut has_request = false;
    for position in 1.. {
        if !read_line(&mut text, &mut line)? {
            break;
        }
        // Files that were joined with `cat` have a mark at the start of each part.
        let request = match line.strip_prefix(encoding::UTF8_MARK).unwrap_or(&line).trim_ascii() {
            _ if line.len() > MAX_LINE => Err(Skip::TooLong),
            [] | [b'#', ..] => continue,
            line if !has_request && line::starts_a_table(line) => return Err(Error::Table(position)),
            line => line::parse(line),
        };
        has_request |= request.is_ok();
        if emit(position, request).is_break() {
            break;
        }
    }
    Ok(())
}

/// Reads up to an LF, a CR or both, and says whether there was a line. Of a long one it keeps a byte over the limit.
fn read_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    loop {
        let buffered = text.fill_buf()?;
        let length = memchr::memchr2(b'\r', b'\n', buffered).unwrap_or(buffered.len());
        let end = buffered.get(length).copied();
        line.extend_from_slice(&buffered[..length.min(MAX_LINE + 1 - line.len())]);
        text.consume(length + usize::from(end.is_some()));
        if end == Some(b'\r') && text.fill_buf()?.starts_with(b"\n") {
            text.consume(1);
        }
        if end.is_some() || length == 0 {
            return Ok(end.is_some() || !line.is_empty());
        }
    }
}

/// What a user needs to know whose file cannot be read.
pub const FORMATS: &str = "a line is a URL that starts with http://, https:// or /, a line of a combined log, or JSON \
                           with \"request\", or with \"request_method\" and \"request_uri\"";

const MAX_LINE: usize = 256 * 1024;
