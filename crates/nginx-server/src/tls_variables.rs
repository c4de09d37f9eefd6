//! The variables that start with `ssl_`.

use base64::{Engine, engine::general_purpose::STANDARD};
use phasegate_module::host::ClientCertificate;
use phasegate_nginx_conf::Builtin;

use crate::{uri, variables::put, walk::Walk};

impl Walk<'_> {
    pub(crate) fn write_of_tls(&self, builtin: Builtin, out: &mut Vec<u8>) -> Option<()> {
        use Builtin::*;
        let tls = self.tls()?;
        let certificate = tls.certificate.as_deref();
        match builtin {
            SslProtocol => put(Some(tls.version), out),
            SslCipher => put(Some(tls.suite), out),
            SslServerName => put(Some(&tls.server_name).filter(|name| !name.is_empty()), out),
            SslAlpnProtocol => put(Some(&tls.protocol), out),
            SslSessionReused => put(tls.is_resumed.map(|is_resumed| if is_resumed { "r" } else { "." }), out),
            SslEarlyData => Some(()),
            SslClientVerify => match certificate.map(|it| it.distrust) {
                None => put(Some("NONE"), out),
                Some(None) => put(Some("SUCCESS"), out),
                Some(Some(why)) => put(Some(format!("FAILED:{why}")), out),
            },
            SslClientSubject => put(Some(&certificate?.subject), out),
            SslClientIssuer => put(Some(&certificate?.issuer), out),
            SslClientSerial => put(Some(&certificate?.serial), out),
            SslClientValidFrom => put(Some(&certificate?.validity[0]), out),
            SslClientValidTo => put(Some(&certificate?.validity[1]), out),
            SslClientFingerprint => {
                put(Some(sha1_smol::Sha1::from(&certificate?.der).digest().to_string()), out)
            }
            SslClientRawCert => put(Some(pem(certificate?)), out),
            SslClientCert => put(Some(pem(certificate?).trim_end().replace('\n', "\n\t")), out),
            SslClientEscapedCert => {
                uri::escape_component(pem(certificate?).as_bytes(), out);
                Some(())
            }
            _ => None,
        }
    }

    /// What `ssl_preread` has found in a handshake that passes through.
    pub(crate) fn write_of_hello(&self, builtin: Builtin, out: &mut Vec<u8>) -> Option<()> {
        let hello = self.exchange.hello.as_ref()?;
        match builtin {
            Builtin::SslPrereadServerName => put(Some(&self.exchange.host), out),
            Builtin::SslPrereadAlpnProtocols => put(Some(hello.protocols.join(&b',')), out),
            _ => {
                const NAMES: [&str; 5] = ["SSLv3", "TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
                let known = hello
                    .versions
                    .iter()
                    .filter_map(|version| version.checked_sub(0x300).filter(|&it| it < 5));
                put(known.max().map(|newest| NAMES[usize::from(newest)]), out)
            }
        }
    }
}

fn pem(certificate: &ClientCertificate) -> String {
    let lines: String = certificate.der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
