//! `$name`, in place of a set.

use alloc::{format, sync::Arc, vec::Vec};

use super::{Parser, Result, Shape, cursor::Token};
use crate::{
    lists::{List, Lists, Members},
    matcher::{AddressSet, Place, StringSet},
};

impl<'a> Parser<'a, '_> {
    pub(super) fn address_list(&mut self) -> Result<Option<Arc<AddressSet>>> {
        let Some((list, written)) = self.list()? else { return Ok(None) };
        match list.members {
            Members::Addresses(set) => Ok(Some(set)),
            Members::Strings(_) => Err(written.error(r#"this list holds strings; give it kind = "ip""#)),
        }
    }

    /// The members are folded and checked for `shape`, like those in braces.
    pub(super) fn string_list(&mut self, shape: Shape) -> Result<Option<Arc<StringSet>>> {
        let Some((list, written)) = self.list()? else { return Ok(None) };
        let Members::Strings(set) = list.members else {
            return Err(written.error(r#"this list holds addresses; give it kind = "string""#));
        };
        let fit = |member: &[u8]| {
            let mut member = member.to_vec();
            let unfit = |why| written.error(format!("in {}, {why}", written.text));
            shape.fit(&mut member, Place::Whole).map_err(unfit).map(|()| member)
        };
        let key = [&[0xfc][..], &shape.key(), &list.digest.to_le_bytes()].concat();
        let fitted =
            |_: &mut _| set.iter().map(fit).collect::<Result<Vec<_>>>().map(|all| set.respelled(all));
        self.setup.shared(key, fitted).map(Some)
    }

    /// Reads `$name` if it is next.
    pub(super) fn list(&mut self) -> Result<Option<(List, Token<'a>)>> {
        let start = self.cursor.position();
        if !self.cursor.eat("$") {
            return Ok(None);
        }
        let name = self.cursor.word().ok_or_else(|| self.cursor.expected("the name of a list"))?;
        let written = self.cursor.since(start);
        let list = Lists::find(name.excerpt(), self.setup).map_err(|error| written.error(error))?;
        Ok(Some((list, written)))
    }
}
