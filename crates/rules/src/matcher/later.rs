//! Work that is put off until a request needs it. That takes state which workers share, so only a host that turns on
//! `std` gets it. Without that, all is built at once.

#[cfg(not(any(feature = "std", test)))]
pub(super) use at_once::{Budget, Later};
#[cfg(any(feature = "std", test))]
pub(super) use on_demand::{Budget, Later};

#[cfg(any(feature = "std", test))]
mod on_demand {
    extern crate std;

    use alloc::boxed::Box;
    use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    pub(crate) struct Later<T>(std::sync::OnceLock<Box<T>>);

    impl<T> Later<T> {
        pub(crate) fn put_off(_: impl FnOnce() -> T) -> Self {
            Self(std::sync::OnceLock::new())
        }

        pub(crate) fn built(value: T) -> Self {
            Self(Box::new(value).into())
        }

        #[inline]
        pub(crate) fn get(&self) -> Option<&T> {
            self.0.get().map(|value| &**value)
        }

        pub(crate) fn get_or_build(&self, build: impl FnOnce() -> T) -> &T {
            self.0.get_or_init(|| Box::new(build()))
        }
    }

    /// What may be spent on doing without a value, before it is built after all.
    pub(crate) struct Budget<const LIMIT: usize>(AtomicUsize);

    impl<const LIMIT: usize> Budget<LIMIT> {
        pub(crate) fn new() -> Self {
            Self(0.into())
        }

        /// Returns whether any is left.
        pub(crate) fn spend(&self, work: usize) -> bool {
            let work = work.min(LIMIT);
            self.0.fetch_add(work, Relaxed) < LIMIT - work
        }
    }
}

#[cfg(not(any(feature = "std", test)))]
mod at_once {
    use alloc::boxed::Box;

    pub(crate) struct Later<T>(Box<T>);

    impl<T> Later<T> {
        pub(crate) fn put_off(build: impl FnOnce() -> T) -> Self {
            Self::built(build())
        }

        pub(crate) fn built(value: T) -> Self {
            Self(Box::new(value))
        }

        pub(crate) fn get(&self) -> Option<&T> {
            Some(&self.0)
        }

        pub(crate) fn get_or_build(&self, _: impl FnOnce() -> T) -> &T {
            &self.0
        }
    }

    pub(crate) struct Budget<const LIMIT: usize>;

    impl<const LIMIT: usize> Budget<LIMIT> {
        pub(crate) fn new() -> Self {
            Self
        }

        pub(crate) fn spend(&self, _: usize) -> bool {
            false
        }
    }
}
