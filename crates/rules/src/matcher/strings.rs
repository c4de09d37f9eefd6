use alloc::{boxed::Box, vec::Vec};

/// The members of `in {"a" "b"}`, in one run of bytes. They are ordered by length first, which settles most
/// steps of a search without reading them.
pub(crate) struct StringSet {
    bytes: Box<[u8]>,
    members: Box<[(u32, u32)]>,
}

impl StringSet {
    pub(crate) fn new(mut members: Vec<Vec<u8>>) -> Self {
        members.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        members.dedup();
        let mut end = 0;
        // The limit on an expression's length keeps offsets within 32 bits.
        let place = |member: &Vec<u8>| {
            let start = end;
            end += member.len() as u32;
            (start, end)
        };
        Self { bytes: members.concat().into(), members: members.iter().map(place).collect() }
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
