//! A zone's named lists, as in `ip.src in $blocked`.

mod columns;
mod file;

use alloc::{collections::BTreeMap, format, string::String, sync::Arc, vec::Vec};
use core::net::IpAddr;

use phasegate_module::config::{ConfigError, DataFile, Setup, Spanned};
use serde::Deserialize;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use self::columns::Column;
use crate::{
    limits,
    matcher::{AddressSet, StringSet},
    parse,
};

/// One zone's lists, compiled. The host offers them to every rule of that zone.
#[doc(hidden)]
pub struct Lists(BTreeMap<String, List>);

/// A zone's `lists` table.
#[doc(hidden)]
#[derive(Deserialize)]
pub struct ListsConfig(BTreeMap<Spanned<String>, Spanned<ListConfig>>);

#[derive(Deserialize)]
struct ListConfig {
    /// Addresses by default.
    #[serde(default)]
    kind: Kind,
    /// Members, beside those of `file`.
    items: Option<Vec<Spanned<String>>>,
    /// A text file with a member on each line, or a CSV file.
    file: Option<Spanned<String>>,
    /// Which column of a CSV file holds the members.
    column: Option<Spanned<Column>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    Ip,
    String,
}

#[derive(Clone)]
pub(crate) struct List {
    /// Equal for lists with the same contents, whatever zones call them.
    pub(crate) digest: u128,
    pub(crate) members: Members,
}

#[derive(Clone)]
pub(crate) enum Members {
    Addresses(Arc<AddressSet>),
    Strings(Arc<StringSet>),
}

impl Lists {
    /// `digest` is a hash whose collisions no tenant can find.
    pub fn compile(
        config: &ListsConfig,
        digest: &dyn Fn(&[u8]) -> u128,
        setup: &mut Setup,
    ) -> Result<Self, ConfigError> {
        let mut lists = BTreeMap::new();
        for (name, list) in &config.0 {
            if lists.len() == limits::LISTS {
                return Err(name.error(format!("a zone may have {} lists", limits::LISTS)));
            } else if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(is_name) {
                return Err(name.error("a list's name starts with a letter, and has letters, digits and _"));
            }
            lists.insert(String::clone(name), List::compile(list, digest, setup)?);
        }
        Ok(Self(lists))
    }

    fn of<'a>(setup: &'a Setup) -> Option<&'a BTreeMap<String, List>> {
        setup.lists()?.downcast_ref::<Self>().map(|lists| &lists.0)
    }

    pub(crate) fn find(name: &str, setup: &Setup) -> Result<List, ConfigError> {
        let lists = Self::of(setup);
        lists.and_then(|lists| lists.get(name)).cloned().ok_or_else(|| {
            let names = lists.into_iter().flat_map(BTreeMap::keys).map(String::as_str);
            // No newer build would know it either, so it is a plain mistake.
            ConfigError::new(ConfigError::unknown("list", name, names))
        })
    }

    /// Adds to the `key` of a shared expression what the lists that it names hold. The same text means something
    /// else in a zone with other lists, or once a file has changed.
    pub(crate) fn extend_key(key: &mut Vec<u8>, source: &str, setup: &Setup) {
        let Some(lists) = Self::of(setup) else { return };
        for after in source.split('$').skip(1) {
            let name = after.trim_start().split(|c| !is_name(c)).next().unwrap_or_default();
            key.push(0xfd);
            if let Some(list) = lists.get(name) {
                key.extend_from_slice(format!("{:x}", list.digest).as_bytes());
            }
        }
    }
}

impl List {
    fn compile(
        config: &Spanned<ListConfig>,
        digest: &dyn Fn(&[u8]) -> u128,
        setup: &mut Setup,
    ) -> Result<Self, ConfigError> {
        match (&config.file, &config.items, &config.column) {
            (None, None, _) => return Err(config.error(r#"a list needs "file", "items" or both"#)),
            (None, _, Some(column)) => return Err(column.error(r#"this has no effect without "file""#)),
            _ => {}
        }
        let file = config.file.as_ref().map(|path| setup.read(path)).transpose()?;
        file.iter().try_for_each(DataFile::refuse_failed_download)?;
        let text = file.as_ref().map(|file| digest(file.text().as_bytes()));
        let items: Vec<&str> = config.items.iter().flatten().map(|item| item.as_str()).collect();
        let recipe = (config.kind, config.is_csv(), config.column.as_deref(), text, items);
        let digest = digest(format!("{recipe:?}").as_bytes());
        // No UTF-8 starts like this, so it is not the key of any set in braces.
        let key = [&[0xfd][..], &digest.to_le_bytes()].concat();
        let members = match config.kind {
            Kind::Ip => Members::Addresses(setup.shared(key, |_| {
                config.members(file.as_ref(), parse::addresses).map(|ranges| AddressSet::new(&ranges))
            })?),
            Kind::String => Members::Strings(
                setup.shared(key, |_| config.members(file.as_ref(), string).map(StringSet::new))?,
            ),
        };
        Ok(Self { digest, members })
    }
}

impl ListConfig {
    fn members<T>(
        &self,
        file: Option<&DataFile>,
        parse: fn(&str) -> Result<T, ConfigError>,
    ) -> Result<Vec<T>, ConfigError> {
        let mut members = Vec::new();
        let mut add = |text: &str| {
            if members.len() >= limits::LIST_MEMBERS {
                return Err(ConfigError::new(format!("a list may have {} members", limits::LIST_MEMBERS)));
            }
            members.push(parse(text)?);
            // macOS may save an accent apart from its letter, but clients send the two as one.
            if !text.is_ascii() && !is_nfc(text) {
                members.push(parse(&text.nfc().collect::<String>())?);
            }
            Ok(())
        };
        for item in self.items.iter().flatten() {
            add(item.trim()).map_err(|error| item.error(error))?;
        }
        match file {
            Some(file) if self.is_csv() => {
                file::each_cell(file, self.kind, self.column.as_deref(), &mut add)?
            }
            Some(file) => file::each_line(file, self.kind, &mut add)?,
            None => {}
        }
        Ok(members)
    }

    fn is_csv(&self) -> bool {
        let extension = self.file.as_ref().and_then(|path| path.rsplit_once('.')).map_or("", |(_, end)| end);
        self.column.is_some() || ["csv", "tsv"].iter().any(|known| known.eq_ignore_ascii_case(extension))
    }
}

fn string(text: &str) -> Result<Vec<u8>, ConfigError> {
    if text.len() > limits::STRING_BYTES {
        return Err(ConfigError::new(format!("a member may have {} bytes", limits::STRING_BYTES)));
    }
    Ok(text.into())
}

fn is_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Addresses, networks and ranges from a module's own key, written as in rules.
pub struct Addresses(AddressSet);

impl Addresses {
    /// An error points at the member.
    pub fn compile(members: &[Spanned<String>]) -> Result<Self, ConfigError> {
        let parse = |text: &Spanned<String>| parse::addresses(text.trim()).map_err(|error| text.error(error));
        Ok(Self(AddressSet::new(&members.iter().map(parse).collect::<Result<Vec<_>, _>>()?)))
    }

    /// Whether a member holds `address`.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(address)
    }
}
