//! The variables that a config defines.

use ipnet::IpNet;

use crate::{Names, Template, Variable};

pub enum Defined {
    /// By `set`, `auth_request_set` or a regex's group. Until then it is empty, or else NGINX's variable of that name.
    Set(Option<Variable>),
    Map(Box<Map>),
    Geo(Box<Geo>),
    Split(Split),
}

pub struct Map {
    pub source: Template,
    /// Positions in `values`.
    pub names: Names<usize>,
    pub values: Vec<Template>,
    pub default: Template,
    pub has_host_names: bool,
    /// It is looked up again at each use.
    pub is_volatile: bool,
}

#[derive(Default)]
pub struct Geo {
    /// The client's address, unless given.
    pub source: Option<Template>,
    /// By the length of their prefixes, the longest first. Each list is sorted.
    pub networks: Vec<(u8, Networks)>,
    /// By their first addresses, each with its last and its value. None overlaps another.
    pub ranges: std::collections::BTreeMap<u32, (u32, Box<str>)>,
    pub default: Box<str>,
    pub proxies: Vec<IpNet>,
    pub is_recursive: bool,
}

impl Geo {
    /// Takes the addresses from `first` to `last` out of all ranges.
    pub(crate) fn clear_range(&mut self, first: u32, last: u32) {
        while let Some((&start, _)) =
            self.ranges.range(..=last).next_back().filter(|(_, (end, _))| *end >= first)
            && let Some((end, value)) = self.ranges.remove(&start)
        {
            if end > last {
                self.ranges.insert(last + 1, (end, value.clone()));
            }
            if start < first {
                self.ranges.insert(start, (first - 1, value));
            }
        }
    }
}

/// Each with its value.
pub type Networks = Vec<(IpNet, Box<str>)>;

pub struct Split {
    pub source: Template,
    /// Each value with the hash below which it is chosen. `None` takes the rest.
    pub parts: Vec<(Option<u32>, Box<str>)>,
}
