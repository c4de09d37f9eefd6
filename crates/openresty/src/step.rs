//! The two sides of the conversation with Lua. `phasegate.h` says what each step asks for.

use std::time::Duration;

/// The NGINX phase from which Lua calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Hook {
    #[default]
    Rewrite,
    Access,
    ErrorPage,
    HeaderFilter,
    BodyFilter,
    Log,
}

impl Hook {
    /// In the order of `phasegate.h`.
    pub(crate) const ALL: [Self; 6] =
        [Self::Rewrite, Self::Access, Self::ErrorPage, Self::HeaderFilter, Self::BodyFilter, Self::Log];

    /// Whether Lua may wait here, and send a response of its own.
    pub(crate) fn can_wait(self) -> bool {
        matches!(self, Self::Rewrite | Self::Access | Self::ErrorPage)
    }
}

/// What Lua must do next.
pub(crate) enum Step<'a> {
    Done,
    Broken,
    Exit(u16),
    Forward {
        path: Option<&'a [u8]>,
        query: Option<&'a str>,
        upstream: Option<&'a str>,
        target: Option<&'a str>,
    },
    Answer {
        status: u16,
        body: &'a [u8],
    },
    Status(u16),
    Write {
        piece: &'a [u8],
        is_last: bool,
    },
    Text(&'a [u8]),
    Misuse(&'a [u8]),
    Head,
    Piece,
    Body(usize),
    Count {
        key: &'a [u8],
        window: Duration,
        limit: Option<u64>,
    },
    Sleep(Duration),
    Connect {
        address: &'a str,
        port: u16,
        server_name: Option<&'a str>,
        request: &'a [u8],
        within: Duration,
    },
    Receive,
}

/// What came of a step that was part of an effect.
#[derive(Clone, Copy)]
pub(crate) enum Outcome<'a> {
    /// Nothing but time has passed.
    Woke,
    Counted {
        count: u64,
        resets_in: Duration,
    },
    /// Empty once the server has closed.
    Received(&'a [u8]),
    Failed {
        why: &'a str,
        was_connected: bool,
    },
}
