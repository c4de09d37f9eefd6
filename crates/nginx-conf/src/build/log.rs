//! `log_format`, `access_log` and `error_log`.

use std::sync::Arc;

use super::{Builder, Outcome, Problem, args, invalid, unsupported};
use crate::{
    AccessLog, ErrorLog, Escaping, Level, LogFormat, LogOutput, LogPlace, PassUrl, Protocol, Syslog,
    syntax::Directive,
};

impl Builder {
    pub(super) fn declare_combined_format(&mut self) {
        let format = |template| Arc::new(LogFormat { template, escaping: Escaping::Default });
        let combined = self.any_template(COMBINED).ok().map(format);
        self.log_formats = [("combined".into(), combined)].into_iter().collect();
    }

    pub(super) fn log_format(&mut self, directive: &Directive) -> Outcome {
        let Some((name, parts @ [_, ..])) = directive.args.split_first() else {
            return invalid("it takes a name and a format");
        };
        self.log_formats.insert(name.clone(), None);
        let (escaping, parts) = match parts[0].strip_prefix("escape=") {
            Some("json") => (Escaping::Json, &parts[1..]),
            Some("none") => (Escaping::None, &parts[1..]),
            Some(_) => (Escaping::Default, &parts[1..]),
            None => (Escaping::Default, parts),
        };
        let mut template = crate::Template::default();
        for part in parts {
            template.0.extend(self.any_template(part)?.0);
        }
        self.log_formats.insert(name.clone(), Some(LogFormat { template, escaping }.into()));
        Ok(())
    }

    pub(super) fn access_log(&mut self, logs: &mut Vec<AccessLog>, directive: &Directive) -> Outcome {
        let path = directive.arg(0);
        if path == "off" {
            return Ok(());
        }
        if path.contains('$') || directive.args.iter().skip(1).any(|it| it.starts_with("gzip")) {
            return unsupported("only a plain file with a fixed name is supported");
        }
        let name = directive.args.get(1).map_or("combined", |name| name);
        let format = match self.log_formats.get(name) {
            Some(Some(format)) => format.clone(),
            Some(None) => return unsupported("its format is not supported"),
            None => return invalid(format!("no log_format is named {name:?}")),
        };
        let condition = args::parameter(directive, "if").map(|text| self.template(text)).transpose()?;
        let output = self.log_output(path)?;
        self.look_for_folder(&output, directive);
        logs.push(AccessLog { output, format, condition });
        Ok(())
    }

    pub(super) fn error_log(&mut self, logs: &mut Vec<ErrorLog>, directive: &Directive) -> Outcome {
        let level = match directive.arg(1) {
            "" => Level::Error,
            name if name.starts_with("debug") => Level::Debug,
            name => args::choice_in(name, &Level::BY_NAME)?,
        };
        let output = match directive.arg(0) {
            "" => return invalid("it takes a file, and perhaps a level"),
            // Only a debugger reads that.
            written if written.starts_with("memory:") => return Ok(()),
            "stderr" => self.log_output("/dev/stderr")?,
            written => self.log_output(written)?,
        };
        self.look_for_folder(&output, directive);
        logs.push(ErrorLog { output, level });
        Ok(())
    }

    fn look_for_folder(&mut self, output: &LogOutput, directive: &Directive) {
        if let LogPlace::File(path) = &self.conf.logs[output.place]
            && let Some(folder) = path.parent().filter(|folder| !folder.is_dir())
        {
            let (place, folder) = (&directive.place, folder.display());
            self.conf.logs_without_folder.push(format!("{place}: {directive}: there is no folder {folder}"));
        }
    }

    /// Reads those that `http` and `stream` inherit, wherever they stand in the file.
    pub(super) fn main_error_logs(&mut self, main: &Directive) {
        let mut logs = Vec::new();
        for directive in main.children("error_log") {
            let outcome = self.error_log(&mut logs, directive);
            self.judge(directive, outcome);
        }
        if main.children("error_log").next().is_none() {
            let output = self.default_output("logs/error.log");
            logs.extend(output.map(|output| ErrorLog { output, level: Level::Error }));
        }
        self.error_logs = logs.into();
    }

    /// The log of a config that names none.
    pub(super) fn default_log(&mut self) -> Vec<AccessLog> {
        let both = self.log_formats["combined"].clone().zip(self.default_output("logs/access.log"));
        Vec::from_iter(both.map(|(format, output)| AccessLog { output, format, condition: None }))
    }

    fn default_output(&mut self, path: &str) -> Option<LogOutput> {
        self.conf.prefix.join("logs").is_dir().then(|| self.log_output(path).ok())?
    }

    fn log_output(&mut self, written: &str) -> Outcome<LogOutput> {
        let (place, syslog) = match written.strip_prefix("syslog:") {
            Some(parameters) => syslog(parameters).map(|(place, syslog)| (place, Some(syslog.into())))?,
            None if written == "/dev/stderr" => (LogPlace::Stderr, None),
            None => (LogPlace::File(self.conf.prefix.join(written)), None),
        };
        let place = *self.log_places.entry(place).or_insert_with_key(|place| {
            self.conf.logs.push(place.clone());
            self.conf.logs.len() - 1
        });
        Ok(LogOutput { place, syslog })
    }
}

fn syslog(parameters: &str) -> Outcome<(LogPlace, Syslog)> {
    const LOCAL7: u8 = 23;
    let mut syslog =
        Syslog { facility: LOCAL7, severity: Level::Info, tag: "nginx".into(), names_host: true };
    let mut server = None;
    for parameter in parameters.split(',') {
        match parameter.split_once('=').unwrap_or((parameter, "")) {
            ("server", path) if path.starts_with("unix:") => server = Some(path.into()),
            ("server", address) => {
                let url =
                    PassUrl::parse(address, Protocol::Tcp).map_err(|why| Problem::Invalid(why.into()))?;
                server = Some(format!("{}:{}", url.host, url.port.unwrap_or(514)));
            }
            ("facility", name) => {
                syslog.facility = args::choice_in(name, &Vec::from_iter(FACILITIES.split(' ').zip(0..)))?;
            }
            ("severity", name) => syslog.severity = args::choice_in(name, &Level::BY_NAME)?,
            ("tag", tag) => syslog.tag = tag.into(),
            ("nohostname", "") => syslog.names_host = false,
            _ => {
                return invalid(format!(
                    "{parameter:?} is not one of server, facility, severity, tag and nohostname"
                ));
            }
        }
    }
    match server {
        Some(server) => Ok((LogPlace::Syslog(server), syslog)),
        None => invalid("it needs server=ADDRESS"),
    }
}

const COMBINED: &str = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent""#;
/// In the order of their numbers.
const FACILITIES: &str = "kern user mail daemon auth intern lpr news uucp clock authpriv ftp ntp audit alert cron \
                          local0 local1 local2 local3 local4 local5 local6 local7";
