//! Redacts texts that belong together, so that a secret of one is not shown by another.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashSet},
};

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};

use crate::{
    Form, MASK,
    find::{decode, leading, split_header},
    names::{is_credential, is_descriptive, is_framing, is_vocabulary, words},
    secret::{Found, Kind, Secret},
};

/// First it learns the secrets of all the texts. Then it hides them in each, by name and as copies.
#[derive(Clone, Default)]
pub struct Redactor {
    verdict: Option<bool>,
    /// In lower case.
    known_words: HashSet<Vec<u8>>,
    secrets: BTreeSet<Vec<u8>>,
    names: BTreeSet<String>,
    /// For `secrets`. `None` if they are too many.
    finder: OnceCell<Option<AhoCorasick>>,
}

impl Redactor {
    /// `verdict` is whether a credential held, if a module had one checked. A replay then needs a token's claims,
    /// and the name of a user who is known, so those stay.
    pub fn with_verdict(verdict: Option<bool>) -> Self {
        Self { verdict, ..Self::default() }
    }

    /// Takes note of what a request brought with it. A [`Form::ForwardedHeader`] that is made of anything else has
    /// its value from the config, and may be how the upstream knows the proxy. It is a secret under any name.
    pub fn know(&mut self, text: &[u8]) {
        let mut add = |text: &[u8]| self.known_words.extend(words(text).map(<[u8]>::to_ascii_lowercase));
        add(text);
        add(&decode(text).0);
        // A module may pass on a user's name, or a token's claim.
        for word in text.split(|byte| !byte.is_ascii_alphanumeric() && !b"+/-_=".contains(byte)) {
            let decoded = BASE64_STANDARD.decode(word).or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(word));
            add(decoded.as_deref().ok().filter(|it| str::from_utf8(it).is_ok()).unwrap_or_default());
        }
    }

    /// Whether this header has its value from the config, for all that [`Self::know`] was told.
    pub fn is_from_config(&self, name: &[u8], value: &[u8]) -> bool {
        let is_known =
            |word: &[u8]| word == MASK.as_bytes() || self.known_words.contains(&word.to_ascii_lowercase());
        let unknown = words(value).filter(|word| !is_known(word));
        !is_descriptive(name) && unknown.map(<[u8]>::len).sum::<usize>() >= Kind::Sure.shortest_copy()
    }

    /// Finds the secrets of `text`, to hide them wherever else they stand.
    pub fn learn(&mut self, form: Form, text: &[u8]) {
        for Secret { range, name, kind } in self.find(form, text).0 {
            let secret = &text[range];
            self.names.insert(name);
            self.remember(secret, kind);
            if let Some((user, password)) = user_and_password(secret).filter(|_| kind == Kind::Basic) {
                self.remember(&password, Kind::Sure);
                // Some services take their key as the user's name.
                if self.verdict != Some(true) {
                    self.remember(&user, Kind::Perhaps);
                }
            }
        }
    }

    /// Adds a secret that is known to be one, such as a value from the environment.
    pub fn learn_secret(&mut self, secret: &[u8]) {
        self.remember(secret, Kind::Sure);
    }

    /// All that it has learned, for [`Self::learn_secret`] of another.
    pub fn secrets(&self) -> impl Iterator<Item = &[u8]> {
        self.secrets.iter().map(Vec::as_slice)
    }

    /// The names of the headers, arguments and fields in which it has found secrets.
    pub fn into_names(self) -> Vec<String> {
        self.names.into_iter().collect()
    }

    /// `text` without its secrets. What stands in for one has its shape, so that the text can still be parsed.
    pub fn hide(&self, form: Form, text: &[u8]) -> Vec<u8> {
        let stand_in = |secret: &Secret| match secret.kind {
            Kind::Number => "0".into(),
            Kind::Basic => user_and_password(&text[secret.range.clone()]).map_or(MASK.into(), |(user, _)| {
                let user = if self.verdict == Some(true) { &user } else { MASK.as_bytes() };
                BASE64_STANDARD.encode([user, b":", MASK.as_bytes()].concat())
            }),
            Kind::Sure | Kind::Perhaps => MASK.into(),
        };
        self.find_with_copies(form, text).replace(text, stand_in).into()
    }

    /// Like [`Self::hide`], for a string.
    pub fn hide_text(&self, form: Form, text: &str) -> String {
        String::from_utf8_lossy(&self.hide(form, text.as_bytes())).into()
    }

    /// `text` with `mask` in place of each secret.
    pub fn mask(&self, form: Form, text: &[u8], mask: &str) -> Vec<u8> {
        self.find_with_copies(form, text).replace(text, |_| mask).into()
    }

    fn find(&self, form: Form, text: &[u8]) -> Found {
        let mut found = form.find(text);
        if let Some((name, start, value)) = split_header(text).filter(|_| form == Form::ForwardedHeader)
            && !is_credential(name)
            && self.is_from_config(name, value)
        {
            found.add(start..start + value.len(), name, Kind::Sure);
        }
        for Secret { range, .. } in found.0.iter_mut().filter(|_| self.verdict.is_some()) {
            if let [header, _, signature] =
                text[range.clone()].split(|&byte| byte == b'.').collect::<Vec<_>>()[..]
                && header.starts_with(b"eyJ")
                && !signature.is_empty()
            {
                range.start = range.end - signature.len();
            }
        }
        found
    }

    fn find_with_copies(&self, form: Form, text: &[u8]) -> Found {
        let mut found = self.find(form, text);
        let is_header = matches!(form, Form::Header | Form::ForwardedHeader);
        let start = match split_header(text).filter(|_| is_header) {
            Some((name, ..)) if is_framing(name) => return found,
            header => header.map_or(0, |(_, start, _)| start),
        };
        let build =
            || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&self.secrets).ok();
        match self.finder.get_or_init(build) {
            Some(finder) => {
                for copy in finder.find_iter(&text[start..]) {
                    found.add(start + copy.start()..start + copy.end(), b"", Kind::Sure);
                }
            }
            None => found.add(start..text.len(), b"", Kind::Sure),
        }
        found
    }

    fn remember(&mut self, secret: &[u8], kind: Kind) {
        // The word `password` is everywhere, and hiding each would tell what the password is.
        if !(kind.shortest_copy()..=LONGEST_COPY).contains(&secret.len())
            || is_vocabulary(secret)
            || secret == MASK.as_bytes()
        {
            return;
        }
        self.finder.take();
        self.secrets.insert(secret.into());
        self.secrets.extend(Some(decode(secret).0).filter(|it| it.len() >= kind.shortest_copy()));
        // A copy may have been escaped, which leaves only its runs of letters and digits as they were.
        self.secrets
            .extend(words(secret).filter(|run| run.len() >= Kind::Perhaps.shortest_copy()).map(Vec::from));
    }
}

/// Whether `redacted` could be `text` with masks in place of some words. A secret may happen to be a word of the
/// config or of a message, which a replay then has as it was.
pub fn could_be(redacted: &str, text: &str) -> bool {
    let mut parts = redacted.split(MASK);
    let mut rest = parts.next().and_then(|start| text.strip_prefix(start));
    for part in parts {
        rest = rest.and_then(|rest| {
            let word = leading(rest.as_bytes(), |byte| byte.is_ascii_alphanumeric()).len();
            let mut ends = (Kind::Sure.shortest_copy()..=word.min(LONGEST_WORD)).rev();
            ends.find_map(|end| rest[end..].strip_prefix(part))
        });
    }
    redacted == text || rest == Some("")
}

fn user_and_password(base64: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let decoded = BASE64_STANDARD.decode(base64).ok()?;
    let colon = decoded.iter().position(|&byte| byte == b':')?;
    Some((decoded[..colon].into(), decoded[colon + 1..].into()))
}

/// Searching takes dozens of times a secret's size in memory.
const LONGEST_COPY: usize = 64 << 10;
const LONGEST_WORD: usize = 64;
