//! From a URI to a file: `root`, `alias`, `try_files`, `index`, `gzip_static`, and the file itself.

use std::{os::unix::ffi::OsStrExt, path::Path};

use phasegate_module::{
    Bytes,
    host::{Body, Connections, Errand, FileKind, Looked, Purpose, Reply},
};
use phasegate_nginx_conf::{Alias, GzipStatic, Handler, Otherwise, Template};

use crate::{
    filters::Shape,
    uri,
    walk::{Flow, Next, Stop, Walk},
};

/// `path`, from `folder` unless it is absolute.
pub(crate) fn under(folder: &Path, path: Vec<u8>) -> Vec<u8> {
    if path.starts_with(b"/") { path } else { [folder.as_os_str().as_bytes(), b"/", &path].concat() }
}

impl Walk<'_> {
    /// What the disk has at the path that `path` gives.
    pub(crate) fn look(
        &mut self,
        purpose: Purpose,
        path: impl FnOnce(&mut Self) -> Flow<Vec<u8>>,
    ) -> Flow<Looked> {
        match self.reply.take() {
            Some(Reply::Looked(found)) => Ok(found),
            Some(_) => Err(Stop::Status(500)),
            None => Err(Stop::Ask(Errand::Look { path: path(self)?, purpose })),
        }
    }

    /// `$document_root`
    pub(crate) fn root(&mut self) -> Vec<u8> {
        let written = &self.scope().files.root;
        let mut root = Vec::with_capacity(128);
        self.write(written, &mut root);
        if written.literal().is_some() { root } else { under(&self.conf.prefix, root) }
    }

    /// `$request_filename`
    pub(crate) fn file_name(&mut self) -> Flow<Vec<u8>> {
        let mut path = self.root();
        let frame = &self.state.frame;
        let covered = match self.scope().files.alias {
            Some(_) if frame.has_left_location => return Err(Stop::Status(500)),
            Some(Alias::OfPrefix(length)) => length,
            Some(Alias::OfAll) if !frame.adds_uri_to_alias => frame.uri.len(),
            _ => 0,
        };
        path.extend_from_slice(frame.uri.get(covered..).ok_or(Stop::Status(500))?);
        Ok(path)
    }

    pub(crate) fn try_file(&mut self, at: usize) -> Flow {
        let Some(try_files) = &self.location().try_files else { return Ok(Next::Content) };
        let alias = self.scope().files.alias;
        if alias.is_some() && self.state.frame.has_left_location {
            return Err(Stop::Status(500));
        }
        let Some((candidate, is_folder)) = try_files.candidates.get(at) else {
            self.cite(try_files.line);
            return match &try_files.otherwise {
                Otherwise::Status(status) => Err(Stop::Status(*status)),
                Otherwise::Redirect(target) => {
                    let target = self.name_under_root(target);
                    self.redirect_to(target)
                }
            };
        };
        let found = self.look(Purpose::Test, |walk| {
            let mut path = walk.root();
            path.append(&mut walk.name_under_root(candidate));
            Ok(path)
        })?;
        if !found.kind.exists() || (found.kind == FileKind::Folder) != *is_folder {
            return Ok(Next::TryFile(at + 1));
        }
        self.cite(try_files.line);
        let name = self.name_under_root(candidate);
        let frame = &mut self.state.frame;
        match alias {
            Some(Alias::OfAll) if *is_folder => {}
            Some(Alias::OfPrefix(length)) => {
                frame.uri.truncate(length);
                frame.uri.extend_from_slice(&name);
            }
            _ => {
                frame.uri = name;
                frame.adds_uri_to_alias = alias.is_some();
            }
        }
        Ok(Next::Content)
    }

    /// An entry of `try_files`. One with variables loses the start for which an alias stands.
    fn name_under_root(&mut self, entry: &Template) -> Vec<u8> {
        let mut name = self.evaluate(entry);
        if let Some(Alias::OfPrefix(length)) = self.scope().files.alias
            && entry.literal().is_none()
            && self.state.frame.uri.get(..length).is_some_and(|start| name.starts_with(start))
        {
            name.drain(..length);
        }
        name
    }

    /// `target` is a URI with its arguments, or the name of a location.
    pub(crate) fn redirect_to(&mut self, mut target: Vec<u8>) -> Flow {
        if target.starts_with(b"@") {
            return self.redirect_to_named(&target);
        }
        let args = uri::split_args(&mut target);
        self.redirect_internally(target, args)
    }

    pub(crate) fn content(&mut self) -> Flow {
        let only_reads = matches!(self.method(), "GET" | "HEAD");
        match &self.server.locations[self.state.frame.handler].handler {
            Some(Handler::Pass(_)) if self.conf.reads_request_body => Ok(Next::ReadRequest),
            Some(Handler::Pass(_)) => Ok(Next::WritePass),
            Some(Handler::Connections) if only_reads => self.send_connections(),
            Some(Handler::EmptyGif) if only_reads => {
                let modified = Some(EMPTY_GIF_DATE);
                self.draft_head(200, Some(b"image/gif"), EMPTY_GIF.len() as u64);
                self.send(Shape { modified, ..Shape::default() }, Body::Text(Bytes::from_static(EMPTY_GIF)))
            }
            Some(Handler::EmptyGif | Handler::Connections) => Err(Stop::Status(405)),
            None if !only_reads && self.method() != "POST" => Err(Stop::Status(405)),
            None if self.state.frame.uri.ends_with(b"/") => Ok(Next::Index(0)),
            None if only_reads && self.scope().files.gzip_static != GzipStatic::Off => {
                Ok(Next::Precompressed)
            }
            None => Ok(Next::File),
        }
    }

    pub(crate) fn index(&mut self, at: usize) -> Flow {
        let Some(name) = self.scope().files.index.get(at) else { return Ok(Next::Listing) };
        let name = self.evaluate(name);
        let mut uri = Vec::new();
        if !name.starts_with(b"/") {
            let found = self.look(Purpose::Test, |walk| Ok([walk.file_name()?, name.clone()].concat()))?;
            match found.kind {
                FileKind::Missing if at == 0 => return Ok(Next::CheckFolder),
                FileKind::Missing => return Ok(Next::Index(at + 1)),
                kind if kind.exists() => uri.clone_from(&self.state.frame.uri),
                kind => return Err(self.file_failure(kind, Self::file_name)),
            }
        }
        uri.extend_from_slice(&name);
        let args = self.state.frame.args.clone();
        self.redirect_internally(uri, args)
    }

    pub(crate) fn check_folder(&mut self) -> Flow {
        match self.look(Purpose::Test, Self::file_name)?.kind {
            FileKind::Folder | FileKind::Forbidden => Ok(Next::Index(1)),
            kind => Err(self.file_failure(kind, Self::file_name)),
        }
    }

    pub(crate) fn precompressed(&mut self) -> Flow {
        let scope = self.scope();
        let is_always = scope.files.gzip_static == GzipStatic::Always;
        let is_accepted = is_always || self.accepts_gzip();
        if !is_accepted && !scope.output.gzip.varies {
            return Ok(Next::File);
        }
        let found = self.look(Purpose::Send, |walk| Ok([&walk.file_name()?[..], b".gz"].concat()))?;
        if found.kind != FileKind::File {
            return Ok(Next::File);
        }
        self.state.frame.varies |= !is_always;
        if is_accepted { self.send_file(found, true) } else { Ok(Next::File) }
    }

    pub(crate) fn file(&mut self) -> Flow {
        let needs_bytes = self.state.frame.is_included
            || self.scope().output.includes.is_on
                && self.has_includes(Self::type_of_uri(self.scope(), &self.state.frame.uri).as_bytes());
        let found = self.look(if needs_bytes { Purpose::Read } else { Purpose::Send }, Self::file_name)?;
        match found.kind {
            FileKind::Folder => self.redirect_to_folder(),
            FileKind::File if self.method() == "POST" => Err(Stop::Status(405)),
            FileKind::File => self.send_file(found, false),
            kind => Err(self.file_failure(kind, Self::file_name)),
        }
    }

    fn send_file(&mut self, file: Looked, is_gzipped: bool) -> Flow {
        self.draft_head(200, None, file.size);
        let headers = &mut self.draft.response.headers;
        if !self.server.locations[self.state.frame.location].scope.files.omits_etag {
            let mut tag = [0; 40];
            let mut room = &mut tag[..];
            _ = std::io::Write::write_fmt(&mut room, format_args!("\"{:x}-{:x}\"", file.modified, file.size));
            let length = 40 - room.len();
            headers.append("ETag", &tag[..length]);
        }
        if is_gzipped {
            headers.append("Content-Encoding", "gzip");
        }
        let shape = Shape {
            modified: Some(file.modified),
            allows_ranges: !is_gzipped,
            is_precompressed: is_gzipped,
            ..Shape::default()
        };
        self.send(
            shape,
            file.bytes.map_or_else(|| Body::File(vec![(String::new(), 0..file.size)]), Body::Text),
        )
    }

    /// `stub_status`
    fn send_connections(&mut self) -> Flow {
        let figures = self.draft.connections;
        let Connections { open, accepted, handled, requests, reading, writing } = figures;
        let text = format!(
            "Active connections: {open} \nserver accepts handled requests\n {accepted} {handled} {requests} \n\
             Reading: {reading} Writing: {writing} Waiting: {} \n",
            figures.waiting()
        );
        self.send_text(200, Some(b"text/plain"), text.into())
    }

    /// Answers with `text`, whose type follows from the URI unless it is given.
    pub(crate) fn send_text(&mut self, status: u16, media_type: Option<&[u8]>, text: Bytes) -> Flow {
        self.draft_head(status, media_type, text.len() as u64);
        self.send(Shape::default(), Body::Text(text))
    }

    /// The type that `types` gives the URI.
    pub(crate) fn type_of_uri<'s>(scope: &'s phasegate_nginx_conf::Scope, uri: &[u8]) -> &'s str {
        let files = &scope.files;
        let name = uri.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let ending =
            name.iter().rposition(|&byte| byte == b'.').filter(|&dot| dot > 0).map(|dot| &name[dot + 1..]);
        let listed = ending.and_then(|ending| {
            files.types.get(ending).or_else(|| files.types.get(&ending.to_ascii_lowercase()[..]))
        });
        listed.unwrap_or(&files.default_type)
    }
}

/// One transparent pixel.
const EMPTY_GIF: &[u8] =
    b"GIF89a\x01\0\x01\0\x80\x01\0\0\0\0\xff\xff\xff!\xf9\x04\x01\0\0\x01\0,\0\0\0\0\x01\0\x01\0\0\x02\x02L\x01\0;";
/// The `Last-Modified` that clients hold for it.
const EMPTY_GIF_DATE: u64 = 23_349_600;
