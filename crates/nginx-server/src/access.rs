//! Limits, `allow` and `deny`, `auth_basic` and `auth_request`, under `satisfy`.

use std::{mem, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use phasegate_http_head::Headers;
use phasegate_module::{
    effect::{Count, PasswordHash, Verify},
    host::{Bucket, Errand, FileKind, Purpose, Reply},
};

use phasegate_nginx_conf::{Level, Settable};

use crate::{
    address, uri,
    walk::{Flow, Frame, Next, Stop, Walk},
};

impl Walk<'_> {
    pub(crate) fn limit_requests(&mut self) -> Flow {
        let access = &self.scope().access;
        self.state.client.see_through(&access.real_ip, self.exchange);
        let limits = &access.request_limits;
        if limits.list.is_empty() || !self.state.limit_req_status.is_empty() {
            return Ok(Next::LimitConnections(0));
        }
        let mut applied = Vec::new();
        let mut buckets = Vec::new();
        for limit in limits.list.iter() {
            let key = self.evaluate(&limit.zone.key);
            if !key.is_empty() {
                applied.push(limit);
                let key = [limit.zone.name.as_bytes(), b"\0", &key].concat();
                buckets.push(Bucket {
                    key,
                    rate: limit.zone.rate,
                    burst: limit.burst,
                    undelayed: limit.undelayed,
                });
            }
        }
        if buckets.is_empty() {
            return Ok(Next::LimitConnections(0));
        }
        let Reply::Counted(counted) =
            self.ask(|_| Errand::Throttle { buckets, waits: !limits.is_dry_run })?
        else {
            return Err(Stop::Status(500));
        };
        applied.iter().for_each(|limit| self.cite(limit.line));
        let is_refused = counted.count > 1;
        self.state.limit_req_status = match (is_refused, counted.resets_in.is_zero(), limits.is_dry_run) {
            (true, _, true) => "REJECTED_DRY_RUN",
            (true, _, false) => "REJECTED",
            (false, true, _) => "PASSED",
            (false, false, true) => "DELAYED_DRY_RUN",
            (false, false, false) => "DELAYED",
        };
        let dry_run = if limits.is_dry_run { ", dry run" } else { "" };
        if let Some(limit) = counted.count.checked_sub(2).and_then(|at| applied.get(at as usize)) {
            let excess = counted.resets_in.as_secs_f64() * limit.zone.rate as f64 / 1000.0;
            let zone = &limit.zone.name;
            self.report(
                limits.log_level,
                format_args!("limiting requests{dry_run}, excess: {excess:.3} by zone \"{zone}\""),
            );
        } else if !counted.resets_in.is_zero() {
            self.state.delay = if limits.is_dry_run { Duration::ZERO } else { counted.resets_in };
            self.report(
                limits.log_level.milder(),
                format_args!("delaying request{dry_run}, for {:?}", counted.resets_in),
            );
        }
        if is_refused && !limits.is_dry_run {
            return Err(Stop::Status(limits.status.unwrap_or(503)));
        }
        Ok(Next::LimitConnections(0))
    }

    pub(crate) fn limit_connections(&mut self, at: usize) -> Flow {
        let limits = &self.scope().access.connection_limits;
        let is_due = at > 0 || self.state.limit_conn_status.is_empty();
        let Some(limit) = limits.list.get(at).filter(|_| is_due) else {
            return Ok(if self.is_subrequest() { Next::TryFile(0) } else { Next::Addresses });
        };
        let key = self.evaluate(&limit.zone.key);
        if key.is_empty() {
            return Ok(Next::LimitConnections(at + 1));
        }
        let count = || Count::in_flight().key(&*limit.zone.name).key(key).up_to(limit.most);
        let reply = self.ask(|_| Errand::Enter(count()))?;
        self.cite(limit.line);
        if matches!(reply, Reply::Counted(counted) if counted.count <= limit.most) {
            self.state.limit_conn_status = "PASSED";
            return Ok(Next::LimitConnections(at + 1));
        }
        self.state.limit_conn_status = if limits.is_dry_run { "REJECTED_DRY_RUN" } else { "REJECTED" };
        let dry_run = if limits.is_dry_run { ", dry run," } else { "" };
        self.report(
            limits.log_level,
            format_args!("limiting connections{dry_run} by zone \"{}\"", limit.zone.name),
        );
        if limits.is_dry_run {
            Ok(Next::LimitConnections(usize::MAX))
        } else {
            Err(Stop::Status(limits.status.unwrap_or(503)))
        }
    }

    pub(crate) fn check_address(&mut self) -> Flow {
        match self.is_address_allowed() {
            Some(true) => self.passed(Next::ReadPasswords),
            Some(false) => {
                if !self.scope().access.satisfies_any {
                    self.report(Level::Error, format_args!("access forbidden by rule"));
                }
                self.refused(403, Next::ReadPasswords)
            }
            None => Ok(Next::ReadPasswords),
        }
    }

    /// `None` if no rule says.
    pub(crate) fn is_address_allowed(&self) -> Option<bool> {
        let rule = self
            .scope()
            .access
            .rules
            .iter()
            .find(|rule| address::has(&rule.peers, self.state.client.ip()))?;
        self.cite(rule.line);
        Some(rule.allows)
    }

    /// One check has let the client in. `next` is the check after it.
    fn passed(&mut self, next: Next) -> Flow {
        if !self.scope().access.satisfies_any {
            return Ok(next);
        }
        self.state.frame.refusal = None;
        self.state.frame.pending.remove("www-authenticate");
        Ok(Next::Admitted)
    }

    fn refused(&mut self, status: u16, next: Next) -> Flow {
        if !self.scope().access.satisfies_any {
            return Err(Stop::Status(status));
        }
        let refusal = &mut self.state.frame.refusal;
        *refusal = refusal.filter(|&earlier| earlier == 401).or(Some(status));
        Ok(next)
    }

    pub(crate) fn admitted(&mut self) -> Flow {
        match self.state.frame.refusal.take() {
            Some(status) => Err(Stop::Status(status)),
            None if self.state.may_serve => Ok(Next::TryFile(0)),
            None => Err(Stop::Pause),
        }
    }

    /// The user and the password of the `Authorization` header.
    pub(crate) fn credentials(&self) -> Option<(Vec<u8>, Vec<u8>)> {
        let (scheme, encoded) = self.header("authorization")?.split_at_checked("Basic ".len())?;
        let encoded = encoded.trim_ascii().split(|&byte| byte == b'=').next()?;
        let mut user =
            STANDARD_NO_PAD.decode(encoded).ok().filter(|_| scheme.eq_ignore_ascii_case(b"Basic "))?;
        let colon = user.iter().position(|&byte| byte == b':').filter(|&at| at > 0)?;
        let password = user.split_off(colon + 1);
        user.pop();
        Some((user, password))
    }

    pub(crate) fn read_passwords(&mut self) -> Flow {
        let access = &self.scope().access;
        let Some(((line, realm), file)) = access.realm.as_ref().zip(access.user_file.as_ref()) else {
            return Ok(Next::Subrequest);
        };
        if self.evaluate(realm) == b"off" {
            return Ok(Next::Subrequest);
        }
        let Some((user, password)) = self.credentials() else {
            self.cite(*line);
            return self.challenge();
        };
        let path = |walk: &mut Self| {
            let path = walk.evaluate(file);
            Ok(crate::files::under(&walk.conf.folder, path))
        };
        let found = self.look(Purpose::Read, path)?;
        self.cite(*line);
        let text = match found.kind {
            FileKind::File => found.bytes.unwrap_or_default(),
            kind => {
                self.file_failure(kind, path);
                return if kind == FileKind::Missing {
                    self.refused(403, Next::Subrequest)
                } else {
                    Err(Stop::Status(500))
                };
            }
        };
        let mut lines = text.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.starts_with(b"#"));
        let Some(rest) = lines.find_map(|line| line.strip_prefix(&user[..])?.strip_prefix(b":")) else {
            let file = path(self)?;
            self.report(
                Level::Error,
                format_args!("user \"{}\" was not found in \"{}\"", user.escape_ascii(), file.escape_ascii()),
            );
            return self.challenge();
        };
        let hash = rest.split(|&byte| byte == b':').next().unwrap_or_default();
        if let Some(plain) = hash.strip_prefix(b"{PLAIN}") {
            return self.judge_password(is_same_secret(plain, &password));
        }
        match str::from_utf8(hash).ok().filter(|hash| PasswordHash::parse(hash).is_ok()) {
            Some(hash) => self.state.password_hash = hash.into(),
            None => return self.fall_back(),
        }
        Ok(Next::CheckPassword)
    }

    pub(crate) fn check_password(&mut self) -> Flow {
        let reply = self.ask(|walk| {
            let password = walk.credentials().unwrap_or_default().1;
            Errand::Verify(Verify::Password { hash: mem::take(&mut walk.state.password_hash), password })
        })?;
        self.judge_password(matches!(reply, Reply::Verified(true)))
    }

    fn judge_password(&mut self, is_right: bool) -> Flow {
        if is_right {
            return self.passed(Next::Subrequest);
        }
        let user = self.credentials().unwrap_or_default().0;
        self.report(Level::Error, format_args!("user \"{}\": password mismatch", user.escape_ascii()));
        self.challenge()
    }

    fn challenge(&mut self) -> Flow {
        let realm =
            self.scope().access.realm.as_ref().map(|(_, realm)| self.evaluate(realm)).unwrap_or_default();
        let challenge = [b"Basic realm=\"", &realm[..], b"\""].concat();
        uri::append_header(&mut self.state.frame.pending, "WWW-Authenticate", &challenge);
        self.refused(401, Next::Subrequest)
    }

    pub(crate) fn ask_for_permission(&mut self) -> Flow {
        let Some((line, uri)) = &self.scope().access.auth_request else { return Ok(Next::Admitted) };
        self.cite(*line);
        Ok(self.begin_subrequest(uri.as_bytes().into(), Vec::new()))
    }

    /// The subrequest of `auth_request` has its response, whose head is in the draft. `parent` is the client's own request.
    pub(crate) fn take_permission(&mut self, parent: Frame) -> Flow {
        let variables = &self.server.locations[parent.location].scope.access.auth_variables;
        let mut args = None;
        for (variable, value) in variables.iter() {
            self.set(*variable, value);
            if let Settable::Args = variable {
                args = Some(self.state.frame.args.clone());
            }
        }
        self.state.frame = parent;
        if let Some(args) = args {
            self.state.frame.args = args;
            self.state.frame.is_rewritten = true;
        }
        // These were the subrequest's.
        self.state.upstream_headers = Headers::default();
        self.state.cache_status = "";
        self.draft.attempts.clear();
        let status = mem::take(&mut self.draft.response.status);
        match status {
            200..300 => self.passed(Next::Admitted),
            401 => {
                if let Some(challenge) = self.draft.response.headers.get("www-authenticate") {
                    self.state.frame.pending.append("WWW-Authenticate", challenge);
                }
                self.refused(401, Next::Admitted)
            }
            403 => self.refused(403, Next::Admitted),
            _ => {
                self.report(Level::Error, format_args!("auth request unexpected status: {status}"));
                Err(Stop::Status(500))
            }
        }
    }
}

/// The time that it takes does not tell where they differ.
pub(crate) fn is_same_secret(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && one.iter().zip(other).fold(0, |all, (one, other)| all | (one ^ other)) == 0
}
