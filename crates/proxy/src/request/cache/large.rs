//! Responses that are too large for the memory: storing them in slices, and answering from those.

use std::{ops::Range, rc::Rc, sync::Arc, time::Duration};

use phasegate_cache_store::{
    Body, ContentRange, Disk, Entry, Fetch, Slices, Status, Wishes, first_wanted_byte, is_not_modified,
    is_same_version, strong_validator,
};
use phasegate_http_head::Length;
use phasegate_module::Text;
use phasegate_net::{Fault, unix_time};
use phasegate_upstream::Upstream;
use tokio::{task::spawn_local, time::Instant};

use super::{
    fetch::{Got, Terms},
    miss::Lookup,
    passing::Passing,
    slice_fetch::{SliceOrigin, fill},
    sliced::SlicedBody,
    stored::StoredBody,
};
use crate::request::{Request, content::Content};

/// A fetch and its response's body, which are given back if that is not stored.
pub(super) type Unkept = Box<(Fetch, Content)>;

impl<'a> Request<'a> {
    /// The slice in which the client's range starts. Whether the body is large is not known before it is asked for.
    pub(super) fn first_slice(&self, wishes: &Wishes, stale: Option<&Entry>) -> Option<Range<u64>> {
        let is_known_small = stale.is_some_and(|stale| stale.body.slices().is_none());
        let size = self.open_disk().filter(|_| !is_known_small)?.slice_size();
        let first = first_wanted_byte(&self.run.exchange.request).or(wishes.asks_in_slices.then_some(0))?;
        let start = first / size * size;
        Some(start..start.checked_add(size)?)
    }

    /// An entry for the head in the exchange, whose body has `length`. It keeps any slices of the same version.
    pub(super) fn entry_in_slices(
        &self,
        lookup: &Lookup,
        (freshness, limits): Terms,
        length: u64,
        stale: Option<&Arc<Entry>>,
    ) -> Option<Entry> {
        let exchange = &self.run.exchange;
        let size = self.open_disk()?.slice_size();
        let known = self.store().find(&lookup.key, &exchange.request).ok().or(stale.cloned());
        let known =
            known.filter(|it| is_same_version(&it.head, &exchange.response)).and_then(|it| it.body.slices());
        let slices = known
            .filter(|it| it.size == size && it.length == length)
            .or_else(|| Slices::new(length, size))?;
        Some(Entry::new(
            exchange,
            &lookup.cache,
            freshness,
            limits,
            Body::in_slices(slices).into(),
            unix_time(),
        ))
    }

    /// Stores `entry`, of whose body `content` has the slice `range`.
    pub(super) fn keep_first_slice(
        &self,
        upstream: &Upstream,
        fetch: Fetch,
        entry: Entry,
        range: &ContentRange,
        content: Content,
    ) -> Result<Got, Unkept> {
        let slices = entry
            .body
            .slices()
            .filter(|it| entry.is_resumable() && it.around(range.part.start) == range.part);
        let Some((disk, slices)) = self.open_disk().zip(slices) else { return Err((fetch, content).into()) };
        // Before those who wait are told, or they would ask for it too.
        if let Ok(claim) = disk.slices_of(&fetch.key(), slices).claim(range.part.start) {
            spawn_local(fill(claim, content, upstream.idle_timeout));
        }
        Ok(Got::Sliced(store_head(&fetch, entry), None))
    }

    /// Stores `entry`, whose whole body is `content`. `may_send_whole` if the client's range need not be heeded.
    pub(super) fn keep_large(
        &self,
        fetch: Fetch,
        entry: Entry,
        content: Content,
        may_send_whole: bool,
        outlasts_client: Option<(Text, Duration)>,
    ) -> Result<Got, Unkept> {
        let Some((disk, slices)) = self.open_disk().zip(entry.body.slices()) else {
            return Err((fetch, content).into());
        };
        if entry.is_resumable() {
            let mut passing =
                Passing::new(content, 0..slices.length, disk.cutter(&fetch.key(), Some(slices)));
            passing.outlasts_client = outlasts_client;
            return Ok(Got::Sliced(store_head(&fetch, entry), Some(passing)));
        }
        // A gap could never be filled, so it is stored only if this client takes all of it.
        let is_wanted = may_send_whole && !is_not_modified(&self.run.exchange.request, &entry.head);
        if !is_wanted || slices.length > disk.largest_whole_body() || !fetch.claim_cutting() {
            return Err((fetch, content).into());
        }
        fetch.refuse_to_share(unix_time());
        let mut passing = Passing::new(content, 0..slices.length, disk.cutter(&fetch.key(), None));
        passing.outlasts_client = outlasts_client;
        passing.store_at_end(Rc::new(fetch), entry);
        Ok(Got::Passing(passing))
    }

    /// Makes `entry` the upstream's response, unless the slices that the request needs cannot be had.
    pub(super) async fn answer_from_slices(
        &mut self,
        upstream: &Upstream,
        lookup: &Lookup,
        entry: &Arc<Entry>,
        first_response: Option<Box<Passing>>,
        status: Status,
    ) -> Result<Option<Content>, Fault> {
        let Some((disk, slices)) = self.store().disk().zip(entry.body.slices()) else { return Ok(None) };
        let may_fetch = strong_validator(&entry.head).is_some() && !lookup.wishes.only_if_cached;
        let origin = may_fetch.then(|| self.run.exchange.clone()).and_then(|mut exchange| {
            let errand = self.errand_to(&upstream.name, &mut exchange)?;
            Some(SliceOrigin { errand, lookup: lookup.clone(), entry: entry.clone(), exchange })
        });
        let (part, length) = self.take_head(entry, &lookup.wishes);
        let mut content = StoredBody::content(None, None, length);
        if length != Length::Empty {
            let set = disk.slices_of(&lookup.key, slices);
            let part = part.unwrap_or(0..slices.length);
            let mut body = Box::new(SlicedBody::new(disk.clone(), set, origin, part, first_response));
            let patience = upstream.header_timeout.saturating_add(upstream.idle_timeout).min(MAX_PATIENCE);
            let mut preparing = Box::pin(body.prepare(entry.is_resumable()));
            let is_ready = self.wait(Instant::now() + patience, |cx| preparing.as_mut().poll(cx)).await?;
            drop(preparing);
            if is_ready != Some(true) {
                self.run.exchange.response.reset(0);
                return Ok(None);
            }
            self.relay.timeouts.upstream = patience;
            content = StoredBody::sliced(body, length);
            disk.touch_entry(&lookup.key, entry);
        }
        self.report_stored(status, entry, unix_time());
        Ok(Some(content))
    }

    pub(super) fn open_disk(&self) -> Option<&'a Arc<Disk>> {
        self.store().disk().filter(|disk| disk.is_open())
    }
}

/// Stores an entry whose slices are fetched as they are needed, and gives it to those who wait.
fn store_head(fetch: &Fetch, entry: Entry) -> Arc<Entry> {
    if !entry.freshness.can_be_shared() {
        fetch.refuse_to_share(unix_time());
    }
    fetch.store(&entry);
    entry.into()
}

const MAX_PATIENCE: Duration = Duration::from_secs(86_400);
