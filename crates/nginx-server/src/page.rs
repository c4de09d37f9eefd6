//! What follows an error or a redirect: `error_page`, or else the built-in page.

use std::time::Duration;

use phasegate_http_head::reason_phrase;
use phasegate_module::host::{Body, Drafted};
use phasegate_nginx_conf::ErrorPage;

use crate::{
    filters::Shape,
    walk::{Flow, MAX_CHANGES, Next, Stop, Walk},
};

impl Walk<'_> {
    pub(crate) fn error(&mut self, status: u16) -> Flow {
        self.reply = None;
        if matches!(status, 408 | 444 | 499) {
            self.state.next = Next::Done;
            return Err(Stop::Emit(Drafted::Close(status)));
        }
        let scope = self.scope();
        let frame = &mut self.state.frame;
        frame.error_status = status;
        frame.carried_type = None;
        frame.has_dropped_body |= status == 413;
        if matches!(status, 400 | 413 | 414 | 494..=497 | 500 | 501)
            || self.exchange.request.method == "TRACE"
        {
            self.draft.keepalive = Some(Duration::ZERO);
        }
        if !frame.has_used_error_page && !scope.error_pages.is_empty() && frame.changes <= MAX_CHANGES {
            frame.has_used_error_page = !scope.has_recursive_error_pages;
            if let Some(page) = scope.error_pages.iter().find(|page| page.status == status) {
                return self.error_page(page);
            }
        }
        if (494..=497).contains(&status) {
            frame.error_status = 400;
        }
        self.built_in_page(status)
    }

    fn error_page(&mut self, page: &ErrorPage) -> Flow {
        self.cite(page.line);
        let target = self.evaluate(&page.target);
        let is_head = self.method() == "HEAD";
        let frame = &mut self.state.frame;
        frame.error_status = page.becomes.unwrap_or(frame.error_status);
        if target.starts_with(b"/") || target.starts_with(b"@") {
            frame.has_become_get |= target.starts_with(b"/") && !is_head;
            return self.redirect_to(target);
        }
        let status = page.becomes.filter(|status| matches!(status, 301..=303 | 307 | 308)).unwrap_or(302);
        frame.error_status = status;
        frame.redirect = Some(target);
        self.built_in_page(status)
    }

    fn built_in_page(&mut self, status: u16) -> Flow {
        let title = match status {
            302 => "302 Found".into(),
            401 => "401 Authorization Required".into(),
            494 => "400 Request Header Or Cookie Too Large".into(),
            495 => "400 The SSL certificate error".into(),
            496 => "400 No required SSL certificate was sent".into(),
            497 => "400 The plain HTTP request was sent to HTTPS port".into(),
            301 | 303 | 307 | 308 | 400 | 402..=406 | 408..=416 | 421 | 429 | 500..=505 | 507 => {
                format!("{status} {}", reason(status))
            }
            _ => String::new(),
        };
        if title.is_empty() {
            return self.send_text(status, Some(b""), Default::default());
        }
        let page = format!(
            "<html>\r\n<head><title>{title}</title></head>\r\n<body>\r\n<center><h1>{title}</h1></center>\r\n\
             <hr><center>Phasegate</center>\r\n</body>\r\n</html>\r\n"
        );
        self.draft_head(status, Some(b"text/html"), page.len() as u64);
        self.send(Shape::default(), Body::Text(page.into()))
    }
}

/// The phrase in NGINX's status line.
pub(crate) fn reason(status: u16) -> &'static str {
    match status {
        302 => "Moved Temporarily",
        405 => "Not Allowed",
        408 => "Request Time-out",
        413 => "Request Entity Too Large",
        414 => "Request-URI Too Large",
        416 => "Requested Range Not Satisfiable",
        503 => "Service Temporarily Unavailable",
        504 => "Gateway Time-out",
        _ => reason_phrase(status),
    }
}
