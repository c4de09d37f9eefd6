//! Files into a tree of directives, with their includes in place.

mod lexer;

use std::{
    fmt, fs,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use phasegate_budget::memory;

use self::lexer::{Lexer, Token};
use crate::Error;

/// One directive. None is an `include`.
#[derive(Clone, Debug)]
pub struct Directive {
    pub name: String,
    pub args: Vec<String>,
    pub body: Body,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub enum Body {
    None,
    Block(Vec<Directive>),
    /// The text between the braces.
    Lua(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Arc<str>,
    pub line: usize,
}

impl Directive {
    /// Empty if it has no such argument.
    pub fn arg(&self, at: usize) -> &str {
        self.args.get(at).map_or("", String::as_str)
    }

    pub fn has(&self, word: &str) -> bool {
        self.args.iter().any(|arg| arg == word)
    }

    pub fn block(&self) -> &[Self] {
        if let Body::Block(block) = &self.body { block } else { &[] }
    }

    pub fn children(&self, name: &str) -> impl Iterator<Item = &Self> + Clone {
        self.block().iter().filter(move |child| child.name == name)
    }
}

/// On one short line and without control characters, so that it can stand in a comment or on a terminal.
impl fmt::Display for Directive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = self.name.clone();
        for arg in &self.args {
            line.push(' ');
            line.push_str(arg);
        }
        if line.len() > MAX_SHOWN {
            line.truncate(line.floor_char_boundary(MAX_SHOWN));
            line.push('…');
        }
        f.write_str(&printable(line))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

fn printable(text: String) -> String {
    if text.contains(char::is_control) { text.replace(char::is_control, " ") } else { text }
}

/// Reads one config, within the limits at the end of this file.
pub struct Reader {
    /// Where relative includes start: the folder of the main file.
    pub folder: PathBuf,
    open: Vec<PathBuf>,
    files: usize,
    bytes: u64,
    /// An estimate, for all files so far.
    memory: u64,
}

impl Reader {
    pub fn new(path: &Path) -> Self {
        let folder = std::path::absolute(path).unwrap_or_else(|_| path.into()).with_file_name("");
        Self { folder: folder.components().collect(), open: Vec::new(), files: 0, bytes: 0, memory: 0 }
    }

    /// The file as a block without a name.
    pub fn read(&mut self, path: &Path) -> Result<Directive, Error> {
        let body = Body::Block(self.file(path, 0)?);
        Ok(Directive {
            name: String::new(),
            args: Vec::new(),
            body,
            place: Place { file: self.name_of(path), line: 1 },
        })
    }

    fn name_of(&self, path: &Path) -> Arc<str> {
        let whole = std::path::absolute(path).unwrap_or_else(|_| path.into());
        printable(whole.strip_prefix(&self.folder).unwrap_or(path).to_string_lossy().into()).into()
    }

    fn file(&mut self, path: &Path, depth: usize) -> Result<Vec<Directive>, Error> {
        let start = Place { file: self.name_of(path), line: 1 };
        let mut bytes = Vec::with_capacity(4096);
        fs::File::open(path)
            .and_then(|opened| opened.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|source| Error::Unreadable { path: path.into(), source })?;
        self.files += 1;
        self.bytes += bytes.len() as u64;
        if self.files > MAX_FILES || self.bytes > MAX_BYTES {
            return Err(Error::at(&start, "with its includes, a config may have 200,000 files and 256 MiB"));
        }
        let claimed = self.memory >> 20;
        self.memory += estimate_memory(&bytes);
        if self.memory >> 20 > claimed {
            memory::claim(self.memory - (claimed << 20)).map_err(|error| Error::at(&start, error))?;
        }

        // Bytes that are not UTF-8 become U+FFFD, and a directive that has one is unsupported.
        let text = String::from_utf8_lossy(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes));
        if depth == 0
            && let Some(main) = dumped_file(&text)
        {
            let message = format!(
                "this is the output of `nginx -T`, which joins many files; give the main one, {main:?}, on the machine \
                 that has it or in a copy of its folder"
            );
            return Err(Error::at(&start, message));
        }
        self.open.push(path.into());
        let block = self.block(&mut Lexer::new(&text), &start.file, None, depth);
        self.open.pop();
        block
    }

    fn block(
        &mut self,
        lexer: &mut Lexer,
        file: &Arc<str>,
        opened: Option<&Place>,
        depth: usize,
    ) -> Result<Vec<Directive>, Error> {
        let mut block = Vec::new();
        let mut pending = None::<Directive>;
        loop {
            let (line, token) = lexer.next();
            let place = || Place { file: file.clone(), line };
            if depth > MAX_DEPTH {
                return Err(Error::at(&place(), "blocks and includes may nest 32 deep"));
            }
            match (token.map_err(|why| Error::at(&place(), why))?, pending.take()) {
                (Token::Word(name), None) => {
                    pending = Some(Directive { name, args: Vec::new(), body: Body::None, place: place() });
                }
                (Token::Word(arg), Some(mut directive)) => {
                    directive.args.push(arg);
                    pending = Some(directive);
                }
                (Token::Semicolon, Some(include)) if include.name == "include" => {
                    self.include(&include, depth, &mut block)?;
                }
                (Token::Semicolon, Some(directive)) => block.push(directive),
                (Token::Open, Some(mut directive)) => {
                    directive.body = if directive.name.ends_with("_by_lua_block") {
                        Body::Lua(lexer.lua().map_err(|why| Error::at(&place(), why))?.into())
                    } else {
                        Body::Block(self.block(lexer, file, Some(&place()), depth + 1)?)
                    };
                    block.push(directive);
                }
                (Token::Close | Token::End, Some(directive)) => {
                    let start: String = directive.name.chars().take(40).collect();
                    return Err(Error::at(&directive.place, format!("{start:?} lacks its closing ;")));
                }
                (Token::Close, None) if opened.is_some() => return Ok(block),
                (Token::Close, None) => return Err(Error::at(&place(), "this } closes nothing")),
                (Token::End, None) => {
                    return opened.map_or(Ok(block), |place| Err(Error::at(place, "this { is never closed")));
                }
                (Token::Semicolon | Token::Open, None) => {
                    return Err(Error::at(&place(), "a directive's name is missing before this ; or {"));
                }
            }
        }
    }

    fn include(
        &mut self,
        include: &Directive,
        depth: usize,
        block: &mut Vec<Directive>,
    ) -> Result<(), Error> {
        let written = include.arg(0);
        let is_pattern = written.contains(['*', '?', '[']);
        let paths = if is_pattern {
            let pattern = Path::new(&glob::Pattern::escape(&self.folder.to_string_lossy())).join(written);
            let options =
                glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
            let found = glob::glob_with(&pattern.to_string_lossy().replace("**", "*"), options);
            let found =
                found.map_err(|error| Error::at(&include.place, format!("bad pattern: {}", error.msg)))?;
            found.map(|path| path.unwrap_or_else(|error| error.path().into())).take(MAX_FILES).collect()
        } else {
            vec![self.folder.join(written)]
        };
        for path in paths {
            if self.open.contains(&path) {
                let message = format!("{:?} includes itself through this line", self.name_of(&path));
                return Err(Error::at(&include.place, message));
            }
            // Opening a pipe would wait for ever.
            if path.metadata().is_ok_and(|found| !found.is_file()) {
                return Err(Error::at(&include.place, format!("{:?} is not a file", self.name_of(&path))));
            }
            match self.file(&path, depth + 1) {
                Err(error @ Error::Unreadable { .. }) => return Err(Error::at(&include.place, error)),
                included => block.extend(included?),
            }
        }
        Ok(())
    }
}

/// The main file that `text` is a dump of. A single file that was cut from a dump, with its heading, is none.
fn dumped_file(text: &str) -> Option<&str> {
    let mut files =
        text.lines().filter_map(|line| line.strip_prefix("# configuration file ")?.strip_suffix(':'));
    let main = files.next()?;
    (files.next().is_some() || text.lines().any(|line| line.starts_with("nginx: "))).then_some(main)
}

/// For the tree of a file, and what is built from it.
fn estimate_memory(file: &[u8]) -> u64 {
    let weight = |byte: &u8| match byte {
        b'{' => 2000,
        b';' => 400,
        b' ' | b'$' => 60,
        _ => 3,
    };
    file.iter().map(weight).sum()
}

const MAX_BYTES: u64 = 256 << 20;
const MAX_FILES: usize = 200_000;
const MAX_DEPTH: usize = 32;
const MAX_SHOWN: usize = 120;
