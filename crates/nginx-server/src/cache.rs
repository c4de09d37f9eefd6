//! `proxy_cache` and its kin: what the host's cache is told, and what its answer means for conditions and ranges.

use phasegate_http_head::{Header, Known, ResponseHead, claims, syntax};
use phasegate_module::host::{Admission, CacheTerms, Errand};
use phasegate_nginx_conf::Pass;

use crate::{conditional::parse_date, filters::Shape, walk::Walk};

impl Walk<'_> {
    pub(crate) fn choose_cache(&mut self, pass: &Pass) {
        self.state.uses_cache = pass.cache.is_some();
        let Some([usual, bypassing]) = &pass.cache else { return };
        let settings = &pass.settings.cache;
        let is_bypassed = settings.bypass.iter().any(|condition| self.is_set(condition));
        let is_unstored = settings.no_store.iter().any(|condition| self.is_set(condition));
        let cache = if is_unstored { bypassing } else { usual }.clone();
        let is_far = settings.max_range_offset.is_some_and(|most| self.range_starts_past(most));
        let may_pass_by = is_far || settings.min_uses > 1 || settings.has_lock;
        self.draft.cache_terms = CacheTerms {
            refreshes: is_bypassed,
            revalidates: settings.revalidates,
            updates_in_background: settings.updates_in_background,
            failures: settings.stale_statuses.clone(),
            admission: if is_far { Admission::Never } else { Admission::AtUse(settings.min_uses) },
            withheld: if may_pass_by { self.withheld_headers(pass) } else { Vec::new() },
            asks_in_slices: self.scope().has_slices,
            ..CacheTerms::default()
        };
        // The body is fetched all the same, for the next client.
        if self.draft.request.method == "HEAD" {
            "GET".clone_into(&mut self.draft.request.method);
        }
        let key = settings.key.as_ref().map(|key| self.evaluate(key)).unwrap_or_default();
        self.draft.cache = Some(cache.key(key));
        self.state.cache_status = if is_bypassed { "BYPASS" } else { "MISS" };
    }

    /// Whether a header asks for less than the whole response. A cache needs the whole.
    #[inline]
    pub(crate) fn is_ours_to_judge(&self, pass: &Pass, name: &[u8]) -> bool {
        const CONDITIONS: [&str; 4] =
            ["if-modified-since", "if-unmodified-since", "if-none-match", "if-match"];
        let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
        let is_range = || is("range") || is("if-range");
        let is_cached = pass.cache.is_some() && matches!(self.method(), "GET" | "HEAD");
        is_cached && (CONDITIONS.into_iter().any(is) || is_range() && self.cuts_ranges_itself())
    }

    /// The positions of the client's headers that would be passed on if there were no cache.
    fn withheld_headers(&self, pass: &Pass) -> Vec<usize> {
        let settings = &pass.settings;
        let is_set = |name: &[u8]| {
            let mut names =
                settings.fields.iter().map(|it| it.name.strip_prefix("HTTP_").unwrap_or(&it.name));
            names.any(|own| claims::is_same_variable(own.as_bytes(), name))
        };
        let is_withheld =
            |name| !settings.omits_headers && self.is_ours_to_judge(pass, name) && !is_set(name);
        self.numbered_headers().filter(|(_, header)| is_withheld(header.name)).map(|(at, _)| at).collect()
    }

    /// Whether the cache is asked for the whole response. With `slice`, it fetches only what one range needs.
    fn cuts_ranges_itself(&self) -> bool {
        !self.scope().has_slices || self.has_several_ranges()
    }

    fn has_several_ranges(&self) -> bool {
        self.header("range").is_some_and(|list| list.contains(&b','))
    }

    /// Whether the first range starts at `offset` or later, or counts from the end.
    fn range_starts_past(&self, offset: u64) -> bool {
        let Some(list) = self.header("range").and_then(|header| header.get("bytes=".len()..)) else {
            return false;
        };
        let first = list.split(|&byte| byte == b'-').next().unwrap_or_default().trim_ascii();
        syntax::decimal(first).is_none_or(|start| start >= offset)
    }

    /// Only then does NGINX cut more than one.
    pub(crate) fn is_hit_with_several_ranges(&self, response: &ResponseHead) -> bool {
        let length = response.headers.first(Known::ContentLength).and_then(syntax::decimal);
        response.status == 200
            && self.has_several_ranges()
            && offers_ranges(response)
            && status_line(response).is_some_and(|line| !says(line, "fwd=") || says(line, "fwd-status=304"))
            && !self.scope().has_slices
            && length.is_some_and(|it| it <= Errand::MAX_BODY as u64)
    }

    /// Returns how many lines the cache has added at the end of the head: `Cache-Status`, and `Age` before it.
    pub(crate) fn read_cache_status(&mut self, received: &ResponseHead) -> usize {
        let uses_cache = std::mem::take(&mut self.state.uses_cache);
        let Some(line) = uses_cache.then(|| status_line(received)).flatten() else {
            return 0;
        };
        let has = |start: &str| says(line, start);
        self.state.cache_status = match () {
            () if has("fwd=method") => "",
            () if self.state.cache_status == "BYPASS" => "BYPASS",
            () if has("fwd-status=304") && !self.draft.cache_terms.has_passed_by => "REVALIDATED",
            () if self.draft.cache_terms.is_updating => "UPDATING",
            () if has("ttl=-") || has("detail=stale") => "STALE",
            () if has("hit") || has("collapsed") => "HIT",
            () if has("fwd=stale") => "EXPIRED",
            () => self.state.cache_status,
        };
        1 + usize::from(has("ttl="))
    }

    /// Settles who judges the conditions and the range. `of_cache` is from [`Self::read_cache_status`].
    pub(crate) fn shape_from_cache(
        &mut self,
        pass: &Pass,
        received: &ResponseHead,
        of_cache: usize,
    ) -> Shape {
        let is_stored = of_cache > 1 && !matches!(self.state.cache_status, "MISS" | "EXPIRED" | "BYPASS");
        let is_fetched_whole =
            matches!(self.method(), "GET" | "HEAD") && !self.draft.cache_terms.has_passed_by;
        let is_cacheable = is_stored || is_fetched_whole && !self.refuses_cache(pass, received);
        let allows_ranges = is_cacheable && self.cuts_ranges_itself() && offers_ranges(received);
        if allows_ranges || is_cacheable && received.status != 200 {
            self.draft.response.headers.remove("accept-ranges");
        }
        Shape { is_cacheable, allows_ranges, ..Shape::default() }
    }

    /// Whether NGINX sees from the head alone that it will not store `received`.
    fn refuses_cache(&self, pass: &Pass, received: &ResponseHead) -> bool {
        let heeded = |name: &'static str| {
            let is_ignored = pass.settings.ignores(name);
            received.headers.all(name).filter(move |_| !is_ignored)
        };
        let directives = || {
            heeded("cache-control").flat_map(|line| line.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
        };
        let has = |start: &str| {
            directives()
                .any(|it| it.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes())))
        };
        let is_past = |date| parse_date(date).is_none_or(|date| date < self.now().as_secs());
        heeded("set-cookie").next().is_some()
            || heeded("vary").any(|names| names == b"*")
            || heeded("x-accel-expires").any(|seconds| seconds == b"0")
            || ["no-cache", "no-store", "private", "s-maxage=0"].into_iter().any(has)
            || !has("s-maxage=") && (has("max-age=0") || !has("max-age=") && heeded("expires").any(is_past))
    }
}

/// The `Cache-Status` that the host's cache adds as the last line of a head.
fn status_line(response: &ResponseHead) -> Option<Header<'_>> {
    response.headers.iter().next_back().filter(|line| line.name.eq_ignore_ascii_case(b"cache-status"))
}

/// Whether a line of `Cache-Status` has a parameter that begins with `start`.
fn says(line: Header<'_>, start: &str) -> bool {
    line.value.split(|&byte| byte == b';').any(|part| part.trim_ascii().starts_with(start.as_bytes()))
}

/// NGINX cuts no range from a response without the header, whatever its value.
fn offers_ranges(response: &ResponseHead) -> bool {
    response.headers.get("accept-ranges").is_some()
}
