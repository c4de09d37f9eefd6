//! Verifies a chain of certificates.

use std::ffi::{CStr, c_int};

use aws_lc_sys as lc;

use crate::{Certificate, owned::Owned};

/// The authorities that are trusted, and what they have revoked.
pub struct Authorities {
    store: Owned<lc::X509_STORE>,
    depth: c_int,
}

// SAFETY: the store is not changed after `new`, and the library locks what it caches in it.
unsafe impl Send for Authorities {}
// SAFETY: the same.
unsafe impl Sync for Authorities {}

/// Whose certificate it is.
#[derive(Clone, Copy)]
pub enum Role {
    /// A TLS client's.
    Client,
    /// A TLS server's.
    Server,
}

/// Why a chain is not trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distrust {
    /// In OpenSSL's words.
    pub reason: &'static str,
    /// No trusted authority has signed it.
    pub lacks_authority: bool,
}

impl Authorities {
    /// All in DER. With any list of `revoked` certificates, each authority of a chain needs one. `depth` is how many
    /// may stand between a certificate and its root.
    pub fn new(trusted: &[impl AsRef<[u8]>], revoked: &[&[u8]], depth: usize) -> Result<Self, &'static str> {
        // SAFETY: a new store is ours to free.
        let store = unsafe { Owned::new(lc::X509_STORE_new(), lc::X509_STORE_free) }.ok_or(NO_MEMORY)?;
        for der in trusted {
            let authority = Certificate::parse(der.as_ref()).ok_or("a certificate is damaged")?;
            // SAFETY: the store takes a reference of its own.
            if unsafe { lc::X509_STORE_add_cert(store.get(), authority.0.get()) } != 1 {
                return Err(NO_MEMORY);
            }
        }
        for der in revoked {
            // SAFETY: the two functions belong together, and the store takes a reference of its own.
            let is_added = unsafe {
                let list = Owned::from_der(der, lc::d2i_X509_CRL, lc::X509_CRL_free);
                let list = list.ok_or("a list of revoked certificates is damaged")?;
                lc::X509_STORE_set_flags(
                    store.get(),
                    (lc::X509_V_FLAG_CRL_CHECK | lc::X509_V_FLAG_CRL_CHECK_ALL) as _,
                );
                lc::X509_STORE_add_crl(store.get(), list.get()) == 1
            };
            if !is_added {
                return Err(NO_MEMORY);
            }
        }
        Ok(Self { store, depth: depth.min(MAX_CHAIN) as c_int })
    }

    /// `chain` is what the peer has sent, in DER and with its own certificate first. Its names are not checked.
    pub fn verify(&self, chain: &[impl AsRef<[u8]>], role: Role) -> Result<(), Distrust> {
        let refusal = |reason| Distrust { reason, lacks_authority: false };
        let parsed = chain.iter().take(MAX_CHAIN).map(|der| Certificate::parse(der.as_ref()));
        let parsed: Vec<_> = parsed.collect::<Option<_>>().ok_or(refusal("certificate is damaged"))?;
        let (own, others) = parsed.split_first().ok_or(refusal("no certificate"))?;
        let purpose = match role {
            Role::Client => c"ssl_client",
            Role::Server => c"ssl_server",
        };
        // SAFETY: the list borrows the certificates, and the context borrows the list and the store. Each is dropped
        // before what it borrows. The words for an error are static.
        unsafe {
            let list =
                Owned::new(lc::OPENSSL_sk_new_null(), lc::OPENSSL_sk_free).ok_or(refusal(NO_MEMORY))?;
            for other in others {
                lc::OPENSSL_sk_push(list.get(), other.0.get().cast());
            }
            let owned =
                Owned::new(lc::X509_STORE_CTX_new(), lc::X509_STORE_CTX_free).ok_or(refusal(NO_MEMORY))?;
            let context = owned.get();
            if lc::X509_STORE_CTX_init(context, self.store.get(), own.0.get(), list.get().cast()) != 1
                || lc::X509_STORE_CTX_set_default(context, purpose.as_ptr()) != 1
            {
                return Err(refusal(NO_MEMORY));
            }
            lc::X509_STORE_CTX_set_depth(context, self.depth);
            if lc::X509_verify_cert(context) == 1 {
                return weakness(context).map(refusal).map_or(Ok(()), Err);
            }
            let code = lc::X509_STORE_CTX_get_error(context);
            let reason = CStr::from_ptr(lc::X509_verify_cert_error_string(code.into()));
            Err(Distrust {
                reason: reason.to_str().unwrap_or_default(),
                lacks_authority: UNSIGNED.contains(&code),
            })
        }
    }
}

/// What OpenSSL refuses at its security level 2, which is Debian's. This library has no such levels.
///
/// # Safety
///
/// `context` has verified a chain.
unsafe fn weakness(context: *mut lc::X509_STORE_CTX) -> Option<&'static str> {
    // SAFETY: the chain, its certificates and their keys live as long as the context.
    unsafe {
        let chain = lc::X509_STORE_CTX_get0_chain(context).cast::<lc::OPENSSL_STACK>();
        let length = lc::OPENSSL_sk_num(chain);
        for at in 0..length {
            let certificate = lc::OPENSSL_sk_value(chain, at).cast::<lc::X509>();
            let key = lc::X509_get0_pubkey(certificate);
            let is_small = |key| {
                let is_on_a_curve = [lc::EVP_PKEY_EC, lc::EVP_PKEY_ED25519].contains(&lc::EVP_PKEY_id(key));
                lc::EVP_PKEY_bits(key) < if is_on_a_curve { 224 } else { 2048 }
            };
            if key.is_null() || is_small(key) {
                return Some("certificate key too weak");
            }
            // A root is trusted for being listed, whatever it has signed itself with.
            if at + 1 < length && WEAK_SIGNATURES.contains(&lc::X509_get_signature_nid(certificate)) {
                return Some("CA signature digest algorithm too weak");
            }
        }
        None
    }
}

/// Certificates that a peer sends after so many are not looked at.
const MAX_CHAIN: usize = 16;
const NO_MEMORY: &str = "out of memory";
const UNSIGNED: [c_int; 5] = [
    lc::X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT,
    lc::X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN,
    lc::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY,
    lc::X509_V_ERR_CERT_UNTRUSTED,
    lc::X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE,
];
const WEAK_SIGNATURES: [c_int; 6] = [
    lc::NID_md4WithRSAEncryption,
    lc::NID_md5WithRSAEncryption,
    lc::NID_sha1WithRSAEncryption,
    lc::NID_sha1WithRSA,
    lc::NID_dsaWithSHA1,
    lc::NID_ecdsa_with_SHA1,
];

#[cfg(test)]
mod tests {
    use super::*;

    fn self_signed() -> Vec<u8> {
        rcgen::generate_simple_self_signed(["shop.example".into()]).unwrap().cert.der().to_vec()
    }

    #[test]
    fn a_certificate_with_a_trusted_name_but_another_key_is_not_trusted() {
        let authorities = Authorities::new(&[self_signed()], &[], 1).unwrap();
        assert!(authorities.verify(&[self_signed()], Role::Client).is_err());
    }

    #[test]
    fn no_part_of_a_certificate_passes_for_it() {
        let whole = self_signed();
        let authorities = Authorities::new(&[&whole], &[], 1).unwrap();
        assert_eq!(authorities.verify(&[&whole], Role::Client), Ok(()));
        assert!(
            (0..whole.len()).all(|length| authorities.verify(&[&whole[..length]], Role::Client).is_err())
        );
    }
}
