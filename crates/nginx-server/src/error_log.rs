//! Writes the lines of `error_log`. They have NGINX's form and its words, since programs such as fail2ban read them.

use std::{fmt::Arguments, io::Write};

use phasegate_module::host::FileKind;
use phasegate_nginx_conf::{Builtin, Level, Variable};

use crate::walk::{Flow, Stop, Walk};

impl Walk<'_> {
    /// Whatever `message` has of the client's text must be escaped.
    pub(crate) fn report(&mut self, level: Level, message: Arguments<'_>) {
        self.report_of("", level, message);
    }

    /// The same, for what concerns the `upstream` at this URL.
    pub(crate) fn report_of(&mut self, upstream: &str, level: Level, message: Arguments<'_>) {
        for log in self.scope().error_logs.iter().filter(|log| level <= log.level) {
            let mut line = Vec::new();
            if let Some(syslog) = &log.output.syslog {
                self.write_syslog_head(syslog, level, &mut line);
            }
            let number = self.exchange.link.as_ref().map_or(0, |link| link.number);
            _ = write!(line, "{} [{}] ", self.local_time().strftime("%Y/%m/%d %H:%M:%S"), level.name());
            _ = write!(line, "{}#0: *{number} {message}", std::process::id());
            self.write_context(upstream, &mut line);
            line.truncate(MAX_LINE);
            line.push(b'\n');
            self.draft.messages.push((log.output.place, line));
        }
    }

    /// Whether any log takes this level. It saves the work of a message that none does.
    pub(crate) fn logs(&self, level: Level) -> bool {
        self.scope().error_logs.iter().any(|log| level <= log.level)
    }

    /// Reports why the file at `path` cannot be had, and gives the status for that.
    pub(crate) fn file_failure(
        &mut self,
        kind: FileKind,
        path: impl FnOnce(&mut Self) -> Flow<Vec<u8>>,
    ) -> Stop {
        let (status, why) = match kind {
            FileKind::Missing => (404, "2: No such file or directory"),
            FileKind::NotUnderFolder => (404, "20: Not a directory"),
            FileKind::Other => (404, "not a regular file"),
            FileKind::Forbidden => (403, "13: Permission denied"),
            _ => (500, "it cannot be read, or is too large for its use"),
        };
        if self.logs(Level::Error)
            && !(status == 404 && self.scope().files.hides_missing)
            && let Ok(path) = path(self)
        {
            self.report(Level::Error, format_args!("open() \"{}\" failed ({why})", path.escape_ascii()));
        }
        Stop::Status(status)
    }

    fn write_context(&mut self, upstream: &str, line: &mut Vec<u8>) {
        let mut value_of = |builtin| {
            let mut value = Vec::new();
            self.write_variable(&Variable::Builtin(builtin), &mut value);
            value.escape_ascii().to_string()
        };
        let [client, address, port, request] =
            [Builtin::RemoteAddr, Builtin::ServerAddr, Builtin::ServerPort, Builtin::Request]
                .map(&mut value_of);
        if self.nginx.is_stream {
            _ = write!(line, ", client: {client}, server: {address}:{port}");
        } else {
            _ = write!(line, ", client: {client}, server: {}, request: \"{request}\"", self.server_name());
        }
        let upstream = Some(upstream.as_bytes()).filter(|url| !url.is_empty());
        for (label, value) in
            [("upstream", upstream), ("host", self.header("host")), ("referrer", self.header("referer"))]
        {
            if let Some(value) = value {
                _ = write!(line, ", {label}: \"{}\"", value.escape_ascii());
            }
        }
    }
}

/// As in NGINX.
const MAX_LINE: usize = 2047;
