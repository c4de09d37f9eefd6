//! Asks the kernel how full a socket's send buffer is.

use std::os::fd::RawFd;

/// What a TCP socket has taken and its peer has not acknowledged. It can be asked while a library holds the
/// stream, and means nothing once that is dropped.
#[derive(Clone, Copy)]
pub struct SendQueue(pub Option<RawFd>);

impl SendQueue {
    #[expect(unsafe_code)]
    pub fn is_empty(self) -> bool {
        let mut length: libc::c_int = 0;
        if let Some(socket) = self.0 {
            // SAFETY: this request writes one integer, or fails, and changes nothing else.
            unsafe { libc::ioctl(socket, libc::TIOCOUTQ, &raw mut length) };
        }
        length == 0
    }

    /// About how much a write could pass on at once. Where the kernel does not tell, any amount.
    #[expect(unsafe_code)]
    pub fn room(self) -> usize {
        let Some(socket) = self.0 else { return usize::MAX };
        let mut figures = [0_u32; libc::SK_MEMINFO_WMEM_QUEUED as usize + 1];
        let mut length = size_of_val(&figures) as libc::socklen_t;
        // SAFETY: the kernel writes at most `length` bytes of integers, or fails.
        let status = unsafe {
            libc::getsockopt(
                socket,
                libc::SOL_SOCKET,
                libc::SO_MEMINFO,
                figures.as_mut_ptr().cast(),
                &mut length,
            )
        };
        let free = figures[libc::SK_MEMINFO_SNDBUF as usize]
            .saturating_sub(figures[libc::SK_MEMINFO_WMEM_QUEUED as usize]);
        // The kernel's own records of the bytes take up to half, if the packets are small.
        if status == 0 { free as usize / 2 } else { usize::MAX }
    }
}
