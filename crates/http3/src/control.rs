//! The streams that a client opens in one direction (RFC 9114 §6.2). Nothing in them changes what this server sends.

use crate::{
    Code, Error,
    frames::{DATA, Frames, HEADERS, Integer, SETTINGS, is_forbidden},
};

/// Reads one such stream.
#[derive(Default)]
pub struct ControlReader {
    integer: Integer,
    stream_type: Option<u64>,
    frames: Frames,
    has_settings: bool,
    /// A setting's name has been read, and not yet its value.
    is_within_setting: bool,
}

/// Which of the three streams that a connection has just once it has had.
#[derive(Default)]
pub struct SeenStreams([bool; 4]);

impl ControlReader {
    /// Takes the next bytes.
    pub fn read(&mut self, mut input: &[u8], seen: &mut SeenStreams) -> Result<(), Error> {
        if self.stream_type.is_none() {
            self.stream_type = self.integer.read(&mut input);
            let is_refused = match self.stream_type {
                Some(PUSH) => true,
                Some(once @ (CONTROL | QPACK_ENCODER | QPACK_DECODER)) => {
                    std::mem::replace(&mut seen.0[once as usize], true)
                }
                _ => false,
            };
            if is_refused {
                return Err(Error::Connection(
                    Code::StreamCreationError,
                    "a client cannot open this stream, or not twice",
                ));
            }
        }
        while self.stream_type == Some(CONTROL)
            && let Some(part) = self.frames.next(&mut input)
        {
            match part.kind {
                SETTINGS if !self.has_settings => self.read_settings(part.payload, part.is_last)?,
                _ if !self.has_settings => {
                    return Err(Error::Connection(Code::MissingSettings, "SETTINGS must come first"));
                }
                kind if is_forbidden(kind) || matches!(kind, DATA | HEADERS | SETTINGS) => {
                    return Err(Error::Connection(
                        Code::FrameUnexpected,
                        "this frame does not belong on the control stream",
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The stream has ended, or was reset.
    pub fn end(&self) -> Result<(), Error> {
        match self.stream_type {
            Some(CONTROL | QPACK_ENCODER | QPACK_DECODER) => {
                Err(Error::Connection(Code::ClosedCriticalStream, "this stream must stay open"))
            }
            _ => Ok(()),
        }
    }

    fn read_settings(&mut self, mut payload: &[u8], is_last: bool) -> Result<(), Error> {
        while let Some(number) = self.integer.read(&mut payload) {
            self.is_within_setting = !self.is_within_setting;
            if self.is_within_setting && matches!(number, 0 | 2..=5) {
                return Err(Error::Connection(Code::SettingsError, "this setting is only for HTTP/2"));
            }
        }
        self.has_settings = is_last;
        if is_last && (self.is_within_setting || self.integer.has_begun()) {
            return Err(Error::Connection(Code::FrameError, "SETTINGS ends within a setting"));
        }
        Ok(())
    }
}

pub(crate) const CONTROL: u64 = 0;
const PUSH: u64 = 1;
const QPACK_ENCODER: u64 = 2;
const QPACK_DECODER: u64 = 3;
