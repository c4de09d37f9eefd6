//! Sets of strings, for `in {...}` and named lists.

use alloc::{sync::Arc, vec::Vec};

/// The members of `in {"a" "b"}`, in one run of bytes. They are ordered by length first, which settles most
/// steps of a search without reading them.
pub(crate) struct StringSet {
    bytes: Arc<[u8]>,
    members: Arc<[(u32, u32)]>,
    /// The named list that it was made from, kept so that the next zone finds it and need not parse the file.
    _list: Option<Arc<Self>>,
}

impl StringSet {
    pub(crate) fn new(mut members: Vec<Vec<u8>>) -> Self {
        members.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        members.dedup();
        let mut end = 0;
        // The limits on an expression's and a file's length keep offsets within 32 bits.
        let place = |member: &Vec<u8>| {
            let start = end;
            end += member.len() as u32;
            (start, end)
        };
        Self { bytes: members.concat().into(), members: members.iter().map(place).collect(), _list: None }
    }

    /// A set of `members`, which are these, in order, as some field spells them. It is a copy only if one differs.
    pub(crate) fn respelled(self: &Arc<Self>, members: Vec<Vec<u8>>) -> Self {
        let _list = Some(self.clone());
        if self.iter().eq(members.iter().map(Vec::as_slice)) {
            Self { bytes: self.bytes.clone(), members: self.members.clone(), _list }
        } else {
            Self { _list, ..Self::new(members) }
        }
    }

    pub(crate) fn contains(&self, value: &[u8]) -> bool {
        let order = |&place: &(u32, u32)| {
            let member = self.member(place);
            member.len().cmp(&value.len()).then_with(|| member.cmp(value))
        };
        self.members.binary_search_by(order).is_ok()
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.members.iter().map(|&place| self.member(place))
    }

    fn member(&self, (start, end): (u32, u32)) -> &[u8] {
        &self.bytes[start as usize..end as usize]
    }
}
