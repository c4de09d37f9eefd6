//! The rules for logins, the cache, compression and folders, and the zone's lists.

use super::{Writer, is_routed};
use crate::{
    cache::Cache,
    condition::Condition,
    table::Action,
    toml::{self, quote},
};

impl Writer<'_> {
    pub(super) fn logins(&mut self) -> Result<(), String> {
        let rules =
            self.collect(|it| it.logins.iter().map(|login| (login.module, login.keys.clone())).collect());
        rules.iter().try_for_each(|((module, keys), holders)| {
            self.rule(&format!("{module}.rules"), holders, self.guarded(holders), keys)
        })
    }

    pub(super) fn cache(&mut self) -> Result<(), String> {
        let caches = self.groups(|served| served.cache.clone());
        for (cache, holders) in &caches {
            let when = self.after_rewrites(holders, is_routed).and(!cache.bypass.clone());
            self.rule("cache.rules", holders, when, &cache.keys)?;
        }
        let covers_all = |(cache, holders): &(Cache, Vec<usize>)| {
            cache.bypass == Condition::NEVER && self.after_rewrites(holders, is_routed) == Condition::ALWAYS
        };
        if caches.iter().all(covers_all) {
            return Ok(());
        }
        self.rule("cache.rules", &[], Condition::ALWAYS, "bypass = true\n")
    }

    pub(super) fn compression(&mut self) -> Result<(), String> {
        let groups = self.groups(|it| it.compression.as_ref().map(|it| (it.keys.clone(), it.when.clone())));
        groups.iter().try_for_each(|((keys, when), holders)| {
            self.table("compression", when.and(self.after_rewrites(holders, |_| true)), keys)
        })
    }

    /// NGINX names no `Accept-Ranges` in a 206, and may have a page for 404.
    pub(super) fn folders(&mut self) -> Result<(), String> {
        let status = |code: u16| Condition::Other(format!("http.response.code eq {code}"));
        for ((), holders) in self.groups(|it| matches!(it.action, Action::Files(_)).then_some(())) {
            let when = status(206).and(self.after_rewrites(&holders, |_| true));
            self.rule("headers.response", &holders, when, "remove = [\"accept-ranges\"]\n")?;
        }
        let pages = self
            .groups(|it| if let Action::Files(files) = &it.action { files.not_found.clone() } else { None });
        for (page, holders) in pages {
            let keys =
                format!("content_type = {}\nbody = {}\n", quote(&page.content_type), quote(&page.body));
            let when = status(page.failure).and(self.after_rewrites(&holders, |_| true));
            self.rule("custom_errors.rules", &holders, when, &keys)?;
        }
        Ok(())
    }

    pub(super) fn lists(&mut self) {
        for (number, items) in (1..).zip(&self.lists) {
            self.out += &format!(
                "\n[zones.{}.lists.addresses_{number}]\nitems = {}\n",
                self.zone.name,
                toml::list(items)
            );
        }
    }

    /// `when` as text, in which long sets of addresses have become the zone's lists.
    pub(super) fn text(&mut self, when: &Condition) -> String {
        self.with_lists(when).to_string()
    }

    fn with_lists(&mut self, when: &Condition) -> Condition {
        match when {
            Condition::Addresses(items) if items.len() > 8 => {
                let at = self.lists.iter().position(|known| known == items).unwrap_or(self.lists.len());
                if at >= MAX_LISTS {
                    return when.clone();
                } else if at == self.lists.len() {
                    self.lists.push(items.clone());
                }
                Condition::Other(format!("ip.src in $addresses_{}", at + 1))
            }
            Condition::Not(inner) => !self.with_lists(inner),
            Condition::All(parts) => Condition::all(parts.iter().map(|it| self.with_lists(it))),
            Condition::Any(parts) => Condition::any(parts.iter().map(|it| self.with_lists(it))),
            _ => when.clone(),
        }
    }

    fn table(&mut self, module: &str, when: Condition, keys: &str) -> Result<(), String> {
        self.out += &format!("\n[zones.{}.modules.{module}]\n", self.zone.name);
        self.keys(&when, keys)
    }
}

const MAX_LISTS: usize = 64;
