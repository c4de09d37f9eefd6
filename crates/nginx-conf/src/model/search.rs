//! NGINX's search for the location of a URI.

use crate::{Location, Operation, Regex, Server, TooCostly};

/// Where a search has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// No regex may take the request from this location.
    Final(usize),
    /// The longest prefix, or the block in which nothing matches.
    Prefix(usize),
    /// The URI with a slash added is this location's.
    NeedsSlash(usize),
    /// A location whose pattern we cannot read might match.
    Unknown,
}

impl Found {
    pub fn location(self) -> Option<usize> {
        match self {
            Self::Final(at) | Self::Prefix(at) | Self::NeedsSlash(at) => Some(at),
            Self::Unknown => None,
        }
    }
}

/// Says whether a regex matches the URI.
type Test<'a> = &'a mut dyn FnMut(&Regex) -> Result<bool, TooCostly>;

impl Server {
    #[inline]
    pub fn search(&self, uri: &[u8], matches: Test<'_>) -> Result<Found, TooCostly> {
        self.search_within(0, uri, matches)
    }

    fn search_within(&self, outer: usize, uri: &[u8], matches: Test<'_>) -> Result<Found, TooCostly> {
        let block = &self.locations[outer];
        if let Ok(at) = block.exact.binary_search_by(|(path, _)| (**path).cmp(uri)) {
            return Ok(Found::Final(block.exact[at].1));
        }
        let prefix = block.longest_prefix(uri);
        if prefix.is_none_or(|(_, length)| length < uri.len())
            && let Some(at) = self.with_slash(block, uri)
        {
            return Ok(Found::NeedsSlash(at));
        }
        let found =
            prefix.map_or(Ok(Found::Prefix(outer)), |(at, _)| self.search_within(at, uri, matches))?;
        if !matches!(found, Found::Prefix(_))
            || prefix.is_some_and(|(at, _)| self.locations[at].stops_regexes)
        {
            return Ok(found);
        }
        if block.hides_a_location {
            return Ok(Found::Unknown);
        }
        for (regex, at) in &block.regexes {
            if matches(regex)? {
                return Ok(self
                    .search_within(*at, uri, matches)?
                    .location()
                    .map_or(Found::Unknown, Found::Final));
            }
        }
        Ok(found)
    }

    fn with_slash(&self, block: &Location, uri: &[u8]) -> Option<usize> {
        let named = [&block.exact, &block.prefixes].map(|list| {
            let at = list.binary_search_by(|(path, _)| path.iter().cmp(uri.iter().chain(b"/"))).ok()?;
            Some(list[at].1)
        });
        // The exact one answers, even if only the prefix asks for the slash.
        let mut named = named.into_iter().flatten();
        named.clone().next().filter(|_| named.any(|at| self.locations[at].adds_slash))
    }
}

impl Location {
    /// Whether some of its requests are NGINX's.
    pub fn needs_nginx(&self) -> bool {
        self.scope.is_unsupported
            || self.hides_a_location
            || self.script.iter().any(|step| matches!(step.operation, Operation::Unsupported))
    }
}
