//! `ssi`: carries out the commands in a page.
//!
//! The page is read whole, and its includes are asked for one after the other. Nothing is sent until all are there, so one
//! that fails cannot leave the client with half a response.

mod command;
mod values;

use std::{collections::HashMap, mem};

use command::Command;
use phasegate_http_head::ResponseHead;
use phasegate_module::{
    Bytes,
    host::{Body, Errand},
    output::Transform,
};
use phasegate_nginx_conf::Level;

use crate::{
    filters::Shape,
    listing::escape_html,
    substitute::Substitute,
    uri,
    walk::{Flow, Next, Stop, Walk},
};

/// What a response's pages share.
#[derive(Default)]
pub(crate) struct Pages {
    /// The response's, while subrequests use the draft.
    head: ResponseHead,
    is_unbuffered: bool,
    /// Each is included by the one before it.
    open: Vec<Page>,
    out: Vec<u8>,
    variables: HashMap<Vec<u8>, Vec<u8>>,
    blocks: HashMap<Vec<u8>, Bytes>,
    includes: usize,
    /// Bytes that have been written, to the response or to variables.
    spent: usize,
    is_over_limit: bool,
}

#[derive(Default)]
struct Page {
    rest: Bytes,
    /// It is the response of a subrequest, which ends with it. Otherwise it is the client's, or a block.
    ends_subrequest: bool,
    branch: Branch,
    time_format: Option<String>,
    error_text: Option<Vec<u8>>,
    /// The `include` whose response is awaited.
    awaits: Command,
}

/// Where a page is within an `if`, of which there is only one at a time.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Branch {
    #[default]
    Outside,
    Taken,
    NoneSoFar,
    Passed,
}

/// An error says what is wrong with a command.
type Outcome<T = ()> = Result<T, &'static str>;

impl Walk<'_> {
    pub(crate) fn has_includes(&self, media_type: &[u8]) -> bool {
        let settings = &self.scope().output.includes;
        settings.is_on && settings.types.has(media_type)
    }

    /// Whether the drafted response is a page with commands. If so, it loses the headers that would no longer be true.
    pub(crate) fn prepare_page(&mut self, shape: Shape, length: Option<u64>) -> bool {
        let response = &self.draft.response;
        let is_plain = response.headers.get("content-encoding").is_none() && !response.opens_tunnel();
        if !is_plain
            || length == Some(0)
            || response.forbids_body()
            || !self.has_includes(self.bare_type(shape))
        {
            return false;
        }
        let keeps_date = self.scope().output.includes.keeps_last_modified;
        let headers = &mut self.draft.response.headers;
        let weak_tag = headers.get("etag").filter(|_| keeps_date);
        let weak_tag = weak_tag.map(|tag| [b"W/", tag.strip_prefix(b"W/").unwrap_or(tag)].concat());
        ["content-length", "accept-ranges", "etag"].into_iter().for_each(|name| headers.remove(name));
        weak_tag.into_iter().for_each(|tag| headers.append("ETag", tag));
        if !keeps_date {
            headers.remove("last-modified");
        }
        true
    }

    /// `text` is the body of the finished head in the draft.
    pub(crate) fn begin_page(&mut self, text: Bytes) -> Next {
        let page = Page { rest: substituted(text, self.state.substitute.take()), ..Page::default() };
        let head = mem::take(&mut self.draft.response);
        let is_unbuffered = self.draft.is_unbuffered;
        self.state.pages =
            Some(Box::new(Pages { head, is_unbuffered, open: vec![page], ..Pages::default() }));
        Next::Interpret
    }

    /// Copies the text up to the next command, and carries that out.
    pub(crate) fn interpret(&mut self) -> Flow {
        let pages = self.pages();
        if pages.is_over_limit {
            return self.give_up_page();
        }
        let Some(page) = pages.open.last_mut() else { return self.finish_pages() };
        let whole = page.rest.clone();
        let mut rest = &whole[..];
        let (text, command) = Command::take(&mut rest);
        page.rest = whole.slice_ref(rest);
        let is_shown = matches!(page.branch, Branch::Outside | Branch::Taken);
        if is_shown {
            pages.write(text);
        }
        let Some(command) = command else {
            if pages.open.pop().is_some_and(|page| page.ends_subrequest) {
                self.leave_subrequest();
            }
            return Ok(Next::Interpret);
        };
        let outcome = match &command.name[..] {
            b"if" | b"elif" | b"else" | b"endif" => self.branch(&command),
            _ if !is_shown => Ok(()),
            b"include" => match self.include(command) {
                Ok(next) => return Ok(next),
                Err(why) => Err(why),
            },
            b"echo" => self.echo(&command),
            b"set" => self.set_in_page(&command),
            b"config" => self.configure(&command),
            b"block" => self.take_block(&command),
            _ => Err("a command is unknown or malformed"),
        };
        if let Err(why) = outcome {
            self.complain(why);
        }
        Ok(Next::Interpret)
    }

    /// The subrequest of an `include` has its response, whose head is in the draft.
    pub(crate) fn take_included(&mut self, shape: Shape, body: Body) -> Flow {
        let text = if let Body::Text(text) = body { text } else { Bytes::new() };
        let command = mem::take(&mut self.page().awaits);
        let has_failed = self.state.frame.error_status >= 300 || text.is_empty();
        if let Some(name) = command.get("set") {
            self.pages().is_over_limit |= text.len() > self.scope().output.includes.max_value;
            _ = self.set_page_variable(name, if has_failed { Vec::new() } else { text.into() });
            self.leave_subrequest();
            return Ok(Next::Interpret);
        }
        let stub = command.get("stub").filter(|_| has_failed);
        if let Some(block) = stub.and_then(|name| self.pages().blocks.get(name).cloned()) {
            self.leave_subrequest();
            self.pages().open.push(Page { rest: block, ..Page::default() });
            return Ok(Next::Interpret);
        }
        let media_type = self.bare_type(shape).to_vec();
        let text = substituted(text, self.substitute_in(&media_type));
        if self.has_includes(&media_type) {
            self.pages().open.push(Page { rest: text, ends_subrequest: true, ..Page::default() });
        } else {
            self.pages().write(&text);
            self.leave_subrequest();
        }
        Ok(Next::Interpret)
    }

    fn include(&mut self, command: Command) -> Outcome<Next> {
        let mut target =
            self.expand(command.get("virtual").or(command.get("file")).ok_or("an include has no URI")?)?;
        if !target.starts_with(b"/") {
            let own = &self.state.frame.uri;
            let mut folder = Vec::new();
            uri::escape_path(
                &own[..own.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1)],
                &mut folder,
            );
            target.splice(..0, folder);
        }
        let (path, args) = uri::read_target(&target).ok_or("the URI of an include is unsafe")?;
        self.pages().includes += 1;
        if self.pages().includes > MAX_INCLUDES {
            return Err("a response has more than 100 includes");
        }
        self.page().awaits = command;
        let next = self.begin_subrequest(path, args);
        self.state.frame.is_included = true;
        Ok(next)
    }

    fn echo(&mut self, command: &Command) -> Outcome {
        let Some(value) = self.page_variable(command.get("var").ok_or("an echo has no var")?) else {
            self.pages().write(command.get("default").unwrap_or(b"(none)"));
            return Ok(());
        };
        let mut encoded = Vec::new();
        match command.get("encoding").unwrap_or(b"entity") {
            b"entity" => escape_html(&value, &mut encoded),
            b"url" => uri::escape(
                &value,
                |byte| byte.is_ascii_graphic() && !br##""#%'<>\^`{|}"##.contains(&byte),
                &mut encoded,
            ),
            b"none" => encoded = value,
            _ => return Err("an encoding is unknown"),
        }
        self.pages().write(&encoded);
        Ok(())
    }

    fn set_in_page(&mut self, command: &Command) -> Outcome {
        let (name, value) =
            command.get("var").zip(command.get("value")).ok_or("a set needs var and value")?;
        let value = self.expand(value)?;
        self.set_page_variable(name, value)
    }

    fn configure(&mut self, command: &Command) -> Outcome {
        let page = self.page();
        if let Some(format) = command.get("timefmt") {
            page.time_format = Some(String::from_utf8_lossy(format).into());
        }
        if let Some(text) = command.get("errmsg") {
            page.error_text = Some(text.into());
        }
        Ok(())
    }

    /// Keeps what stands before `endblock`, for an `include` that names it as its stub.
    fn take_block(&mut self, command: &Command) -> Outcome {
        let name = command.get("name").ok_or("a block has no name")?;
        let whole = mem::take(&mut self.page().rest);
        let mut rest = &whole[..];
        loop {
            let start = whole.len() - rest.len();
            let (text, command) = Command::take(&mut rest);
            if command.ok_or("a block has no end")?.name == b"endblock" {
                self.page().rest = whole.slice_ref(rest);
                self.pages().blocks.insert(name.into(), whole.slice(..start + text.len()));
                return Ok(());
            }
        }
    }

    fn branch(&mut self, command: &Command) -> Outcome {
        let branch = match (&command.name[..], self.page().branch) {
            (b"if", Branch::Outside) | (b"elif", Branch::NoneSoFar) => {
                self.page().branch = Branch::Passed;
                let holds = self.holds_in_page(command.get("expr").ok_or("a condition has no expr")?)?;
                if holds { Branch::Taken } else { Branch::NoneSoFar }
            }
            (b"if", _) | (_, Branch::Outside) => return Err("an if is within another, or is missing"),
            (b"endif", _) => Branch::Outside,
            (b"else", Branch::NoneSoFar) => Branch::Taken,
            _ => Branch::Passed,
        };
        self.page().branch = branch;
        Ok(())
    }

    fn complain(&mut self, why: &str) {
        // A page of nothing but mistakes must not fill the log.
        if self.draft.messages.len() < MAX_COMPLAINTS {
            self.report(Level::Error, format_args!("in SSI, {why}"));
        }
        if !self.scope().output.includes.hides_errors {
            let own = self.page().error_text.clone();
            self.pages()
                .write(own.as_deref().unwrap_or(b"[an error occurred while processing the directive]"));
        }
    }

    fn finish_pages(&mut self) -> Flow {
        let pages = self.state.pages.take().unwrap_or_default();
        self.draft.response = pages.head;
        self.draft.is_unbuffered = pages.is_unbuffered;
        // NGINX tells no length, and a body that passes a filter has none.
        self.state.substitute = Some(Box::default());
        self.respond(Body::Text(pages.out.into()))
    }

    fn give_up_page(&mut self) -> Flow {
        self.report(Level::Error, format_args!("in SSI, a page or a variable is too large"));
        while self.is_subrequest() {
            self.leave_subrequest();
        }
        self.state.pages = None;
        self.state.gzip_level = None;
        // The page for the error may be such a page too.
        self.count_change()?;
        Err(Stop::Status(500))
    }

    fn leave_subrequest(&mut self) {
        self.state.frame = self.state.parents.pop().unwrap_or_default();
    }

    fn pages(&mut self) -> &mut Pages {
        self.state.pages.get_or_insert_default()
    }

    fn page(&mut self) -> &mut Page {
        self.pages().open.last_mut().expect("a command or an include belongs to an open page")
    }
}

impl Pages {
    fn write(&mut self, text: &[u8]) {
        if self.spend(text.len()).is_ok() {
            self.out.extend_from_slice(text);
        }
    }

    fn spend(&mut self, length: usize) -> Outcome {
        self.spent += length;
        self.is_over_limit |= self.spent > Errand::MAX_BODY;
        if self.is_over_limit { Err("the page is too large") } else { Ok(()) }
    }
}

/// `sub_filter` comes before `ssi`, and does not see what that puts in.
fn substituted(text: Bytes, substitute: Option<Box<Substitute>>) -> Bytes {
    let Some(mut substitute) = substitute else { return text };
    let mut out = Vec::new();
    substitute.piece(&text, &mut out);
    substitute.finish(&mut out);
    out.into()
}

const MAX_INCLUDES: usize = 100;
const MAX_COMPLAINTS: usize = 10;
