//! The page that lists a folder.

use std::{fmt::Write, io, os::unix::fs::MetadataExt};

use phasegate_http_head::{Known, ResponseHead};
use phasegate_module::HeaderValue;
use phasegate_rules::Escape;
use rustix::fs::Dir;

use super::{Entry, FileBody, Folder, beneath::Root, is_hidden, look_up, name};

/// What a folder holds that would be served.
pub struct Listing {
    /// Folders come first, and then names in order.
    items: Vec<Item>,
    is_cut: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Item {
    is_file: bool,
    name: Vec<u8>,
    size: u64,
    modified: i64,
}

impl Folder {
    /// `path` is empty or has its closing slash. `None` if it is no folder. It waits for the disk.
    pub(super) fn read_listing(&self, root: &Root, path: &[u8]) -> io::Result<Option<Listing>> {
        let own_path = [path, b"."].concat();
        if !matches!(look_up(root, &own_path)?, Entry::Folder) {
            return Ok(None);
        }
        let mut listing = Listing { items: Vec::new(), is_cut: false };
        for (count, entry) in Dir::new(root.open_beneath(&own_path)?)?.enumerate() {
            if count == MAX_LISTED {
                listing.is_cut = true;
                break;
            }
            let name = entry?.file_name().to_bytes().to_vec();
            let inner = [path, &name].concat();
            if is_hidden(&name) || self.is_form_of_another(root, &inner).unwrap_or(true) {
                continue;
            }
            match look_up(root, &inner) {
                Ok(Entry::Folder) => listing.items.push(Item { is_file: false, name, size: 0, modified: 0 }),
                Ok(Entry::File(_, found)) if !self.is_withheld(&inner, &found) => {
                    listing.items.push(Item {
                        is_file: true,
                        name,
                        size: found.len(),
                        modified: found.mtime(),
                    });
                }
                _ => {}
            }
        }
        listing.items.sort_unstable();
        Ok(Some(listing))
    }
}

/// Answers with `listing`, for the client's `path`. Its links are relative, so they hold under any rewrite.
pub fn list(listing: &Listing, path: &[u8], response: &mut ResponseHead) -> FileBody {
    let title = text(path);
    let mut page = format!(
        "<!doctype html>\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>Index of {title}</title>\n<style>td, th {{ padding: 0 1em 0 0; text-align: left }}</style>\n\
         <h1>Index of {title}</h1>\n<table>\n<tr><th>Name<th>Bytes<th>Modified (UTC)\n"
    );
    if path != b"/" {
        page.push_str("<tr><td><a href=\"../\">../</a>\n");
    }
    for Item { is_file, name, size, modified } in &listing.items {
        let slash = if *is_file { "" } else { "/" };
        let link = text(name::encode(name).as_bytes());
        _ = write!(page, "<tr><td><a href=\"./{link}{slash}\">{}{slash}</a>", text(name));
        if *is_file {
            let time = jiff::Timestamp::from_second(*modified).unwrap_or_default();
            _ = write!(page, "<td>{size}<td>{}", time.strftime("%Y-%m-%d %H:%M"));
        }
        page.push('\n');
    }
    page.push_str("</table>\n");
    if listing.is_cut {
        page.push_str("<p>This folder has more than 10,000 entries. The rest are not shown.\n");
    }
    response.reset(200);
    response.headers.append("Content-Type", HeaderValue::HTML.as_bytes());
    response.headers.set_known(Known::ContentLength, page.len().to_string());
    FileBody::of_text(page)
}

fn text(bytes: &[u8]) -> String {
    Escape::html(&String::from_utf8_lossy(bytes))
}

/// With `.` and `..`.
const MAX_LISTED: usize = 10_002;
