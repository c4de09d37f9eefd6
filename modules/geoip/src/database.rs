//! The search tree of a MaxMind DB file. The crates that read this format need `std`.

use core::net::IpAddr;

use phasegate_module::Bytes;

use crate::data::Item;

/// A binary tree over the bits of an address, whose leaves point into a section of data.
pub(crate) struct Database {
    tree: Bytes,
    data: Bytes,
    nodes: u32,
    /// A node has two records of 24, 28 or 32 bits.
    node_size: usize,
    has_ipv6: bool,
    /// Where the 96 zeros before an IPv4 address lead.
    ipv4_root: u32,
}

impl Database {
    pub(crate) fn open(file: Bytes) -> Result<Self, &'static str> {
        let Some(end) = memchr::memmem::rfind(&file, METADATA_MARK) else {
            return Err(match file.starts_with(b"\x1f\x8b") || file.starts_with(b"PK") {
                true => "this is an archive; unpack it, and name the .mmdb file in it",
                false => "this is not a MaxMind database (.mmdb), or it is cut short",
            });
        };
        Self::with_metadata(&file, end).ok_or("this MaxMind database is damaged, or is not of version 2")
    }

    /// The record for `address`, if there is one.
    pub(crate) fn find(&self, address: IpAddr) -> Option<Item<'_>> {
        let leaf = match address {
            IpAddr::V4(address) => self.descend(self.ipv4_root, address.to_bits().into(), 32),
            IpAddr::V6(address) if self.has_ipv6 => self.descend(0, address.to_bits(), 128),
            IpAddr::V6(_) => return None,
        };
        self.record_at(leaf)
    }

    /// A few records, to tell what kind of database it is.
    pub(crate) fn some_records(&self) -> impl Iterator<Item = Item<'_>> {
        let children =
            (0..self.nodes).flat_map(|node| [false, true].map(|is_right| self.child(node, is_right)));
        children.filter_map(|child| self.record_at(child)).take(1000)
    }

    fn with_metadata(file: &Bytes, end: usize) -> Option<Self> {
        let metadata = Item::at(&file[end + METADATA_MARK.len()..], 0)?;
        let number = |key| metadata.get(key)?.number();
        number("binary_format_major_version").filter(|&version| version == 2)?;
        let nodes = number("node_count")?;
        let node_size = number("record_size").filter(|bits| matches!(bits, 24 | 28 | 32))? as usize / 4;
        let tree_size = (nodes as usize).checked_mul(node_size)?;
        let has_ipv6 = number("ip_version")? == 6;
        let data = file.slice_ref(file.get(tree_size + GAP as usize..end)?);
        let mut database =
            Self { tree: file.slice(..tree_size), data, nodes, node_size, has_ipv6, ipv4_root: 0 };
        database.ipv4_root = database.descend(0, 0, if has_ipv6 { 96 } else { 0 });
        Some(database)
    }

    /// Follows the lowest `count` of `bits` from `node`, until a leaf.
    fn descend(&self, mut node: u32, bits: u128, count: u32) -> u32 {
        for place in (0..count).rev() {
            if node >= self.nodes {
                break;
            }
            node = self.child(node, bits >> place & 1 == 1);
        }
        node
    }

    fn child(&self, node: u32, is_right: bool) -> u32 {
        u32::from_be_bytes(match (&self.tree[node as usize * self.node_size..][..self.node_size], is_right) {
            (&[a, b, c, _, _, _], false) | (&[_, _, _, a, b, c], true) => [0, a, b, c],
            // Records of 28 bits share their middle byte, which has the highest bits of each.
            (&[a, b, c, shared, _, _, _], false) => [shared >> 4, a, b, c],
            (&[_, _, _, shared, a, b, c], true) => [shared & 15, a, b, c],
            (&[a, b, c, d, _, _, _, _], false) | (&[_, _, _, _, a, b, c, d], true) => [a, b, c, d],
            _ => self.nodes.to_be_bytes(),
        })
    }

    fn record_at(&self, leaf: u32) -> Option<Item<'_>> {
        Item::at(&self.data, leaf.checked_sub(self.nodes)?.checked_sub(GAP)? as usize)
    }
}

const METADATA_MARK: &[u8] = b"\xab\xcd\xefMaxMind.com";
/// The zeros between the tree and the data.
const GAP: u32 = 16;
