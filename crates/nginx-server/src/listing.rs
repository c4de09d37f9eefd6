//! `autoindex`: the page for a folder without an index, in the layout that tools scrape.

use std::io::Write;

use phasegate_module::host::{Body, FileKind, Listed, Purpose};
use phasegate_nginx_conf::Level;
use phasegate_nginx_conf::Listing;

use crate::{
    filters::{Shape, http_date},
    log::escape_json,
    uri,
    walk::{Flow, Stop, Walk},
};

impl Walk<'_> {
    pub(crate) fn listing(&mut self) -> Flow {
        let settings = self.scope().files.listing;
        if !settings.is_on || self.method() == "POST" {
            let path = self.file_name()?;
            self.report(
                Level::Error,
                format_args!("directory index of \"{}\" is forbidden", path.escape_ascii()),
            );
            return Err(Stop::Status(403));
        }
        let mut found = self.look(Purpose::List, Self::file_name)?;
        if found.kind != FileKind::Folder {
            return Err(self.file_failure(found.kind, Self::file_name));
        }
        found.entries.retain(|entry| !entry.name.starts_with(b"."));
        found.entries.sort_by(|one, other| {
            other.is_folder.cmp(&one.is_folder).then_with(|| one.name.cmp(&other.name))
        });
        let (media_type, page) = match settings.is_json {
            true => ("application/json", json(&found.entries)),
            false => ("text/html", self.html(&found.entries, settings)),
        };
        self.draft_head(200, Some(media_type.as_bytes()), page.len() as u64);
        self.send(Shape { hides_length: true, ..Shape::default() }, Body::Text(page.into()))
    }

    fn html(&self, entries: &[Listed], settings: Listing) -> Vec<u8> {
        let mut title = b"Index of ".to_vec();
        escape_html(&self.state.frame.uri, &mut title);
        let mut page = [
            b"<html>\r\n<head><title>",
            &title[..],
            b"</title></head>\r\n<body>\r\n<h1>",
            &title,
            b"</h1><hr><pre><a href=\"../\">../</a>\r\n",
        ]
        .concat();
        let zone =
            if settings.has_local_time { self.conf.time_zone.clone() } else { jiff::tz::TimeZone::UTC };
        let is_utf8 = self
            .scope()
            .output
            .charset
            .as_ref()
            .and_then(|it| it.literal())
            .is_some_and(|it| it.eq_ignore_ascii_case("utf-8"));
        for entry in entries {
            let slash: &[u8] = if entry.is_folder { b"/" } else { b"" };
            page.extend_from_slice(b"<a href=\"");
            uri::escape(
                &entry.name,
                |byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte),
                &mut page,
            );
            page.extend_from_slice(slash);
            page.extend_from_slice(b"\">");
            let starts: Vec<_> =
                (0..entry.name.len()).filter(|&at| !is_utf8 || entry.name[at] & 0xc0 != 0x80).collect();
            if starts.len() > NAME_WIDTH {
                escape_html(&entry.name[..starts[NAME_WIDTH - 3]], &mut page);
                page.extend_from_slice(b"..&gt;</a>");
            } else {
                let slash = if starts.len() < NAME_WIDTH { slash } else { b"" };
                escape_html(&entry.name, &mut page);
                page.extend_from_slice(slash);
                _ = write!(page, "</a>{:1$}", "", NAME_WIDTH - starts.len() - slash.len());
            }
            let date = jiff::ZonedDateTime::new(
                jiff::Timestamp::from_second(entry.modified as i64).unwrap_or_default(),
                zone.clone(),
            );
            _ = write!(page, " {} {}\r\n", date.strftime("%d-%b-%Y %H:%M"), size(entry, settings));
        }
        page.extend_from_slice(b"</pre><hr></body>\r\n</html>\r\n");
        page
    }
}

fn size(entry: &Listed, settings: Listing) -> String {
    let rounded = |shift: u32, unit| format!("{}{unit}", (entry.size + (1 << (shift - 1))) >> shift);
    let text = match entry.size {
        _ if entry.is_folder => "-".into(),
        size if !settings.rounds_sizes || size < 10_000 => size.to_string(),
        0x4000_0000.. => rounded(30, 'G'),
        0x10_0000.. => rounded(20, 'M'),
        _ => rounded(10, 'K'),
    };
    format!("{text:>0$}", if settings.rounds_sizes { 7 } else { 19 })
}

fn json(entries: &[Listed]) -> Vec<u8> {
    let mut page = b"[".to_vec();
    for entry in entries {
        page.extend_from_slice(b"\r\n{ \"name\":\"");
        escape_json(&entry.name, &mut page);
        let kind = if entry.is_folder { "directory" } else { "file" };
        _ = write!(page, "\", \"type\":\"{kind}\", \"mtime\":\"{}\"", http_date(entry.modified as i64));
        if !entry.is_folder {
            _ = write!(page, ", \"size\":{}", entry.size);
        }
        page.extend_from_slice(b" },");
    }
    page.pop_if(|last| *last == b',');
    page.extend_from_slice(b"\r\n]");
    page
}

pub(crate) fn escape_html(text: &[u8], out: &mut Vec<u8>) {
    for byte in text {
        out.extend_from_slice(match byte {
            b'<' => b"&lt;",
            b'>' => b"&gt;",
            b'&' => b"&amp;",
            b'"' => b"&quot;",
            _ => std::slice::from_ref(byte),
        });
    }
}

const NAME_WIDTH: usize = 50;
