//! Asks the kernel whether a socket has sent everything.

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
}
