//! Files into a tree of directives, with their includes in place.

mod lexer;

use std::{
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use self::lexer::{Lexer, Token};
use crate::Error;
use phasegate_budget::memory;

/// One directive. An `include` is left in the tree only if its file could not be read.
#[derive(Clone, Debug)]
pub(crate) struct Directive {
    pub(crate) name: String,
    pub(crate) args: Vec<String>,
    /// Empty for a Lua block.
    pub(crate) block: Vec<Directive>,
    pub(crate) place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) file: Rc<str>,
    pub(crate) line: usize,
}

impl Directive {
    pub(crate) fn arg(&self, at: usize) -> &str {
        self.args.get(at).map_or("", String::as_str)
    }

    pub(crate) fn words(&self) -> Vec<&str> {
        self.args.iter().map(String::as_str).collect()
    }

    pub(crate) fn has(&self, word: &str) -> bool {
        self.args.iter().any(|arg| arg == word)
    }

    pub(crate) fn children(&self, name: &str) -> impl Iterator<Item = &Self> + Clone {
        self.block.iter().filter(move |child| child.name == name)
    }

    /// Everything within, at any depth.
    pub(crate) fn descendants(&self) -> Vec<&Self> {
        self.block.iter().flat_map(|child| [child].into_iter().chain(child.descendants())).collect()
    }
}

/// On one line and without control characters, so that it can stand in a comment or on a terminal.
impl fmt::Display for Directive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<_> = [&self.name].into_iter().chain(&self.args).map(|word| printable(word)).collect();
        f.write_str(&words.join(" "))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Reads one config, within the limits at the end of this file.
pub(crate) struct Reader {
    /// Where relative paths start: the folder of `nginx.conf`, also for a fragment below it.
    pub(crate) folder: PathBuf,
    open: Vec<PathBuf>,
    files: usize,
    bytes: u64,
    /// An estimate, for all files so far.
    memory: u64,
}

impl Reader {
    pub(crate) fn new(path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let main = path.ancestors().skip(1).take(2).find(|folder| folder.join("nginx.conf").is_file());
        Self {
            folder: main.or(path.parent()).unwrap_or(&path).into(),
            open: Vec::new(),
            files: 0,
            bytes: 0,
            memory: 0,
        }
    }

    /// The file as a block without a name.
    pub(crate) fn read(&mut self, path: &Path) -> Result<Directive, Error> {
        let block = self.file(path, 0)?;
        let place = Place { file: self.name_of(path), line: 1 };
        Ok(Directive { name: String::new(), args: Vec::new(), block, place })
    }

    fn name_of(&self, path: &Path) -> Rc<str> {
        let whole = std::path::absolute(path).unwrap_or_else(|_| path.into());
        printable(&whole.strip_prefix(&self.folder).unwrap_or(path).to_string_lossy()).into()
    }

    fn file(&mut self, path: &Path, depth: usize) -> Result<Vec<Directive>, Error> {
        let file = self.name_of(path);
        let mut bytes = Vec::new();
        fs::File::open(path)
            .and_then(|opened| opened.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|source: io::Error| Error::Unreadable { path: path.into(), source })?;
        self.files += 1;
        self.bytes += bytes.len() as u64;
        if self.files > MAX_FILES || self.bytes > MAX_BYTES {
            let message = "with its includes, a config may have 10,000 files and 16 MiB";
            return Err(Error::at(&Place { file, line: 1 }, message));
        }
        self.memory += estimate_memory(&bytes);
        memory::claim(self.memory)
            .map_err(|error| Error::at(&Place { file: file.clone(), line: 1 }, error))?;
        let text = decode(&bytes);
        if let Some(main) = dumped_file(&text).filter(|_| depth == 0) {
            let message = format!(
                "this is the output of `nginx -T`, which joins many files; give the main one, {main:?}, on the machine \
                 that has it or in a copy of its folder"
            );
            return Err(Error::at(&Place { file, line: 1 }, message));
        }
        self.open.push(path.canonicalize().unwrap_or_else(|_| path.into()));
        let block = self.block(&mut Lexer::new(&text), &file, None, depth);
        self.open.pop();
        block
    }

    fn block(
        &mut self,
        lexer: &mut Lexer,
        file: &Rc<str>,
        opened: Option<&Place>,
        depth: usize,
    ) -> Result<Vec<Directive>, Error> {
        let (mut block, mut pending) = (Vec::new(), None::<Directive>);
        loop {
            let (line, token) = lexer.next();
            let place = Place { file: file.clone(), line };
            if depth > MAX_DEPTH {
                return Err(Error::at(&place, "blocks and includes may nest 32 deep"));
            }
            match (token.map_err(|why| Error::at(&place, why))?, pending.take()) {
                (Token::Word(name), None) => {
                    pending = Some(Directive { name, args: Vec::new(), block: Vec::new(), place });
                }
                (Token::Word(arg), Some(mut directive)) => {
                    directive.args.push(arg);
                    pending = Some(directive);
                }
                (Token::Semicolon, Some(include)) if include.name == "include" => {
                    self.include(include, depth, &mut block)?;
                }
                (Token::Semicolon, Some(directive)) => block.push(directive),
                (Token::Open, Some(mut directive)) => {
                    if directive.name.ends_with("_by_lua_block") {
                        lexer.skip_lua().map_err(|why| Error::at(&place, why))?;
                    } else {
                        directive.block = self.block(lexer, file, Some(&place), depth + 1)?;
                    }
                    block.push(directive);
                }
                (Token::Close | Token::End, Some(directive)) => {
                    let start: String = directive.name.chars().take(40).collect();
                    return Err(Error::at(&directive.place, format!("{start:?} lacks its closing ;")));
                }
                (Token::Close, None) if opened.is_some() => return Ok(block),
                (Token::Close, None) => return Err(Error::at(&place, "this } closes nothing")),
                (Token::End, None) => {
                    return opened.map_or(Ok(block), |place| Err(Error::at(place, "this { is never closed")));
                }
                (Token::Semicolon | Token::Open, None) => {
                    return Err(Error::at(&place, "a directive's name is missing before this ; or {"));
                }
            }
        }
    }

    fn include(&mut self, include: Directive, depth: usize, block: &mut Vec<Directive>) -> Result<(), Error> {
        let written = include.arg(0);
        let paths = if written.contains(['*', '?', '[']) {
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
            if path.canonicalize().is_ok_and(|path| self.open.contains(&path)) {
                let message = format!("{:?} includes itself through this line", self.name_of(&path));
                return Err(Error::at(&include.place, message));
            }
            // Opening a pipe would wait for ever.
            match path.is_file().then(|| self.file(&path, depth + 1)) {
                None | Some(Err(Error::Unreadable { .. })) => block.push(include.clone()),
                Some(included) => block.extend(included?),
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

/// Bytes that are not UTF-8 become U+FFFD, and a directive that has one is not translated.
fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\n') { text.into() } else { text.replace('\r', "\n") }
}

/// For the tree of a file, and what translating makes of it.
fn estimate_memory(file: &[u8]) -> u64 {
    let words = file.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).count();
    let count = |sign| file.iter().filter(|&&byte| byte == sign).count();
    (2 * file.len() + 100 * words + 500 * count(b';') + 8000 * count(b'{')) as u64
}

const MAX_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 10_000;
const MAX_DEPTH: usize = 32;
