//! The `ssl_` directives. We may offer less than they ask for, with a notice, and never more.

use std::sync::Arc;

use super::{Builder, Outcome, Problem, args, scope::Setting};
use crate::{ClientCheck, NamedFile, Offer, Tls, syntax::Directive};

impl Builder {
    pub(super) fn tls_setting(&mut self, shared: &mut Arc<Tls>, setting: Setting<'_>) -> Outcome {
        self.any_tls_setting(shared, setting).map_err(|problem| match problem {
            // The whole of a stream's server can stay with NGINX.
            Problem::Unsupported(why) if !self.is_in_stream => Problem::Blocks(why),
            other => other,
        })
    }

    fn any_tls_setting(&mut self, shared: &mut Arc<Tls>, setting: Setting<'_>) -> Outcome {
        let directive = setting.directive;
        let tls = Arc::make_mut(shared);
        match &directive.name["ssl_".len()..] {
            "certificate" => setting.plain_list(&mut tls.certificates).push(self.named_file(directive)?),
            "certificate_key" => setting.plain_list(&mut tls.keys).push(self.named_file(directive)?),
            "client_certificate" => tls.client_authorities = Some(self.named_file(directive)?),
            "trusted_certificate" => tls.trusted_authorities = Some(self.named_file(directive)?),
            "crl" => tls.revoked = Some(self.named_file(directive)?),
            "password_file" => tls.passwords = Some(self.named_file(directive)?),
            "alpn" if self.is_in_stream => tls.protocols.clone_from(&directive.args),
            "session_cache" => tls.has_session_cache = !directive.has("off") && !directive.has("none"),
            "session_timeout" => tls.session_timeout = args::time(directive)?,
            "session_ticket_key" => {
                self.notice(directive, "each process makes its own keys, so a session resumes only there")
            }
            "protocols" => self.protocols(&mut tls.offer, directive),
            "ciphers" => self.ciphers(&mut tls.offer, directive)?,
            "ecdh_curve" => tls.offer.groups = groups(args::one(directive)?)?,
            "prefer_server_ciphers" => tls.prefers_own_order = args::flag(directive)?,
            "session_tickets" => tls.has_tickets = args::flag(directive)?,
            "reject_handshake" => tls.rejects_handshake = args::flag(directive)?,
            "verify_depth" => tls.verify_depth = args::number(directive)? as usize,
            "verify_client" => {
                use ClientCheck::{OfAnyone, Off, Optional, Required};
                let choices =
                    [("off", Off), ("optional", Optional), ("optional_no_ca", OfAnyone), ("on", Required)];
                tls.client_check = args::choice(directive, &choices)?;
            }
            "stapling" | "early_data" | "ocsp" if directive.has("off") => {}
            "stapling" => self.notice(directive, "no OCSP response is stapled"),
            "early_data" => {
                self.notice(directive, "early data is not accepted, so clients send it after the handshake")
            }
            _ => self.tuning(directive)?,
        }
        Ok(())
    }

    pub(super) fn named_file(&self, directive: &Directive) -> Outcome<NamedFile> {
        let path = args::one(directive)?;
        if path.contains('$') || ["data:", "engine:", "store:"].iter().any(|start| path.starts_with(start)) {
            return super::unsupported("only a file with a fixed name is supported");
        }
        Ok(NamedFile { path: self.conf.folder.join(path), place: directive.place.clone() })
    }

    pub(super) fn protocols(&mut self, offer: &mut Offer, directive: &Directive) {
        offer.has_tls13 = directive.has("TLSv1.3");
        offer.has_tls12 = directive.has("TLSv1.2") || !offer.has_tls13;
        if directive.args.iter().any(|name| name != "TLSv1.2" && name != "TLSv1.3") {
            self.notice(directive, "nothing older than TLS 1.2 is offered");
        }
    }

    pub(super) fn ciphers(&mut self, offer: &mut Offer, directive: &Directive) -> Outcome {
        let written = args::one(directive)?;
        let suites = suites(written);
        if suites.is_empty() {
            self.notice(directive, "we have none of these suites, so only TLS 1.3 is offered");
        } else if terms(written)
            .any(|term| !term.starts_with(['!', '-', '@']) && !SUITES.iter().any(|it| it.0 == term))
        {
            self.notice(
                directive,
                "of these, only the suites with ECDHE and AES-GCM or ChaCha20 are offered",
            );
        }
        offer.suites = Some(suites);
        Ok(())
    }
}

fn terms(written: &str) -> impl Iterator<Item = &str> {
    written.split([':', ',', ' ']).filter(|term| !term.is_empty())
}

/// Which of our suites a cipher string of OpenSSL selects, in its order.
fn suites(written: &str) -> Vec<&'static str> {
    let mut chosen = Vec::new();
    let mut banned = Vec::new();
    for term in terms(written) {
        let words = term.trim_start_matches(['!', '-', '+']);
        let fits = |(name, own): &&(&str, &str)| {
            words
                .split('+')
                .all(|word| word == *name || own.split(' ').chain(OF_ALL.split(' ')).any(|it| it == word))
        };
        for (name, _) in SUITES.iter().filter(fits) {
            let was_chosen = chosen.contains(name);
            if words != term {
                chosen.retain(|other| other != name);
            }
            match term.as_bytes()[0] {
                b'!' => banned.push(*name),
                b'+' if was_chosen => chosen.push(*name),
                b'+' | b'-' => {}
                _ if was_chosen || banned.contains(name) => {}
                _ => chosen.push(*name),
            }
        }
    }
    chosen
}

fn groups(written: &str) -> Outcome<Option<Vec<&'static str>>> {
    let ours = |name: &str| match &*name.to_ascii_lowercase() {
        "x25519mlkem768" => Some("X25519MLKEM768"),
        "x25519" => Some("X25519"),
        "prime256v1" | "secp256r1" | "p-256" => Some("secp256r1"),
        "secp384r1" | "p-384" => Some("secp384r1"),
        _ => None,
    };
    let groups: Vec<_> = written.split(':').filter_map(ours).collect();
    match written {
        "auto" => Ok(None),
        _ if groups.is_empty() => super::unsupported("list X25519, prime256v1 or secp384r1"),
        _ => Ok(Some(groups)),
    }
}

/// Each with the words of a cipher string that select it, beside those in [`OF_ALL`].
const SUITES: [(&str, &str); 6] = [
    ("ECDHE-ECDSA-AES256-GCM-SHA384", "aECDSA ECDSA AES AES256 AESGCM FIPS"),
    ("ECDHE-RSA-AES256-GCM-SHA384", "aRSA AES AES256 AESGCM FIPS"),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", "aECDSA ECDSA CHACHA20"),
    ("ECDHE-RSA-CHACHA20-POLY1305", "aRSA CHACHA20"),
    ("ECDHE-ECDSA-AES128-GCM-SHA256", "aECDSA ECDSA AES AES128 AESGCM FIPS"),
    ("ECDHE-RSA-AES128-GCM-SHA256", "aRSA AES AES128 AESGCM FIPS"),
];
const OF_ALL: &str = "ALL DEFAULT HIGH TLSv1.2 ECDH ECDHE EECDH kECDHE kEECDH PROFILE=SYSTEM";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cipher_string_selects_as_it_does_in_openssl() {
        assert_eq!(suites("HIGH:!aNULL:!MD5").len(), 6);
        assert_eq!(
            suites("EECDH+aRSA+AESGCM:+AES256"),
            ["ECDHE-RSA-AES128-GCM-SHA256", "ECDHE-RSA-AES256-GCM-SHA384"]
        );
        assert_eq!(suites("!AES:ALL:-ECDSA"), ["ECDHE-RSA-CHACHA20-POLY1305"]);
        assert!(suites("DHE-RSA-AES128-GCM-SHA256:RSA+AES:ECDHE+SHA384").is_empty());
    }
}
