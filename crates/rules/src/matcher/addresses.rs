//! Sets of IP addresses and networks, searched through a trie.

use alloc::{boxed::Box, vec::Vec};
use core::net::IpAddr;

/// The members of `ip.src in {...}`. The two families never match each other.
pub(crate) struct AddressSet {
    v4: Trie<u32>,
    v6: Trie<u128>,
}

/// The first and last address of a member.
#[derive(Clone, Copy)]
pub(crate) enum AddressRange {
    V4(u32, u32),
    V6(u128, u128),
}

impl AddressSet {
    pub(crate) fn new(members: &[AddressRange]) -> Self {
        let mut v4 = Vec::new();
        let mut v6 = Vec::new();
        for &member in members {
            match member {
                AddressRange::V4(first, last) => v4.push((first, last)),
                AddressRange::V6(first, last) => v6.push((first, last)),
            }
        }
        Self { v4: Trie::new(v4), v6: Trie::new(v6) }
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        match address.to_canonical() {
            IpAddr::V4(address) => self.v4.contains(address.into()),
            IpAddr::V6(address) => self.v6.contains(address.into()),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = AddressRange> {
        let v4 = self.v4.ranges.iter().map(|&(first, last)| AddressRange::V4(first, last));
        v4.chain(self.v6.ranges.iter().map(|&(first, last)| AddressRange::V6(first, last)))
    }
}

/// A prefix trie over the last addresses of disjoint ranges. It leads to the first range that ends at or
/// after an address, which is the only one that can hold it.
///
/// A branch skips the bits that all its ranges share and then splits on as many as their number warrants,
/// and a leaf is a short run of ranges. The trie so adds about two bytes to each range, and is few levels deep.
struct Trie<A> {
    ranges: Box<[(A, A)]>,
    branches: Box<[Branch]>,
    links: Box<[Link]>,
    root: Link,
}

struct Branch {
    /// The lowest address with the shared bits.
    prefix: u128,
    /// Where its `2^bits` links start. One more follows them, for addresses past the prefix.
    links: u32,
    shift: u8,
    bits: u8,
}

/// A position in `ranges` or, with [`BRANCH`] set, in `branches`.
type Link = u32;

const BRANCH: Link = 1 << 31;
const LEAF_RANGES: usize = 8;

impl<A: Copy + Ord + Into<u128>> Trie<A> {
    fn new(ranges: Vec<(A, A)>) -> Self {
        let ranges = super::disjoint(ranges);
        let mut branches = Vec::new();
        let mut links = Vec::new();
        let root = Self::link(&ranges, 0, &mut branches, &mut links);
        Self { ranges: ranges.into(), branches: branches.into(), links: links.into(), root }
    }

    /// Builds the subtree of `ranges`, which start at `offset`. Each level uses up at least two bits.
    fn link(ranges: &[(A, A)], offset: usize, branches: &mut Vec<Branch>, links: &mut Vec<Link>) -> Link {
        if ranges.len() <= LEAF_RANGES {
            return offset as Link;
        }
        let lowest: u128 = ranges[0].1.into();
        let highest: u128 = ranges[ranges.len() - 1].1.into();
        let differing = u128::BITS - (lowest ^ highest).leading_zeros();
        let bits = ranges.len().ilog2() - 1;
        let prefix = lowest & u128::MAX.unbounded_shl(differing);
        let shift = (differing - bits) as u8;
        let first_link = links.len();
        links.resize(first_link + (1 << bits) + 1, (offset + ranges.len()) as Link);
        let mut start = 0;
        for child in 0..1 << bits {
            let is_inside = |range: &&(A, A)| (range.1.into() - prefix) >> shift == child as u128;
            let end = start + ranges[start..].iter().take_while(is_inside).count();
            links[first_link + child] = Self::link(&ranges[start..end], offset + start, branches, links);
            start = end;
        }
        branches.push(Branch { prefix, links: first_link as u32, shift, bits: bits as u8 });
        BRANCH | (branches.len() - 1) as Link
    }

    fn contains(&self, address: A) -> bool {
        let mut link = self.root;
        while link & BRANCH != 0 {
            let branch = &self.branches[(link & !BRANCH) as usize];
            let child = (address.into().saturating_sub(branch.prefix) >> branch.shift).min(1 << branch.bits);
            link = self.links[branch.links as usize + child as usize];
        }
        let range = self.ranges[link as usize..].iter().find(|range| address <= range.1);
        range.is_some_and(|range| range.0 <= address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trie_agrees_with_a_scan_at_every_edge() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let clusters = [0, u128::MAX, random.u128(..), random.u128(..)];
            let range = |_| {
                let first = clusters[random.usize(..4)] ^ (random.u128(..) >> random.u32(..128));
                (first, first.saturating_add(random.u128(..4) << random.u32(..12)))
            };
            let ranges: Vec<(u128, u128)> = (0..300).map(range).collect();
            let trie = Trie::new(ranges.clone());
            for &(first, last) in &ranges {
                for address in [first.wrapping_sub(1), first, last, last.wrapping_add(1), random.u128(..)] {
                    let expected = ranges.iter().any(|range| (range.0..=range.1).contains(&address));
                    assert_eq!(trie.contains(address), expected, "{address:x}");
                }
            }
        }
    }

    #[test]
    fn a_network_costs_under_twelve_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        let networks = (0..100_000).map(|_| random.u32(..) & !15).map(|first| (first, first | 15));
        let trie = Trie::new(networks.collect());
        let bytes = size_of_val(&*trie.ranges) + size_of_val(&*trie.branches) + size_of_val(&*trie.links);
        assert!(bytes < 12 * 100_000, "{bytes}");
    }
}
