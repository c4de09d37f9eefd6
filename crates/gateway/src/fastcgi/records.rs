//! FastCGI's records (§3.3): the header of those that we write, and the streams in those that we read.

use std::ops::Range;

use crate::Error;

/// Finds the streams of one response in its records. It waits for no record to be whole, except the last.
#[derive(Debug, Default)]
pub(super) struct Records {
    /// Of the record that is being read.
    kind: u8,
    content_left: usize,
    padding_left: usize,
    has_ended: bool,
}

/// What [`Records::next`] found. A range is of its input, and never empty.
pub(super) enum Found {
    Stdout(Range<usize>),
    Stderr(Range<usize>),
    NeedMore,
    End,
}

impl Records {
    /// Reads `input` from `at`, which it moves past what it has used up.
    #[inline]
    pub(super) fn next(&mut self, input: &[u8], at: &mut usize) -> Result<Found, Error> {
        while !self.has_ended {
            if self.content_left > 0 {
                let content = take(&mut self.content_left, input, at);
                return Ok(match self.kind {
                    _ if content.is_empty() => Found::NeedMore,
                    STDOUT => Found::Stdout(content),
                    _ => Found::Stderr(content),
                });
            }
            take(&mut self.padding_left, input, at);
            match self.begin_record(&input[*at..])? {
                0 => return Ok(Found::NeedMore),
                used => *at += used,
            }
        }
        Ok(Found::End)
    }

    /// Takes back the last `length` bytes of the content that was just found, so that they are found again.
    pub(super) fn put_back(&mut self, length: usize, at: &mut usize) {
        self.content_left += length;
        *at -= length;
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Returns how many bytes it used up, which is none if it needs more.
    fn begin_record(&mut self, input: &[u8]) -> Result<usize, Error> {
        if input.first().is_some_and(|&version| version != VERSION) {
            return Err(Error::NotFastCgi);
        }
        let Some((header, rest)) = input.split_first_chunk::<HEADER_SIZE>() else { return Ok(0) };
        let [_, kind, id_high, id_low, length_high, length_low, padding, _] = *header;
        let length = usize::from(u16::from_be_bytes([length_high, length_low]));
        let padding = usize::from(padding);
        match kind {
            _ if u16::from_be_bytes([id_high, id_low]) != REQUEST_ID => Err(Error::StrayRecord),
            STDOUT | STDERR => {
                *self = Self { kind, content_left: length, padding_left: padding, has_ended: false };
                Ok(HEADER_SIZE)
            }
            END_REQUEST if length == END_SIZE => {
                let Some(content) = rest.get(..length + padding) else { return Ok(0) };
                // It follows four bytes of exit status, which say nothing that the response does not.
                match content[4] {
                    REQUEST_COMPLETE => self.has_ended = true,
                    OVERLOADED => return Err(Error::Overloaded),
                    status => return Err(Error::Refused(status)),
                }
                Ok(HEADER_SIZE + content.len())
            }
            _ => Err(Error::StrayRecord),
        }
    }
}

/// Passes as many of the `left` bytes as `input` has after `at`.
#[inline]
fn take(left: &mut usize, input: &[u8], at: &mut usize) -> Range<usize> {
    let taken = *at..input.len().min(*at + *left);
    *left -= taken.len();
    *at = taken.end;
    taken
}

/// Without padding, which is optional, and which php-fpm counts against a record's 65,535 bytes.
pub(super) const fn header(kind: u8, length: u16) -> [u8; HEADER_SIZE] {
    let [id_high, id_low] = REQUEST_ID.to_be_bytes();
    let [length_high, length_low] = length.to_be_bytes();
    [VERSION, kind, id_high, id_low, length_high, length_low, 0, 0]
}

pub(super) const HEADER_SIZE: usize = 8;
const VERSION: u8 = 1;
const REQUEST_ID: u16 = 1;

pub(super) const BEGIN_REQUEST: u8 = 1;
const END_REQUEST: u8 = 3;
pub(super) const PARAMS: u8 = 4;
pub(super) const STDIN: u8 = 5;
const STDOUT: u8 = 6;
const STDERR: u8 = 7;

const END_SIZE: usize = 8;
const REQUEST_COMPLETE: u8 = 0;
const OVERLOADED: u8 = 2;
