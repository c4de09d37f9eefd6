//! HAR files, one entry at a time. Response bodies, which are most of a file, are passed over and never held.

mod part;
mod surrogates;

use std::{
    cell::Cell,
    fmt,
    io::{self, BufReader, Read},
    ops::ControlFlow,
};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

use self::{part::Part, surrogates::WellFormed};
use crate::{Error, Recorded, Skip, Url, UrlError, line};

type Emit<'a> = &'a mut dyn FnMut(u64, Result<Recorded, Skip>) -> ControlFlow<()>;

/// Whether a file that starts so is HAR: an object whose `log` is an object, as in no access log of ours.
pub(crate) fn starts(start: &[u8]) -> bool {
    let dense: Vec<u8> = start.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    dense.starts_with(b"{") && dense.windows(7).any(|it| it == br#""log":{"#)
}

pub(crate) fn read(text: impl Read, emit: Emit<'_>) -> Result<(), Error> {
    let allowance = Cell::new(MAX_ENTRY);
    let stopped = Cell::new(false);
    let text = WellFormed::new(text);
    let mut json =
        serde_json::Deserializer::from_reader(BufReader::new(Limited { text, allowance: &allowance }));
    let walk = Walk { path: &["log", "entries"], emit, allowance: &allowance, stopped: &stopped };
    match walk.deserialize(&mut json).and_then(|()| json.end()) {
        Err(error) if !stopped.get() => Err(error.into()),
        _ => Ok(()),
    }
}

/// Follows `path` through objects, to the list of entries.
struct Walk<'a> {
    path: &'static [&'static str],
    emit: Emit<'a>,
    allowance: &'a Cell<usize>,
    stopped: &'a Cell<bool>,
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        if self.path.is_empty() { json.deserialize_seq(self) } else { json.deserialize_map(self) }
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.first() {
            Some(key) => write!(f, "an object with {key:?}"),
            None => f.write_str("a list of entries"),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let mut found = false;
        while let Some(key) = object.next_key::<String>()? {
            if key == self.path[0] {
                found = true;
                object.next_value_seed(Walk { path: &self.path[1..], emit: &mut *self.emit, ..self })?;
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        if found { Ok(()) } else { Err(de::Error::missing_field(self.path[0])) }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut position = 0;
        while let Some(entry) = entries.next_element::<Option<HarEntry>>()? {
            position += 1;
            self.allowance.set(MAX_ENTRY);
            if (self.emit)(position, entry.ok_or(Skip::Unreadable).and_then(HarEntry::recorded)).is_break() {
                self.stopped.set(true);
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct HarEntry {
    #[serde(default)]
    request: Part,
    response: Option<HarResponse>,
    #[serde(default, rename = "startedDateTime")]
    started: Part,
}

#[derive(Deserialize)]
struct HarResponse {
    #[serde(default)]
    status: Part,
    #[serde(default)]
    headers: Part,
}

impl HarEntry {
    fn recorded(self) -> Result<Recorded, Skip> {
        let request = &self.request.0;
        let (method, url) =
            request["method"].as_str().zip(request["url"].as_str()).ok_or(Skip::Unreadable)?;
        let url = Url::parse(url.trim().as_bytes())
            .map_err(|error| if error == UrlError::Scheme { Skip::NotHttp } else { Skip::BadRequest })?;
        let mut recorded =
            Recorded::new(method.trim().to_ascii_uppercase().as_bytes(), url.without_fragment());
        recorded.headers = pairs(&request["headers"])?
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        recorded.body = match request["postData"]["text"].as_str() {
            Some(text) => text.into(),
            // Browsers disagree on whether `params` are escaped, so the body cannot be made again from them.
            None if !pairs(&request["postData"]["params"])?.is_empty() => return Err(Skip::BadRequest),
            None => Vec::new(),
        };
        let headers = self.response.as_ref().and_then(|it| pairs(&it.headers.0).ok()).unwrap_or_default();
        let content_type = headers.into_iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        recorded.response_type = content_type.map(|(_, value)| value.into());
        recorded.status = self.response.and_then(|response| status(&response.status.0));
        recorded.time = self.started.0.as_str().and_then(line::time);
        Ok(recorded)
    }
}

fn status(value: &Value) -> Option<u16> {
    line::status(value.as_str().map_or_else(|| value.to_string(), String::from).as_bytes())
}

fn pairs(list: &Value) -> Result<Vec<(&str, &str)>, Skip> {
    let pairs = list.as_array().into_iter().flatten();
    pairs.map(|pair| pair["name"].as_str().zip(pair["value"].as_str()).ok_or(Skip::Unreadable)).collect()
}

/// Fails once `allowance` bytes have been read without it being renewed.
struct Limited<'a, R> {
    text: R,
    allowance: &'a Cell<usize>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(out)?;
        let left = self.allowance.get().checked_sub(length);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an entry is over the limit of 128 MiB"))?);
        Ok(length)
    }
}

const MAX_ENTRY: usize = 128 << 20;
