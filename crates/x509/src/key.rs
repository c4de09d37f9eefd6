//! Opens a private key that has a password.

use std::{
    ffi::CString,
    ptr::{null, null_mut},
};

use aws_lc_sys as lc;

use crate::owned::{Owned, printed};

/// The key in `pem`, as PEM without a password. `None` if `password` does not open it.
pub fn decrypt_key(pem: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    let password = CString::new(password).ok()?;
    // SAFETY: the stream borrows `pem`. Without a callback, the last argument is read as the password, and is not changed.
    let key = unsafe {
        let stream = lc::BIO_new_mem_buf(pem.as_ptr().cast(), pem.len().try_into().ok()?);
        let stream = Owned::new(stream, lc::BIO_free_all)?;
        let key =
            lc::PEM_read_bio_PrivateKey(stream.get(), null_mut(), None, password.as_ptr().cast_mut().cast());
        Owned::new(key, lc::EVP_PKEY_free)?
    };
    Some(printed(|out| {
        // SAFETY: without a cipher it reads none of the arguments after it.
        _ = unsafe { lc::PEM_write_bio_PKCS8PrivateKey(out, key.get(), null(), null(), 0, None, null_mut()) };
    }))
}
