//! `$secure_link`: whether a link has the checksum that only its issuer could give it.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::NO_PAD},
};
use phasegate_http_head::syntax;
use phasegate_nginx_conf::{Builtin, Variable};

use crate::{access::is_same_secret, variables::put, walk::Walk};

impl Walk<'_> {
    /// It is `1` for a good link and `0` for one that has expired. The older form gives the link's own path.
    pub(crate) fn write_link_verdict(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let settings = &self.scope().access.signed_links;
        if let Some(secret) = &settings.secret {
            let mut target = Vec::new();
            self.write_variable(&Variable::Builtin(Builtin::RequestUri), &mut target);
            return put(signed_path(&target, secret), out);
        }
        let sent = self.evaluate(settings.sent.as_ref()?);
        let mut parts = sent.splitn(2, |&byte| byte == b',');
        let checksum = parts.next()?;
        let expires = parts.next();
        self.state.link_expires = expires.unwrap_or_default().into();
        let expires = expires.map_or(Some(u64::MAX), syntax::decimal).filter(|&time| time > 0)?;

        let checksum = BASE64.decode(checksum.split(|&byte| byte == b'=').next()?).ok()?;
        let expected = md5::compute(self.evaluate(settings.signed.as_ref()?));
        let verdict = if expires < self.now().as_secs() { "0" } else { "1" };
        put(is_same_secret(&checksum, &*expected).then_some(verdict), out)
    }
}

/// `LINK` in `/PREFIX/CHECKSUM/LINK`, as the client wrote it and with its query.
fn signed_path<'u>(uri: &'u [u8], secret: &str) -> Option<&'u [u8]> {
    let mut parts = uri.splitn(4, |&byte| byte == b'/').skip(2);
    let (checksum, link) = parts.next().zip(parts.next()).filter(|(_, link)| !link.is_empty())?;
    let expected = format!("{:x}", md5::compute([link, secret.as_bytes()].concat()));
    is_same_secret(&checksum.to_ascii_lowercase(), expected.as_bytes()).then_some(link)
}

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::URL_SAFE, NO_PAD.with_decode_allow_trailing_bits(true));
