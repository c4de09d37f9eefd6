//! Reads a rule's users and their password hashes, from the config and an htpasswd file.

use alloc::collections::BTreeMap;

use phasegate_module::{effect::PasswordHash, prelude::*};

/// One rule's users.
pub(crate) struct Users {
    /// Each name with its hash, sorted.
    list: Box<[(Text, Text)]>,
    /// Made from the hashes, so no client knows it.
    seed: u64,
}

impl Users {
    pub(crate) fn read<'a>(
        inline: impl Iterator<Item = (&'a String, &'a Spanned<String>)>,
        file: Option<&DataFile>,
    ) -> Result<Self, ConfigError> {
        let mut users = BTreeMap::new();
        for (name, hash) in inline {
            add(&mut users, name, hash.trim()).map_err(|why| hash.error(why))?;
        }
        if let Some(file) = file {
            for (number, line) in file.lines() {
                // NGINX allows a comment as a third field.
                let mut fields = line.split(':').map(str::trim);
                let (Some(name), Some(hash)) = (fields.next(), fields.next()) else {
                    return Err(file.error(number, "expected NAME:HASH, as `htpasswd` writes it"));
                };
                add(&mut users, name, hash).map_err(|why| file.error(number, why))?;
            }
        }
        let seed = users.values().fold(0, |seed, hash| mix(seed, hash.as_bytes()));
        Ok(Self { list: users.into_iter().collect(), seed })
    }

    /// The user's name and hash.
    pub(crate) fn find(&self, name: &[u8]) -> Option<(Text, Text)> {
        let at = self.list.binary_search_by(|(listed, _)| listed.as_bytes().cmp(name)).ok()?;
        Some(self.list[at].clone())
    }

    /// A hash to check for an unknown name, so that the time taken does not tell which names exist.
    ///
    /// Hashes in one file differ in cost, so each name gets that of one user, and always the same. Its digest is
    /// changed, or that user's password would be a remembered success, and quick.
    pub(crate) fn decoy_for(&self, name: &[u8]) -> Option<Text> {
        let at = mix(self.seed, name).checked_rem(self.list.len() as u64)?;
        let hash = &self.list[at as usize].1;
        let digest = PasswordHash::parse(hash).ok()?.digest;
        let changed = if digest.starts_with('A') { 'B' } else { 'A' };
        Some(format!("{}{changed}{}", hash.strip_suffix(digest)?, &digest[1..]).into())
    }
}

fn add(users: &mut BTreeMap<Text, Text>, name: &str, hash: &str) -> Result<(), String> {
    let has_forbidden_character = name.contains(|letter: char| letter == ':' || letter.is_control());
    if !(1..=255).contains(&name.len()) || name.trim() != name || has_forbidden_character {
        return Err(
            "a user's name has 1 to 255 bytes, no colon or control character, and no blank at an end".into(),
        );
    }
    PasswordHash::parse(hash).map_err(|why| format!("the password of {name:?}: {why}"))?;
    match users.insert(name.into(), hash.into()) {
        Some(_) => Err(format!("the user {name:?} is given twice")),
        None => Ok(()),
    }
}

fn mix(seed: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(seed, |state, &byte| {
        let product = (state ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 32)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_names_cost_what_the_users_do() {
        let hashes = [format!("$2y$12${}", "A".repeat(53)), format!("$apr1$salt${}", "x".repeat(22))];
        let inline = [
            ("ada".into(), Spanned::new(hashes[0].clone(), 0..0)),
            ("bo".into(), Spanned::new(hashes[1].clone(), 0..0)),
        ];
        let users = Users::read(BTreeMap::from(inline).iter(), None).unwrap();
        let mut costs = BTreeMap::new();
        for name in (0..200).map(|number| format!("guest{number}")) {
            let decoy = users.decoy_for(name.as_bytes()).unwrap();
            assert_eq!(users.decoy_for(name.as_bytes()).as_ref(), Some(&decoy));
            assert!(!hashes.iter().any(|hash| **hash == *decoy));
            *costs.entry(PasswordHash::parse(&decoy).unwrap().cost).or_insert(0) += 1;
        }
        assert!(costs[&12] > 60 && costs[&1000] > 60, "{costs:?}");
    }
}
