//! Walks the tree of directives, and builds a [`Conf`].
//!
//! A new directive is one arm of a `match`: in `scope` if blocks inherit it, in `pass` if it belongs to `proxy_` and its
//! kin, and in `tuning` if it changes no answer. Whatever no arm takes is unsupported.

mod access;
mod args;
mod listen;
mod location;
mod log;
mod output;
mod pass;
mod scope;
mod script;
mod slips;
mod stream;
mod tls;
mod tuning;
mod upstream;
mod variables;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use foldhash::HashMap;

use crate::{
    Conf, Error, ErrorLog, Finding, Kind, LimitZone, Line, List, LogFormat, LogPlace, Process, Regex, Socket,
    Transport, syntax::Directive,
};

struct Builder {
    conf: Conf,
    findings: BTreeSet<Finding>,
    /// The first mistake that NGINX would refuse too.
    error: Option<Error>,
    is_in_stream: bool,
    variables: variables::Declared,
    regexes: HashMap<(String, bool), Arc<Regex>>,
    /// `None` is one that is unsupported, here and in `limit_zones`.
    log_formats: HashMap<String, Option<Arc<LogFormat>>>,
    limit_zones: HashMap<String, Option<Arc<LimitZone>>>,
    log_places: HashMap<LogPlace, usize>,
    /// Those outside of any block.
    error_logs: List<ErrorLog>,
    transports: HashMap<Transport, usize>,
    /// For each group, the positions of its routes.
    routes: HashMap<usize, Vec<usize>>,
    addresses: HashMap<Socket, usize>,
    /// The addresses that have a `default_server`.
    has_default: BTreeSet<usize>,
}

/// Why a directive is not honoured.
enum Problem {
    Invalid(String),
    Unsupported(String),
    /// See [`Kind::Blocks`].
    Blocks(String),
}

type Outcome<T = ()> = Result<T, Problem>;

fn invalid<T>(why: impl Into<String>) -> Outcome<T> {
    Err(Problem::Invalid(why.into()))
}

fn unsupported<T>(why: impl Into<String>) -> Outcome<T> {
    Err(Problem::Unsupported(why.into()))
}

pub(crate) fn conf(main: &Directive, prefix: PathBuf, folder: PathBuf) -> Result<Conf, Error> {
    let mut builder = Builder::new(prefix, folder);
    builder.main_error_logs(main);
    for directive in main.block() {
        let outcome = builder.main_directive(directive);
        builder.judge(directive, outcome);
    }
    builder.refuse_slips(main);
    builder.bind_addresses();
    // A failed export leaves an empty file, and a reload must not take that for the end of every site.
    if !main.block().iter().any(|directive| matches!(&*directive.name, "http" | "stream")) {
        builder.error.get_or_insert_with(|| Error::at(&main.place, "the config has no http or stream block"));
    }
    match builder.error {
        Some(error) => Err(error),
        None => Ok(Conf { findings: builder.findings.into_iter().collect(), ..builder.conf }),
    }
}

impl Builder {
    fn new(prefix: PathBuf, folder: PathBuf) -> Self {
        let host_name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let conf = Conf {
            prefix,
            folder,
            process: Process::default(),
            disk_cache: Default::default(),
            addresses: Vec::new(),
            servers: Vec::new(),
            streams: Vec::new(),
            variables: Vec::new(),
            groups: Vec::new(),
            group_names: HashMap::default(),
            transports: Vec::new(),
            routes: Vec::new(),
            logs: Vec::new(),
            logs_without_folder: Vec::new(),
            findings: Vec::new(),
            lines: Vec::new(),
            reads_upstream: false,
            reads_request_body: false,
            reads_connections: false,
            variable_names: HashMap::default(),
            time_zone: jiff::tz::TimeZone::system(),
            host_name: host_name.trim().to_ascii_lowercase(),
        };
        Self {
            conf,
            findings: BTreeSet::new(),
            error: None,
            is_in_stream: false,
            variables: variables::Declared::default(),
            regexes: HashMap::default(),
            log_formats: HashMap::default(),
            limit_zones: HashMap::default(),
            log_places: HashMap::default(),
            error_logs: List::default(),
            transports: HashMap::default(),
            routes: HashMap::default(),
            addresses: HashMap::default(),
            has_default: BTreeSet::new(),
        }
    }

    fn main_directive(&mut self, directive: &Directive) -> Outcome {
        let process = &mut self.conf.process;
        match &*directive.name {
            "http" => self.http(directive),
            "stream" => self.stream(directive),
            "events" | "error_log" => {}
            "user" => process.user = Some((directive.arg(0).into(), directive.args.get(1).cloned())),
            "pid" => process.pid = Some(self.conf.prefix.join(args::one(directive)?)),
            "worker_processes" if directive.has("auto") => {}
            "worker_processes" => process.workers = Some(args::number(directive)?.clamp(1, 1024) as usize),
            "worker_shutdown_timeout" => {
                process.shutdown_timeout = Some(args::time(directive)?).filter(|time| !time.is_zero())
            }
            "server" | "location" | "upstream" => {
                return invalid(
                    "this is only a part of a config; give the main file, which has the http block",
                );
            }
            _ => return self.tuning(directive),
        }
        Ok(())
    }

    fn http(&mut self, http: &Directive) {
        self.declare(http, false);
        let mut scope = Arc::new(self.default_scope());
        let is_own = |directive: &&Directive| directive.name != "server" && !is_declaration(&directive.name);
        let (apart, inherited): (Vec<_>, Vec<_>) =
            http.block().iter().filter(is_own).partition(|it| tuning::concerns_no_request(&it.name));
        for directive in apart {
            self.judge::<()>(directive, unsupported("only NGINX runs this"));
        }
        self.apply(&mut scope, inherited);
        http.children("server").for_each(|server| self.server(server, &scope));
        self.conf.variable_names = self.variables.computable_names();
    }

    /// Reads what the blocks within `http` or `stream` refer to by name.
    fn declare(&mut self, block: &Directive, is_stream: bool) {
        self.refuse_slips(block);
        self.is_in_stream = is_stream;
        self.regexes.clear();
        self.define_variables(block);
        self.declare_combined_format();
        for directive in block.block() {
            let outcome = match &*directive.name {
                "upstream" => self.upstream(directive),
                "log_format" => self.log_format(directive),
                "limit_req_zone" | "limit_conn_zone" => self.limit_zone(directive),
                _ => continue,
            };
            self.judge(directive, outcome);
        }
    }

    /// Notes a problem of `directive`, if it has one.
    fn judge<T>(&mut self, directive: &Directive, outcome: Outcome<T>) -> Option<T> {
        let is_garbled = directive.args.iter().any(|arg| !arg.is_ascii() && arg.contains('\u{fffd}'));
        match outcome {
            Ok(_) if is_garbled => self.find(directive, Kind::NeedsNginx, "it is not UTF-8".into()),
            Ok(value) => return Some(value),
            Err(Problem::Unsupported(why)) => self.find(directive, Kind::NeedsNginx, why),
            Err(Problem::Blocks(why)) => self.find(directive, Kind::Blocks, why),
            Err(Problem::Invalid(why)) => {
                self.error.get_or_insert_with(|| Error::at(&directive.place, format!("{directive}: {why}")));
            }
        }
        None
    }

    fn notice(&mut self, directive: &Directive, why: &str) {
        self.find(directive, Kind::Notice, why.into());
    }

    fn find(&mut self, directive: &Directive, kind: Kind, why: String) {
        self.findings.insert(Finding {
            place: directive.place.clone(),
            directive: directive.to_string(),
            why,
            kind,
        });
    }

    /// Lets `explain` cite it.
    fn line(&mut self, directive: &Directive) -> Line {
        self.conf.lines.push((directive.place.clone(), directive.to_string().into()));
        self.conf.lines.len() - 1
    }

    fn regex(&mut self, pattern: &str, ignores_case: bool) -> Outcome<Arc<Regex>> {
        let key = (pattern.to_owned(), ignores_case);
        if let Some(known) = self.regexes.get(&key) {
            return Ok(known.clone());
        }
        let regex = Regex::new(pattern, ignores_case, |name| self.declare_variable(name));
        let regex = Arc::new(regex.map_err(Problem::Unsupported)?);
        self.regexes.insert(key, regex.clone());
        Ok(regex)
    }

    /// The regex of a word such as `~^a` or `~*^a`. `None` if it has no `~`.
    fn marked_regex(&mut self, word: &str) -> Outcome<Option<Arc<Regex>>> {
        let Some(pattern) = word.strip_prefix('~') else { return Ok(None) };
        self.regex(pattern.strip_prefix('*').unwrap_or(pattern), pattern.starts_with('*')).map(Some)
    }
}

fn is_declaration(name: &str) -> bool {
    matches!(
        name,
        "map" | "geo" | "split_clients" | "upstream" | "log_format" | "limit_req_zone" | "limit_conn_zone"
    )
}
