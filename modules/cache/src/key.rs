//! The `key` table: what of a request tells stored responses apart.

use phasegate_module::{
    cache::{CachePolicy, QueryKey},
    prelude::*,
};

/// The `key` table.
#[derive(Deserialize)]
pub(crate) struct KeyConfig {
    #[serde(default)]
    query: QueryForm,
    ignore_params: Option<Names>,
    only_params: Option<Names>,
    headers: Option<Spanned<Vec<HeaderName>>>,
    cookies: Option<Names>,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
enum QueryForm {
    #[default]
    AsSent,
    Sorted,
    Ignored,
}

type Names = Spanned<Vec<Spanned<String>>>;

impl KeyConfig {
    /// Replaces the whole of the policy's key.
    pub(crate) fn apply(&self, policy: &mut CachePolicy) -> Result<(), ConfigError> {
        let lists = self.ignore_params.as_ref().or(self.only_params.as_ref());
        if let Some(list) = lists.filter(|_| self.query == QueryForm::Ignored) {
            return Err(
                list.error(r#"with query = "ignored" no parameter is in the key; leave one of them out"#)
            );
        }
        policy.query = QueryKey::default();
        policy.query.sort = self.query == QueryForm::Sorted;
        policy.query.ignore = self.ignore_params.as_ref().map(parameters).transpose()?.unwrap_or_default();
        policy.query.only = match self.query {
            QueryForm::Ignored => Some(Vec::new()),
            _ => self.only_params.as_ref().map(parameters).transpose()?,
        };
        policy.key_cookies = self.cookies.as_ref().map(cookies).transpose()?.unwrap_or_default();
        policy.ignores_other_cookies = self.cookies.is_some();
        let headers = self.headers.as_ref().map(bounded).transpose()?.unwrap_or_default();
        policy.key_headers = headers.iter().map(|name| name.as_str().to_ascii_lowercase()).collect();
        Ok(())
    }
}

fn parameters(names: &Names) -> Result<Vec<String>, ConfigError> {
    let is_plain = |name: &str| is_name(name.strip_suffix('*').unwrap_or(name), "&=#?*");
    checked(names, is_plain, r#"write a parameter's name as it stands in the URL, such as "page" or "utm_*""#)
}

fn cookies(names: &Names) -> Result<Vec<String>, ConfigError> {
    checked(names, |name| is_name(name, ";=*"), r#"write a cookie's whole name, such as "currency""#)
}

fn checked(names: &Names, is_valid: impl Fn(&str) -> bool, advice: &str) -> Result<Vec<String>, ConfigError> {
    let check =
        |name: &Spanned<String>| is_valid(name).then(|| name.to_string()).ok_or_else(|| name.error(advice));
    bounded(names)?.iter().map(check).collect()
}

fn is_name(name: &str, forbidden: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_graphic() && !forbidden.contains(c))
}

fn bounded<T>(list: &Spanned<Vec<T>>) -> Result<&[T], ConfigError> {
    if list.len() > MAX_NAMES {
        return Err(list.error(format!("{} names are over the limit of {MAX_NAMES}", list.len())));
    }
    Ok(list)
}

const MAX_NAMES: usize = 64;
