//! One certificate, of any version.

use std::{ffi::CString, net::IpAddr, ptr::null_mut};

use aws_lc_sys as lc;

use crate::owned::{Owned, printed};

/// A certificate that has been read, and not verified.
pub struct Certificate(pub(crate) Owned<lc::X509>);

impl Certificate {
    /// `None` if `der` is no certificate.
    pub fn parse(der: &[u8]) -> Option<Self> {
        // SAFETY: the two functions belong together.
        unsafe { Owned::from_der(der, lc::d2i_X509, lc::X509_free) }.map(Self)
    }

    /// Its `SubjectPublicKeyInfo`, in DER. It is empty if the key is of an unknown kind.
    pub fn public_key(&self) -> Vec<u8> {
        // SAFETY: the key lives as long as the certificate, and is only read if there is one.
        printed(|out| unsafe {
            let key = lc::X509_get0_pubkey(self.0.get());
            if !key.is_null() {
                lc::i2d_PUBKEY_bio(out, key);
            }
        })
    }

    /// Its subject in DER, by which a server tells clients which authorities it trusts.
    pub fn subject_der(&self) -> Vec<u8> {
        let mut start = std::ptr::null();
        let mut length = 0;
        // SAFETY: every certificate has a subject, whose bytes live as long as it does.
        unsafe {
            match lc::X509_NAME_get0_der(lc::X509_get_subject_name(self.0.get()), &mut start, &mut length) {
                1 => std::slice::from_raw_parts(start, length).to_vec(),
                _ => Vec::new(),
            }
        }
    }

    /// In the form of RFC 2253, which escapes all that is not printable ASCII.
    pub fn subject(&self) -> String {
        self.name(lc::X509_get_subject_name)
    }

    /// Like [`Self::subject`].
    pub fn issuer(&self) -> String {
        self.name(lc::X509_get_issuer_name)
    }

    /// In hexadecimal.
    pub fn serial(&self) -> String {
        // SAFETY: every certificate has one, which lives as long as it does.
        text(|out| _ = unsafe { lc::i2a_ASN1_INTEGER(out, lc::X509_get0_serialNumber(self.0.get())) })
    }

    /// When it begins and ends to be valid, such as `Jan  2 03:04:05 2030 GMT`.
    pub fn validity(&self) -> [String; 2] {
        [lc::X509_get0_notBefore, lc::X509_get0_notAfter].map(|time| {
            // SAFETY: every certificate has both, which live as long as it does.
            text(|out| _ = unsafe { lc::ASN1_TIME_print(out, time(self.0.get())) })
        })
    }

    /// Whether it names this host or address. Its common name counts only if it lists no host names.
    pub fn is_for(&self, host: &str) -> bool {
        let Ok(name) = CString::new(host) else { return false };
        // SAFETY: both only read the certificate and the name.
        unsafe {
            (host.parse::<IpAddr>().is_ok() && lc::X509_check_ip_asc(self.0.get(), name.as_ptr(), 0) == 1)
                || lc::X509_check_host(self.0.get(), name.as_ptr(), host.len(), 0, null_mut()) == 1
        }
    }

    fn name(&self, which: unsafe extern "C" fn(*const lc::X509) -> *mut lc::X509_NAME) -> String {
        text(|out| {
            // SAFETY: every certificate has both names, which live as long as it does.
            _ = unsafe { lc::X509_NAME_print_ex(out, which(self.0.get()), 0, lc::XN_FLAG_RFC2253 as _) };
        })
    }
}

fn text(print: impl FnOnce(*mut lc::BIO)) -> String {
    String::from_utf8_lossy(&printed(print)).into()
}
