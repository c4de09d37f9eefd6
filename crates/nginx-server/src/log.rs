//! Writes the lines of `access_log`.

use std::{io::Write, time::Duration};

use phasegate_module::host::Exchange;
use phasegate_nginx_conf::{Escaping, Level, LogFormat, Part, Syslog};

use crate::{
    Nginx, Visit,
    walk::{State, Walk},
};

/// What only the host knows of a request or a connection that has ended.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    /// From its first byte.
    pub duration: Duration,
    /// Bytes of body from the client.
    pub received: u64,
    /// Bytes of body to the client.
    pub sent: u64,
    /// Whether the client got all of the response.
    pub is_complete: bool,
    /// Bytes of head to the client, if the host has counted them.
    pub head_size: Option<u64>,
    /// Whether it came before the last response on its connection had left.
    pub is_pipelined: bool,
}

/// Takes a position in [`Conf::logs`](phasegate_nginx_conf::Conf::logs), and a whole line for that file.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(usize, &[u8]);

impl Nginx {
    /// Logs a request. It has no `visit` if it was answered before this module saw it.
    pub fn log(&self, exchange: &Exchange, visit: Option<&Visit>, totals: Totals, write: Sink<'_>) {
        let draft = &mut *exchange.draft.borrow_mut();
        match visit {
            Some(visit) => Walk::new(self, exchange, draft, &mut visit.0.borrow_mut()).log(totals, write),
            None => {
                let state = &mut State::default();
                let mut walk = Walk::new(self, exchange, draft, state);
                _ = walk.read_request();
                walk.log(totals, write);
            }
        }
    }
}

impl Walk<'_> {
    pub(crate) fn log(&mut self, totals: Totals, write: Sink<'_>) {
        self.totals = Some(totals);
        for (words, upstream) in std::mem::take(&mut self.draft.troubles) {
            self.report_of(&upstream, Level::Error, format_args!("{words}"));
        }
        let mut line = std::mem::take(&mut self.draft.scratch);
        for log in self.scope().logs.iter() {
            if log.condition.as_ref().is_none_or(|condition| self.is_set(condition)) {
                line.clear();
                if let Some(syslog) = &log.output.syslog {
                    self.write_syslog_head(syslog, syslog.severity, &mut line);
                }
                self.write_line(&log.format, &mut line);
                write(log.output.place, &line);
            }
        }
        self.draft.scratch = line;
    }

    pub(crate) fn write_syslog_head(&self, syslog: &Syslog, level: Level, line: &mut Vec<u8>) {
        let priority = syslog.facility * 8 + level as u8;
        _ = write!(line, "<{priority}>{} ", self.local_time().strftime("%b %e %H:%M:%S"));
        if syslog.names_host {
            _ = write!(line, "{} ", self.conf.host_name);
        }
        _ = write!(line, "{}: ", syslog.tag);
    }

    fn write_line(&mut self, format: &LogFormat, line: &mut Vec<u8>) {
        let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
        for part in &format.template.0 {
            let start = line.len();
            match part {
                Part::Variable(variable)
                    if !self.write_variable(variable, line) && format.escaping == Escaping::Default =>
                {
                    line.push(b'-')
                }
                Part::Variable(_) => {}
                _ => self.write_part(part, line),
            }
            if matches!(part, Part::Text(_)) || line[start..].iter().all(is_plain) {
                continue;
            }
            let value = line.split_off(start);
            match format.escaping {
                Escaping::Json => escape_json(&value, line),
                Escaping::None => line.extend_from_slice(&value),
                Escaping::Default => {
                    for byte in value {
                        if is_plain(&byte) { line.push(byte) } else { _ = write!(line, "\\x{byte:02X}") }
                    }
                }
            }
        }
        line.push(b'\n');
    }
}

pub(crate) fn escape_json(text: &[u8], out: &mut Vec<u8>) {
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            8 => out.extend_from_slice(b"\\b"),
            12 => out.extend_from_slice(b"\\f"),
            ..b' ' => _ = write!(out, "\\u{byte:04X}"),
            _ => out.push(byte),
        }
    }
}
