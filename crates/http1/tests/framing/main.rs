//! Our framing, held against tables, against itself and against hyper.

mod errors;
mod messages;
mod ours;
mod properties;
mod theirs;

/// What a parser made of one whole message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Seen {
    /// The method, or the status.
    start: String,
    body: Vec<u8>,
    /// Sorted, with names in lower case.
    trailers: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Request,
    Response,
    ResponseToHead,
}
