//! Objects of the C library that free themselves.

use std::{ffi::c_long, ptr::NonNull};

use aws_lc_sys as lc;

/// An object that the library has allocated, with the function that frees it.
pub(crate) struct Owned<T> {
    object: NonNull<T>,
    free: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// `None` if the library gave no object.
    ///
    /// # Safety
    ///
    /// `object` is null, or is the caller's to free, and `free` does that.
    pub(crate) unsafe fn new(object: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        Some(Self { object: NonNull::new(object)?, free })
    }

    /// Reads `der` with one of the `d2i_` functions.
    ///
    /// # Safety
    ///
    /// `free` frees what `read` makes.
    pub(crate) unsafe fn from_der(
        der: &[u8],
        read: unsafe extern "C" fn(*mut *mut T, *mut *const u8, c_long) -> *mut T,
        free: unsafe extern "C" fn(*mut T),
    ) -> Option<Self> {
        let length = der.len().try_into().ok()?;
        // SAFETY: such a function reads at most `length` bytes, and copies what it keeps.
        unsafe { Self::new(read(std::ptr::null_mut(), &mut der.as_ptr(), length), free) }
    }

    pub(crate) fn get(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: see `new`.
        unsafe { (self.free)(self.get()) }
    }
}

/// What `print` writes to the stream that it is given. It is empty if the library is out of memory.
pub(crate) fn printed(print: impl FnOnce(*mut lc::BIO)) -> Vec<u8> {
    // SAFETY: a new stream is ours to free.
    let Some(stream) = (unsafe { Owned::new(lc::BIO_new(lc::BIO_s_mem()), lc::BIO_free_all) }) else {
        return Vec::new();
    };
    print(stream.get());
    let mut start = std::ptr::null();
    let mut length = 0;
    // SAFETY: it is a stream in memory, whose `length` bytes live until it is dropped.
    unsafe {
        lc::BIO_mem_contents(stream.get(), &mut start, &mut length);
        if length == 0 { Vec::new() } else { std::slice::from_raw_parts(start, length).to_vec() }
    }
}
