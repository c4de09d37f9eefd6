//! Decides who gives way while a resource is short. Nothing here runs while there is room.
//!
//! A hold's share is what its address holds, plus what its zone does. Idle connections count as one zone. A newcomer gets
//! the place of a hold with a clearly larger share, and is otherwise turned away. So whoever holds the most cannot grow,
//! and nobody loses work to an equal.

use std::{
    cmp::Reverse,
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::{Duration, Instant},
};

use foldhash::HashMap;

use crate::{
    Eviction, Hold, Resource, Shed, Table, descriptors,
    hold::{Owner, address_key},
};

/// The holds of all workers.
pub struct Holders {
    tables: Box<[Arc<Table>]>,
    /// For each [`Resource`].
    censuses: [Mutex<Option<Census>>; 3],
}

/// The verdict on a new connection, whose zone is not known yet.
#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    /// Another has given way.
    Granted,
    /// Its first request will tell.
    Undecided,
    /// Its address holds most of all there is.
    Refused,
}

/// Who held how much, a moment ago.
struct Census {
    resource: Resource,
    by_address: HashMap<u64, u64>,
    by_zone: HashMap<usize, u64>,
    total: u64,
    /// Those with the largest shares, the largest last.
    largest: Vec<(Weak<Hold>, Owner)>,
    good_until: Instant,
}

impl Holders {
    pub fn new(workers: usize) -> Self {
        Self { tables: (0..workers).map(|_| Arc::default()).collect(), censuses: Default::default() }
    }

    pub fn table(&self, worker: usize) -> &Arc<Table> {
        &self.tables[worker]
    }

    /// Tells every connection and stream to end now. Returns whether all have.
    pub fn evict_all(&self) -> bool {
        for table in &self.tables {
            table.lock().iter().for_each(|(_, hold)| hold.evict(Eviction::Exit));
        }
        self.tables.iter().all(|table| table.lock().is_empty())
    }

    /// Finds room for a connection from `client`. That is `None` for a balancer, whose address says nothing of whom it speaks for.
    pub fn admit_connection(&self, resource: Resource, client: Option<IpAddr>) -> Admission {
        self.with_census(resource, |census| {
            let Some(client) = client else {
                return if census.evict_largest(|_, _| false) {
                    Admission::Granted
                } else {
                    Admission::Undecided
                };
            };
            let address = address_key(client);
            let own = census.of_address(address);
            let has_more = |census: &Census, hold: &Hold| {
                let theirs = census.of_address(hold.owner().address);
                // An address may trade a stream for a connection, which behind a NAT is another client's.
                theirs > own + census.margin() || (hold.is_stream() && hold.owner().address == address)
            };
            if census.is_trifling() || census.evict_largest(has_more) {
                *census.by_address.entry(address).or_default() += 1;
                Admission::Granted
            } else if own > census.total / 2 {
                Admission::Refused
            } else {
                Admission::Undecided
            }
        })
    }

    /// Finds room for the request that has just [begun](Hold::begin) in `newcomer`, or else evicts that.
    pub fn admit_request(&self, resource: Resource, newcomer: &Hold) -> bool {
        let is_admitted = self.with_census(resource, |census| {
            let own = newcomer.owner();
            let has_more = |census: &Census, hold: &Hold| {
                census.share(hold.owner()) > census.share(own) + census.margin()
            };
            let is_admitted = census.is_trifling() || census.evict_largest(has_more);
            census.change(own, i64::from(is_admitted));
            is_admitted
        });
        if !is_admitted {
            Shed::Newcomer.count(resource);
            newcomer.evict(Eviction::Shortage(resource));
            if resource == Resource::Connections {
                newcomer.connection().evict(Eviction::Shortage(resource));
            }
        }
        is_admitted
    }

    /// Evicts the largest holds, up to a sixteenth of all, and returns how many.
    pub fn thin_out(&self, resource: Resource) -> usize {
        self.with_census(resource, |census| {
            let left = census.total - census.total / 16;
            let mut evict =
                || !census.is_trifling() && census.total >= left && census.evict_largest(|_, _| true);
            std::iter::from_fn(|| evict().then_some(())).count()
        })
    }

    fn with_census<T>(&self, resource: Resource, decide: impl FnOnce(&mut Census) -> T) -> T {
        let mut kept = self.censuses[resource as usize].lock().unwrap_or_else(PoisonError::into_inner);
        kept.take_if(|census| census.next_victim().is_none() || census.good_until < Instant::now());
        decide(kept.get_or_insert_with(|| Census::take(resource, &self.tables)))
    }
}

impl Census {
    fn take(resource: Resource, tables: &[Arc<Table>]) -> Self {
        let began = Instant::now();
        let mut census = Self {
            resource,
            by_address: HashMap::default(),
            by_zone: HashMap::default(),
            total: 0,
            largest: Vec::new(),
            good_until: began,
        };
        let mut holds = Vec::new();
        for table in tables {
            let counts = |hold: &Hold| hold.evicted_for().is_none() && hold.weight(resource) > 0;
            for (_, hold) in table.lock().iter().filter(|(_, hold)| counts(hold)) {
                let owner = hold.owner();
                census.change(owner, hold.weight(resource) as i64);
                holds.push((Arc::downgrade(hold), owner));
            }
        }
        // Among equals chance decides. Always ending the oldest would let no slow request finish, and the newest no stalled one go.
        fastrand::shuffle(&mut holds);
        holds.sort_by_cached_key(|(_, owner)| Reverse(census.share(*owner)));
        holds.truncate(holds.len() / 8 + 1);
        holds.reverse();
        census.largest = holds;
        // However many there are, counting them takes a small part of the time.
        census.good_until = Instant::now() + (20 * began.elapsed()).max(Duration::from_millis(20));
        census
    }

    /// Evicts the hold with the largest share, if it is idle or if `has_more` says so.
    fn evict_largest(&mut self, has_more: impl Fn(&Self, &Hold) -> bool) -> bool {
        let Some((hold, owner)) = self.next_victim() else { return false };
        if !hold.is_idle() && !has_more(self, &hold) {
            return false;
        }
        hold.evict(Eviction::Shortage(self.resource));
        Shed::Holder.count(self.resource);
        self.change(owner, -(hold.weight(self.resource) as i64));
        true
    }

    /// It passes over those that have ended, or gone on to something else.
    fn next_victim(&mut self) -> Option<(Arc<Hold>, Owner)> {
        loop {
            let (hold, owner) = self.largest.last()?;
            match hold.upgrade().filter(|hold| hold.owner() == *owner && hold.evicted_for().is_none()) {
                Some(hold) => return Some((hold, *owner)),
                None => self.largest.pop(),
            };
        }
    }

    fn change(&mut self, owner: Owner, weight: i64) {
        let sums =
            [self.by_address.entry(owner.address).or_default(), self.by_zone.entry(owner.zone).or_default()];
        for sum in sums.into_iter().chain([&mut self.total]) {
            *sum = sum.saturating_add_signed(weight);
        }
    }

    fn of_address(&self, address: u64) -> u64 {
        self.by_address.get(&address).copied().unwrap_or(0)
    }

    fn share(&self, owner: Owner) -> u64 {
        self.of_address(owner.address) + self.by_zone.get(&owner.zone).copied().unwrap_or(0)
    }

    /// By how much a share must be larger to give way. A browser's few connections are not more than another's one.
    fn margin(&self) -> u64 {
        (self.total / 16).clamp(1, 8)
    }

    /// So little cannot be why there is a shortage, and ending it would not help.
    fn is_trifling(&self) -> bool {
        match self.resource {
            Resource::Connections => false,
            Resource::Descriptors => self.total <= (descriptors::limit() / 8).min(64),
            Resource::Memory => self.total <= 128,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::Holding;

    fn request(holders: &Holders, client: &str, zone: usize) -> Holding {
        let client = client.parse().unwrap();
        let holding = holders.table(fastrand::usize(..2)).hold(client, Waker::noop().clone());
        holding.begin(client, Some(zone));
        holding
    }

    fn evicted(holdings: &[Holding]) -> usize {
        holdings.iter().filter(|it| it.evicted_for().is_some()).count()
    }

    #[test]
    fn the_address_that_holds_the_most_gives_way_and_cannot_grow() {
        let holders = Holders::new(2);
        let greedy = Vec::from_iter((0..60).map(|host| request(&holders, &format!("2001:db8::{host}"), 10)));
        let others = Vec::from_iter((0..40).map(|host| request(&holders, &format!("192.0.2.{host}"), 10)));
        let admit = |client: &str| holders.admit_connection(Resource::Connections, client.parse().ok());
        assert_eq!(admit("2001:db8::ffff"), Admission::Refused);
        assert_eq!(admit("192.0.2.200"), Admission::Granted);
        assert_eq!([evicted(&greedy), evicted(&others)], [1, 0]);
    }

    #[test]
    fn behind_one_address_the_zone_that_holds_the_most_gives_way_and_cannot_grow() {
        let holders = Holders::new(2);
        let flooded = Vec::from_iter((0..90).map(|_| request(&holders, "10.0.0.1", 10)));
        let quiet = Vec::from_iter((0..10).map(|_| request(&holders, "10.0.0.1", 20)));
        let admit = |zone| holders.admit_request(Resource::Descriptors, &request(&holders, "10.0.0.1", zone));
        assert_eq!([admit(10), admit(20), admit(30)], [false, true, true]);
        assert_eq!([evicted(&flooded), evicted(&quiet)], [2, 0]);
    }

    #[test]
    fn among_equals_only_an_idle_connection_gives_way() {
        let clients =
            |holders| Vec::from_iter((0..50).map(|host| request(holders, &format!("192.0.2.{host}"), 10)));
        let newcomer = "198.51.100.1".parse().ok();
        let (busy, idle) = (Holders::new(2), Holders::new(2));
        let (working, resting) = (clients(&busy), clients(&idle));
        resting.iter().for_each(|it| it.rest());
        assert_eq!(busy.admit_connection(Resource::Connections, newcomer), Admission::Undecided);
        assert_eq!(idle.admit_connection(Resource::Connections, newcomer), Admission::Granted);
        assert_eq!([evicted(&working), evicted(&resting)], [0, 1]);
    }

    #[test]
    fn memory_is_taken_from_few_heavy_holders_before_many_light_ones() {
        let holders = Holders::new(2);
        let light = Vec::from_iter((0..100).map(|_| request(&holders, "192.0.2.1", 10)));
        assert_eq!(Holders::new(2).thin_out(Resource::Memory), 0);
        let heavy = Vec::from_iter((0..4).map(|_| request(&holders, "192.0.2.2", 20)));
        heavy.iter().for_each(|it| it.weigh(4 << 20));
        assert_eq!(holders.thin_out(Resource::Memory), 1);
        assert_eq!([evicted(&heavy), evicted(&light)], [1, 0]);
    }
}
