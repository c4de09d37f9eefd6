//! Runs modules inside NGINX with Lua (OpenResty), from the same zone config as the proxy.
//!
//! A library of your own is a `cdylib` crate that lists its modules:
//!
//! ```
//! use phasegate_openresty::{Bridge, library, modules};
//!
//! library!(Bridge::new().module::<modules::Firewall>().module::<modules::Redirects>());
//! # fn main() {}
//! ```
//!
//! `lua/phasegate.lua` loads it and calls it from NGINX's phases. The library reads and edits heads by itself;
//! whenever it needs what only Lua can do, such as waiting, a call returns a step and Lua replies.
//!
//! The parts, in the order that a request meets them: `abi` has the functions of `phasegate.h`, and `worker`
//! finds the `request`, whose zone is in the `config`. `nginx` calls back into the server, and `effects` performs
//! what modules ask for, within a zone's `allowance`. `support` says which modules can run here, and
//! `nginx_version` in which releases of NGINX.

#[allow(unsafe_code)]
mod abi;
mod allowance;
mod config;
mod effects;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
#[allow(unsafe_code)]
mod nginx;
mod nginx_version;
mod request;
mod step;
mod support;
mod values;
mod worker;

#[doc(hidden)]
pub use abi::{Loading, load};
use phasegate_engine::Modules;
use phasegate_module::{Module, ModuleValue};
pub use phasegate_stock_modules::modules;
use serde::{Serialize, de::DeserializeOwned};

/// What goes into a library: its modules, and the module values that Lua may read or supply.
#[derive(Default)]
#[must_use = "nothing happens until it is given to `library!`"]
pub struct Bridge {
    modules: Modules,
    values: values::Values,
}

impl Bridge {
    /// A library without modules.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `M`. Within a stage, modules run in the order added, except that the producer of a module value runs
    /// before its readers.
    pub fn module<M: Module>(self) -> Self {
        Self { modules: self.modules.module::<M>(), ..self }
    }

    /// Adds all of [`modules`], in the order that the stock binary has them.
    pub fn stock_modules(self) -> Self {
        Self { modules: phasegate_stock_modules::add(self.modules), ..self }
    }

    /// Lets Lua read `V` with `phasegate.value(name)`. It gets what `show` gives, as JSON would have it.
    pub fn readable<V: ModuleValue, T: Serialize + 'static>(
        mut self,
        name: &'static str,
        show: fn(&V) -> T,
    ) -> Self {
        self.values.add_reader(name, show);
        self
    }

    /// Lets Lua publish `V` with `phasegate.supply(name, value)`. The value is read as a `T` and given to `make`.
    pub fn writable<V: ModuleValue, T: DeserializeOwned + 'static>(
        mut self,
        name: &'static str,
        make: fn(T) -> V,
    ) -> Self {
        self.values.add_writer(name, make);
        self
    }
}

/// Makes the crate a library for `phasegate.lua`, with this [`Bridge`]. The crate's type must be `cdylib`.
#[macro_export]
macro_rules! library {
    ($bridge:expr $(,)?) => {
        const _: () = {
            #[allow(unsafe_code)]
            #[unsafe(no_mangle)]
            extern "C" fn phasegate_load(loading: &mut $crate::Loading) -> bool {
                $crate::load(|| $bridge, loading)
            }
        };
    };
}
