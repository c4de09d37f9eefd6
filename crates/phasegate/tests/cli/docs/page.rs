use std::{fs, path::PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::workspace;

/// What the tests need from a Markdown file.
#[derive(Default)]
pub(super) struct Page {
    pub(super) links: Vec<Excerpt>,
    path: PathBuf,
    /// Each with its language.
    blocks: Vec<(String, Excerpt)>,
    anchors: Vec<String>,
}

pub(super) struct Excerpt {
    pub(super) text: String,
    line: usize,
}

impl Page {
    /// README.md with the pages beside it, and everything under docs/.
    pub(super) fn all() -> Vec<Self> {
        let top = fs::read_dir(workspace()).unwrap().map(|entry| entry.unwrap().path());
        let mut pending: Vec<_> = top.filter(|path| path.is_file() || path.ends_with("docs")).collect();
        let mut pages = Vec::new();
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|extension| extension == "md") {
                pages.push(Self::read(path));
            }
        }
        pages
    }

    pub(super) fn read(path: PathBuf) -> Self {
        let markdown =
            fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let (mut page, mut text, mut language) =
            (Self { path, ..Self::default() }, String::new(), String::new());
        for (event, span) in Parser::new_ext(&markdown, Options::ENABLE_TABLES).into_offset_iter() {
            let excerpt = |text: &str| Excerpt {
                text: text.into(),
                line: markdown[..span.start].matches('\n').count() + 1,
            };
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(excerpt(&dest_url))
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    language =
                        if let CodeBlockKind::Fenced(info) = kind { info.to_string() } else { String::new() };
                }
                Event::Text(more) | Event::Code(more) => text += &more,
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&text),
                Event::End(TagEnd::CodeBlock) => page.blocks.push((language.clone(), excerpt(&text))),
                _ => {}
            }
        }
        page
    }

    pub(super) fn blocks(&self, language: &str) -> impl Iterator<Item = &Excerpt> {
        self.blocks.iter().filter(move |(its, _)| its == language).map(|(_, block)| block)
    }

    pub(super) fn place(&self, excerpt: &Excerpt) -> String {
        format!("{}:{}", self.path.strip_prefix(workspace()).unwrap().display(), excerpt.line)
    }

    pub(super) fn follow(&self, link: &str) -> Result<(), String> {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let path = if file.is_empty() { self.path.clone() } else { self.path.with_file_name("").join(file) };
        if !path.exists() {
            return Err(format!("there is no file {file}"));
        }
        if !anchor.is_empty() && !Self::read(path).anchors.iter().any(|known| known == anchor) {
            return Err(format!("no heading matches {link}"));
        }
        Ok(())
    }

    /// As GitHub makes them: lower case, without punctuation, and numbered when repeated.
    fn add_anchor(&mut self, heading: &str) {
        let mut plain = heading.to_lowercase().replace(' ', "-");
        plain.retain(|c| c.is_alphanumeric() || "-_".contains(c));
        let mut candidates = std::iter::once(plain.clone()).chain((1..).map(|n| format!("{plain}-{n}")));
        self.anchors.extend(candidates.find(|anchor| !self.anchors.contains(anchor)));
    }
}
